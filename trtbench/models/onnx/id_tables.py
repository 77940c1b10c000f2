"""Which of an ONNX model's inputs pick rows of a table, and how many rows there are."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtbench.models.onnx.skeleton import skeleton

# They hand on their first operand's values as they are.
_MOVES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Tile"}
_MOVES |= {"Transpose", "Unsqueeze"}
_REQUANTISES = {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear"}


def table_rows(model: Path) -> dict[str, int]:
    """By the input's name. Of several tables the shortest counts. It needs the onnx package."""
    import onnx

    graph = onnx.ModelProto.FromString(skeleton(model)).graph
    nodes = list(_nodes(graph))
    shapes = {x.name: x.dims for own in _graphs(graph) for x in own.initializer}
    origins = {x.name: x.name for x in graph.input if x.name not in shapes}
    rows: dict[str, int] = {}
    for node in (node for node in nodes if node.output):
        first, attributes = next(iter(node.input), ""), {x.name: x for x in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            shapes[node.output[0]] = attributes["value"].t.dims
        elif node.op_type in _REQUANTISES and first in shapes:
            shapes[node.output[0]] = shapes[first]
        elif node.op_type in _MOVES and first in origins:
            origins[node.output[0]] = origins[first]
        elif node.op_type == "Gather" and shapes.get(first) and node.input[-1] in origins:
            axis = attributes["axis"].i if "axis" in attributes else 0
            name, count = origins[node.input[-1]], shapes[first][axis % len(shapes[first])]
            rows[name] = min(count, rows.get(name, count))
    return rows


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _graphs(graph: Any) -> list[Any]:
    return [graph, *(x.g for node in _nodes(graph) for x in node.attribute if x.HasField("g"))]
