"""Writing out an Attention node that adds a mask, so that its parts can differ in type.

As one FP16 node it would lose a row that is all masked, and TensorRT-RTX has no FP32 one.
"""

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from trtbench.worker.rewrites import ChangedNodes, RewriteOptions, model_file
from trtbench.worker.rewrites.dataflow import FLOAT, producers

_DOMAIN = "trtbench"
QUERY, MASK = 0, 3  # their positions among the inputs


def rewrite(model: ir.Model, options: RewriteOptions) -> ChangedNodes:
    return write_out(model, MASK) if options.converts else []


def write_out(model: ir.Model, position: int) -> ChangedNodes:
    """Replace each Attention that reads FP32 there with the operators by which ONNX defines it."""
    expanded: ChangedNodes = []
    for node in model.graph.all_nodes():
        if node.op_type != "Attention" or node.domain or not _reads_fp32(node, position):
            continue
        function = _definition(node, model.opset_imports[""])
        _scale_the_scores(function)
        _clear_rows_last(function)
        function.domain = node.domain = _DOMAIN
        function.name = node.op_type = f"Attention{position}_{len(expanded)}"
        for index, part in enumerate(function):
            part.name = f"{node.name}/{part.op_type}_{index}"
            part.meta[model_file.PART_OF] = model_file.written_name(node)
        model.functions[function.identifier()] = function
        expanded.append(str(node.name))
    if expanded:
        passes.InlinePass()(model)
        passes.RemoveUnusedNodesPass()(model)
        model_file.normalise(model)
    return expanded


def _reads_fp32(node: ir.Node, position: int) -> bool:
    return any(value and value.dtype == FLOAT for value in node.inputs[position : position + 1])


def _definition(node: ir.Node, opset: int) -> ir.Function:
    """The function by which ONNX defines an Attention with this node's inputs and attributes."""
    input_types = []
    for value in node.inputs:
        type_proto = onnx.TypeProto()
        if value is not None and value.type is not None:
            ir.serde.serialize_type_into(type_proto, value.type)
        input_types.append(type_proto.SerializeToString())
    schema = onnx.defs.get_schema("Attention", opset)
    serialised = schema.get_context_dependent_function(ir.serde.serialize_node(node).SerializeToString(), input_types)
    function = onnx.FunctionProto.FromString(serialised)
    function.opset_import[0].version = opset
    # It lists every output that the operator can have, and computes only those that are used.
    del function.output[len(node.outputs) :]
    uncomputed = set(function.output)
    for part in function.node:
        uncomputed.difference_update(part.output)
    for name in uncomputed:
        function.node.append(onnx.helper.make_node("Identity", function.output[:1], [name]))
    return ir.serde.deserialize_function(function)


def _scale_the_scores(function: ir.Function) -> None:
    """Scale the product of queries and keys, and not each of them, which costs two more kernels."""
    product = next(node for node in function if node.op_type == "MatMul")
    scalings = [node for node in producers(filter(None, product.inputs)) if node.op_type == "Mul"]
    if len(scalings) != 2:
        return
    square = ir.node("Mul", [scaling.inputs[1] for scaling in scalings])
    for scaling in scalings:
        assert scaling.inputs[0]
        scaling.outputs[0].replace_all_uses_with(scaling.inputs[0])
    scaled = ir.node("Mul", [None, square.outputs[0]])
    product.outputs[0].replace_all_uses_with(scaled.outputs[0])
    scaled.replace_input_with(0, product.outputs[0])
    function.insert_after(product, [square, scaled])


def _clear_rows_last(function: ir.Function) -> None:
    """Clear a row that is all masked after the product with the values, and not in the weights.

    That gives the same, and lets TensorRT fuse the steps before it into one kernel.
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
