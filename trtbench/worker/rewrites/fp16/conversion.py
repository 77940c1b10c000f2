"""Converting a model to FP16, but for the nodes that it is told to keep in FP32.

The outputs of branches and the state of loops keep their types, as the model's own inputs and
outputs do. So each node can have either type, whatever the others have.
"""

import functools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from trtbench.worker.rewrites import ChangedNodes
from trtbench.worker.rewrites.casts import Casts
from trtbench.worker.rewrites.dataflow import FLOAT, float_inputs, scanned_inputs, subgraphs

HALF = ir.DataType.FLOAT16
LARGEST, SMALLEST_NORMAL = 65504.0, 2.0**-14

# ONNX allows these to read FP16. But some would then mean something else, and TensorRT takes the
# others only in FP32, in some releases at least.
_FP32_ONLY = {
    *("BitCast", "Celu", "CumSum", "DFT", "MeanVarianceNormalization", "Range", "RoiAlign"),
    *("MelWeightMatrix", "STFT", "TopK", "Upsample"),
}
# An attribute of one of these names sets the type of a node's output.
_TYPE_ATTRIBUTES = ("dtype", "output_dtype", "output_datatype", "precision")
_TWIN = "trtbench.fp16"


@dataclass(frozen=True)
class Fp16Options:
    """What a conversion leaves out, and what it adds."""

    kept: Collection[str] = ()  # the nodes that stay in FP32
    half_outputs: Collection[str] = ()  # the model's outputs that become FP16 too
    plugins: Collection[str] = ()  # those that take FP16, which ONNX cannot tell


def is_half_already(model: ir.Model) -> bool:
    """If so, whatever is still FP32 was left so on purpose."""
    return count_weights(model, HALF, ir.DataType.BFLOAT16) > count_weights(model, FLOAT)


def count_weights(model: ir.Model, *dtypes: ir.DataType) -> int:
    tensors = (weights.const_value for weights in model.graph.initializers.values())
    return sum(tensor.size for tensor in tensors if tensor is not None and tensor.dtype in dtypes)


def computes_in_fp32(node: ir.Node) -> bool:
    """Whether it reads or writes FP32. A branch or a loop only holds nodes that may."""
    has_floats = float_inputs(node) or any(output.dtype == FLOAT for output in node.outputs)
    return bool(has_floats) and not subgraphs(node)


def has_fp16_form(node: ir.Node, model: ir.Model) -> bool:
    values = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    if not computes_in_fp32(node) or not all(isinstance(x.type, ir.TensorType) for x in values):
        return False
    if node.op_type == "Cast":
        return True
    has_peepholes = node.op_type == "LSTM" and any(node.inputs[7:])  # which TensorRT fails on
    sets_type = any(name in node.attributes for name in _TYPE_ATTRIBUTES)
    halves = _takes_half(node.op_type, node.domain, model.opset_imports.get(node.domain, 1))
    if halves is None or node.op_type in _FP32_ONLY or has_peepholes or sets_type:
        return False
    inputs, outputs = halves
    read = [_at(inputs, i) for i, x in enumerate(node.inputs) if x and x.dtype == FLOAT]
    written = [_at(outputs, i) for i, x in enumerate(node.outputs) if x.name and x.dtype == FLOAT]
    return bool(read) and read[0] and all(written)


