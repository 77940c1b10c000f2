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
# TensorRT needs those inputs' values to build these.
_TAKE_SHAPE_TENSORS = (
    *("ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Reshape", "Resize", "Slice"),
    *("Split", "Tile", "TopK"),
)
_BLIND_TO_VALUES = ("Shape", "Size")


Steering = list[tuple[str, frozenset[str]]]  # operators, each with the inputs that one size is from


def steering_inputs(graph: Any) -> set[str]:
    return {name for _, inputs in _steering(graph) for name in inputs}


def shape_tensors(graph: Any, integers: set[str]) -> set[str]:
    """Those `integers` among the inputs that set a size, with no other input's values in it."""
    names: set[str] = set()
    for operation, inputs in _steering(graph):
        if operation in _TAKE_SHAPE_TENSORS and inputs <= integers:
            names |= inputs
    return names


def _steering(graph: Any) -> Steering:
    return _walk(graph, {value.name: frozenset([value.name]) for value in graph.input})


def _walk(graph: Any, origins: dict[str, frozenset[str]]) -> Steering:
    """`origins` has the model's inputs from whose values each tensor's are computed."""
    steering: Steering = []
    none: frozenset[str] = frozenset()
    for node in graph.node:
        each = [origins.get(name, none) for name in node.input]
        slots = [slot for slot in _STEERED_BY.get(node.op_type, ()) if slot < len(each)]
        steering += [(node.op_type, each[slot]) for slot in slots]
        reached = none if node.op_type in _BLIND_TO_VALUES else none.union(*each)
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            origins |= {value.name: reached for value in body.input}
            steering += _walk(body, origins)
            ends = [origins.get(value.name, none) for value in body.output]
            if node.op_type == "Loop" and ends:  # its first output says whether to go on
                steering.append((node.op_type, ends[0]))
            reached = reached.union(*ends)
        origins |= dict.fromkeys(node.output, reached)
    return steering
