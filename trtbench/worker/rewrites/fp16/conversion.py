"""Converting a model to FP16 or BF16, but for the nodes that it is told to keep in FP32.

The outputs of branches and the state of loops keep their types, as the model's own inputs and
outputs do. So each node can have either type, whatever the others have.
"""

import functools
from collections.abc import Collection, Sequence

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir

from trtbench.spec.build_settings import BuildSettings
from trtbench.worker.rewrites import ChangedNodes
from trtbench.worker.rewrites.casts import Casts
from trtbench.worker.rewrites.dataflow import FLOAT, scanned_inputs, subgraphs

HALF = ir.DataType.FLOAT16
LARGEST = 65504.0
SMALLEST_NORMAL = 2.0**-14

# ONNX allows these to read FP16. But some would then mean something else, and TensorRT takes the
# others only in FP32, in some releases at least.
_FP32_ONLY = {
    *("BitCast", "Celu", "CumSum", "DFT", "MeanVarianceNormalization", "Range", "RoiAlign"),
    *("MelWeightMatrix", "STFT", "TopK", "Upsample"),
}
# An attribute of one of these names sets the type of a node's output.
_TYPE_ATTRIBUTES = ("dtype", "output_dtype", "output_datatype", "precision")
_ROUNDED = "trtbench.half"  # the key under which a tensor remembers its 16-bit values

Allowed = tuple[list[bool], list[bool]]  # whether ONNX lets each input and output have a type
InputTypes = dict[ir.Node, list[ir.DataType | None]]  # the type in which a node reads each input


def half_of(settings: BuildSettings) -> ir.DataType:
    return ir.DataType.BFLOAT16 if settings.half_type == "bf16" else HALF


def is_half_already(model: ir.Model) -> bool:
    """Whether most weights are 16-bit. If so, what is still FP32 was left so on purpose."""
    return count_weights(model, HALF, ir.DataType.BFLOAT16) > count_weights(model, FLOAT)


def count_weights(model: ir.Model, *dtypes: ir.DataType) -> int:
    tensors = (weights.const_value for weights in model.graph.initializers.values())
    return sum(tensor.size for tensor in tensors if tensor is not None and tensor.dtype in dtypes)


def computes_in_fp32(node: ir.Node) -> bool:
    """Whether it reads or writes FP32. A branch or a loop only holds nodes that may."""
    return FLOAT in _types_of((*node.inputs, *node.outputs)) and not subgraphs(node)


def has_fp16_form(node: ir.Node, model: ir.Model, half: ir.DataType = HALF) -> bool:
    """Whether it computes in FP32, and both ONNX and TensorRT would take it as `half`."""
    if not computes_in_fp32(node):
        return False
    for value in (*node.inputs, *node.outputs):
        if value is not None and value.name and not isinstance(value.type, ir.TensorType):
            return False
    if node.op_type == "Cast":
        return True
    has_peepholes = node.op_type == "LSTM" and any(node.inputs[7:])  # which TensorRT fails on
    sets_type = any(name in node.attributes for name in _TYPE_ATTRIBUTES)
    allowed = _allowed_in(node, model, half)
    if allowed is None or node.op_type in _FP32_ONLY or has_peepholes or sets_type:
        return False
    half_inputs, half_outputs = allowed
    inputs = _fp32_positions(node.inputs)
    if not inputs or not _at(half_inputs, inputs[0]):
        return False
    outputs = [index for index in _fp32_positions(node.outputs) if node.outputs[index].name]
    return all(_at(half_outputs, index) for index in outputs)


def convert(
    model: ir.Model,
    kept: Collection[str],
    half_outputs: Collection[str],
    plugins: Collection[str],
    half: ir.DataType = HALF,
) -> ChangedNodes:
    """Convert the `plugins` and every node that has an FP16 form, but for those that are `kept`."""
    # First note the types that each node is to read, and each graph to give.
    nodes = list(model.graph.all_nodes())
    input_types = {node: _types_of(node.inputs) for node in nodes}
    output_types = {graph: _types_of(graph.outputs) for graph in model.graphs()}
    for index, output in enumerate(model.graph.outputs):
        if output.name in half_outputs:
            output_types[model.graph][index] = half
    converted = [node for node in nodes if node.name not in kept and has_fp16_form(node, model, half)]
    for node in converted:
        for index in _halved_inputs(node, model, half):
            input_types[node][index] = half
    for node in nodes:
        if node.name in plugins:
            for index in _fp32_positions(node.inputs):
                input_types[node][index] = half
            converted.append(node)
    for node in nodes:
        if node.op_type == "Scan":
            _halve_scanned_inputs(node, input_types, half)

    # Then change what the nodes write, and cast wherever that is not what was noted.
    for node in converted:
        for output in node.outputs:
            if output.dtype == FLOAT:
                output.type = ir.TensorType(half)
        if node.op_type == "Cast" and node.outputs[0].dtype == half:
            node.attributes["to"] = ir.AttrInt64("to", int(half))
    casts = Casts(model)
    _give_inputs_their_types(input_types, casts)
    for graph, dtypes in output_types.items():
        for index, dtype in enumerate(dtypes):
            if dtype is not None and graph.outputs[index].dtype != dtype:
                casts.retype_output(graph, index, dtype)
    return [str(node.name) for node in converted]


