"""The values of one batch of different samples."""

from collections.abc import Hashable, Sequence

from trtbench.files.dtypes import Array
from trtbench.files.inputs import Values
from trtbench.spec.shapes import Shape
from trtbench.worker.runtime.feed import Feed
from trtbench.worker.runtime.layout import Layout

from .library import Extent, SampleLibrary


class BatchFeed(Feed):
    """Some of a library's rows, padded to an extent, which are planned as one sample is."""

    def __init__(self, library: SampleLibrary, rows: Sequence[int], extent: Extent) -> None:
        first = library.feeds[library.rows[rows[0]].sample]
        super().__init__(list(library.inputs.values()), library.settings, first.sample)
        self.rows = rows
        self.extent = extent
        self._library = library

    def given_shapes(self) -> dict[str, Shape]:
        return self._library.shapes_at(self.extent)

    def identity(self, name: str) -> Hashable:
        return tuple(self.rows)

    def padding(self, name: str) -> tuple[int, ...]:
        numbers = self._library.length_axes[name].values()
        counts = []
        for position in range(self.extent.size):
            lengths = self._library.rows[self.rows[position % len(self.rows)]].lengths
            gaps = [self.extent.lengths[number] - lengths[number] for number in numbers]
            counts.append(max(gaps, default=0))
        return tuple(counts) if any(counts) else ()

    def array(self, layout: Layout, name: str, default: Values | None = None) -> Array:
        return self._library.collated(self.rows, name, layout, default)
