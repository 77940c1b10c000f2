"""Folding blocks of a convolution's input into channels, and unfolding those of its output."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from trtbench.files.dtypes import Array
from trtbench.spec.rewrites import ALIGNMENT

from .replacement import Operand, Replacement


def weights_in_steps(new: Replacement) -> Array:
    """The weights, with each axis of the kernel as two: whole strides, and places within one."""
    form = new.form
    shape = list(form.weights[:2])
    for steps, stride in zip(form.steps, form.strides, strict=True):
        shape += [steps, stride]
    pads = [(0, 0), (0, 0), *((0, spare) for spare in form.spare)]
    return np.pad(new.weights, pads).reshape(shape)


def fold(new: Replacement) -> tuple[ir.Value, Array]:
    """A Conv's input as [batch, *blocks, width], and its weights as [maps, *steps, width].

    A block is one stride long on each axis. Zeros fill the width up to suit the tensor cores.
    """
    form = new.form
    rank = len(form.kernel)
    maps, channels = form.weights[:2]
    after = [pad + spare for pad, spare in zip(form.pads[rank:], form.spare, strict=True)]
    data = _split(new, form.pads[:rank], after)

    outer, inner = range(2, 2 + 2 * rank, 2), range(3, 3 + 2 * rank, 2)
    # This follows the likely layout in memory: an image has planes, and inner tensors do not.
    order = [0, *outer, 1, *inner] if channels < ALIGNMENT else [0, *outer, *inner, 1]
    width = channels * math.prod(form.strides)
    data = new.op("Reshape", new.op("Transpose", data, perm=order), [0] * (rank + 1) + [width])
    weights = weights_in_steps(new).transpose(order).reshape(maps, *form.steps, width)

    filling = [0] * (rank + 1) + [-width % ALIGNMENT]
    data = new.pad(data, [0] * (rank + 2), filling)
    return data, np.pad(weights, [(0, count) for count in filling])


def _split(new: Replacement, before: Sequence[int], after: Sequence[int]) -> ir.Value:
    """The padded input, with each axis as whole blocks and places within one. The rest is cut."""
    data = new.pad(new.data, [0, 0, *before], [0, 0, *after])
    channels = new.form.weights[1]
    strides = new.form.strides
    if sizes := _fixed_sizes(new):
        shape = [0, channels]
        for axis, stride in enumerate(strides):
            blocks, rest = divmod(before[axis] + sizes[axis] + after[axis], stride)
            data = new.cut(data, 2 + axis, 0, -rest or None)
            shape += [blocks, stride]
        return new.op("Reshape", data, shape)

    parts: list[Operand] = [[0, channels]]
    for axis, stride in enumerate(strides, start=2):
        size = new.op("Gather", new.op("Shape", data), [axis])
        count = new.op("Div", size, [stride])
        data = new.op("Slice", data, [0], new.op("Mul", count, [stride]), [axis])
        parts += [count, [stride]]
    return new.op("Reshape", data, new.op("Concat", *parts, axis=0))


def _fixed_sizes(new: Replacement) -> list[int] | None:
    """Those after the channels, of the model's own input. An inner tensor's are often stale."""
    sizes = list(new.data.shape or ())[2:] if new.data in new.model.graph.inputs else []
    fixed = [size for size in sizes if isinstance(size, int) and size > 0]
    return fixed if fixed == sizes else None


def unfold(new: Replacement, blocks: ir.Value) -> ir.Value:
    """A ConvTranspose's output, from its sums as [batch, *blocks, width].

    The width holds the places within a block, and for each of those the maps.
    """
    form = new.form
    rank = len(form.kernel)
    maps = form.weights[1]
    data = new.op("Reshape", blocks, [0] * (rank + 1) + [*form.strides, maps])
    order = [0, 2 * rank + 1]
    for axis in range(1, rank + 1):
        order += [axis, rank + axis]
    data = new.op("Transpose", data, perm=order)
    shape: Operand = [0, maps, -1]
    if rank > 1:
        counts = new.op("Gather", new.op("Shape", blocks), range(1, rank + 1))
        shape = new.op("Concat", [0, maps], new.op("Mul", counts, form.strides), axis=0)
    data = new.op("Reshape", data, shape)

    added = form.attributes.get("output_padding", [0] * rank)
    growth = [added[axis] - form.pads[rank + axis] - form.spare[axis] for axis in range(rank)]
    data = new.pad(data, [0] * (rank + 2), [0, 0, *(max(count, 0) for count in growth)])
    for axis, count in enumerate(growth):
        data = new.cut(data, 2 + axis, form.pads[axis], count if count < 0 else None)
    if new.bias is None:
        return data
    return new.op("Add", data, new.op("Reshape", new.bias, [maps] + [1] * rank))
