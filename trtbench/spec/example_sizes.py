"""Sizes to start from, for dimensions that a model leaves open. They go by the names."""

import re
from collections.abc import Sequence

from trtbench.spec.description import Tensor
from trtbench.spec.dimensions import Sizes, expanded, names_in
from trtbench.spec.sizing import PartialShapes, dimension_names, is_batch_axis, sizes_in, unsettled
from trtbench.units import format_shapes

_EXAMPLES = (
    ("batch", "1..1..8"),
    ("seq|token", "1..128..512"),
    ("sample", "16000"),
    ("channel", "3"),
    ("height|width", "224"),
)


def example_sizes(
    inputs: Sequence[Tensor], given: PartialShapes, sizes: Sizes, batch: str = "batch"
) -> tuple[str, dict[str, str]]:
    """A value for --shapes that names the dimensions with no name, and each size or range.

    `batch` stands for a first dimension with no name.
    """
    open_axes, known = unsettled(inputs, given, sizes), sizes_in(inputs, given, sizes)
    examples: dict[str, str] = {}
    shapes: dict[str, list[int | str]] = {}
    for tensor in inputs:
        typed: list[int | str] = list(tensor.shape)
        for axis in open_axes[tensor.name]:
            text = tensor.dims[axis] if tensor.dims else ""
            typed[axis] = own_text = text or (f"size{axis}" if axis else batch)
            for name in names_in([expanded(own_text, dimension_names(inputs))]):
                if name not in known:
                    examples.setdefault(name, _example(name, axis, len(typed)))
            if not text:
                shapes[f"'{tensor.name}'" if "," in tensor.name else tensor.name] = typed
    return format_shapes(shapes), examples


def _example(name: str, axis: int, rank: int) -> str:
    by_name = (size for words, size in _EXAMPLES if re.search(words, name.lower()))
    if is_batch_axis(name, axis):
        return next(by_name, "1..1..8")
    return next(by_name, ("3", "224", "224")[axis - 1] if rank == 4 and axis else "128")
