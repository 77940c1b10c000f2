"""What each ONNX operator demands of its operands' sizes. onnx's own inference checks few."""

from collections.abc import Iterator
from itertools import combinations
from math import prod
from typing import NamedTuple

from trtbench.spec.shapes import Shape

from .shape_walk import Step

_BROADCASTS = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "PRelu", "Where"),
    *("And", "Or", "Xor", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
    *("LayerNormalization", "RMSNormalization"),
)
_WINDOWS = ("Conv", "MaxPool", "AveragePool")


class Demand(NamedTuple):
    """A condition that a node sets on one size."""

    size: int  # as it is
    wanted: int  # as it should be
    is_met: bool  # it may be so otherwise, as by a 1 that is broadcast


def _equal(size: int, wanted: int) -> Demand:
    return Demand(size, wanted, size == wanted)


def demands(step: Step) -> list[Demand]:
    """A node's demands. It has none if a shape is not known, or no size could mend a rank."""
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
        left_axis = 1 - step.attribute("transA", 0)
        right_axis = step.attribute("transB", 0)
        yield _equal(shapes[0][left_axis], shapes[1][right_axis])
    elif operation in ("LSTM", "GRU", "RNN"):
        yield from _recurrent(step, shapes[0], shapes[1])
    elif operation == "Concat":
        along = step.attribute("axis", 0) % max(len(shapes[0]), 1)
        for shape in shapes[1:]:
            for axis, size in enumerate(shape):
                if axis != along:
                    yield _equal(size, shapes[0][axis])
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
    directions = weights[0]
    hidden = step.attribute("hidden_size", 0)
    if step.attribute("layout", 0):  # the batch comes first
        wanted = (data[0], directions, hidden)
    else:
        wanted = (directions, data[1], hidden)
    for slot in (5, 6):  # initial_h and initial_c
        yield from map(_equal, step.shape(slot) or (), wanted)


def _reshape(shape: Shape, target: Shape, allows_zero: int) -> Demand:
    sizes = list(target)
    for axis, size in enumerate(target):
        if size == 0 and not allows_zero:  # which then means the input's size
            sizes[axis] = shape[axis]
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
