"""Sizes to start from, for dimensions that a model leaves open. They go by the names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from trtbench.spec.description import Tensor
from trtbench.spec.dimensions import Sizes, Span, expanded, names_in
from trtbench.spec.shapes import Shape
from trtbench.units import format_shapes

from .batches import may_be_batch
from .sizing import PartialShapes, dim_name, dimension_names, sizes_in, unsettled

_BATCH = (1, 1, 8)
_BY_NAME = (("seq|token", (1, 128, 512)), ("sample", (16000,) * 3), ("channel", (3,) * 3), ("height|width", (224,) * 3))


@dataclass
class Examples:
    # of inputs with unnamed dimensions, which get names here
    shapes: dict[str, tuple[int | str, ...]] = field(default_factory=dict)
    values: dict[str, Shape] = field(default_factory=dict)  # of the shape tensors
    spans: dict[str, Span] = field(default_factory=dict)  # a range for each name
    batches: list[str] = field(default_factory=list)  # the names that may be a batch's
    sides: list[list[str]] = field(default_factory=list)  # those of each image's height and width
    misfit: str | None = None  # a node that took no size that was tried

    def shapes_flag(self) -> str:
        return format_shapes({**self.shapes, **self.values})

    def with_fixed(self, sizes: Sizes) -> "Examples":
        """With these numbers in the place of their names in `shapes`."""
        shapes = {}
        for name, shape in self.shapes.items():
            fixed = list(shape)
            for axis, size in enumerate(shape):
                if isinstance(size, str) and size in sizes:
                    fixed[axis] = sizes[size]
            shapes[name] = tuple(fixed)
        return replace(self, shapes=shapes)


def example_sizes(inputs: Sequence[Tensor], given: PartialShapes, sizes: Sizes) -> Examples:
    """Examples for the dimensions that `given` and `sizes` leave open."""
    open_axes = unsettled(inputs, given, sizes)
    known = sizes_in(inputs, given, sizes)
    all_names = dimension_names(inputs)
    examples = Examples()
    for tensor in inputs:
        typed: list[int | str] = list(tensor.shape)
        for axis in open_axes[tensor.name]:
            is_batch = may_be_batch(tensor, axis)
            label = dim_name(tensor, axis)
            if not label:
                label = "batch" if is_batch else f"size{axis}"
            typed[axis] = label
            for name in names_in([expanded(label, all_names)]):
                if name not in known and name not in examples.spans:
                    examples.spans[name] = _BATCH if is_batch else _example(name, axis, tensor)
                    if is_batch:
                        examples.batches.append(name)
        if not all(dim_name(tensor, axis) for axis in open_axes[tensor.name]):
            examples.shapes[tensor.name] = tuple(typed)
        sides = [str(size) for size in typed[_sides(tensor)] if size in examples.spans]
        if len(typed) > 2 and len(sides) == 2:
            examples.sides.append(sides)
    return examples


def _sides(tensor: Tensor) -> slice:
    """The axes of its height and width, were it an image with its channels first or last."""
    has_channels_last = len(tensor.shape) == 4 and tensor.shape[-1] in (1, 3, 4)
    return slice(1, 3) if has_channels_last else slice(-2, None)


def _example(name: str, axis: int, tensor: Tensor) -> Span:
    for words, span in _BY_NAME:
        if re.search(words, name.lower()):
            return span
    size = 128
    if len(tensor.shape) == 4 and axis:
        size = 224 if axis in range(4)[_sides(tensor)] else 3
    return size, size, size
