"""The nodes that must stay in FP32, as far as the graph and its weights show without any data.

Whole normalisations and softmaxes are not among them: TensorRT accumulates those in FP32 itself.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.dataflow import (
    ACTIVATIONS,
    MOVES,
    NORMALISATIONS,
    PRODUCTS,
    Dataflow,
    is_float,
    operands,
    producers,
    results,
)
from trtbench.worker.rewrites.model_file import is_plugin

from .conversion import LARGEST, SMALLEST_NORMAL

_LAST_EXACT = 2048  # FP16 lacks some whole numbers past this
_LEAST_OFFSET = 16  # a smaller constant that is added is a bias
_LEAST_MASK = 1000  # a constant of this size, added before a softmax, means "leave out"

# For each of these, the inputs that are indices, coordinates or angles.
_EXACT_INPUTS = {
    **dict.fromkeys(("Sin", "Cos", "Tan", "Floor", "Ceil", "Round", "AffineGrid"), (0,)),
    **dict.fromkeys(("GridSample", "RoiAlign", "MaxRoiPool", "Upsample"), (1,)),
    **dict.fromkeys(("Mod", "OneHot"), (0, 1)),
    "NonMaxSuppression": (0, 3, 4),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
}
_SUMS = ("Add", "Sub", "Sum")
_LOGARITHMS = ("Log", "ReduceLogSum")
# A logarithm undoes these, so their operands need no more precision than its result does.
_EXPONENTIALS = {"Exp", "Sigmoid", "Softmax", "Softplus"}

# These can make a value that does not fit, which then stays in FP32 for `_MOST_STEPS` more nodes.
_WIDENING = {
    *("Pow", "Exp", "Sinh", "Cosh", "CumSum"),
    *("ReduceSum", "ReduceSumSquare", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceLogSumExp"),
}
_MOST_STEPS = 8
# These bring such a value back in range, at once or within so many nodes.
_NARROWING = dict.fromkeys(("Div", "Log", "Tanh", "Sigmoid", "Softmax", "Sin", "Cos", "Erf"), 0)
_NARROWING |= dict.fromkeys(("Attention", *NORMALISATIONS), 0) | {"Reciprocal": 1, "Sqrt": 3}


def nodes_to_keep(flow: Dataflow) -> dict[ir.Node, str]:
    """The nodes that any rule keeps, each with the first reason, as the result file names it."""
    kept: dict[ir.Node, str] = {}
    for reason, rule in _RULES:
        for node in rule(flow):
            kept.setdefault(node, reason)
    return kept


def _moves(node: ir.Node) -> bool:
    return node.op_type in MOVES


def _constant(value: ir.Value | None) -> Array | None:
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


def _constants(flow: Dataflow) -> Iterable[tuple[ir.Value, Array]]:
    made = results(flow.of_kind("Constant", "ConstantOfShape"))
    for value in (*flow.model.graph.initializers.values(), *made):
        array = _constant(value) if is_float(value) else None
        if array is not None:
            yield value, array


def _from_source(
    flow: Dataflow, values: Iterable[ir.Value], ends_at: Callable[[ir.Node], bool] = lambda _: False
) -> set[ir.Node]:
    """The nodes that compute these values, back to the model's inputs or to a learned layer.

    A learned layer's error is part of the model's own, and behind it lies the whole network.
    """

    def passes(node: ir.Node) -> bool:
        return not flow.is_learned(node) and not ends_at(node)

    return {node for node in producers(flow.upstream(values, passes)) if not flow.is_learned(node)}


def _indices_coordinates_and_angles(flow: Dataflow) -> set[ir.Node]:
    exact = []
    readers = set()
    for node in flow.nodes:
        values = _exact_operands(flow, node)
        exact += values
        if values and node.op_type != "Resize":  # whose picture can have a type of its own
            readers.add(node)
    return readers | _from_source(flow, exact)


def _exact_operands(flow: Dataflow, node: ir.Node) -> list[ir.Value]:
    """The floats that a node needs unrounded."""
    if node.op_type in _EXACT_INPUTS:
        positions = _EXACT_INPUTS[node.op_type]
        inputs = [value for index, value in enumerate(node.inputs) if index in positions]
        return [value for value in inputs if value and is_float(value)]
    decides = not results([node]) and node.op_type != "QuantizeLinear"
    if node.op_type in ("Cast", "CastLike") and decides:
        return operands(node)
    if (decides or node.op_type == "TopK") and flow.after_product.isdisjoint(operands(node)):
        return operands(node)  # ids or times that are compared or sorted
    if node.op_type == "Sub" and _subtracts_inputs(flow, node):
        return operands(node)  # two times or places can be far larger than their distance
    return []


def _subtracts_inputs(flow: Dataflow, node: ir.Node) -> bool:
    inputs = flow.model.graph.inputs
    sides = operands(node)
    return len(sides) == 2 and all(flow.origins_of(side).intersection(inputs) for side in sides)


def _offsets_of_inputs(flow: Dataflow) -> set[ir.Node]:
    """The nodes that take an input's offset off, or add a prediction to an input for an output.

    A place or a time can be far larger than its spread, or than the change that is predicted.
    """

    def scales(node: ir.Node) -> bool:
        is_scale = node.op_type in ("Mul", "Div") and not flow.variable.issuperset(operands(node))
        return _moves(node) or is_scale

    given = flow.downstream(flow.model.graph.inputs, scales) - flow.after_product
    returned = flow.upstream(flow.model.graph.outputs, _moves)
    kept: set[ir.Node] = set()
    for node in flow.of_kind(*_SUMS, "BatchNormalization"):
        sides = operands(node)
        if others := [side for side in sides if side not in given]:
            if not flow.after_product.isdisjoint(others):
                matters = node.outputs[0] in returned
            else:
                offset = _constant(others[0])
                is_small = offset is None or finite_peak(offset) <= _LEAST_OFFSET
                is_passed_on = node.outputs[0] in returned and not node.outputs[0].is_graph_output()
                matters = node.op_type != "Add" or not is_small or is_passed_on
            if matters and len(others) < len(sides):
                after = flow.downstream(node.outputs, _moves) & returned
                kept |= {node, *producers(flow.upstream(given.intersection(sides), scales) | after)}
    return kept


def _saturated_scores(flow: Dataflow) -> set[ir.Node]:
    """The nodes from a squashing to a choice of the best. FP16 rounds all sure scores to 1."""

    def passes(node: ir.Node) -> bool:
        return _moves(node) or node.op_type in ("Mul", "ReduceMax")

    read = [node.inputs[0] for node in flow.of_kind("ArgMax", "ArgMin", "TopK")]
    read += [node.inputs[1] for node in flow.of_kind("NonMaxSuppression")]
    scores = flow.upstream(filter(None, read), passes)
    squashed = scores.intersection(results(flow.of_kind("Sigmoid", "Tanh")))
    return producers(flow.downstream(squashed, passes) & scores)


def _counts(flow: Dataflow) -> set[ir.Value]:
    """Floats that come from integers, and are computed without any activation."""
    sources = results(flow.of_kind("Range"))
    activations = list(flow.model.graph.inputs)
    for node in flow.of_kind("Cast", "CastLike"):
        source_type = node.inputs[0].dtype if node.inputs[0] else None
        if source_type is None or not source_type.is_integer():
            continue
        if source_type.bitwidth > 8:
            sources += results([node])
        else:
            activations += results([node])
    for node in flow.of_kind("Gather", "DequantizeLinear"):
        table = _constant(node.inputs[0])
        if node.op_type != "Gather" or (table is not None and table.ndim > 1):
            activations += results([node])
    inexact = flow.downstream(activations) | flow.after_product
    return flow.downstream(sources, lambda node: inexact.isdisjoint(operands(node))) - inexact


def _arithmetic_on_integers(flow: Dataflow) -> set[ir.Node]:
    """The nodes that compute counts, or hand an input, a table of ids or a count to an output."""
    counts = _counts(flow)
    ids = {*flow.model.graph.inputs, *counts}
    for value, array in _constants(flow):
        if finite_peak(array) > _LAST_EXACT and (array == np.round(array)).all():
            ids.add(value)

    handed_on = flow.downstream(ids, _moves) & flow.upstream(flow.model.graph.outputs, _moves)
    return _from_source(flow, counts) | producers(handed_on)


def _integers_among_floats(flow: Dataflow) -> set[ir.Node]:
    """The nodes that join an input's integers, such as prices, to floats and scale them."""

    def carries(node: ir.Node) -> bool:
        is_sum = node.op_type in (*_SUMS, "Abs", "Clip", "Max", "Min", "Neg")
        return _moves(node) or (is_sum and flow.after_product.isdisjoint(operands(node)))

    casts = flow.of_kind("Cast", "CastLike")
    numbers = results(node for node in casts if node.inputs[0] in flow.given_integers)
    features = flow.downstream(numbers, carries)
    kept = set()
    for value in features:
        for node in flow.readers(value):
            masks_a_layer = not flow.after_product.isdisjoint(set(operands(node)) - features)
            if carries(node) or not masks_a_layer:
                kept.add(node)
    return kept


