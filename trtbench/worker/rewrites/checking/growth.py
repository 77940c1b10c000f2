"""Sums that grow with an input's length, as those of a linear attention do.

The CPU cannot always afford the longest input. So one sample is doubled, and what grows with that
is taken to go on growing.
"""

import contextlib
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.description import Tensor
from trtbench.worker.rewrites.dataflow import PRODUCTS, Dataflow, operands, producers, results
from trtbench.worker.rewrites.fp16.constants import finite_peak

from .interpreter import Interpreter
from .kernels import CannotRun

_GROWS = 1.3  # a sum grows by 2 when its terms are doubled, or by 1.4 if they cancel


def peaks_at_longest(
    flow: Dataflow, interpreter: Interpreter, inputs: Sequence[Tensor], sample: Arrays
) -> dict[ir.Value, float]:
    """The tensors that grow, with their peaks on the largest inputs that the profiles allow."""
    watched = flow.downstream(results(_open_sums(flow)))
    doubled, room = _doubled(inputs, sample) if watched else (sample, 1.0)
    if room == 1:
        return {}
    peaks: dict[ir.Value, list[float]] = {}

    def watch(value: ir.Value, array: Array) -> None:
        if value in watched:
            peaks.setdefault(value, []).append(finite_peak(array))

    with contextlib.suppress(CannotRun):
        interpreter.run(sample, watch)
        interpreter.run(doubled, watch)
    longest = {}
    for value, seen in peaks.items():
        before, after = seen[0], seen[-1]
        if after > _GROWS * before > 0:
            longest[value] = before * min(after / before, 16) ** math.log2(room)
    return longest


def _open_sums(flow: Dataflow) -> list[ir.Node]:
    """Products of two activations, but for those before and after an attention's softmax."""

    def passes(node: ir.Node) -> bool:
        return node.op_type not in PRODUCTS

    softmaxes = flow.of_kind("Softmax")
    scores = producers(flow.upstream(results(softmaxes), passes))
    shares = flow.downstream(results(softmaxes), passes)
    sums = []
    for node in flow.of_kind("MatMul", "Einsum"):
        sides = operands(node)
        if flow.variable.issuperset(sides) and shares.isdisjoint(sides) and node not in scores:
            sums.append(node)
    return sums


def _doubled(inputs: Sequence[Tensor], sample: Arrays) -> tuple[Arrays, float]:
    """The sample, twice along each length that has room, and how many times the most room is."""
    doubled, room = dict(sample), 1.0
    for tensor in inputs:
        array = sample[tensor.name]
        for axis, size in enumerate(() if tensor.is_shape_tensor else array.shape):
            most = max((allowed.max[axis] for allowed in tensor.profiles), default=size)
            if axis != tensor.batch_axis and 0 < 2 * size <= most:
                doubled[tensor.name] = np.concatenate([doubled[tensor.name]] * 2, axis)
                room = max(room, most / size)
    return doubled, room
