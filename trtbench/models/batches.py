"""Which axis of an input holds separate requests.

To count another axis would overstate every rate, so an axis that is in doubt is not counted.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from trtbench.errors import InputError
from trtbench.spec.description import BatchAxis, Tensor
from trtbench.spec.dimensions import names_in
from trtbench.spec.result import Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes
from trtbench.spec.warnings import Notice, notice
from trtbench.units import format_shape

_SHORT_FOR_BATCH = ("n", "b", "bs", "bsz")
_NOT_A_BATCH = re.compile(
    "seq|len|time|step|token|frame|samples|points|nodes|edges|layers|channel|height|width"
    "|^[cthwls]$",
    re.IGNORECASE,
)
# What tf2onnx, PyTorch's two exporters and Paddle2ONNX call a dimension that was given no name.
_MADE_UP = re.compile(r"unk_+\d+|.*_dynamic_axes_\d+|s\d+|.*DynamicDimension\.\d+")


def _name(tensor: Tensor, axis: int) -> str:
    name = tensor.dims[axis] if tensor.dims else ""
    return "" if _MADE_UP.fullmatch(name) else name


def named_batch(tensor: Tensor) -> int | None:
    """The axis with `batch` in its name. A product, such as `batch * heads`, is not one."""
    for axis, name in enumerate(tensor.dims):
        if "batch" in name.lower() and names_in([name]) == [name]:
            return axis
    return None


def may_be_batch(tensor: Tensor, axis: int) -> bool:
    """Whether 1 is a fair guess at its size."""
    if tensor.batch_axis == "unknown":
        return axis == 0 and not _NOT_A_BATCH.search(_name(tensor, 0))
    return tensor.batch_axis == axis


def with_batch_axes(tensors: Sequence[Tensor], settings: RunSettings) -> list[Tensor]:
    """An input comes with the `batch_axis` that its graph shows, if any.

    The rest go by their dimensions' names, then by their shapes, and then by the flags.
    """
    inputs = list(filter(_may_have_a_batch, tensors))
    outputs = [tensor for tensor in tensors if tensor.mode == "output"]
    axes: dict[str, BatchAxis] = {}
    for tensor in inputs:
        if (axis := _by_graph_or_name(tensor, outputs)) != "unknown":
            axes[tensor.name] = axis
    axes |= _by_shared_names(inputs, axes)
    axes |= _by_shapes(inputs, axes, outputs)
    axes |= _by_flags(inputs, axes, settings)
    return [replace(x, batch_axis=axes.get(x.name, "unknown")) for x in tensors]


def _may_have_a_batch(tensor: Tensor) -> bool:
    """A first dimension such as `batch * heads` follows the batch, and is not it."""
    is_product = bool(tensor.dims) and names_in(tensor.dims[:1]) not in ([], [tensor.dims[0]])
    is_data = tensor.mode == "input" and bool(tensor.shape) and not tensor.is_shape_tensor
    return is_data and not is_product


def _by_graph_or_name(tensor: Tensor, outputs: Sequence[Tensor]) -> BatchAxis:
    """A convolution takes a clip's frames as its batch too, so a first axis needs more."""
    if tensor.batch_axis not in (0, "unknown"):
        return tensor.batch_axis
    if (axis := named_batch(tensor)) is not None:
        return axis
    is_likely = tensor.batch_axis == 0 or _name(tensor, 0).lower() in _SHORT_FOR_BATCH
    return 0 if is_likely and _first_axis_is_kept(tensor, outputs) else "unknown"


def _first_axis_is_kept(tensor: Tensor, outputs: Sequence[Tensor]) -> bool:
    """Each request needs an answer of its own. An output with no shape may have any."""
    if _NOT_A_BATCH.search(_name(tensor, 0)):
        return False
    sizes = {size for output in outputs for size in output.shape or [-1]} or {-1}
    return tensor.shape[0] == 1 or not sizes.isdisjoint([-1, tensor.shape[0]])


def _by_shared_names(inputs: Sequence[Tensor], known: dict[str, BatchAxis]) -> dict[str, BatchAxis]:
    names = set()
    for tensor in inputs:
        if tensor.dims and isinstance(axis := known.get(tensor.name), int):
            names.add(tensor.dims[axis])
    axes: dict[str, BatchAxis] = {}
    for tensor in inputs:
        shared = [axis for axis, name in enumerate(tensor.dims) if name and name in names]
        if shared and tensor.name not in known:
            axes[tensor.name] = shared[0]
    return axes


