"""Which of a model's products can be quantised, and which go together."""

from collections.abc import Callable, Collection, Iterable

import numpy as np
import onnx_ir as ir

from trtbench.worker.rewrites.dataflow import (
    FLOAT,
    MOVES,
    NORMALISATIONS,
    PRODUCTS,
    Dataflow,
    is_float,
    operands,
    producers,
)

from .scheme import Scheme, block_size

Block = list[ir.Node]  # products that are all quantised, or all left wide

_FEWEST_CHANNELS = 16  # an integer kernel would pad fewer, and gain nothing
_SCALING = {"Add", "Div", "Mul"}
_ROUND_ATTENTION = {*MOVES, *NORMALISATIONS, *_SCALING, "Neg", "Sub"}


def stored(node: ir.Node, position: int) -> ir.TensorProtocol | None:
    """The weights that a node reads there. Exporters give equal ones through an Identity."""
    value = node.inputs[position] if position < len(node.inputs) else None
    while value is not None and (maker := value.producer()) and maker.op_type == "Identity":
        value = maker.inputs[0]
    return None if value is None else value.const_value


def count_weights(products: Iterable[ir.Node]) -> int:
    tensors = []
    for node in products:
        tensors += [stored(node, position) for position in range(len(node.inputs))]
    return sum(tensor.size for tensor in tensors if tensor is not None and len(tensor.shape) > 1)


def channel_axis(product: ir.Node) -> int:
    return 0 if product.op_type == "Conv" or product.attributes.get_int("transB") else 1


def only_reader(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that reads a tensor, if it is of such a kind."""
    readers = value.consumers()
    is_private = len(readers) == 1 and not value.is_graph_output()
    return readers[0] if is_private and readers[0].op_type in op_types else None


def activated(node: ir.Node) -> ir.Value:
    """Its result, after any ReLU that an integer kernel does by clipping."""
    return (only_reader(node.outputs[0], "Relu", "Clip") or node).outputs[0]


def why_wide(product: ir.Node, scheme: Scheme, in_attention: bool) -> str | None:
    """Why it cannot be quantised or is not worth it, as the result file names that."""
    weights, data = stored(product, 1), product.inputs[0]
    if product.op_type not in ("Conv", "Gemm", "MatMul") or data is None or not is_float(data):
        return "no-kernel"
    if weights is None:
        return None if in_attention and product.op_type == "MatMul" else "no-weights"
    shape = weights.shape.numpy()
    if product.op_type != "Conv" and len(shape) != 2:
        return "no-kernel"
    if min(shape[:2]) < _FEWEST_CHANNELS:
        return "small"
    if data.dtype == ir.DataType.DOUBLE or not np.isfinite(weights.numpy()).all():
        return "no-kernel"
    if scheme.to == "int4":
        has_blocks = len(shape) == 2 and block_size(shape[1 - channel_axis(product)])
        return None if has_blocks else "no-kernel"
    has_int8_activations = scheme.to == "int8" and not scheme.weights_only
    if product.op_type == "Conv" and has_int8_activations and not scheme.has_int8_conv:
        return "no-int8-conv"
    if scheme.for_cpu and not scheme.weights_only:
        gives_floats = product.op_type == "Conv" and activated(product).is_graph_output()
        return "no-kernel" if gives_floats or data.dtype != FLOAT else None
    return None


def attention_blocks(flow: Dataflow) -> list[Block]:
    """Each attention's own products, with the projections before and after them."""
    cores = [[node] for node in flow.of_kind("Attention")]
    for softmax in flow.of_kind("Softmax"):
        scores = _before(flow, [softmax], _ROUND_ATTENTION)
        contexts = _after(flow, [softmax], _ROUND_ATTENTION)
        core = [node for node in (*scores, *contexts) if stored(node, 1) is None]
        if scores and contexts and len(core) > 1:
            cores.append(core)
    return [[*core, *_before(flow, core, _ROUND_ATTENTION), *_after(flow, core, MOVES)] for core in cores]


def gelu_blocks(flow: Dataflow) -> list[Block]:
    """The products on both sides of each GELU."""
    return [[*_before(flow, [gelu], _SCALING), *_after(flow, [gelu], _SCALING)] for gelu in flow.of_kind("Erf", "Gelu")]


def joined(products: list[ir.Node], groups: Iterable[Block]) -> list[Block]:
    """The products in blocks and in order. Groups that share a product become one block."""
    block_of = {node: frozenset([node]) for node in products}
    for group in groups:
        members = frozenset().union(*(block_of[node] for node in group if node in block_of))
        block_of |= dict.fromkeys(members, members)
    blocks: dict[frozenset[ir.Node], Block] = {}
    for node in products:
        blocks.setdefault(block_of[node], []).append(node)
    return list(blocks.values())


def _is_among(op_types: Collection[str]) -> Callable[[ir.Node], bool]:
    return lambda node: node.op_type in op_types


def _before(flow: Dataflow, nodes: Block, between: Collection[str]) -> Block:
    """The products whose results reach these nodes through only such others."""
    read = [value for node in nodes for value in operands(node)]
    return list(filter(_is_among(PRODUCTS), producers(flow.upstream(read, _is_among(between)))))


def _after(flow: Dataflow, nodes: Block, between: Collection[str]) -> Block:
    readers: Block = []
    for value in flow.downstream([node.outputs[0] for node in nodes], _is_among(between)):
        readers += filter(_is_among(PRODUCTS), value.consumers())
    return list(dict.fromkeys(readers))
