"""The FLOPs and parameters of an ONNX model. No weight is read."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from trtbench.errors import MachineError
from trtbench.spec.model_work import ModelWork

from .skeleton import skeleton


def onnx_work(model: Path, shapes: Mapping[str, Sequence[int]]) -> ModelWork:
    """Its work at these shapes. Inputs left out keep the model's own; other names are ignored."""
    try:
        from .shape_walk import model_work, parsed
    except ImportError:
        raise MachineError("Counting FLOPs and parameters needs the onnx package.", "pip install onnx") from None
    return model_work(parsed(model, skeleton(model)), shapes)
