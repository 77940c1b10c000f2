"""Giving every input a shape, from the shapes and the named sizes that are known."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain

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


def dim_name(tensor: Tensor, axis: int) -> str:
    """An axis's name or sum of names. It is the empty text if it has none."""
    return tensor.dims[axis] if tensor.dims and axis < len(tensor.dims) else ""


def _dim_texts(tensors: Sequence[Tensor]) -> list[str]:
    """Each distinct name or sum that the tensors' axes have."""
    return list(dict.fromkeys(chain.from_iterable(tensor.dims for tensor in tensors)))


def dimension_names(tensors: Sequence[Tensor]) -> list[str]:
    return names_in(_dim_texts(tensors))


def _partial_shape(tensor: Tensor, given: PartialShapes) -> tuple[int | None, ...]:
    return given.get(tensor.name, (None,) * len(tensor.shape))


def sizes_in(inputs: Sequence[Tensor], shapes: PartialShapes, known: Sizes) -> dict[str, int]:
    """`known`, and the sizes of the names that these shapes fix."""
    names = dimension_names(inputs)
    equations = []
    for tensor in inputs:
        if tensor.is_shape_tensor:
            continue
        for text, size in zip(tensor.dims, shapes.get(tensor.name, ()), strict=False):
            if size is not None:
                equations += [(text, size), (expanded(text, names), size)]
    return solved(equations, known)


def complete(inputs: Sequence[Tensor], given: PartialShapes, sizes: Sizes, fallback: Shapes | None) -> dict[str, Shape]:
    """Every input's shape. An open axis follows the names that are set, or `fallback`, or is 1."""
    names = dimension_names(inputs)
    fixed = sizes_in(inputs, given, sizes)
    fixed = solved(((expanded(name, names), size) for name, size in fixed.items()), fixed)
    all_sizes = dict.fromkeys(names, 1) | sizes_in(inputs, fallback or {}, {}) | fixed

    def size_of(tensor: Tensor, axis: int) -> int:
        if tensor.shape[axis] >= 0:
            return tensor.shape[axis]
        text = dim_name(tensor, axis)
        if text not in fixed:
            text = expanded(text, names)
        is_set = any(name in fixed for name in (text, *names_in([text])))
        if (is_set or not fallback) and (size := value_of(text, all_sizes)) is not None:
            return size if is_set else max(size, 1)  # a guess leaves no tensor empty
        return fallback[tensor.name][axis] if fallback else 1

    def shape_of(tensor: Tensor) -> Shape:
        if tensor.is_shape_tensor and tensor.name not in given:
            return fallback[tensor.name] if fallback else _refuse_to_guess(tensor)
        shape = []
        for axis, size in enumerate(_partial_shape(tensor, given)):
            shape.append(size_of(tensor, axis) if size is None else size)
        return tuple(shape)

    return {tensor.name: shape_of(tensor) for tensor in inputs}


def _refuse_to_guess(tensor: Tensor) -> Shape:
    example = format_shape([8] * math.prod(tensor.shape))
    raise InputError(
        f"The input '{tensor.name}' holds a shape, and the builder must know its values.",
        f"Give them as you would a shape: --shapes {tensor.name}:{example}",
    )


def unsettled(inputs: Sequence[Tensor], given: PartialShapes, sizes: Sizes) -> dict[str, list[int]]:
    """For each input, the axes that `complete` would have to guess."""
    names = dimension_names(inputs)
    fixed = sizes_in(inputs, given, sizes)

    def is_open(tensor: Tensor, axis: int) -> bool:
        text = dim_name(tensor, axis)
        known = any(value_of(form, fixed) is not None for form in (text, expanded(text, names)))
        return tensor.shape[axis] < 0 and not known

    open_axes = {}
    for tensor in inputs:
        shape = _partial_shape(tensor, given)
        not_given = [axis for axis, size in enumerate(shape) if size is None]
        open_axes[tensor.name] = [axis for axis in not_given if is_open(tensor, axis)]
    return open_axes


def check_names(inputs: Sequence[Tensor], settings: RunSettings) -> None:
    """Refuse a --dim that names nothing, or that sets a sum to other than its parts come to."""
    names = dimension_names(inputs)
    typed = [size for size in chain(*settings.shapes.values()) if isinstance(size, str)]
    known = {*names, *names_in(typed), *_dim_texts(inputs)}
    for name in settings.dims:
        if name not in known:
            remedy = (
                "This model has no named dimensions: an engine keeps them only if trtbench built "
                f"it. Name them yourself, as in --shapes 'ids:[1,{name}]'."
            )
            raise InputError(f"No dimension is named '{name}'.", suggest(name, names) if names else remedy)
    sizes = settings.sizes()
    for text, size in sizes.items():
        others = {name: sizes[name] for name in sizes if name != text}
        total = value_of(expanded(text, names), others)
        if text != OLD_MASK and total not in (None, size):
            raise InputError(f"--dim sets '{text}' to {size}, but its parts come to {total}.", "Leave it out.")


def check_agreement(inputs: Sequence[Tensor], shapes: Shapes, sizes: Sizes) -> None:
    """Refuse shapes in which another flag has overruled --dim."""
    for tensor in inputs:
        if tensor.is_shape_tensor:
            continue
        for text, size in zip(tensor.dims, shapes[tensor.name], strict=False):
            wanted = value_of(text, sizes)
            if names_in([text]) and wanted not in (None, size):
                raise InputError(
                    f"--dim makes '{text}' {wanted}, but other flags make '{tensor.name}' "
                    f"{format_shape(shapes[tensor.name])}.",
                    "Give each dimension one way.",
                )
