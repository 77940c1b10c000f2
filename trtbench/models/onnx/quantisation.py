"""Why TensorRT would refuse a quantised ONNX model."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import numpy_helper

_TYPES = onnx.TensorProto
_REFUSED_TYPES = {_TYPES.INT16: "INT16", _TYPES.UINT16: "UINT16"}
# An activation with a UINT8 zero point of 0 is taken as INT8.
_REFUSED_WEIGHTS = {**_REFUSED_TYPES, _TYPES.UINT8: "UINT8", _TYPES.INT32: "INT32"}


def refused_quantisation(model: Any) -> list[str]:
    """What its QuantizeLinear and DequantizeLinear nodes have that TensorRT's parser refuses."""
    return list(dict.fromkeys(_in_graph(model.graph, {})))


def _in_graph(graph: Any, outer: dict[str, Any]) -> Iterator[str]:
    constants = outer | {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _in_graph(attribute.g, constants)
            elif node.op_type == "Constant" and attribute.name == "value":
                constants[node.output[0]] = attribute.t
        operands = {slot: constants.get(name) for slot, name in enumerate(node.input)}
        if node.op_type == "Identity" and operands.get(0):
            constants[node.output[0]] = operands[0]
        elif node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            yield from _in_node(operands.get(0), operands.get(2))


def _in_node(weights: Any, zero_point: Any) -> Iterator[str]:
    if weights and weights.data_type in _REFUSED_WEIGHTS:
        yield f"{_REFUSED_WEIGHTS[weights.data_type]} weights or biases"
    elif zero_point and zero_point.data_type in _REFUSED_TYPES:
        yield f"{_REFUSED_TYPES[zero_point.data_type]} activations"
    # The values of a large tensor are not read, nor those in another file.
    has_values = zero_point and (zero_point.raw_data or zero_point.int32_data)
    if has_values and numpy_helper.to_array(zero_point).astype("float32").any():
        yield "zero points other than 0"