def _running_sums(flow: Dataflow) -> set[ir.Node]:
    """The nodes of a loop's state that no layer renews, whose rounding errors would add up."""

    def passes(node: ir.Node) -> bool:
        return node.op_type not in PRODUCTS | ACTIVATIONS | NORMALISATIONS

    kept: set[ir.Node] = set()
    for read, written in flow.carried:
        kept |= producers(flow.downstream([read], passes) & flow.upstream([written], passes))
    return kept


def _logarithms(flow: Dataflow) -> set[ir.Node]:
    """Logarithms, and the nodes that compute their operands."""

    def is_undone(node: ir.Node) -> bool:
        return node.op_type in _EXPONENTIALS and not flow.after_product.isdisjoint(operands(node))

    logarithms = flow.of_kind(*_LOGARITHMS)
    read = []
    for node in logarithms:
        read += operands(node)
    return {*logarithms, *_from_source(flow, read, is_undone)}


def _sums_with_masks(flow: Dataflow) -> set[ir.Node]:
    """The nodes from a mask to its softmax.

    In a row that is all masked, FP16 would round the scores away or reach minus infinity.
    """

    def is_mask(value: ir.Value) -> bool:
        if value in flow.variable:
            return value not in flow.after_product
        arrays = map(_constant, flow.upstream([value]))
        return any(array is not None and finite_peak(array) >= _LEAST_MASK for array in arrays)

    def passes(node: ir.Node) -> bool:
        return node.op_type in {*MOVES, *_SUMS, "Mul", "Div", "Max", "Clip"}

    def masks_of(node: ir.Node) -> list[ir.Value]:
        if node.op_type == "Where":  # which fills in a constant
            candidates = [value for value in operands(node) if value not in flow.variable]
        elif node.op_type == "Gemm":
            candidates = operands(node)[2:]
        elif node.op_type in _SUMS:
            candidates = operands(node)
        else:
            candidates = []
        return list(filter(is_mask, candidates))

    kept: set[ir.Node] = set()
    for softmax in flow.of_kind("Softmax", "LogSoftmax"):
        scores = flow.upstream(operands(softmax), passes) & flow.after_product
        for node in producers(scores):
            if masks := masks_of(node):
                masked = flow.downstream(node.outputs, passes) & scores
                kept |= {softmax, *producers(masked), *_from_source(flow, masks)}
    return kept


