"""A model's constants, and how large they are."""

import math
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.dataflow import Dataflow, is_float, results


def constant_of(value: ir.Value | None) -> Array | None:
    """The values of a constant, or the one that a ConstantOfShape repeats."""
    if value is None:
        return None
    tensor = ir.convenience.get_const_tensor(value)
    node = value.producer()
    if node and node.op_type == "ConstantOfShape":
        tensor = node.attributes.get_tensor("value")
    return None if tensor is None else tensor.numpy()


def finite_peak(array: Array) -> float:
    """The largest magnitude but for NaN and infinity, which FP16 has too."""
    peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return peak if math.isfinite(peak) else finite_peak(array[np.isfinite(array)])


def float_constants(flow: Dataflow) -> Iterable[tuple[ir.Value, Array]]:
    made = results(flow.of_kind("Constant", "ConstantOfShape"))
    for value in (*flow.model.graph.initializers.values(), *made):
        array = constant_of(value) if is_float(value) else None
        if array is not None:
            yield value, array
