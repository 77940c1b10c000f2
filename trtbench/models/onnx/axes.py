"""Following the axes of an ONNX model's inputs to the first operator that has a batch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import prod

from trtbench.spec.description import BatchAxis
from trtbench.spec.shapes import Shape, Shapes

from .shape_walk import Step

_RECURRENT = ("LSTM", "GRU", "RNN")
_STATE_SLOTS = (5, 6)  # initial_h and initial_c
_BATCH_FIRST = (
    *("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "BatchNormalization"),
    *("AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"),
)
_ATTENTION = ("Attention", "ms.Attention", "ms.MultiHeadAttention")
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class _Trace:
    """An axis of a model's input, as it lies in some later tensor."""

    input: str  # that input's name
    axis: int  # which of its axes
    size: int  # the entries along it
    position: int  # the later tensor's axis that holds them
    stride: int = 1  # how far apart they are there, where axes were merged


def batch_axes(steps: Iterable[Step], shapes: Shapes) -> dict[str, BatchAxis]:
    """The batch axis of each input whose graph tells it. An axis of size 1 cannot be followed."""
    traces: dict[str, set[_Trace]] = {}
    for name, shape in shapes.items():
        leading = enumerate(shape[:2] if len(shape) in (2, 3) else shape[:1])
        traces[name] = {_Trace(name, axis, size, axis) for axis, size in leading if size > 1}
    undecided = {name for name in traces if traces[name]}
    axes: dict[str, BatchAxis] = {}
    for step in steps:
        if not undecided:
            break
        operands = {}
        for slot, name in enumerate(step.node.input):
            operands[slot] = {trace for trace in traces.get(name, ()) if trace.input in undecided}
        for slot, position in _batch_positions(step).items():
            for name in {trace.input for trace in operands.get(slot, ())} & undecided:
                reached = [trace for trace in operands[slot] if trace.input == name]
                axes[name] = _verdict(step, slot, position, reached)
                undecided.remove(name)
        for name in _with_mixed_rows(step, operands) & undecided:
            if len(shapes[name]) == 2:
                axes[name] = "none"
                undecided.remove(name)
        for name, output in zip(step.node.output, step.outputs, strict=False):
            traces[name] = set() if output is None else _passed_on(step, operands, output)
    return axes


def _batch_positions(step: Step) -> dict[int, int]:
    """For each operand that has a batch, its axis."""
    if step.operation in _RECURRENT:
        return dict.fromkeys((0, *_STATE_SLOTS), 0 if step.attribute("layout", 0) else 1)
    if step.operation in (*_BATCH_FIRST, *_ATTENTION):
        return {0: 0}
    is_attention = step.operation == "MatMul" and not step.constant_slots
    if is_attention and len(step.shape(0) or ()) > 2:
        return {0: 0}
    return {}


def _with_mixed_rows(step: Step, operands: Mapping[int, set[_Trace]]) -> set[str]:
    """The inputs whose rows a product mixes, as one sequence's tokens or a graph's nodes."""
    if step.operation != "MatMul" or len(step.shape(1) or ()) != 2:
        return set()
    summed = {trace.size for trace in operands[1] if trace.axis == trace.position == 0}
    return {trace.input for trace in operands[0] | operands[1] if not trace.axis and trace.size in summed}


def _verdict(step: Step, slot: int, position: int, reached: list[_Trace]) -> BatchAxis:
    """An input's batch axis, from its traces in an operand whose batch lies at `position`."""
    in_batch = {trace.axis for trace in reached if trace.position == position}
    elsewhere = {trace.axis for trace in reached if trace.position != position}
    if in_batch == {0}:
        return 0
    # A convolution's batch may also be the views or the frames of one request.
    is_steps_first = 0 in elsewhere and step.operation not in _BATCH_FIRST
    if in_batch == {1} and (is_steps_first or slot in _STATE_SLOTS):
        return 1
    return "none" if 0 in elsewhere else "unknown"


def _passed_on(step: Step, operands: Mapping[int, set[_Trace]], output: Shape) -> set[_Trace]:
    passed = set()
    for slot, traces in operands.items():
        shape = step.shape(slot)
        for trace in traces:
            if shape is not None and (moved := _moved(step, slot, trace, shape, output)):
                passed.add(moved)
    return passed


def _moved(step: Step, slot: int, trace: _Trace, shape: Shape, output: Shape) -> _Trace | None:
    """The trace in a node's output. None where the node changes the axis, or might."""
    position = trace.position + len(output) - len(shape)  # as in broadcasting
    if step.operation in _RESHAPES:
        return _reshaped(trace, shape, output) if slot == 0 else None
    if step.operation == "Transpose":
        position = list(step.attribute("perm", range(len(shape))[::-1])).index(trace.position)
    elif step.operation == "Gather":
        along = step.attribute("axis", 0) % len(step.shape(0) or [1])
        if slot == 1:
            position = along + trace.position
        elif trace.position == along:
            return None
        elif trace.position < along:
            position = trace.position
    elif step.operation == "Shape" or len(output) < len(shape):
        return None
    elif step.operation in ("MatMul", "Gemm"):
        is_summed = trace.position == len(shape) - 1 - slot
        if is_summed or step.attribute("transA", 0) or (slot and step.operation == "Gemm"):
            return None
    return replace(trace, position=position) if output[position] == shape[trace.position] else None


def _reshaped(trace: _Trace, shape: Shape, output: Shape) -> _Trace | None:
    """The trace after a reshape, in which the axis keeps its stride in the whole tensor."""
    stride = trace.stride * prod(shape[trace.position + 1 :])
    for position, size in enumerate(output):
        inner = prod(output[position + 1 :])
        if inner and stride % inner == 0 and size * inner % (stride * trace.size) == 0:
            return replace(trace, position=position, stride=stride // inner)
    return None