def _after_plugins(flow: Dataflow) -> set[ir.Node]:
    """The nodes that move a plugin's outputs, which may be integers that FP16 would round."""
    written = results(filter(is_plugin, flow.nodes))
    return producers(flow.downstream(written, _moves))


def _quantised_products(flow: Dataflow) -> set[ir.Node]:
    """Products of two quantised operands that are scaled by channel, with their Q/DQ nodes.

    With FP16 scales, TensorRT-RTX gives NaN for these.
    """
    kept: set[ir.Node] = set()
    for product in flow.of_kind(*PRODUCTS):
        sources = producers(flow.upstream(operands(product)[:2], _moves))
        restorers = [node for node in sources if node.op_type == "DequantizeLinear"]
        scales = [_constant(node.inputs[1]) for node in restorers]
        if restorers[1:] and any(scale is None or scale.size > 1 for scale in scales):
            narrow = [node.inputs[0] for node in restorers if node.inputs[0]]
            kept |= {product, *sources, *producers(narrow)}
    return kept


def _reads_out_of_range(node: ir.Node, constant: ir.Value, array: Array, peak: float) -> bool:
    """Whether a constant is too large or too small for FP16, as this node uses it."""
    if node.op_type in ("QuantizeLinear", "DequantizeLinear") and constant is node.inputs[1]:
        return peak > LARGEST or bool((np.abs(array) < SMALLEST_NORMAL).any())
    if peak > LARGEST:
        return node.op_type not in ("Clip", "Min", "Max") or peak < 1e30  # which means no bound
    # Tiny values do no harm in a bias, which has both signs. Others are an epsilon or a scale.
    is_added = node.op_type in _SUMS or constant in node.inputs[2:]
    return 0 < peak < SMALLEST_NORMAL and not (is_added and array.min() < 0 < array.max())


def _out_of_range(flow: Dataflow) -> set[ir.Node]:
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
    for constant, array in _constants(flow):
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


_RULES = (
    ("exact", _indices_coordinates_and_angles),
    ("exact", _arithmetic_on_integers),
    ("exact", _integers_among_floats),
    ("exact", _offsets_of_inputs),
    ("exact", _saturated_scores),
    ("exact", _running_sums),
    ("exact", _after_plugins),
    ("logarithm", _logarithms),
    ("mask", _sums_with_masks),
    ("range", _out_of_range),
    ("range", _quantised_products),
)
