"""Batches that are put together as their requests arrive."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from trtbench.errors import InputError
from trtbench.files import dtypes
from trtbench.files.dtypes import Array, Arrays
from trtbench.models.lengths import Lengths
from trtbench.spec.shapes import Shapes
from trtbench.units import format_bytes
from trtbench.worker.runtime.buffer import Port
from trtbench.worker.runtime.calls import Request
from trtbench.worker.runtime.fixed_request import FixedRequest, IoBuffers
from trtbench.worker.runtime.interface import Runner
from trtbench.worker.runtime.layout import Layout, Layouts

from .library import Extent, SampleLibrary

_MOST_BYTES = 2 << 30


class PaddedRows:
    """The rows of one bucket, or all rows, each padded to `lengths`, as a client would send it.

    A batch is then one gather for each input, whatever its size. If they `are_ragged`, it is cut to
    its longest.
    """

    def __init__(
        self, library: SampleLibrary, rows: Sequence[int], lengths: Lengths, shapes: Shapes, are_ragged: bool
    ) -> None:
        self.lengths = lengths
        self.are_ragged = are_ragged
        self.places = np.zeros(len(library.rows), np.intp)  # of each of the library's, among these
        self.places[rows] = range(len(rows))
        layouts = {}
        for name, tensor in library.inputs.items():
            shape = library.resized(name, shapes[name], Extent(len(rows), lengths))
            layouts[name] = Layout(tensor.dtype, tensor.shape if tensor.is_shape_tensor else shape)
        size = sum(layout.size_bytes for layout in layouts.values())
        if size > _MOST_BYTES:
            raise InputError(
                f"Padded to one length, the samples take {format_bytes(size)}, and the most is "
                f"{format_bytes(_MOST_BYTES)}.",
                "Use fewer, or set the short ones apart with --buckets.",
            )
        self.arrays: Arrays = {}
        for name, layout in layouts.items():
            if library.inputs[name].is_shape_tensor:
                values = np.array(shapes[name], dtypes.numpy_dtype(layout.dtype))
                self.arrays[name] = values.reshape(layout.shape)
            else:
                self.arrays[name] = library.collated(rows, name, layout)


class _Gather(NamedTuple):
    port: Port  # where it goes
    rows: Array  # all of them, cut to the batch's lengths
    before: tuple[Any, ...]  # the axes before the batch's


class _Batch(NamedTuple):
    request: FixedRequest  # which runs it
    gathers: list[_Gather]  # one for each input that has a batch axis
    extent: Extent  # with any padding that the model needs


class Collator:
    """One execution context's batches. Its buffers hold the `largest` shapes."""

    def __init__(
        self,
        library: SampleLibrary,
        padded: PaddedRows,
        runner: Runner,
        profile: int,
        largest: Shapes,
        uncopied: Sequence[str],
    ) -> None:
        self.runner = runner
        self.work = 0  # of all that it has sent, with the padding
        self.lengths = padded.lengths  # the longest that it takes
        self._library = library
        self._padded = padded
        self._profile = profile
        self._largest = largest
        self._uncopied = uncopied
        self._lengths = np.array([row.lengths for row in library.rows], np.int64)
        self._buffers = IoBuffers(runner)
        self._batches: dict[Extent, _Batch] = {}  # by the extent that was asked for
        if not runner.stream.is_gpu:  # it must have run once, and the largest batch may be slow
            runner.layouts(self._shapes(Extent(self.least_size, self.lengths)), self._values)
        # This sizes the buffers, which graphs need to stay where they are.
        self._bound(self._layouts(largest))

    def _shapes(self, extent: Extent) -> Shapes:
        resized = self._library.resized
        return {name: resized(name, shape, extent) for name, shape in self._largest.items()}

    def _values(self, name: str, layout: Layout) -> Array:
        """Some rows' values, for a runner that has to run to tell its layouts."""
        rows = self._cut(name, layout)
        axis = self._library.batch_axis(name)
        return rows if axis is None else rows.take(range(layout.shape[axis]), axis, mode="wrap")

    def _cut(self, name: str, layout: Layout) -> Array:
        place = [slice(None)] * len(layout.shape)
        for axis in self._library.length_axes[name]:
            place[axis] = slice(layout.shape[axis])
        return np.asarray(self._padded.arrays[name][tuple(place)])

    def _bound(self, layouts: Layouts) -> FixedRequest:
        request = self._buffers.bind(layouts, self._uncopied, shares_runner=True)
        self.runner.bound = None  # it may not have been told these shapes
        return request

    def _batch(self, asked: Extent) -> _Batch:
        library = self._library
        extent = library.fitted(asked, self._profile)
        if extent != asked:
            batch = self._batches.get(extent) or self._batch(extent)
            self._batches[asked] = batch
            return batch
        request = self._bound(self._layouts(self._shapes(extent)))
        gathers = []
        for name, port in request.inputs.items():
            axis = library.batch_axis(name)
            if axis is not None:
                gathers.append(_Gather(port, self._cut(name, port.layout), (slice(None),) * axis))
            else:
                port.write(self._cut(name, port.layout))
        self._batches[asked] = _Batch(request, gathers, extent)
        return self._batches[asked]

    def _layouts(self, shapes: Shapes) -> Mapping[str, Layout]:
        if self.runner.stream.is_gpu:
            return self.runner.layouts(shapes, self._values)
        # On the CPU the outputs are the runner's own, and it would run to tell their shapes.
        layouts = {}
        for name, tensor in self._library.inputs.items():
            shape = tensor.shape if tensor.is_shape_tensor else shapes[name]
            layouts[name] = Layout(tensor.dtype, shape)
        return layouts

    def prepare(self, extent: Extent, under_graph: bool) -> None:
        """Warm one shape of batch."""
        batch = self._batches.get(extent) or self._batch(extent)
        if batch.request.stream.is_gpu:
            for name, port in batch.request.inputs.items():
                port.write(self._values(name, port.layout))
            batch.request.upload_all()  # also those that a request leaves out
            batch.request.warm(under_graph)

    def request_for(self, rows: Sequence[int]) -> Request:
        """Fill the inputs with these of the library's rows. This is the timed path."""
        indices = cast(NDArray[np.intp], rows)
        lengths = self._padded.lengths
        if self._padded.are_ragged:
            lengths = tuple(self._lengths[indices].max(axis=0).tolist())
        asked = Extent(len(indices), lengths)
        request, gathers, (size, lengths) = self._batches.get(asked) or self._batch(asked)
        places = self._padded.places[indices]
        if size > asked.size:
            places = np.resize(places, size)
        for port, array, before in gathers:
            port.write(array[(*before, places)])
        self.work += size * math.prod(lengths)
        return request

    @property
    def least_size(self) -> int:
        return self._library.fitted(Extent(1, self._padded.lengths), self._profile).size

    @property
    def gpu_bytes(self) -> int:
        return self._buffers.gpu_bytes
