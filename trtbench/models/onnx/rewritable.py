"""Which of the rewrites of `--rewrite` apply to an ONNX model. Its weights are not read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from trtbench.spec.rewrites import EXACT_REWRITES, WeightedNode

from .skeleton import skeleton

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def matching_rewrites(path: Path) -> dict[str, list[int]]:
    """By the name of each rewrite that would change the model, a number for each of its nodes."""
    model = onnx.ModelProto.FromString(skeleton(path))
    if model.functions:
        import onnx_ir as ir
        from onnx_ir.passes.common import InlinePass

        model = ir.to_proto(InlinePass()(ir.from_proto(model)).model)
    nodes = list(_weighted_nodes(model.graph, {}))
    matches = {}
    for name, rewrite in EXACT_REWRITES.items():
        if numbers := [number for number, node in enumerate(nodes) if rewrite.applies_to(node)]:
            matches[name] = numbers
    return matches


def _weighted_nodes(graph: Any, outer: dict[str, Any]) -> Iterator[WeightedNode]:
    stored = outer | {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _weighted_nodes(attribute.g, stored)
            elif node.op_type == "Constant" and attribute.name == "value":
                stored[node.output[0]] = attribute.t
        operands = [stored.get(name) for name in node.input]
        if node.op_type == "Identity" and operands and operands[0]:
            stored[node.output[0]] = operands[0]
        weights = operands[1] if len(operands) > 1 else None
        if weights and weights.data_type in _FLOATS and node.domain in ("", "ai.onnx"):
            attributes = {attribute.name: _value(attribute) for attribute in node.attribute}
            yield WeightedNode(node.op_type, tuple(weights.dims), attributes)


def _value(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return tuple(value) if isinstance(value, list) else value
