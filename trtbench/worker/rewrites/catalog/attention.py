"""Writing out an Attention node that adds a mask, so that its parts can differ in type.

As one FP16 node it would lose a row that is all masked, and TensorRT-RTX has no FP32 one.
"""

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from trtbench.worker.rewrites import ChangedNodes, model_file
from trtbench.worker.rewrites.dataflow import FLOAT

_DOMAIN = "trtbench"


def expand_masked_attention(model: ir.Model, options: None) -> ChangedNodes:
    """Each becomes the operators by which ONNX defines it."""
    expanded: ChangedNodes = []
    for node in model.graph.all_nodes():
        mask = node.inputs[3] if node.op_type == "Attention" and len(node.inputs) > 3 else None
        if node.domain == "" and mask is not None and mask.dtype == FLOAT:
            function = _definition(node, model.opset_imports[""])
            _clear_rows_last(function)
            function.domain = node.domain = _DOMAIN
            function.name = node.op_type = f"Attention{len(expanded)}"
            for index, part in enumerate(function):
                part.name = f"{node.name}/{part.op_type}_{index}"
            model.functions[function.identifier()] = function
            expanded.append(str(node.name))
    if expanded:
        passes.InlinePass()(model)
        passes.RemoveUnusedNodesPass()(model)
        model_file.normalise(model)
    return expanded


def _definition(node: ir.Node, opset: int) -> ir.Function:
    types = [onnx.TypeProto() for _ in node.inputs]
    for proto, value in zip(types, node.inputs, strict=True):
        if value is not None and value.type is not None:
            ir.serde.serialize_type_into(proto, value.type)
    schema = onnx.defs.get_schema("Attention", opset)
    written = schema.get_context_dependent_function(
        ir.serde.serialize_node(node).SerializeToString(), [x.SerializeToString() for x in types]
    )
    function = onnx.FunctionProto.FromString(written)
    function.opset_import[0].version = opset
    # It lists every output that the operator can have, and computes only those that are used.
    del function.output[len(node.outputs) :]
    for name in set(function.output) - {name for part in function.node for name in part.output}:
        function.node.append(onnx.helper.make_node("Identity", function.output[:1], [name]))
    return ir.serde.deserialize_function(function)


def _clear_rows_last(function: ir.Function) -> None:
    """ONNX clears the weights of a row that is all masked. Clearing that row of their product with
    the values gives the same, and lets TensorRT fuse the steps before it into one kernel.
    """
    product = [node for node in function if node.op_type == "MatMul"][-1]
    where = product.inputs[0].producer() if product.inputs[0] else None
    if where is None or where.op_type != "Where":
        return
    is_masked, zero, weights = where.inputs
    product.replace_input_with(0, weights)
    cleared = ir.node("Where", [is_masked, zero, None])
    product.outputs[0].replace_all_uses_with(cleared.outputs[0])
    cleared.replace_input_with(2, product.outputs[0])
    function.insert_after(product, cleared)