def convert(model: ir.Model, options: Fp16Options) -> ChangedNodes:
    nodes = list(model.graph.all_nodes())
    reads = {node: [value.dtype if value else None for value in node.inputs] for node in nodes}
    gives = {graph: [value.dtype for value in graph.outputs] for graph in model.graphs()}
    for index, output in enumerate(model.graph.outputs):
        if output.name in options.half_outputs:
            gives[model.graph][index] = HALF
    converted = [x for x in nodes if x.name not in options.kept and has_fp16_form(x, model)]
    for node in converted:
        for index in _halved_inputs(node, model):
            reads[node][index] = HALF
    for node in (node for node in nodes if node.name in options.plugins):
        reads[node] = [HALF if dtype == FLOAT else dtype for dtype in reads[node]]
        converted.append(node)
    for scan in (node for node in nodes if node.op_type == "Scan"):
        for index, item in scanned_inputs(scan):  # TensorRT fails on a cast of one in the body
            if item.dtype == FLOAT and {reads[x][i] for x, i in item.uses()} == {HALF}:
                item.type, reads[scan][index] = ir.TensorType(HALF), HALF
    for node in converted:
        for output in node.outputs:
            if output.dtype == FLOAT:
                output.type = ir.TensorType(HALF)
        if node.op_type == "Cast" and node.outputs[0].dtype == HALF:
            node.attributes["to"] = ir.AttrInt64("to", int(HALF))
    casts = Casts(model)
    _give_inputs_their_types(model, reads, casts)
    for graph, dtypes in gives.items():
        for index, dtype in enumerate(dtypes):
            if dtype is not None and graph.outputs[index].dtype != dtype:
                casts.retype_output(graph, index, dtype)
    return [str(node.name) for node in converted]


@functools.cache
def _takes_half(op_type: str, domain: str, opset: int) -> tuple[list[bool], list[bool]] | None:
    """For each input and each output of an operator, whether ONNX lets it be FP16."""
    if not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    inputs = ["tensor(float16)" in formal.types for formal in schema.inputs]
    return inputs, ["tensor(float16)" in formal.types for formal in schema.outputs]


def _at(formals: list[bool], index: int) -> bool:
    """The last one stands for any number of them."""
    return formals[min(index, len(formals) - 1)]


def _halved_inputs(node: ir.Node, model: ir.Model) -> list[int]:
    halves = _takes_half(node.op_type, node.domain, model.opset_imports.get(node.domain, 1))
    assert halves
    floats = [i for i, x in enumerate(node.inputs) if x and x.dtype == FLOAT and _at(halves[0], i)]
    return floats[:1] if node.op_type == "Resize" else floats  # its others are coordinates


def _give_inputs_their_types(
    model: ir.Model, reads: dict[ir.Node, list[ir.DataType | None]], casts: Casts
) -> None:
    """A graph gets one cast of a tensor, however many of its nodes read that."""
    made: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}
    for node, dtypes in reads.items():
        for index, (value, dtype) in enumerate(zip(node.inputs, dtypes, strict=True)):
            if value is None or dtype is None or value.dtype == dtype:
                continue
            key = (value, value.graph if value.is_initializer() else node.graph)
            if key not in made and value.is_initializer():
                made[key] = _half_weights(value, casts.name_for(value, "float16"))
            elif key not in made:
                made[key] = casts.before(node, value, dtype)
            node.replace_input_with(index, made[key])
    for (value, graph), twin in made.items():
        if graph is not None and value.is_initializer():
            if not value.uses() and not value.is_graph_output():
                twin.name = graph.initializers.pop(str(value.name)).name
            graph.register_initializer(twin)


def _half_weights(weights: ir.Value, name: str) -> ir.Value:
    """The rounded values are remembered, since a search converts one model many times."""
    tensor = weights.const_value
    assert tensor is not None
    if _TWIN not in tensor.meta:
        array = tensor.numpy()
        with np.errstate(over="ignore"):
            rounded = array.astype(np.float16)
        if (too_large := np.isinf(rounded)).any():  # such as a Clip's bound for "no limit"
            rounded = np.where(too_large & np.isfinite(array), np.sign(rounded) * LARGEST, rounded)
        tensor.meta[_TWIN] = rounded.astype(np.float16, copy=False)
    twin = ir.Tensor(tensor.meta[_TWIN], name=name)
    return ir.Value(name=name, type=ir.TensorType(HALF), shape=twin.shape, const_value=twin)
