"""The nodes that must stay in FP32, as far as the graph and its weights show without any data.

Whole normalisations and softmaxes are not among them: TensorRT accumulates those in FP32 itself.
"""

from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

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

from .constants import constant_of, finite_peak, float_constants
from .wide_values import SUMS, out_of_range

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
_LOGARITHMS = ("Log", "ReduceLogSum")
# A logarithm undoes these, so their operands need no more precision than its result does.
_EXPONENTIALS = {"Exp", "Sigmoid", "Softmax", "Softplus"}


def nodes_to_keep(flow: Dataflow) -> dict[ir.Node, str]:
    """The nodes that any rule keeps, each with the first reason, as the result file names it."""
    kept: dict[ir.Node, str] = {}
    for reason, rule in _RULES:
        for node in rule(flow):
            kept.setdefault(node, reason)
    return kept


def _moves(node: ir.Node) -> bool:
    return node.op_type in MOVES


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

    def matters(node: ir.Node, others: list[ir.Value]) -> bool:
        is_returned = node.outputs[0] in returned
        if not flow.after_product.isdisjoint(others):
            return is_returned
        offset = constant_of(others[0])
        is_large = offset is not None and finite_peak(offset) > _LEAST_OFFSET
        return node.op_type != "Add" or is_large or (is_returned and not node.outputs[0].is_graph_output())

    kept: set[ir.Node] = set()
    for node in flow.of_kind(*SUMS, "BatchNormalization"):
        inputs = given.intersection(operands(node))
        others = [side for side in operands(node) if side not in given]
        if inputs and others and matters(node, others):
            after = flow.downstream(node.outputs, _moves) & returned
            kept |= {node, *producers(flow.upstream(inputs, scales) | after)}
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
        table = constant_of(node.inputs[0])
        if node.op_type != "Gather" or (table is not None and table.ndim > 1):
            activations += results([node])
    inexact = flow.downstream(activations) | flow.after_product
    return flow.downstream(sources, lambda node: inexact.isdisjoint(operands(node))) - inexact


def _arithmetic_on_integers(flow: Dataflow) -> set[ir.Node]:
    """The nodes that compute counts, or hand an input, a table of ids or a count to an output."""
    counts = _counts(flow)
    ids = {*flow.model.graph.inputs, *counts}
    for value, array in float_constants(flow):
        if finite_peak(array) > _LAST_EXACT and (array == np.round(array)).all():
            ids.add(value)

    handed_on = flow.downstream(ids, _moves) & flow.upstream(flow.model.graph.outputs, _moves)
    return _from_source(flow, counts) | producers(handed_on)


def _integers_among_floats(flow: Dataflow) -> set[ir.Node]:
    """The nodes that join an input's integers, such as prices, to floats and scale them."""

    def carries(node: ir.Node) -> bool:
        is_sum = node.op_type in (*SUMS, "Abs", "Clip", "Max", "Min", "Neg")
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
        arrays = map(constant_of, flow.upstream([value]))
        return any(array is not None and finite_peak(array) >= _LEAST_MASK for array in arrays)

    def passes(node: ir.Node) -> bool:
        return node.op_type in {*MOVES, *SUMS, "Mul", "Div", "Max", "Clip"}

    def masks_of(node: ir.Node) -> list[ir.Value]:
        if node.op_type == "Where":  # which fills in a constant
            candidates = [value for value in operands(node) if value not in flow.variable]
        elif node.op_type == "Gemm":
            candidates = operands(node)[2:]
        elif node.op_type in SUMS:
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
        scales = [constant_of(node.inputs[1]) for node in restorers]
        if restorers[1:] and any(scale is None or scale.size > 1 for scale in scales):
            narrow = [node.inputs[0] for node in restorers if node.inputs[0]]
            kept |= {product, *sources, *producers(narrow)}
    return kept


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
    ("range", out_of_range),
    ("range", _quantised_products),
)