def _by_shapes(
    inputs: Sequence[Tensor], known: dict[str, BatchAxis], outputs: Sequence[Tensor]
) -> dict[str, BatchAxis]:
    """Rows of a matrix and stacks of images are batches by custom.

    Three axes may as well be [channels, height, width] or [steps, batch, features], and one a
    signal. Those count only beside an input that is a batch of the same size.
    """
    rest = [tensor for tensor in inputs if tensor.name not in known]
    sizes = {tensor.shape[0] for tensor in inputs if known.get(tensor.name) == 0}
    if not known and _agree_on_first_axis(rest):
        for tensor in rest:
            rank = len(tensor.shape)
            is_customary = rank == 2 or rank > 3 or (rank == 3 and tensor.shape[0] == 1)
            if is_customary and _first_axis_is_kept(tensor, outputs):
                sizes.add(tensor.shape[0])
    has_a_name = any(named_batch(tensor) is not None for tensor in inputs)
    axes: dict[str, BatchAxis] = {}
    for tensor in rest:
        name = _name(tensor, 0)
        is_named_otherwise = (has_a_name and name) or _NOT_A_BATCH.search(name)
        if tensor.shape[0] in sizes and not is_named_otherwise:
            axes[tensor.name] = 0
    return axes


def _agree_on_first_axis(inputs: Sequence[Tensor]) -> bool:
    """A fixed table may lie beside a dynamic batch, but not a state of [layers, batch, size]."""
    shapes = [tensor.shape for tensor in inputs if len(tensor.shape) > 1]
    firsts = {shape[0] for shape in shapes}
    if -1 in firsts:
        return not any(len(shape) == 3 and shape[0] > 0 > shape[1] for shape in shapes)
    return len(firsts) == 1


def _by_flags(
    inputs: Sequence[Tensor], known: dict[str, BatchAxis], settings: RunSettings
) -> dict[str, BatchAxis]:
    """Asking for a batch says that a first axis in doubt is one. A batch limit of 1 does not."""
    has_batch = any(isinstance(axis, int) for axis in known.values())
    if not settings.batch and (has_batch or (settings.load.max_batch or 1) == 1):
        return {}
    sizes = (-1, settings.largest_batch)
    return {x.name: 0 for x in inputs if x.name not in known and x.shape[0] in sizes}


def dynamic_batch_axes(inputs: Sequence[Tensor]) -> dict[str, int]:
    """By the input's name. They are what a batch size sets."""
    axes = {}
    for tensor in inputs:
        if isinstance(tensor.batch_axis, int) and tensor.shape[tensor.batch_axis] == -1:
            axes[tensor.name] = tensor.batch_axis
    return axes


def _batch_sizes(inputs: Sequence[Tensor], shapes: Shapes) -> set[int]:
    """Of the dynamic batch axes or, if there are none, of the fixed ones."""
    fixed = {x.name: x.batch_axis for x in inputs if isinstance(x.batch_axis, int)}
    return {shapes[name][axis] for name, axis in (dynamic_batch_axes(inputs) or fixed).items()}


def batch_of(inputs: Sequence[Tensor], shapes: Shapes) -> int | None:
    """How many requests one inference at these shapes serves. None if that is not known."""
    sizes = _batch_sizes(inputs, shapes)
    if not sizes and any(tensor.batch_axis == "none" for tensor in inputs):
        return 1
    return sizes.pop() or None if len(sizes) == 1 else None


def batch_in(given: Mapping[str, list[int]], output_shapes: Mapping[str, list[int]]) -> int | None:
    """The same for a model of which only these are known."""
    input_shapes = {name: tuple(shape) for name, shape in given.items()}
    inputs = [Tensor(name=x, mode="input", dtype="", shape=y) for x, y in input_shapes.items()]
    outputs = [
        Tensor(name="", mode="output", dtype="", shape=(*x,)) for x in output_shapes.values()
    ]
    return batch_of(with_batch_axes([*inputs, *outputs], RunSettings()), input_shapes)


def unknown_batch_notices(run: Run) -> list[Notice]:
    """For a run under load, whose rate may then be understated."""
    if run.batch or not any(len(shape) > 1 for shape in run.shapes.values()):
        return []
    message = (
        "Nothing shows that the inputs' first dimension is a batch, so each inference counts as "
        "one request. If it is one, say so with --max-batch N."
    )
    return [notice("batch-unknown", message)]


def check_batch(inputs: Sequence[Tensor], settings: RunSettings) -> None:
    """`--batch` must change something, or at least be true. A static engine pads `--max-batch`."""
    batch, flag = settings.largest_batch, "--batch" if settings.batch else "--max-batch"
    if batch is None or dynamic_batch_axes(inputs):
        return
    declared = {tensor.name: tensor.shape for tensor in inputs}
    if settings.batch:
        fits = batch in (_batch_sizes(inputs, declared) or {1})
    else:
        fits = batch <= (batch_of(inputs, declared) or 1)
    if fits:
        return
    remedy = "Export the model with a dynamic batch dimension and build it again."
    for tensor in inputs:
        if tensor.batch_axis not in (0, "unknown"):
            raise InputError(
                f"{flag} {batch} needs a dynamic batch, but the first dimension of "
                f"'{tensor.name}' ({format_shape(tensor.shape)}) is no batch: the model works "
                "along it, as along steps or channels.",
                f"Set its size with --shapes or --dim. For a batch, {remedy.lower()}",
            )
    fixed = ", ".join(f"'{tensor.name}' is {format_shape(tensor.shape)}" for tensor in inputs)
    raise InputError(
        f"{flag} {batch} needs an input whose first dimension is dynamic, but {fixed}.", remedy
    )
