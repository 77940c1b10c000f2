"""What a worker asks of TensorRT. Imports are late, so that they overlap with CUDA's start."""

import contextlib
import importlib
import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from trtbench.build import layer_details
from trtbench.errors import InputError, MachineError, NeedsRanks
from trtbench.spec.description import Contents, Finding
from trtbench.spec.plan import Header, Plan
from trtbench.spec.result import Environment
from trtbench.spec.settings import Flavour
from trtbench.spec.shapes import Shapes
from trtbench.worker.runtime.worker_context import WorkerContext

if TYPE_CHECKING:
    from .builder import EngineBuilder
    from .engine_model import EngineModel
    from .flavour import TensorRT
    from .inference import Inference


def preload(flavour: Flavour | None, header: Header | None) -> None:
    from .flavour import candidates, import_first

    import_first(candidates(flavour, header), None)
    _import_ahead()


def _import_ahead() -> None:
    """Import what a run needs next, at a time when the worker would only be waiting."""
    importlib.import_module("trtbench.worker.backends.tensorrt.engine_model")
    importlib.import_module("trtbench.worker.workloads.fixed_model")
    importlib.import_module("trtbench.worker.workloads.closed_loop")
    importlib.import_module("trtbench.worker.passes").pass_classes()
    importlib.import_module("trtbench.accuracy.outputs")


def load(worker: WorkerContext, plan: Plan) -> "EngineModel":
    trt = _tensorrt_on_gpu(worker, plan)
    from .engine_model import EngineModel

    if worker.settings.ranks:
        from trtbench.worker.cuda import nccl

        nccl.load()
    return EngineModel(trt, worker, plan, _cache_key(worker, trt))


def identify(worker: WorkerContext, header: Header | None) -> Environment:
    trt = _tensorrt(worker, header)
    return Environment(runtime=trt.flavour, runtime_version=trt.version)


def inspect(worker: WorkerContext, plan: Plan) -> Contents:
    trt = _tensorrt_on_gpu(worker, plan)
    from trtbench.worker.cuda import nccl

    from .engine import LoadedEngine

    alone = replace(worker.settings, ranks=None)
    with contextlib.suppress(NeedsRanks):
        return LoadedEngine(trt, plan, alone, None).contents()
    nccl.load()  # it is not run, so the library is all that it can lack
    return LoadedEngine(trt, plan, alone, None).contents()


def read_twin(worker: WorkerContext, engine_sha256: str) -> None:
    """Keep the details of an engine's twin, in place of the twin."""
    from trtbench.worker.cuda.gpu import count_gpus

    count_gpus()
    from .engine import details_of

    if twin := layer_details.twin_of(engine_sha256):
        details_of(_tensorrt_on_gpu(worker, twin), engine_sha256, worker.settings)


def engine_builder(worker: WorkerContext, model: Path, linked: Sequence[Shapes], is_for_a_run: bool) -> "EngineBuilder":
    from .builder import EngineBuilder

    trt = _tensorrt(worker, None)
    # Classic TensorRT times kernels on the GPU as it builds. TensorRT-RTX needs none.
    key = [] if trt.compiles_at_load else _cache_key(worker, trt)
    return EngineBuilder(trt, worker, model, key, linked, is_for_a_run)


def open_for_inference(worker: WorkerContext, plan: Plan, shapes: int) -> "Inference":
    """Load an engine that is to give outputs for this many shapes of its inputs."""
    model = load(worker, plan)
    from .inference import Inference

    return Inference(model, shapes)


def examine(part: str) -> Iterator[Finding]:
    from .flavour import MODULES, TensorRT, how_to_install
    from .log import Log

    flavour = cast(Flavour, part)
    if importlib.util.find_spec(MODULES[flavour]) is None:
        yield Finding(part=flavour, status="absent", detail="not installed", remedy=how_to_install(flavour))
        return
    trt = TensorRT([flavour], Log(None, lambda line: None, lambda code, message, flag=None: None))
    yield Finding(part=flavour, status="ok", detail=trt.title)


def _tensorrt(worker: WorkerContext, header: Header | None) -> "TensorRT":
    from .flavour import TensorRT, candidates
    from .log import Log

    settings = worker.settings
    level = settings.log_level
    if settings.log_file and not level:
        level = "verbose"
    log = Log(level, worker.emit, worker.warn)
    trt = TensorRT(candidates(settings.runtime, header), log, header.version if header else None)
    # TensorRT keeps the first logger that it is given, whichever engine it speaks of.
    return cast(TensorRT, worker.libraries.setdefault(trt.flavour, trt))


def _tensorrt_on_gpu(worker: WorkerContext, plan: Plan) -> "TensorRT":
    """Import TensorRT while the GPU opens. If both fail, it is the GPU that the user hears of."""
    try:
        with worker.opening_gpu():
            trt = _tensorrt(worker, plan.header)
            _import_ahead()
    except MachineError as error:
        if plan.header is not None:
            raise
        raise InputError(
            f"{plan.source} is not a TensorRT engine: it does not start as any known one does.",
            f"Check how the file was made. TensorRT could not be asked. {error.message}",
        ) from None
    return trt


def _cache_key(worker: WorkerContext, trt: "TensorRT") -> list[object]:
    from trtbench.worker.cuda.gpu import driver_cuda_version

    return [trt.title, driver_cuda_version(), worker.gpu.name, worker.gpu.compute_capability]
