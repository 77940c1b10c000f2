"""Choosing an optimisation profile, and a shape for every input."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from trtbench.errors import InputError
from trtbench.models.batches import batch_of, check_batch, dynamic_batch_axes
from trtbench.models.sizing import PartialShapes, check_agreement, complete
from trtbench.spec.description import Range, Tensor
from trtbench.spec.dimensions import Sizes, names_in
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape, Shapes, folded, with_size
from trtbench.units import format_shape, plural

T = TypeVar("T")


@dataclass(frozen=True)
class Batching:
    """The batches that a loaded model takes."""

    axes: Mapping[str, int]  # the axis that the batch sets, by input
    shapes: Shapes  # those of the largest batch
    least: int  # smaller batches are padded to this size
    most: int  # the size that its buffers hold

    @classmethod
    def of(cls, inputs: Sequence[Tensor], profile: int, shapes: Shapes, varies: bool) -> "Batching":
        axes = dynamic_batch_axes(inputs)
        most = batch_of(inputs, shapes)
        if not axes or not most or _sets_other_axes(inputs):
            return cls({}, shapes, most or 1, most or 1)
        return cls(axes, shapes, _least_batch(inputs, profile) if varies else most, most)

    def at(self, size: int) -> Shapes:
        return _at_batch(self.shapes, self.axes, size)


def _at_batch(shapes: Shapes, axes: Mapping[str, int], size: int) -> dict[str, Shape]:
    resized = {name: with_size(shapes[name], axis, size) for name, axis in axes.items()}
    return {**shapes, **resized}


def _batched(inputs: Sequence[Tensor]) -> list[tuple[Tensor, int]]:
    """The inputs whose batch is dynamic, each with its batch axis."""
    axes = dynamic_batch_axes(inputs)
    return [(tensor, axes[tensor.name]) for tensor in inputs if tensor.name in axes]


def _batch_names(inputs: Sequence[Tensor]) -> list[str]:
    texts = [tensor.dims[axis] for tensor, axis in _batched(inputs) if tensor.dims]
    return [text for text in texts if names_in([text]) == [text]]


def _sets_other_axes(inputs: Sequence[Tensor]) -> bool:
    """Whether the batch's name is also in another dimension, as in `batch * heads`."""
    others = []
    for tensor in inputs:
        others += [text for axis, text in enumerate(tensor.dims) if axis != tensor.batch_axis]
    return not set(_batch_names(inputs)).isdisjoint(names_in(others))


def _least_batch(inputs: Sequence[Tensor], profile: int) -> int:
    return max(1, *(tensor.profiles[profile].min[axis] for tensor, axis in _batched(inputs)))


def shapes_at(
    inputs: Sequence[Tensor], given: PartialShapes, sizes: Sizes, batch: int | None, fallback: Shapes
) -> dict[str, Shape]:
    """Every input's shape. A `batch` sets each dynamic batch axis, and any of the same name."""
    if batch is None:
        return complete(inputs, given, sizes, fallback)
    sizes = {**sizes, **dict.fromkeys(_batch_names(inputs), batch)}
    return _at_batch(complete(inputs, given, sizes, fallback), dynamic_batch_axes(inputs), batch)


def opt_shapes(inputs: Sequence[Tensor], profile: int) -> dict[str, Shape]:
    return {tensor.name: tensor.profiles[profile].opt for tensor in inputs}


def _following(inputs: Sequence[Tensor], profile: int, given: Shapes, shapes: Shapes) -> dict[str, Shape]:
    """`shapes`, with each left-out dimension following a given one that has the same range."""

    def axes(tensor: Tensor) -> list[tuple[int, ...]]:
        allowed = tensor.profiles[profile]
        return list(zip(allowed.min, allowed.opt, allowed.max, strict=True))

    sizes: dict[tuple[int, ...], int] = {}
    for tensor in inputs:
        if tensor.name in given:
            sizes |= zip(axes(tensor), shapes[tensor.name], strict=True)
    followed = {}
    for tensor in inputs:
        shape = shapes[tensor.name]
        if tensor.name not in given:
            shape = tuple(map(sizes.get, axes(tensor), shape))
        followed[tensor.name] = shape
    return followed


