"""Where a value can leave FP16's range, and how far it stays beyond it."""

import math

import numpy as np
import onnx_ir as ir

from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.dataflow import MOVES, NORMALISATIONS, PRODUCTS, Dataflow, producers, results

from .constants import finite_peak, float_constants
from .conversion import LARGEST, SMALLEST_NORMAL

SUMS = ("Add", "Sub", "Sum")
# These can make a value that does not fit, which then stays in FP32 for `_MOST_STEPS` more nodes.
_WIDENING = {
    *("Pow", "Exp", "Sinh", "Cosh", "CumSum"),
    *("ReduceSum", "ReduceSumSquare", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceLogSumExp"),
}
_MOST_STEPS = 8
# These bring such a value back in range, at once or within so many nodes.
_NARROWING = dict.fromkeys(("Div", "Log", "Tanh", "Sigmoid", "Softmax", "Sin", "Cos", "Erf"), 0)
_NARROWING |= dict.fromkeys(("Attention", *NORMALISATIONS), 0) | {"Reciprocal": 1, "Sqrt": 3}


def _reads_out_of_range(node: ir.Node, constant: ir.Value, array: Array, peak: float) -> bool:
    """Whether a constant is too large or too small for FP16, as this node uses it."""
    if node.op_type in ("QuantizeLinear", "DequantizeLinear") and constant is node.inputs[1]:
        return peak > LARGEST or bool((np.abs(array) < SMALLEST_NORMAL).any())
    if peak > LARGEST:
        return node.op_type not in ("Clip", "Min", "Max") or peak < 1e30  # which means no bound
    # Tiny values do no harm in a bias, which has both signs. Others are an epsilon or a scale.
    is_added = node.op_type in SUMS or constant in node.inputs[2:]
    return 0 < peak < SMALLEST_NORMAL and not (is_added and array.min() < 0 < array.max())


def out_of_range(flow: Dataflow) -> set[ir.Node]:
    """The nodes that can make a value beyond FP16's range, and those that it passes through."""
    waiting = _sources_of_wide_values(flow)
    kept: dict[ir.Node, float] = {}
    while waiting:
        node, steps = waiting.pop()
        if steps <= kept.get(node, -1):
            continue
        kept[node] = steps
        if not steps:
            continue
        for value in results([node]):
            for reader in flow.readers(value):
                steps_left = _steps_after(flow, reader, value, steps)
                if steps_left is not None:
                    waiting.append((reader, steps_left))
    return set(kept)


def _sources_of_wide_values(flow: Dataflow) -> list[tuple[ir.Node, float]]:
    """The nodes where a value can leave FP16's range, each with how many are kept after it."""
    sources: list[tuple[ir.Node, float]] = []
    subtracted = {node.inputs[1] for node in flow.of_kind("Sub")}
    for node in flow.nodes:
        squares = node.op_type == "Mul" and node.inputs[0] is node.inputs[1]
        centres = node.op_type == "ReduceMean" and node.outputs[0] in subtracted  # as in a norm
        floor = node.attributes.get_float("min", 0) if node.op_type == "Clip" else 0  # to opset 10
        if node.op_type in _WIDENING or squares or centres or 0 < floor < SMALLEST_NORMAL:
            sources.append((node, _MOST_STEPS))
    for constant, array in float_constants(flow):
        peak = finite_peak(array)
        for node in flow.readers(constant):
            if not _reads_out_of_range(node, constant, array, peak):
                continue
            if node.op_type in NORMALISATIONS | PRODUCTS | {"DequantizeLinear"}:
                sources.append((node, 0))  # its result has a size of its own
            elif peak > LARGEST and node.op_type != "Div":
                sources.append((node, math.inf))
            else:
                sources.append((node, _MOST_STEPS))
            sources += [(maker, 0) for maker in producers([constant])]
    return sources


def _steps_after(flow: Dataflow, reader: ir.Node, wide: ir.Value, steps: float) -> float | None:
    """For how many more nodes a `wide` value stays so. None if it is cast to FP16 before this."""
    kind = reader.op_type
    if kind in MOVES:
        return steps
    if kind == "Div" and reader.inputs[1] is not wide and reader.inputs[1] not in flow.variable:
        return steps - 1
    if kind == "Div" and reader.inputs[0] not in flow.variable:
        kind = "Reciprocal"
    if kind in _NARROWING:
        return min(steps - 1, _NARROWING[kind])
    if kind in PRODUCTS and (flow.is_learned(reader) or wide not in flow.after_product):
        return None  # only a filter on a spectrum's power is kept
    return steps - 1
