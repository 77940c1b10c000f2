"""A build from its request to its engine's file. ONNX's libraries are imported only if needed."""

from pathlib import Path

from trtbench.errors import MachineError
from trtbench.files import disk
from trtbench.spec.protocol import Build
from trtbench.spec.result import Engine
from trtbench.worker import install_advice
from trtbench.worker.backends.tensorrt import backend
from trtbench.worker.backends.tensorrt.builder import EngineBuilder
from trtbench.worker.rewrites.building.finishing import (
    NOT_ASKED,
    keep_details,
    refuse_unjudged,
    unchecked,
)
from trtbench.worker.rewrites.catalog import rewrites_for
from trtbench.worker.runtime.worker_context import WorkerContext


def build(worker: WorkerContext, request: Build) -> Engine:
    """Write the engine, and tell how its model was rewritten and checked."""
    settings = worker.settings.build
    model = Path(request.model)
    builder = backend.engine_builder(worker, model, request.linked, request.is_for_a_run)
    rewrites = rewrites_for(settings, builder.weakly_typed)
    must_load_model = bool(rewrites or request.save_onnx)
    # A conversion runs the original for its ranges, even where it is not checked.
    runs_on_cpu = settings.allows("fp16") and (settings.check or not builder.weakly_typed)
    if not must_load_model and not runs_on_cpu:
        return _build_from_file(worker, builder, request, why_unchecked=NOT_ASKED)

    try:
        from trtbench.worker.rewrites.building.rewritten_build import build_rewritten

        if runs_on_cpu:
            import trtbench.worker.backends.onnxruntime.node_session  # noqa: F401
    except ImportError as error:
        missing = str(error)
    else:
        return build_rewritten(worker, builder, request, rewrites)

    advice = install_advice.onnxruntime("cpu")
    if must_load_model:
        raise MachineError(
            f"This build has to change the ONNX model first, and cannot: {missing}.",
            f"{advice} (the [onnxruntime] extra).",
        )
    return _build_from_file(worker, builder, request, why_unchecked=f"{missing}. {advice}")


def _build_from_file(
    worker: WorkerContext, builder: EngineBuilder, request: Build, why_unchecked: str
) -> Engine:
    """Hand the user's own file to the builder. An FP16 engine is then unchecked."""
    refuse_unjudged(worker, request.is_for_a_run, why_unchecked)
    target = Path(request.target)
    disk.write_bytes(target, builder.build(builder.model))
    if builder.needs_twin:
        keep_details(worker, target, lambda: builder.twin(builder.model))
    if not worker.settings.build.allows("fp16"):
        return Engine()
    return Engine(check=unchecked(worker, why_unchecked))
