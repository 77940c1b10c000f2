"""Which of an ONNX model's inputs decide, by their values, how much work it does."""

from typing import Any

# For each operator, the inputs whose values set the size of its output or the work that it does.
_CONTROL_SLOTS = {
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


# An operator, and the model's inputs from which one of its controlling operands is computed.
Control = tuple[str, frozenset[str]]


def control_inputs_of(graph: Any) -> set[str]:
    names: set[str] = set()
    for _, inputs in _controls(graph):
        names |= inputs
    return names


def shape_tensors(graph: Any, integers: set[str]) -> set[str]:
    """Those `integers` among the inputs that set a size, with no other input's values in it."""
    names: set[str] = set()
    for operation, inputs in _controls(graph):
        if operation in _TAKE_SHAPE_TENSORS and inputs <= integers:
            names |= inputs
    return names


def _controls(graph: Any) -> list[Control]:
    return _walk(graph, {value.name: frozenset([value.name]) for value in graph.input})


def _walk(graph: Any, origins: dict[str, frozenset[str]]) -> list[Control]:
    """A graph's controls. `origins` gains the inputs whose values each tensor's come from."""
    controls: list[Control] = []
    none: frozenset[str] = frozenset()
    for node in graph.node:
        operands = [origins.get(name, none) for name in node.input]
        for slot in _CONTROL_SLOTS.get(node.op_type, ()):
            if slot < len(operands):
                controls.append((node.op_type, operands[slot]))
        reached = none if node.op_type in _BLIND_TO_VALUES else none.union(*operands)
        bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        for body in bodies:
            origins |= {value.name: reached for value in body.input}
            controls += _walk(body, origins)
            ends = [origins.get(value.name, none) for value in body.output]
            if node.op_type == "Loop" and ends:  # its first output says whether to go on
                controls.append((node.op_type, ends[0]))
            reached = reached.union(*ends)
        origins |= dict.fromkeys(node.output, reached)
    return controls
