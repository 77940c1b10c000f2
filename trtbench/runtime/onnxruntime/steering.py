"""Which of an ONNX model's inputs decide, by their values, how much work it does."""

from typing import Any

# For each operator, the inputs whose values set the size of its output or the work that it does.
_STEERED_BY = {
    "Compress": (1,), "ConstantOfShape": (0,), "Expand": (1,), "If": (0,), "Loop": (0, 1),
    "NonMaxSuppression": (0, 1, 2, 3, 4), "NonZero": (0,), "OneHot": (1,), "Pad": (1,),
    "Range": (0, 1, 2), "Reshape": (1,), "Resize": (2, 3), "Slice": (1, 2, 4), "Split": (1,),
    "Tile": (1,), "TopK": (1,), "Unique": (0,), "Upsample": (1,),
    "GRU": (4,), "LSTM": (4,), "RNN": (4,),
}  # fmt: skip
_BLIND_TO_VALUES = ("Shape", "Size")


def steering_inputs(graph: Any) -> set[str]:
    return _walk(graph, {value.name: frozenset([value.name]) for value in graph.input})


def _walk(graph: Any, origins: dict[str, frozenset[str]]) -> set[str]:
    """`origins` has the model's inputs from whose values each tensor's are computed."""
    steering: set[str] = set()
    none: frozenset[str] = frozenset()
    for node in graph.node:
        each = [origins.get(name, none) for name in node.input]
        steering.update(*(each[i] for i in _STEERED_BY.get(node.op_type, ()) if i < len(each)))
        reached = none if node.op_type in _BLIND_TO_VALUES else none.union(*each)
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            origins |= {value.name: reached for value in body.input}
            steering |= _walk(body, origins)
            ends = [origins.get(value.name, none) for value in body.output]
            if node.op_type == "Loop":  # its first output says whether to go on
                steering.update(*ends[:1])
            reached = reached.union(*ends)
        origins |= dict.fromkeys(node.output, reached)
    return steering