def agreeing(
    attempt: Callable[[Shapes], T], inputs: Sequence[Tensor], profile: int, given: Shapes, shapes: Shapes
) -> T:
    """Attempt these shapes and, if the model refuses them, those that follow the given ones.

    Inputs that share a dimension must agree, and some may have been left at opt.
    """
    try:
        return attempt(shapes)
    except InputError:
        followed = _following(inputs, profile, given, shapes)
        if followed == shapes:
            raise
        return attempt(followed)


def _fits(inputs: Sequence[Tensor], profile: int, shapes: Shapes) -> bool:
    return all(tensor.profiles[profile].holds(shapes[tensor.name]) for tensor in inputs)


def fitting(inputs: Sequence[Tensor], count: int, shapes: Shapes) -> list[int]:
    return [profile for profile in range(count) if _fits(inputs, profile, shapes)]


def candidates(count: int, wanted: int | None) -> Sequence[int]:
    """The profiles to choose among."""
    if wanted is not None and wanted >= count:
        raise InputError(
            f"There is no profile {wanted}: the engine has {plural(count, 'profile')}.", "--opt-profile counts from 0."
        )
    return range(count) if wanted is None else [wanted]


def choose(
    inputs: Sequence[Tensor], count: int, given: Shapes, settings: RunSettings, wanted: int | None
) -> tuple[int, dict[str, Shape]]:
    """The best profile, and the shapes in it. What is not given takes the profile's opt.

    Under traffic, a batch that is not given is the smallest.
    """
    tried = candidates(count, wanted)
    check_batch(inputs, settings)
    batch = settings.largest_batch
    sizes = settings.sizes()
    if settings.load.is_open and _batched(inputs) and not batch:
        batch = _stated_batch(inputs, given, sizes)
        if batch is None:
            batch = min(_least_batch(inputs, profile) for profile in tried)
    options = {}
    for profile in tried:
        options[profile] = [shapes_at(inputs, given, sizes, batch, opt_shapes(inputs, profile))]
    check_agreement(inputs, options[tried[0]][0], sizes)
    best = nearest(inputs, count, options)
    return best, options[best][0]


def _stated_batch(inputs: Sequence[Tensor], given: Shapes, sizes: Sizes) -> int | None:
    for tensor, axis in _batched(inputs):
        if axis < len(given.get(tensor.name, ())):
            return given[tensor.name][axis]
    return next((sizes[name] for name in _batch_names(inputs) if name in sizes), None)


def nearest(inputs: Sequence[Tensor], count: int, options: Mapping[int, Sequence[Shapes]]) -> int:
    """Of the profiles that hold all their `options`, the one that was tuned nearest to them."""

    def holds_all(profile: int) -> bool:
        return all(_fits(inputs, profile, shapes) for shapes in options[profile])

    def distance(profile: int) -> float:
        gaps = []
        for shapes, tensor in itertools.product(options[profile], inputs):
            for size, opt in zip(shapes[tensor.name], tensor.profiles[profile].opt, strict=True):
                gaps.append(abs(size - opt) / max(abs(size), abs(opt), 1))
        return sum(gaps)

    fits = list(filter(holds_all, options))
    if not fits:
        raise _out_of_range(inputs, count, options)
    return min(fits, key=distance)


def describe_range(allowed: Range) -> str:
    if allowed.min == allowed.max:
        return f"only {format_shape(allowed.min)}"
    low, opt, high = map(format_shape, (allowed.min, allowed.opt, allowed.max))
    return f"{low} to {high} (opt {opt})"


def _out_of_range(inputs: Sequence[Tensor], count: int, options: Mapping[int, Sequence[Shapes]]) -> InputError:
    misfits = {}
    for profile in options:
        for shapes, tensor in itertools.product(options[profile], inputs):
            if not tensor.profiles[profile].holds(shapes[tensor.name]):
                misfits[tensor.name] = shapes[tensor.name], tensor.profiles
    misfits = folded(misfits, (tensor.name for tensor in inputs))
    asked = ", ".join(f"'{name}' as {format_shape(shape)}" for name, (shape, _) in misfits.items())
    subject = "The engine" if len(options) == count else f"Profile {next(iter(options))}"
    ranges = []
    for name, (_, profiles) in misfits.items():
        for profile, allowed in enumerate(profiles):
            ranges.append(f"  profile {profile}: '{name}' takes {describe_range(allowed)}")
    return InputError(
        "\n".join([f"{subject} does not take {asked}.", *ranges]),
        "Choose shapes in range, or build again with wider --min-shapes and --max-shapes.",
    )
