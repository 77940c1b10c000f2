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
from trtbench.spec.shapes import Shape, Shapes
from trtbench.spec.warnings import Notice, notice
from trtbench.units import format_shape

from .sizing import dim_name

_SHORT_FOR_BATCH = ("n", "b", "bs", "bsz")
_NOT_A_BATCH = re.compile(
    "seq|len|time|step|token|frame|samples|points|nodes|edges|layers|channel|height|width|^[cthwls]$", re.IGNORECASE
)
# What tf2onnx, PyTorch's two exporters and Paddle2ONNX call a dimension that was given no name.
_MADE_UP = re.compile(r"unk_+\d+|.*_dynamic_axes_\d+|s\d+|.*DynamicDimension\.\d+")


def _name(tensor: Tensor, axis: int) -> str:
    """An axis's name, unless an exporter made it up."""
    name = dim_name(tensor, axis)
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
    """The tensors, with the `batch_axis` of each input that can be told.

    An input comes with the one that its graph shows, if any. The rest go by their dimensions'
    names, then by their shapes, and then by the flags.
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
    return [replace(tensor, batch_axis=axes.get(tensor.name, "unknown")) for tensor in tensors]


def _may_have_a_batch(tensor: Tensor) -> bool:
    # A first dimension such as `batch * heads` follows the batch, and is not it.
    is_product = bool(tensor.dims) and names_in(tensor.dims[:1]) not in ([], [tensor.dims[0]])
    is_data = tensor.mode == "input" and bool(tensor.shape) and not tensor.is_shape_tensor
    return is_data and not is_product


def _by_graph_or_name(tensor: Tensor, outputs: Sequence[Tensor]) -> BatchAxis:
    if tensor.batch_axis not in (0, "unknown"):
        return tensor.batch_axis
    if (axis := named_batch(tensor)) is not None:
        return axis
    if len(tensor.shape) > 1 and _name(tensor, 1).lower() in ("bs", "bsz"):
        return 1
    # A convolution takes a clip's frames as its batch too, so a first axis needs more.
    is_likely = tensor.batch_axis == 0 or _name(tensor, 0).lower() in _SHORT_FOR_BATCH
    return 0 if is_likely and _first_axis_is_kept(tensor, outputs) else "unknown"


def _first_axis_is_kept(tensor: Tensor, outputs: Sequence[Tensor]) -> bool:
    """Whether the outputs may hold an answer for each entry of an input's first axis."""
    if _NOT_A_BATCH.search(_name(tensor, 0)):
        return False
    size = tensor.shape[0]
    if size == 1 or not outputs:
        return True
    # An output with no shape may have any.
    return any(not output.shape or -1 in output.shape or size in output.shape for output in outputs)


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
    """The axes that are batches by custom: rows of a matrix, and stacks of images.

    Three axes may as well be [channels, height, width] or [steps, batch, features], and one a
    signal. Those count only beside an input that is a batch of the same size.
    """
    rest = [tensor for tensor in inputs if tensor.name not in known]
    sizes = {tensor.shape[0] for tensor in inputs if known.get(tensor.name) == 0}
    is_steps_first = any(_lies_steps_first(tensor, [*rest, *outputs]) for tensor in rest)
    if not known and not is_steps_first and _agree_on_first_axis(rest):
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


def _lies_steps_first(matrix: Tensor, others: Sequence[Tensor]) -> bool:
    """Whether lengths, or a state of [layers, batch, size], show it to be [steps, batch]."""
    if len(matrix.shape) != 2:
        return False
    for other in others:
        shape: Shape = matrix.shape
        other_shape = other.shape
        if matrix.profiles and other.profiles:
            shape, other_shape = matrix.profiles[0].opt, other.profiles[0].opt
        steps, batch = shape
        if steps == 1 or other_shape[:1] == (steps,):
            continue
        are_lengths = other_shape == (batch,) and "len" in other.name.lower()
        is_state = len(other_shape) == 3 and other.shape[0] > 0 and other_shape[1] == batch
        if are_lengths or is_state:
            return True
    return False


