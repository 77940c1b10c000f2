"""What a worker asks of ONNX Runtime."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path

from trtbench.errors import TrtbenchError
from trtbench.spec.description import Finding
from trtbench.spec.plan import Header
from trtbench.spec.result import Environment
from trtbench.spec.settings import Flavour
from trtbench.worker import install_advice
from trtbench.worker.runtime.interface import LoadedModel
from trtbench.worker.runtime.worker_context import WorkerContext

from .providers import NAMES, import_onnxruntime, is_available


def preload(flavour: Flavour | None, header: Header | None) -> None:
    """ONNX Runtime itself is left out, since importing it starts a thread."""
    importlib.import_module("onnx")
    importlib.import_module("trtbench.worker.backends.onnxruntime.session_model")


def load(worker: WorkerContext, path: str) -> LoadedModel:
    from .session_model import SessionModel

    return SessionModel(worker, Path(path))


def identify(worker: WorkerContext, header: Header | None) -> Environment:
    return Environment(runtime="onnxruntime", runtime_version=import_onnxruntime().__version__)


def examine(part: str) -> Iterator[Finding]:
    if importlib.util.find_spec("onnxruntime") is None:
        detail = "not installed; --provider and converting to FP16 need it"
        remedy = install_advice.onnxruntime("cpu")
        yield Finding(part="onnxruntime", status="absent", detail=detail, remedy=remedy)
        return
    yield Finding(part="onnxruntime", status="ok", detail=import_onnxruntime().__version__)
    for name in NAMES:
        part = f"provider {name}"
        try:
            if is_available(name):
                yield Finding(part=part, status="ok", detail="available")
            else:
                remedy = install_advice.onnxruntime(name)
                yield Finding(part=part, status="absent", detail="not available", remedy=remedy)
        except TrtbenchError as error:
            yield Finding(part=part, status="warning", detail=error.message, remedy=error.remedy)
