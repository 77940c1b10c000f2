"""Which of an ONNX model's inputs pick rows of a table, and how many rows there are."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .skeleton import skeleton

# They hand on their first operand's values as they are.
_MOVES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Tile"}
_MOVES |= {"Transpose", "Unsqueeze"}
_REQUANTISES = {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear"}


def table_rows(model: Path) -> dict[str, int]:
    """For each input that picks rows, how many its shortest table has. It needs onnx."""
    import onnx

    graph = onnx.ModelProto.FromString(skeleton(model)).graph
    nodes = list(_nodes(graph))
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}  # of the constants
    for node in nodes:
        for attribute in node.attribute:
            shapes |= {tensor.name: tensor.dims for tensor in attribute.g.initializer}
    # For each tensor that holds an input's values, that input.
    origins = {value.name: value.name for value in graph.input if value.name not in shapes}
    rows: dict[str, int] = {}
    for node in nodes:
        if not node.output:
            continue
        first = node.input[0] if node.input else ""
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            shapes[node.output[0]] = attributes["value"].t.dims
        elif node.op_type in _REQUANTISES and first in shapes:
            shapes[node.output[0]] = shapes[first]
        elif node.op_type in _MOVES and first in origins:
            origins[node.output[0]] = origins[first]
        elif node.op_type == "Gather" and shapes.get(first) and node.input[-1] in origins:
            axis = attributes["axis"].i if "axis" in attributes else 0
            name = origins[node.input[-1]]
            count = shapes[first][axis % len(shapes[first])]
            rows[name] = min(count, rows.get(name, count))
    return rows


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)
