"""What a worker asks of PyTorch, which is the user's own."""

import contextlib
import importlib
from typing import Any

from trtbench.errors import MachineError
from trtbench.spec.plan import Header
from trtbench.spec.protocol import Export, Exported
from trtbench.spec.result import Environment
from trtbench.spec.settings import Flavour
from trtbench.worker.runtime.interface import LoadedModel
from trtbench.worker.runtime.worker_context import WorkerContext


def _import_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except (ImportError, OSError) as error:
        raise MachineError(
            f"PyTorch does not import: {error}.",
            "Install trtbench in the environment that has your PyTorch, or run: pip install torch",
        ) from None


def preload(flavour: Flavour | None, header: Header | None) -> None:
    _import_torch()


def load(worker: WorkerContext, name: str) -> LoadedModel:
    _import_torch()
    from .module_model import ModuleModel

    return ModuleModel(worker, name)


def export(worker: WorkerContext, request: Export) -> Exported:
    if _import_torch().cuda.is_available():  # its exporter opens the GPU, and so needs a turn
        worker.only_compiles = True
        with contextlib.suppress(MachineError):
            worker.gpu.use()
    from .export import write_files

    return write_files(worker, request)


def identify(worker: WorkerContext, header: Header | None) -> Environment:
    return Environment(runtime="torch", runtime_version=str(_import_torch().__version__))
