"""Names for a model's dynamic inputs that the TensorRT providers can read in a profile.

They split a profile at each comma, and each item at its first colon, with no quoting. So
TensorFlow's `input:0:8x3` would give an input named `input` the shape 0.
"""

from pathlib import Path

from trtbench.models.onnx.graph import with_renamed_inputs
from trtbench.models.onnx.tensors import onnx_tensors

_ESCAPES = str.maketrans({":": "%3A", ",": "%2C"})


def escaped(name: str) -> str:
    return name.translate(_ESCAPES)


def with_escaped_inputs(path: Path) -> tuple[bytes | None, dict[str, str]]:
    """A copy of the model without its external weights, if it needs one, and the new names."""
    new_names = {}
    for tensor in onnx_tensors(path):
        if tensor.mode == "input" and -1 in tensor.shape and escaped(tensor.name) != tensor.name:
            new_names[tensor.name] = escaped(tensor.name)
    if not new_names:
        return None, {}
    copy = with_renamed_inputs(path, new_names)
    return copy, new_names if copy else {}
