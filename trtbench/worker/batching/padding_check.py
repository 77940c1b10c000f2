"""Taking each request's own outputs from its batch's, and holding them to those of it alone."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from trtbench.accuracy import outputs, rounding
from trtbench.errors import WrongOutputs
from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.check_settings import Tolerance
from trtbench.spec.shapes import Shape
from trtbench.worker.stages.call_plan import CallPlan
from trtbench.worker.stages.stage import Stage

from .batch_feed import BatchFeed
from .library import Extent, SampleLibrary

_CHECKED = 8  # requests, of which half are those with the most padding
_MANY_SHAPES = 1 << 20  # so that no kernels are compiled for a shape that runs once
# The error that another shape's kernels may make, as a share of an output's size.
_NOISE_ON_A_GPU = 0.04
_NOISE_ON_THE_CPU = 0.003
_NEAR_TIES = 0.05  # the share of an output's integers that may then differ


class _Place(NamedTuple):
    """Where a request lies among the batches."""

    plan: CallPlan  # its batch's
    position: int  # in that batch

    @property
    def batch(self) -> BatchFeed:
        return cast(BatchFeed, self.plan.feed)

    @property
    def row(self) -> int:
        return self.batch.rows[self.position]


class OwnOutputs:
    """What cuts a batch's outputs into those of its requests.

    Making one runs some requests alone, which shows the outputs' axes, and raises WrongOutputs if
    a batch changes their values.
    """

    def __init__(self, stage: Stage, library: SampleLibrary) -> None:
        self._library = library
        self._kind = type(stage.call_plans[0])
        self._resources = stage.resources.on(stage.resources.stream)
        self._resources.shapes = _MANY_SHAPES
        self._batch_axes: dict[str, int | None] = {}  # by output
        self._lengths: dict[str, dict[int, int]] = {}  # the length that each axis of an output is
        self._is_resampled = False  # whether an output has a length of its own, as frames are
        self._shapes_alone: dict[Extent, dict[str, Shape]] = {}
        for place in (*self._as_traffic_pads(), *self._to_check(stage.call_plans)):
            self._check(place)

    @property
    def unbatched(self) -> list[str]:
        """The outputs whose first dimension was seen not to be the batch."""
        return [name for name, axis in self._batch_axes.items() if axis != 0]

    def _as_traffic_pads(self) -> list[_Place]:
        """The shortest request beside the longest. In the folder's order they may never meet."""
        library, settings = self._library, self._library.settings
        is_mixed = settings.load.is_open and not settings.generates and not library.buckets
        if not is_mixed or not library.lengths_vary or library.full_size == 1:
            return []
        work = [math.prod(row.lengths) for row in library.rows]
        rows = [work.index(min(work)), work.index(max(work))]
        extent = library.fitted(Extent(2, library.longest(rows)))
        plan = self._kind(self._resources, BatchFeed(library, rows, extent), {}, 1)
        plan.settle()
        return [_Place(plan, 0)]

    def _to_check(self, plans: Sequence[CallPlan]) -> list[_Place]:
        def real_share(place: _Place) -> float:
            real = math.prod(self._library.rows[place.row].lengths)
            return real / max(math.prod(place.batch.extent.lengths), 1)

        places = []
        for plan in plans:
            places += [_Place(plan, index) for index in range(len(cast(BatchFeed, plan.feed).rows))]
        places.sort(key=real_share)
        half = _CHECKED // 2
        others = places[half:]
        return places[:half] + others[:: -max(math.ceil(len(others) / half), 1)]

    def _alone(self, row: int) -> CallPlan:
        extent = self._library.fitted(Extent(1, self._library.rows[row].lengths))
        return self._kind(self._resources, BatchFeed(self._library, [row], extent), {}, 1)

    def _check(self, place: _Place) -> None:
        row = self._library.rows[place.row]
        plan = self._alone(place.row)
        plan.settle()
        alone = _Place(plan, 0)
        if alone.batch.extent.lengths != row.lengths:
            self._resources.model.worker.warn(
                "padding-unchecked",
                "The model does not take every sample at its own length, so whether padding "
                "changes the outputs was not fully checked.",
            )
        expected, actual = plan.first_outputs(), place.plan.first_outputs()
        for name, array in actual.items() if not self._library.settings.generates else ():
            self._learn_axes(name, array.shape, place.batch.extent, expected[name].shape, alone)
        self._shapes_alone[alone.batch.extent] = {name: expected[name].shape for name in expected}
        expected = self.of_request(expected, alone.batch, 0)
        actual = self.of_request(actual, place.batch, place.position)
        for name in plan.comparable(actual, expected):
            if problem := self._problem(actual[name], expected[name]):
                raise self._refusal(place, name, problem)

    def _learn_axes(self, name: str, shape: Shape, extent: Extent, shape_alone: Shape, alone: _Place) -> None:
        extent_alone = alone.batch.extent
        sizes = list(zip(shape, shape_alone, strict=False))
        as_batch = extent.size, extent_alone.size
        if self._batch_axes.get(name) is None and extent.size > 1:
            self._batch_axes[name] = sizes.index(as_batch) if as_batch in sizes else None
        as_lengths = list(zip(extent.lengths, extent_alone.lengths, strict=True))
        is_padded_alone = extent_alone.lengths != self._library.rows[alone.row].lengths
        lengths = self._lengths.setdefault(name, {})
        for axis, pair in enumerate(sizes):
            if axis == self._batch_axes.get(name):
                continue
            is_first = is_padded_alone and not lengths and self._may_be_length(name, axis, shape)
            if pair in as_lengths and (pair[0] != pair[1] or is_first):
                lengths.setdefault(axis, as_lengths.index(pair))
            elif pair[0] != pair[1]:
                self._is_resampled = True

    def _may_be_length(self, output: str, axis: int, shape: Shape) -> bool:
        """For an axis that is as long as the padding, as an embedding's width can be by chance."""
        library = self._library
        is_dynamic = all(library.inputs[name].shape[at] < 0 for name, at in library.axes.places[0])
        declared = {tensor.name: tensor.shape for tensor in self._resources.model.outputs}[output]
        return declared[axis] < 0 if is_dynamic and declared else axis < len(shape) - 1

    def of_request(self, arrays: Mapping[str, Array], batch: BatchFeed, position: int) -> Arrays:
        """The outputs of one of a batch's requests, cut to its length."""
        row = batch.rows[position]
        lengths = self._library.rows[row].lengths
        limits = self._output_shapes_alone(row) if self._is_resampled else {}
        cut = {}
        for name, array in arrays.items():
            place = [slice(size) for size in limits.get(name, array.shape)]
            for axis, number in self._lengths.get(name, {}).items():
                place[axis] = slice(lengths[number])
            if (batch_axis := self._batch_axis(name)) is not None:
                place[batch_axis] = slice(position, position + 1)
            cut[name] = np.array(array[tuple(place)])
        return cut

    def _batch_axis(self, output: str) -> int | None:
        return 0 if self._library.settings.generates else self._batch_axes.get(output)

    def joined(self, rows: Sequence[Mapping[str, Array]]) -> Arrays:
        arrays = dict(rows[0])
        for name in arrays if rows[1:] else ():
            arrays[name] = np.concatenate([row[name] for row in rows], self._batch_axis(name) or 0)
        return arrays

    def _output_shapes_alone(self, row: int) -> dict[str, Shape]:
        extent = self._library.fitted(Extent(1, self._library.rows[row].lengths))
        if extent not in self._shapes_alone:
            layouts = self._alone(row).first
            self._shapes_alone[extent] = {name: layouts[name].shape for name in layouts}
        return self._shapes_alone[extent]

    def _problem(self, actual: Array, expected: Array) -> str | None:
        tolerance = self._library.settings.tolerance
        if tolerance != Tolerance():
            return outputs.check({"": actual}, {"": expected}, tolerance)[0].problem
        if not self._resources.stream.is_gpu:
            return rounding.fault(actual, expected, _NOISE_ON_THE_CPU)
        are_choices = expected.dtype.kind != "f" and actual.shape == expected.shape
        if are_choices and np.count_nonzero(actual != expected) <= _NEAR_TIES * actual.size:
            return None
        return rounding.fault(actual, expected, _NOISE_ON_A_GPU)

    def _refusal(self, place: _Place, output: str, problem: str) -> WrongOutputs:
        row = self._library.rows[place.row]
        problem = problem.replace("the original's values", "its values alone")
        padded = place.batch.extent.lengths
        if place.batch.extent.size > 1 and self._batch_axis(output) is None:
            return WrongOutputs(
                f"No axis of the output '{output}' is the batch, so a request's part is unknown.",
                "Export it with a batch axis, or save each sample as a whole batch.",
            )
        if padded == row.lengths:
            return WrongOutputs(
                f"Batching changes the outputs. For the sample '{row.sample}' in a batch of "
                f"{place.batch.extent.size}, '{output}' is not what it is alone: {problem}.",
                "The model mixes the rows of a batch, as one that is quantised dynamically does. "
                "If that much is acceptable, say so with --atol, --rtol or --min-cosine.",
            )
        own, whole = ("x".join(map(str, lengths)) for lengths in (row.lengths, padded))
        return WrongOutputs(
            f"Padding changes the outputs. For the sample '{row.sample}', padded from {own} to "
            f"{whole}, '{output}' is not what it is alone: {problem}.",
            "The model needs a mask that hides the padding. Inputs are padded with 0, unless "
            "--pad NAME=VALUE gives another filler. If that much is acceptable, say so with "
            "--atol, --rtol or --min-cosine.",
        )
