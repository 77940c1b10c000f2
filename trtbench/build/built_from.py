"""The ONNX models that engines were built from, kept without their weights."""

import contextlib
import importlib.util
import os
import re
from pathlib import Path

from trtbench.errors import TrtbenchError
from trtbench.files import disk
from trtbench.models.onnx.skeleton import skeleton
from trtbench.models.source import model_source
from trtbench.spec.result import Engine

_MOST_BYTES = 256 << 20


def _path(engine_sha256: str) -> Path | None:
    """Where an engine's model is kept. The digest is checked, as it may come from a result file."""
    is_digest = re.fullmatch("[0-9a-f]{64}", engine_sha256)
    return disk.cache_folder() / "models" / f"{engine_sha256}.onnx" if is_digest else None


def remember(engine_sha256: str, model: Path) -> None:
    """Keep an engine's model, if that can be done. Those that were used longest ago make room."""
    with contextlib.suppress(TrtbenchError, OSError, ValueError):
        if not importlib.util.find_spec("onnx"):
            return
        path = _path(engine_sha256)
        if not path:
            return
        without_weights = skeleton(model)
        if len(without_weights) > _MOST_BYTES:
            return
        disk.write_bytes(path, without_weights)
        disk.prune(path.parent.glob("*.onnx"), _MOST_BYTES, spared=path)


def model_of(engine: Engine) -> Path | None:
    """The ONNX model that a run was of, or that its engine was built from on this machine."""
    path = Path(engine.path or "")
    return path if model_source(path).kind == "onnx" else recall(engine.sha256 or "")


def recall(engine_sha256: str) -> Path | None:
    """The model that is kept for an engine, which then counts as just used."""
    path = _path(engine_sha256)
    if not path or not os.path.isfile(path):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return path
