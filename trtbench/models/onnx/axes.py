"""Following the axes of an ONNX model's inputs to the first operator that has a batch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import prod

from trtbench.models.onnx.shape_walk import Step
from trtbench.spec.description import BatchAxis
from trtbench.spec.shapes import Shape, Shapes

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
    """The `axis` of an `input`, which has `size` entries and now lies in a tensor's axis `at`.

    Where axes were merged, its entries are `stride` apart in that one.
    """

    input: str
    axis: int
    size: int
    at: int
    stride: int = 1


def batch_axes(steps: Iterable[Step], shapes: Shapes) -> dict[str, BatchAxis]:
    """For those inputs of which the graph tells it. An axis of size 1 cannot be followed."""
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
            operands[slot] = {x for x in traces.get(name, ()) if x.input in undecided}
        for slot, position in _batch_positions(step).items():
            for name in {trace.input for trace in operands.get(slot, ())} & undecided:
                reached = [trace for trace in operands[slot] if trace.input == name]
                axes[name] = _verdict(step, slot, position, reached)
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


def _verdict(step: Step, slot: int, position: int, reached: list[_Trace]) -> BatchAxis:
    in_batch = {trace.axis for trace in reached if trace.at == position}
    elsewhere = {trace.axis for trace in reached if trace.at != position}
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
    """None where the operator changes the axis, or where that cannot be told."""
    at = trace.at + len(output) - len(shape)  # as in broadcasting
    if step.operation in _RESHAPES:
        return _reshaped(trace, shape, output) if slot == 0 else None
    if step.operation == "Transpose":
        at = list(step.attribute("perm", range(len(shape))[::-1])).index(trace.at)
    elif step.operation == "Gather":
        along = step.attribute("axis", 0) % len(step.shape(0) or [1])
        if slot == 1:
            at = along + trace.at
        elif trace.at == along:
            return None
        elif trace.at < along:
            at = trace.at
    elif step.operation == "Shape" or len(output) < len(shape):
        return None
    elif step.operation in ("MatMul", "Gemm"):
        is_summed = trace.at == len(shape) - 1 - slot
        if is_summed or step.attribute("transA", 0) or (slot and step.operation == "Gemm"):
            return None
    return replace(trace, at=at) if output[at] == shape[trace.at] else None


def _reshaped(trace: _Trace, shape: Shape, output: Shape) -> _Trace | None:
    """The values keep their order, so the axis keeps its stride in the whole tensor."""
    stride = trace.stride * prod(shape[trace.at + 1 :])
    for at, size in enumerate(output):
        inner = prod(output[at + 1 :])
        if inner and stride % inner == 0 and size * inner % (stride * trace.size) == 0:
            return replace(trace, at=at, stride=stride // inner)
    return None