def _agree_on_first_axis(inputs: Sequence[Tensor]) -> bool:
    """Whether the inputs' first axes could all be one batch."""
    shapes = [tensor.shape for tensor in inputs if len(tensor.shape) > 1]
    firsts = {shape[0] for shape in shapes}
    if -1 in firsts:
        # A fixed table may lie beside a dynamic batch, but not a state of [layers, batch, size].
        return not any(len(shape) == 3 and shape[0] > 0 > shape[1] for shape in shapes)
    return len(firsts) == 1


def _by_flags(inputs: Sequence[Tensor], known: dict[str, BatchAxis], settings: RunSettings) -> dict[str, BatchAxis]:
    """The first axes in doubt, if a batch was asked for. A batch limit of 1 asks for none."""
    has_batch = any(isinstance(axis, int) for axis in known.values())
    if not settings.batch and (has_batch or (settings.load.max_batch or 1) == 1):
        return {}
    sizes = (-1, settings.largest_batch)
    rest = [tensor for tensor in inputs if tensor.name not in known]
    return {tensor.name: 0 for tensor in rest if tensor.shape[0] in sizes}


def dynamic_batch_axes(inputs: Sequence[Tensor]) -> dict[str, int]:
    """The axes that a batch size sets, by the input's name."""
    axes = {}
    for tensor in inputs:
        if isinstance(tensor.batch_axis, int) and tensor.shape[tensor.batch_axis] == -1:
            axes[tensor.name] = tensor.batch_axis
    return axes


def _batch_sizes(inputs: Sequence[Tensor], shapes: Shapes) -> set[int]:
    """The sizes of the dynamic batch axes or, if there are none, of the fixed ones."""
    axes = dynamic_batch_axes(inputs)
    if not axes:
        for tensor in inputs:
            if isinstance(tensor.batch_axis, int):
                axes[tensor.name] = tensor.batch_axis
    return {shapes[name][axis] for name, axis in axes.items()}


def batch_of(inputs: Sequence[Tensor], shapes: Shapes) -> int | None:
    """How many requests one inference at these shapes serves. None if that is not known."""
    sizes = _batch_sizes(inputs, shapes)
    if not sizes and any(tensor.batch_axis == "none" for tensor in inputs):
        return 1
    if len(sizes) != 1:
        return None
    return sizes.pop() or None


def batch_in(given: Mapping[str, list[int]], output_shapes: Mapping[str, list[int]]) -> int | None:
    """The batch of a model of which only its inputs' and outputs' shapes are known."""
    input_shapes = {name: tuple(shape) for name, shape in given.items()}
    tensors = []
    for name, shape in input_shapes.items():
        tensors.append(Tensor(name=name, mode="input", dtype="", shape=shape))
    for sizes in output_shapes.values():
        tensors.append(Tensor(name="", mode="output", dtype="", shape=tuple(sizes)))
    return batch_of(with_batch_axes(tensors, RunSettings()), input_shapes)


def unknown_batch_notices(run: Run) -> list[Notice]:
    """A warning for a run under traffic whose batch is unknown, so its rate may be understated."""
    if run.batch or not any(len(shape) > 1 for shape in run.shapes.values()):
        return []
    message = (
        "Nothing shows that the inputs' first dimension is a batch, so each inference counts as "
        "one request. If it is one, say so with --max-batch N."
    )
    return [notice("batch-unknown", message)]


def check_batch(inputs: Sequence[Tensor], settings: RunSettings) -> None:
    """Refuse a --batch that the model cannot run. A static engine pads up to --max-batch."""
    batch = settings.largest_batch
    flag = "--batch" if settings.batch else "--max-batch"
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
    raise InputError(f"{flag} {batch} needs an input whose first dimension is dynamic, but {fixed}.", remedy)
