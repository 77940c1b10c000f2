"""A library's samples under traffic: the sample of each request, and the contexts that serve it."""

import itertools
import math
import time
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from trtbench.errors import InputError
from trtbench.models.lengths import Lengths
from trtbench.spec.result import Route
from trtbench.spec.shapes import Shapes
from trtbench.spec.traffic import Traffic
from trtbench.worker.runtime import profiles
from trtbench.worker.runtime.interface import Usage
from trtbench.worker.runtime.stream import WorkStream
from trtbench.worker.stages.description import as_lists
from trtbench.worker.stages.resources import StageResources

from .collator import Collator, PaddedRows
from .library import Extent, SampleLibrary

MOST_PREPARED = 256  # shapes of batch on a stream, where no buckets bound them
_TIMING_S = 0.02  # for one shape, which runs at least three times unless it is slow
_SLOW_S = 0.5


class Collation:
    """The collators of every bucket on every stream. With no buckets, None stands for the one.

    Each bucket has `streams` of its own, as it would have instances of its own in Triton. The last
    takes those that are given, and `new_stream` makes the others.
    """

    def __init__(
        self,
        library: SampleLibrary,
        resources: StageResources,
        streams: Sequence[WorkStream],
        new_stream: Callable[[], WorkStream],
        under_graph: bool,
        unbatched_outputs: Sequence[str],
    ) -> None:
        self._unbatched_outputs = unbatched_outputs
        self.library = library
        self.under_graph = under_graph
        self._resources = resources
        self._streams = list(streams)
        self._streams_each = len(streams)
        self._new_stream = new_stream
        self._first_lengths = np.array([(*row.lengths, 0)[0] for row in library.rows])
        self._work = np.array([math.prod(row.lengths) for row in library.rows])
        # By the lengths that they take, and by the number of the first one's stream.
        self._collators: dict[tuple[int, int | None, int], list[Collator]] = {}

    def rows_of(self, traffic: Traffic, count: int) -> NDArray[np.intp]:
        """The row of each request. Unless a trace says, each lap has every row once, shuffled.

        A folder that is sorted by length would otherwise make batches with no padding.
        """
        if self.library.order is not None:
            return self.library.order.take(traffic.first + np.arange(count), mode="wrap")
        rows = len(self.library.rows)
        laps = np.tile(np.arange(rows), (math.ceil(count / rows), 1))
        np.random.default_rng((*traffic.seed, 1)).permuted(laps, axis=1, out=laps)
        return laps.reshape(-1)[:count]

    def buckets_of(self, rows: NDArray[np.intp], buckets: Sequence[int]) -> NDArray[np.int64]:
        """The bucket of each of these rows, or 0 if there are none."""
        if not buckets:
            return np.zeros(rows.size, np.int64)
        return np.take(buckets, np.searchsorted(buckets, self._first_lengths))[rows]

    def real_work(self, rows: NDArray[np.intp]) -> int:
        """The sum of their lengths."""
        return int(self._work[rows].sum())

    def take_padded_work(self) -> int:
        """The same of all that was sent since the last call, with its padding."""
        work = 0
        for collator in itertools.chain(*self._collators.values()):
            work += collator.work
            collator.work = 0
        return work

    def collators(self, buckets: Sequence[int]) -> dict[int | None, list[Collator]]:
        """Those of each bucket that has any requests, one for each stream."""
        library = self.library
        library.check_buckets(buckets)
        all_rows = list(range(len(library.rows)))
        groups: list[tuple[int | None, list[int]]] = [(None, all_rows)]
        if buckets:
            groups = list(library.by_bucket(all_rows, buckets).items())
        by_bucket = {}
        for index, (bucket, rows) in enumerate(groups):
            first_stream = (len(groups) - 1 - index) * self._streams_each
            key = int(self._first_lengths[rows].min()), bucket, first_stream
            if key not in self._collators:
                self._collators[key] = self._made(bucket, rows, first_stream, self._streams_each)
            by_bucket[bucket] = self._collators[key]
        return by_bucket

    def _stream(self, number: int) -> WorkStream:
        while len(self._streams) <= number:
            self._streams.append(self._new_stream())
        return self._streams[number]

    def _full_batch(self, bucket: int | None) -> tuple[Extent, int, Shapes]:
        """A bucket's largest extent, its profile, and the inputs' shapes."""
        library = self.library
        model = self._resources.model
        lengths = (bucket,) if bucket else library.longest(range(len(library.rows)))
        extent = library.fitted(Extent(library.full_size, lengths))
        wanted = model.settings.opt_profile
        profile, shapes = profiles.choose(
            model.inputs,
            model.profiles,
            library.shapes_at(extent),
            library.settings,
            wanted if isinstance(wanted, int) else None,
        )
        return extent, profile, shapes

    def routes(self, buckets: Sequence[int]) -> list[Route]:
        """What a server needs to know of each queue."""
        library = self.library
        unbatched = [name for name in library.inputs if library.batch_axis(name) != 0]
        padded_axes = {name: list(axes) for name, axes in library.length_axes.items() if axes}
        routes = []
        lengths: Sequence[int | None] = buckets or [None]
        for bucket in lengths:
            try:
                _, profile, shapes = self._full_batch(bucket)
            except InputError:  # the model need not take a bucket that has no requests
                continue
            routes.append(
                Route(
                    bucket=bucket,
                    opt_profile=profile,
                    shapes=as_lists(shapes),
                    padded_axes=padded_axes if bucket or library.lengths_vary else {},
                    fillers=library.fillers,
                    unbatched=[*unbatched, *self._unbatched_outputs],
                )
            )
        return routes

    def _made(self, bucket: int | None, rows: list[int], first_stream: int, streams: int) -> list[Collator]:
        library = self.library
        model = self._resources.model
        is_ragged = not bucket and library.lengths_vary
        shape_count = max(library.shapes_under_traffic, 2)
        is_provider = self._resources.stream.is_gpu and model.runs_to_find_layouts
        if is_provider and is_ragged and shape_count > MOST_PREPARED:
            raise InputError(
                f"--provider {model.settings.provider} cannot serve batches of {shape_count:,} shapes.",
                "Keep them few with --buckets.",
            )
        extent, profile, shapes = self._full_batch(bucket)
        padded = PaddedRows(library, rows, extent.lengths, shapes, is_ragged)
        fitting = profiles.fitting(model.inputs, model.profiles, shapes)
        usage = Usage((profile, *fitting), shape_count, is_warmed=not is_ragged)
        names = [tensor.name for tensor in model.tensors]
        uncopied = [name for name in names if not self._resources.copies(name)]
        collators = []
        for number in range(first_stream, first_stream + streams):
            runner = model.runner(self._stream(number), usage)
            runner.prepare()
            collators.append(Collator(library, padded, runner, profile, shapes, uncopied))
        return collators

    def prepare(self, size: int, buckets: Sequence[int]) -> None:
        """Warm one size of batch at every length or, if those are too many, at the longest."""
        library = self.library
        for bucket, collators in self.collators(buckets).items():
            all_lengths: Sequence[Lengths] = [collators[0].lengths]
            if not bucket and library.lengths_vary and library.shapes_under_traffic <= MOST_PREPARED:
                all_lengths = list(itertools.product(*library.distinct_lengths))
            for collator, lengths in itertools.product(collators, all_lengths):
                collator.prepare(Extent(size, lengths), self.under_graph)

    def time_shape(self, size: int, length: int) -> float:
        """The least seconds that a batch takes, padded to this length, with its copies."""
        rows = np.flatnonzero(self._first_lengths <= length)[: self.library.full_size].tolist()
        key = -1, length, 0
        if key not in self._collators:
            self._collators[key] = self._made(length, rows, 0, streams=1)
        (collator,) = self._collators[key]
        collator.prepare(Extent(size, (length,)), self.under_graph)
        request = collator.request_for((rows * size)[:size])
        times: list[float] = []
        while sum(times) < (_SLOW_S if len(times) < 3 else _TIMING_S):
            start = time.perf_counter()
            request.run()
            times.append(time.perf_counter() - start)
        return min(times)

    @property
    def gpu_bytes(self) -> int:
        """Of their inputs and outputs."""
        return sum(collator.gpu_bytes for collator in itertools.chain(*self._collators.values()))