def _types_of(values: Sequence[ir.Value | None]) -> list[ir.DataType | None]:
    return [value.dtype if value else None for value in values]


def _fp32_positions(values: Sequence[ir.Value | None]) -> list[int]:
    return [index for index, value in enumerate(values) if value and value.dtype == FLOAT]


def _allowed_in(node: ir.Node, model: ir.Model, half: ir.DataType) -> Allowed | None:
    opset = model.opset_imports.get(node.domain, 1)
    return _allows(node.op_type, node.domain, opset, f"tensor({half.name.lower()})")


@functools.cache
def _allows(op_type: str, domain: str, opset: int, type_name: str) -> Allowed | None:
    if not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    inputs = [type_name in formal.types for formal in schema.inputs]
    outputs = [type_name in formal.types for formal in schema.outputs]
    return inputs, outputs


def _at(formals: list[bool], index: int) -> bool:
    """The entry for an input or an output. The last one stands for any number of them."""
    return formals[min(index, len(formals) - 1)]


def _halved_inputs(node: ir.Node, model: ir.Model, half: ir.DataType) -> list[int]:
    allowed = _allowed_in(node, model, half)
    assert allowed
    half_inputs, _ = allowed
    positions = [index for index in _fp32_positions(node.inputs) if _at(half_inputs, index)]
    return positions[:1] if node.op_type == "Resize" else positions  # its others are coordinates


def _halve_scanned_inputs(scan: ir.Node, input_types: InputTypes, half: ir.DataType) -> None:
    """Scan in FP16 what the body reads only so, since TensorRT fails on a cast of it there."""
    for index, item in scanned_inputs(scan):
        read_as = {input_types[reader][position] for reader, position in item.uses()}
        if item.dtype == FLOAT and read_as == {half}:
            item.type = ir.TensorType(half)
            input_types[scan][index] = half


def _give_inputs_their_types(input_types: InputTypes, casts: Casts) -> None:
    """Add casts, and round weights. A graph gets one cast of a tensor, however many read that."""
    replacements: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}
    for node, dtypes in input_types.items():
        for index, (value, dtype) in enumerate(zip(node.inputs, dtypes, strict=True)):
            if value is None or dtype is None or value.dtype == dtype:
                continue
            key = (value, value.graph if value.is_initializer() else node.graph)
            if key not in replacements:
                if value.is_initializer():
                    name = casts.name_for(value, dtype.name.lower())
                    replacements[key] = _half_weights(value, name, dtype)
                else:
                    replacements[key] = casts.before(node, value, dtype)
            node.replace_input_with(index, replacements[key])
    for (value, graph), replacement in replacements.items():
        if graph is not None and value.is_initializer():
            if not value.uses() and not value.is_graph_output():
                replacement.name = graph.initializers.pop(str(value.name)).name
            graph.register_initializer(replacement)


def _half_weights(weights: ir.Value, name: str, dtype: ir.DataType) -> ir.Value:
    """The weights in 16 bits. They are remembered, since a search converts many times."""
    tensor = weights.const_value
    assert tensor is not None
    if _ROUNDED not in tensor.meta:
        array = tensor.numpy()
        largest = float(ml_dtypes.finfo(dtype.numpy()).max)
        with np.errstate(over="ignore"):
            rounded = array.astype(dtype.numpy())
        too_large = np.isinf(rounded)
        if too_large.any():  # such as a Clip's bound for "no limit"
            rounded = np.where(too_large & np.isfinite(array), np.sign(array) * largest, rounded)
        tensor.meta[_ROUNDED] = np.asarray(rounded, dtype.numpy())
    half = ir.Tensor(tensor.meta[_ROUNDED], name=name)
    return ir.Value(name=name, type=ir.TensorType(dtype), shape=half.shape, const_value=half)
