"""The requests that samples hold, and the shapes of the batches that they make."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trtbench.errors import InputError
from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.files.inputs import Values
from trtbench.models.batches import check_batch
from trtbench.models.lengths import Lengths, length_axes
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape, Shapes, by_name, fits, misfit
from trtbench.units import listed
from trtbench.worker.runtime.feed import Feed, check_bounds, feeds_of, naming_sample
from trtbench.worker.runtime.layout import Layout

from .trace_samples import trace_samples

_TIMED_OF_A_TRACE = 32  # requests that stand for all of its lengths in a closed loop


class Extent(NamedTuple):
    """The size of a batch, and the lengths to which its rows are padded."""

    size: int  # its rows
    lengths: Lengths  # of each

    @property
    def work(self) -> int:
        return self.size * math.prod(self.lengths)


class Row(NamedTuple):
    """One request. A sample that is a batch of its own holds several."""

    sample: str  # its sample's name
    position: int  # along that sample's batch axis
    lengths: Lengths  # before any padding


class SampleLibrary:
    """The samples of a model that takes them in batches. Requests name `rows` by their indices.

    With a trace's lengths, `order` is the row of each request.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        settings: RunSettings,
        feeds: Mapping[str, Feed],
        order: NDArray[np.intp] | None = None,
    ) -> None:
        check_batch(inputs, settings)
        self.inputs = {tensor.name: tensor for tensor in inputs}
        self.feeds = feeds
        self.order = order
        self.full_size = settings.largest_batch or 1
        self.buckets = settings.buckets
        # Each batch's own shapes give its size, so these are the settings to plan it with.
        load = replace(settings.load, max_batch=None)
        self.settings = replace(settings, batch=None, load=load)
        self.sample_shapes = {name: self._shapes_of(name) for name in feeds}
        self._first = next(iter(self.sample_shapes.values()))
        self._batch_axes: dict[str, int] = {}
        for tensor in inputs:
            if isinstance(tensor.batch_axis, int):
                self._batch_axes[tensor.name] = tensor.batch_axis
        may_be_alike = bool(settings.buckets) or order is not None
        self.axes = length_axes(inputs, list(self.sample_shapes.values()), may_be_alike)
        self.length_axes = {name: self.axes.in_input(name) for name in self.inputs}
        self._sizes = {name: self._counted_size(name) for name in feeds}
        self.rows: list[Row] = []
        for name, size in self._sizes.items():
            lengths = self.axes.of(self.sample_shapes[name])
            self.rows += [Row(name, position, lengths) for position in range(size)]
        by_length = zip(*(row.lengths for row in self.rows), strict=True)
        self.distinct_lengths = [sorted(set(sizes)) for sizes in by_length]
        self.lengths_vary = any(sizes[1:] for sizes in self.distinct_lengths)
        # How many shapes its batches can have, if each is padded to its longest.
        self.shapes_under_traffic = self.full_size * math.prod(map(len, self.distinct_lengths))
        self.fillers = by_name(settings.pad, list(self.inputs))
        for name, value in self.fillers.items():
            check_bounds(Values(value, value), Layout(self.inputs[name].dtype, ()), name)
        self._check_shared_inputs()
        self.check_buckets(self.buckets)

    def _shapes_of(self, sample: str) -> Shapes:
        with naming_sample(sample):
            shapes = self.feeds[sample].given_shapes()
            for name, shape in shapes.items():
                tensor = self.inputs[name]
                if not tensor.is_shape_tensor and len(shape) != len(tensor.shape):
                    raise misfit(name, shape, tensor.shape)
        return shapes

    def _counted_size(self, sample: str) -> int:
        shapes = self.sample_shapes[sample]
        sizes = {shapes[name][axis] for name, axis in self._batch_axes.items() if name in shapes}
        if len(sizes) > 1 or 0 in sizes:
            raise InputError(f"The inputs of the sample '{sample}' do not hold one batch.")
        return sizes.pop() if sizes else 1

    def _check_shared_inputs(self) -> None:
        """An input with no batch axis has one value for a whole batch."""
        (first_name, first), *others = self.feeds.items()
        for name, tensor in self.inputs.items():
            if name in self._batch_axes or self.full_size == 1 or name not in self._first:
                continue
            shape = tensor.shape if tensor.is_shape_tensor else self._first[name]
            values = first.array(Layout(tensor.dtype, shape), name)
            for sample, feed in others:
                is_alike = self.sample_shapes[sample][name] == self._first[name]
                if is_alike and feed.source(name) != first.source(name):
                    is_alike = np.array_equal(feed.array(Layout(tensor.dtype, shape), name), values)
                if not is_alike:
                    raise InputError(
                        f"'{name}' has no batch axis, and differs between the samples "
                        f"'{first_name}' and '{sample}', so they cannot share a batch."
                    )

    def check_buckets(self, buckets: Sequence[int]) -> None:
        if not buckets:
            return
        if len(self.axes.places) != 1:
            cause = "no input has a dynamic axis besides its batch"
            if self.axes.places:
                cause = f"these samples have several: {listed(self.axes.described)}"
            raise InputError(f"--buckets needs one length for each request, but {cause}.")
        for bucket in buckets:
            if (least := self.fitted(Extent(1, (bucket,))).lengths[0]) > bucket:
                raise InputError(
                    f"The model takes no length of {bucket}, so that bucket would run at {least}.",
                    f"Give {least} in its place.",
                )
        too_long = [row for row in self.rows if row.lengths[0] > buckets[-1]]
        if too_long:
            longest = max(too_long, key=lambda row: row.lengths)
            what = "A request" if self.order is not None else f"The sample '{longest.sample}'"
            raise InputError(
                f"{what} has a length of {longest.lengths[0]:,}, which is past the last bucket, {buckets[-1]:,}.",
                f"Add a bucket of {longest.lengths[0]}, or cut the requests as your server would.",
            )

    def by_bucket(self, rows: Sequence[int], buckets: Sequence[int]) -> dict[int, list[int]]:
        grouped: dict[int, list[int]] = {bucket: [] for bucket in buckets}
        for row in rows:
            grouped[buckets[bisect_left(buckets, self.rows[row].lengths[0])]].append(row)
        return {bucket: members for bucket, members in grouped.items() if members}

    def longest(self, rows: Sequence[int]) -> Lengths:
        return tuple(map(max, zip(*(self.rows[row].lengths for row in rows), strict=True)))

    def shortest(self, rows: Sequence[int]) -> Lengths:
        return tuple(map(min, zip(*(self.rows[row].lengths for row in rows), strict=True)))

    def closed_loop(self) -> list[tuple[list[int], Extent]]:
        """The rows and the extent of each batch that is timed back to back."""
        rows = list(range(len(self.rows)))
        asked = self.settings.load.timed_requests
        if self.order is not None or (asked and asked < len(rows)):
            # They are evenly spaced in length, and then mixed.
            by_length = np.array(sorted(rows, key=lambda row: self.rows[row].lengths))
            if self.order is not None:
                by_length = np.sort(self.order)
            count = asked or max(_TIMED_OF_A_TRACE, self.full_size)
            places = np.linspace(0, by_length.size - 1, count).round().astype(int)
            rows = np.random.default_rng(0).permutation(by_length[places]).tolist()
        if not (asked and self.lengths_vary):
            rows += [rows[index % len(rows)] for index in range(self.full_size - len(rows))]
        groups = self.by_bucket(rows, self.buckets) if self.buckets else {0: rows}
        batches = []
        for bucket, members in groups.items():
            for start in range(0, len(members), self.full_size):
                batch = members[start : start + self.full_size]
                lengths = (bucket,) if bucket else self.longest(batch)
                batches.append((batch, self.fitted(Extent(len(batch), lengths))))
        return batches

    def fitted(self, extent: Extent, profile: int | None = None) -> Extent:
        """The least extent that holds this one, and that the model takes in some or one profile."""
        if profile is None and isinstance(self.settings.opt_profile, int):
            profile = self.settings.opt_profile
        count = len(next(iter(self.inputs.values())).profiles)
        options = []
        for index in range(max(count, 1)):
            least, most = self._bound(index, "min"), self._bound(index, "max")
            sizes = list(map(max, (extent.size, *extent.lengths), least))
            if profile in (None, index) and list(map(min, sizes, most)) == sizes:
                options.append(Extent(sizes[0], tuple(sizes[1:])))
        return min(options, key=lambda option: option.work, default=extent)

    def largest_size(self, lengths: Lengths) -> int:
        """The largest batch that the model takes at these lengths, or else at any."""
        count = len(next(iter(self.inputs.values())).profiles)
        bounds = [self._bound(profile, "max") for profile in range(max(count, 1))]
        holding = [most for most in bounds if tuple(map(min, lengths, most[1:])) == lengths]
        return max(most[0] for most in holding or bounds)

    def profile_shapes(self) -> list[tuple[Shapes, ...]]:
        """The min, opt and max shapes of the profiles that serve it best: one for each bucket.

        Each takes its shortest request alone too, by which the padding is checked.
        """
        rows = range(len(self.rows))
        extents = []
        by_bucket = self.by_bucket(rows, self.buckets) if self.buckets else {}
        for bucket in self.buckets:
            shortest = self.shortest(by_bucket[bucket]) if bucket in by_bucket else (bucket,)
            full = Extent(self.full_size, (bucket,))
            extents.append((Extent(1, shortest), full, full))
        if not self.buckets:
            timed = sorted(extent.lengths for _, extent in self.closed_loop())
            usual = Extent(self.full_size, timed[len(timed) // 2])
            longest = Extent(self.full_size, self.longest(rows))
            extents.append((Extent(1, self.shortest(rows)), usual, longest))
        shapes: list[tuple[Shapes, ...]] = []
        for of_bound in zip(*extents, strict=True):
            shapes.append(tuple(self.shapes_at(self.fitted(extent)) for extent in of_bound))
        return shapes

    def _bound(self, profile: int, end: str) -> list[int]:
        """The `min` or the `max` that a profile allows of the batch, and of each length."""
        bounds = []
        for places in (self._batch_axes.items(), *self.axes.places):
            sizes = []
            for name, axis in places:
                tensor = self.inputs[name]
                if tensor.profiles:
                    sizes.append(getattr(tensor.profiles[profile], end)[axis])
                elif tensor.shape[axis] >= 0:
                    sizes.append(tensor.shape[axis])
            bounds.append(max(sizes, default=1) if end == "min" else min(sizes, default=1 << 62))
        return bounds

    def resized(self, name: str, shape: Shape, extent: Extent) -> Shape:
        """An input's shape at another extent."""
        sizes = list(shape)
        if name in self._batch_axes:
            sizes[self._batch_axes[name]] = extent.size
        for axis, number in self.length_axes[name].items():
            sizes[axis] = extent.lengths[number]
        return tuple(sizes)

    def shapes_at(self, extent: Extent) -> dict[str, Shape]:
        """Those that the samples give, and those of generated inputs that follow from them."""
        shapes = {name: self.resized(name, shape, extent) for name, shape in self._first.items()}
        for name, tensor in self.inputs.items():
            if name in shapes or tensor.is_shape_tensor or self.settings.generates:
                continue
            shape = self.resized(name, tensor.shape, extent)
            if -1 not in shape and fits(shape, tensor.shape):
                shapes[name] = shape
        return shapes

    def size_of(self, sample: str) -> int:
        """How many rows it has."""
        return self._sizes[sample]

    def batch_axis(self, name: str) -> int | None:
        return self._batch_axes.get(name)

    def collated(self, rows: Sequence[int], name: str, layout: Layout, default: Values | None = None) -> Array:
        """One input of these rows, padded to the layout. Rows are repeated to fill its batch.

        A decoder's prompts are padded at their start, so that they all end together.
        """
        axis = self._batch_axes.get(name)
        dtype = dtypes.numpy_dtype(layout.dtype)
        batch = np.full(layout.shape, self.fillers.get(name, 0), dtype)
        for position in range(1 if axis is None else layout.shape[axis]):
            sample, index, lengths = self.rows[rows[position % len(rows)]]
            shape = self.resized(name, layout.shape, Extent(self._sizes[sample], lengths))
            with naming_sample(sample):
                array = self.feeds[sample].array(Layout(layout.dtype, shape), name, default)
            place = [slice(0, size) for size in shape]
            if self.settings.generates:
                ends = zip(shape, layout.shape, strict=True)
                place = [slice(end - size, end) for size, end in ends]
            if axis is not None:
                array = array.take([index], axis)
                place[axis] = slice(position, position + 1)
            batch[tuple(place)] = array
        return batch


def library_of(
    inputs: Sequence[Tensor], settings: RunSettings, feeds: Mapping[str, Feed] | None = None
) -> SampleLibrary | None:
    """None unless samples are to be put together or padded. `feeds` are those of the settings."""
    if of_trace := trace_samples(inputs, settings):
        return SampleLibrary(inputs, settings, *of_trace)
    feeds = feeds or feeds_of(inputs, settings)
    if not any(feeds):
        if settings.buckets or settings.pad:
            raise InputError(
                f"{'--buckets' if settings.buckets else '--pad'} needs requests of their own lengths.",
                "Give a folder with --input, or a trace that has token counts with --arrivals.",
            )
        return None
    if settings.buckets or settings.pad or _are_regrouped(inputs, settings, feeds):
        return SampleLibrary(inputs, settings, feeds)
    return None


def _are_regrouped(inputs: Sequence[Tensor], settings: RunSettings, feeds: Mapping[str, Feed]) -> bool:
    """Whether a batch is other than one whole sample."""
    size = settings.largest_batch
    if not size:
        return False
    if size > 1 and settings.load.max_batch:
        return True
    for feed in feeds.values():
        shapes = feed.given_shapes()
        for tensor in inputs:
            axis, shape = tensor.batch_axis, shapes.get(tensor.name, ())
            if isinstance(axis, int) and axis < len(shape) and shape[axis] != size:
                return True
    return False
