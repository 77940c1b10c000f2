"""What each ONNX operator demands of its operands' sizes. onnx's own inference checks few."""

from collections.abc import Iterator
from itertools import combinations
from math import prod
from typing import NamedTuple

from trtbench.models.onnx.shape_walk import Step
from trtbench.spec.shapes import Shape

_BROADCASTS = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "PRelu", "Where"),
    *("And", "Or", "Xor", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
    *("LayerNormalization", "RMSNormalization"),
)
_WINDOWS = ("Conv", "MaxPool", "AveragePool")


class Demand(NamedTuple):
    """One size should be `wanted`. It may be met otherwise, as by a 1 that is broadcast."""

    size: int
    wanted: int
    is_met: bool


def _equal(size: int, wanted: int) -> Demand:
    return Demand(size, wanted, size == wanted)


def demands(step: Step) -> list[Demand]:
    """There are none if an operand's shape is not known, or if no size could mend its rank."""
    shapes = [step.shape(slot) for slot, name in enumerate(step.node.input) if name]
    known = [shape for shape in shapes if shape is not None]
    try:
        return list(_demands(step, known)) if known == shapes else []
    except IndexError:
        return []


def _demands(step: Step, shapes: list[Shape]) -> Iterator[Demand]:
    operation = step.operation
    if operation in _BROADCASTS:
        for first, second in combinations(shapes, 2):
            yield from _broadcast(first, second)
    elif operation == "Conv":
        yield _equal(shapes[0][1], shapes[1][1] * step.attribute("group", 1))
    elif operation in ("ConvTranspose", "BatchNormalization", "InstanceNormalization"):
        yield _equal(shapes[0][1], shapes[1][0])
    elif operation == "MatMul":
        yield _equal(shapes[0][-1], shapes[1][-2:][0])
        yield from _broadcast(shapes[0][:-2], shapes[1][:-2])
    elif operation == "Gemm":
        left, right = 1 - step.attribute("transA", 0), step.attribute("transB", 0)
        yield _equal(shapes[0][left], shapes[1][right])
    elif operation in ("LSTM", "GRU", "RNN"):
        yield from _recurrent(step, shapes[0], shapes[1])
    elif operation == "Concat":
        along = step.attribute("axis", 0) % max(len(shapes[0]), 1)
        for shape in shapes[1:]:
            yield from (_equal(x, shapes[0][i]) for i, x in enumerate(shape) if i != along)
    elif operation == "Reshape" and (target := step.integers(1)) is not None:
        yield _reshape(shapes[0], target, step.attribute("allowzero", 0))
    elif operation == "Expand" and (target := step.integers(1)) is not None:
        yield from _broadcast(shapes[0], target)
    elif operation == "TopK" and (count := step.integers(1)):
        size = shapes[0][step.attribute("axis", -1)]
        yield Demand(size, count[0], size >= count[0])
    elif operation == "Gather" and (indices := step.integers(1)):
        size = shapes[0][step.attribute("axis", 0)]
        yield Demand(max(max(indices) + 1, size), size, max(indices) < size)
    if operation in _WINDOWS:
        yield from _window(step, shapes)


def _broadcast(first: Shape, second: Shape) -> Iterator[Demand]:
    for size, wanted in zip(first[::-1], second[::-1], strict=False):
        yield Demand(size, wanted, size == wanted or 1 in (size, wanted))


def _recurrent(step: Step, data: Shape, weights: Shape) -> Iterator[Demand]:
    yield _equal(data[2], weights[2])
    is_batch_first = step.attribute("layout", 0)
    wanted = [weights[0], data[0 if is_batch_first else 1]]
    wanted = [*(wanted[::-1] if is_batch_first else wanted), step.attribute("hidden_size", 0)]
    for state in filter(None, map(step.shape, (5, 6))):
        yield from map(_equal, state, wanted)


def _reshape(shape: Shape, target: Shape, allows_zero: int) -> Demand:
    sizes = [x if x or allows_zero else shape[axis] for axis, x in enumerate(target)]
    stated = prod(size for size in sizes if size != -1)
    if -1 in sizes and stated:
        return Demand(prod(shape), stated, prod(shape) % stated == 0)
    return _equal(prod(shape), stated)


def _window(step: Step, shapes: list[Shape]) -> Iterator[Demand]:
    """The kernel must fit in the padded input."""
    if step.attribute("auto_pad", b"").startswith(b"SAME"):
        return
    kernel = shapes[1][2:] if shapes[1:] else step.attribute("kernel_shape", [])
    pads = step.attribute("pads", [0, 0] * len(kernel))
    dilations = step.attribute("dilations", [1] * len(kernel))
    for axis, side in enumerate(kernel):
        size = shapes[0][2 + axis] + pads[axis] + pads[axis + len(kernel)]
        wanted = (side - 1) * dilations[axis] + 1
        yield Demand(size, wanted, size >= wanted)
