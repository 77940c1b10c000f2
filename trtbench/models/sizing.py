"""Giving every input a shape, from the shapes and the named sizes that are known."""

import math
from collections.abc import Mapping, Sequence

from trtbench.errors import InputError, suggest
from trtbench.spec.description import Tensor
from trtbench.spec.dimensions import Sizes, expanded, names_in, solved, value_of
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape, Shapes
from trtbench.units import format_shape

PartialShapes = Mapping[str, tuple[int | None, ...]]  # None is a dimension that is left open
# Older releases of Optimum name a mask's width so, and mean the past plus the sequence.
OLD_MASK = "past_sequence_length + 1"


def is_batched(tensor: Tensor) -> bool:
    """Whether its first dimension is dynamic. `batches.py` says whether that counts requests."""
    return not tensor.is_shape_tensor and tensor.shape[:1] == (-1,)


def dimension_names(tensors: Sequence[Tensor]) -> list[str]:
    return names_in(dict.fromkeys(text for tensor in tensors for text in tensor.dims))


def sizes_in(inputs: Sequence[Tensor], shapes: PartialShapes, known: Sizes) -> dict[str, int]:
    """`known`, and the sizes of the names that these shapes fix."""
    names = dimension_names(inputs)
    equations = [
        (form, size)
        for tensor in inputs
        if not tensor.is_shape_tensor
        for text, size in zip(tensor.dims, shapes.get(tensor.name, ()), strict=False)
        if size is not None
        for form in (text, expanded(text, names))
    ]
    return solved(equations, known)


def complete(
    inputs: Sequence[Tensor], given: PartialShapes, sizes: Sizes, fallback: Shapes | None
) -> dict[str, Shape]:
    """An open dimension follows the names that are set, or else the `fallback`, or else is 1."""
    names = dimension_names(inputs)
    fixed = sizes_in(inputs, given, sizes)
    fixed = solved(((expanded(name, names), size) for name, size in fixed.items()), fixed)
    every = dict.fromkeys(names, 1) | sizes_in(inputs, fallback or {}, {}) | fixed

    def size_of(tensor: Tensor, axis: int) -> int:
        text = tensor.dims[axis] if axis < len(tensor.dims) else ""
        text = text if text in fixed else expanded(text, names)
        follows = not fallback or not fixed.keys().isdisjoint([text, *names_in([text])])
        if tensor.shape[axis] >= 0:
            return tensor.shape[axis]
        if follows and (size := value_of(text, every)) is not None:
            return size
        return fallback[tensor.name][axis] if fallback else 1

    def shape_of(tensor: Tensor) -> Shape:
        if tensor.is_shape_tensor and tensor.name not in given:
            return fallback[tensor.name] if fallback else _refuse_to_guess(tensor)
        own = given.get(tensor.name, (None,) * len(tensor.shape))
        return tuple(size_of(tensor, axis) if x is None else x for axis, x in enumerate(own))

    return {tensor.name: shape_of(tensor) for tensor in inputs}


def _refuse_to_guess(tensor: Tensor) -> Shape:
    example = format_shape([8] * math.prod(tensor.shape))
    raise InputError(
        f"The input '{tensor.name}' holds a shape, and the builder must know its values.",
        f"Give them as you would a shape: --shapes {tensor.name}:{example}",
    )


def unsettled(inputs: Sequence[Tensor], given: PartialShapes, sizes: Sizes) -> dict[str, list[int]]:
    """For each input, the axes that `complete` would have to guess."""
    names, fixed = dimension_names(inputs), sizes_in(inputs, given, sizes)

    def is_open(tensor: Tensor, axis: int) -> bool:
        text = tensor.dims[axis] if axis < len(tensor.dims) else ""
        known = any(value_of(form, fixed) is not None for form in (text, expanded(text, names)))
        return tensor.shape[axis] < 0 and not known

    return {
        tensor.name: [
            axis
            for axis, size in enumerate(given.get(tensor.name, (None,) * len(tensor.shape)))
            if size is None and is_open(tensor, axis)
        ]
        for tensor in inputs
    }


def check_names(inputs: Sequence[Tensor], settings: RunSettings) -> None:
    """Every name of --dim must mean something."""
    names = dimension_names(inputs)
    typed = [size for shape in settings.shapes.values() for size in shape if isinstance(size, str)]
    known = {*names, *names_in(typed), *(text for tensor in inputs for text in tensor.dims)}
    for name in (name for name in settings.dims if name not in known):
        remedy = (
            "This model has no named dimensions: an engine keeps them only if trtbench built it. "
            f"Name them yourself, as in --shapes 'ids:[1,{name}]'."
        )
        raise InputError(
            f"No dimension is named '{name}'.", suggest(name, names) if names else remedy
        )
    for text, size in (sizes := settings.sizes()).items():
        parts = {name: own for name, own in sizes.items() if name != text}
        if text != OLD_MASK and (total := value_of(expanded(text, names), parts)) not in (
            None,
            size,
        ):
            raise InputError(
                f"--dim sets '{text}' to {size}, but its parts come to {total}.", "Leave it out."
            )


def check_agreement(inputs: Sequence[Tensor], shapes: Shapes, sizes: Sizes) -> None:
    """Another flag must not overrule --dim in silence."""
    for tensor in (tensor for tensor in inputs if not tensor.is_shape_tensor):
        for text, size in zip(tensor.dims, shapes[tensor.name], strict=False):
            if names_in([text]) and (wanted := value_of(text, sizes)) not in (None, size):
                raise InputError(
                    f"--dim makes '{text}' {wanted}, but other flags make '{tensor.name}' "
                    f"{format_shape(shapes[tensor.name])}.",
                    "Give each dimension one way.",
                )
