"""An ONNX model as the onnx package reads it, without the weights that lie in other files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def read_model(path: Path) -> Any:
    import onnx

    return onnx.load(str(path), format="protobuf", load_external_data=False)


def with_renamed_inputs(path: Path, new_names: Mapping[str, str]) -> bytes | None:
    """A copy of the model. None if it holds a built engine, which is bound by the old names."""
    import onnx

    model = read_model(path)
    if any(node.op_type == "EPContext" for node in model.graph.node):
        return None
    for value in model.graph.input:
        if new_name := new_names.get(value.name):
            # The old name stays, for the subgraphs and outputs that use it.
            model.graph.node.insert(0, onnx.helper.make_node("Identity", [new_name], [value.name]))
            value.name = new_name
    return bytes(model.SerializeToString())
