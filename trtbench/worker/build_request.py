"""A build from its request to its engine's file. ONNX's libraries are imported only if needed."""

import contextlib
import importlib
from collections.abc import Callable
from pathlib import Path

from trtbench.build import layer_details
from trtbench.errors import MachineError, TrtbenchError
from trtbench.files import disk
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.protocol import Build
from trtbench.spec.result import BuildCheck, Engine
from trtbench.spec.tensor_types import io_format
from trtbench.worker import install_advice
from trtbench.worker.backends.tensorrt import backend
from trtbench.worker.runtime.worker_context import WorkerContext

NOT_ASKED = "--no-check was given"


def build(worker: WorkerContext, request: Build) -> Engine:
    options, model = worker.settings.build, Path(request.model)
    builder = backend.engine_builder(worker, model, request.linked, request.is_for_a_run)
    rewrites = bool(request.save_onnx) or _must_rewrite(options, builder.weakly_typed)
    needs_cpu = options.allows("fp16") and (options.check or not builder.weakly_typed)
    missing = _missing("onnx_ir") if rewrites or needs_cpu else None
    if needs_cpu and not missing:
        missing = _missing("onnxruntime")
    if missing and rewrites:
        raise MachineError(
            f"This build has to change the ONNX model first, and cannot: {missing}.",
            f"{install_advice.onnxruntime('cpu')} (the [onnxruntime] extra).",
        )
    if rewrites or (needs_cpu and not missing):
        from trtbench.worker.rewrites.building.rewritten_build import build_rewritten

        return build_rewritten(worker, builder, request)
    disk.write_bytes(Path(request.target), builder.build(model))
    if builder.needs_twin:
        keep_details(worker, Path(request.target), lambda: builder.twin(model))
    if not options.allows("fp16"):
        return Engine()
    why = f"{missing}. {install_advice.onnxruntime('cpu')}" if missing else NOT_ASKED
    return Engine(check=unchecked(worker, why))


def keep_details(worker: WorkerContext, engine: Path, build_twin: Callable[[], memoryview]) -> None:
    """For `--layers`. The engine is written already, so nothing here may fail the build."""
    try:
        layer_details.keep_twin(digest := disk.digest(engine), build_twin())
    except (TrtbenchError, OSError) as error:
        worker.warn("cache-not-saved", f"--layers will show only the layers' names. {error}")
        return
    with contextlib.suppress(TrtbenchError):  # there may be no GPU, or one of another kind
        backend.read_twin(worker, digest)


def unchecked(worker: WorkerContext, why: str) -> BuildCheck:
    """It also warns, unless that is what the user asked for."""
    summary = f"The FP16 engine is unchecked. {why}."
    if worker.settings.build.check:
        worker.warn("unchecked", summary)
    return BuildCheck(summary=summary)


def _must_rewrite(options: BuildSettings, weakly_typed: bool) -> bool:
    """For what the builder cannot be told."""
    if options.sparsity == "force":
        return True
    formats = map(io_format, (*options.input_formats, *options.output_formats))
    names_types = options.layer_precisions or options.layer_output_types
    has_types = options.allows("fp16") or names_types or any(each.dtype for each in formats)
    return bool(has_types) and not weakly_typed


def _missing(module: str) -> str | None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        return str(error)
    return None
