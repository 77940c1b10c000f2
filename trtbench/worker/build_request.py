"""A build from its request to its engine's file. ONNX's libraries are imported only if needed."""

from pathlib import Path

from trtbench.errors import MachineError
from trtbench.files import disk
from trtbench.spec.protocol import Build
from trtbench.spec.result import Engine

from . import install_advice
from .backends.tensorrt import backend
from .backends.tensorrt.builder import EngineBuilder
from .build_types import quantises, with_half_type, without_quantising
from .rewrites.building.finishing import KEEPS_ITS_TYPES, NOT_ASKED, keep_details, refuse_unjudged, unchecked
from .rewrites.catalog import rewrites_for
from .runtime.worker_context import WorkerContext


def build(worker: WorkerContext, request: Build) -> Engine:
    """Write the engine, or the CPU's model, and tell how its model was rewritten and checked."""
    if worker.settings.provider:
        return _build_for_cpu(worker, request)
    model = Path(request.model)
    builder = backend.engine_builder(worker, model, request.linked, request.is_for_a_run)
    settings = without_quantising(worker.settings.build)
    # TensorRT 8.6 quantises by itself, but not the weights alone, which it then refuses.
    is_ours_to_do = builder.can_be_strongly_typed or worker.settings.build.weights_only
    if request.may_quantise and is_ours_to_do and quantises(worker, model, builder.weakly_typed):
        builder.take_types_from_model(settings)
        settings = with_half_type(worker.settings.build)
    must_load_model = bool(rewrites_for(settings, builder.weakly_typed) or request.save_onnx)
    # A conversion runs the original for its ranges, even where it is not checked.
    converts = settings.half_type and not builder.weakly_typed
    runs_on_cpu = converts or (settings.check and settings.allows("fp16"))
    if not must_load_model and not runs_on_cpu:
        why = KEEPS_ITS_TYPES if settings.check else NOT_ASKED
        return _build_from_file(worker, builder, request, why_unchecked=why)

    try:
        from .rewrites.building.rewritten_build import build_rewritten

        if runs_on_cpu:
            import trtbench.worker.backends.onnxruntime.node_session  # noqa: F401
    except ImportError as error:
        missing = str(error)
    else:
        return build_rewritten(worker, builder, request, settings)

    advice = install_advice.onnxruntime("cpu")
    if must_load_model:
        raise _cannot_change(missing)
    return _build_from_file(worker, builder, request, why_unchecked=f"{missing}. {advice}")


def _build_for_cpu(worker: WorkerContext, request: Build) -> Engine:
    settings = worker.settings.build
    if not quantises(worker, Path(request.model), weakly_typed=False):
        settings = without_quantising(settings)
    try:
        from .rewrites.building.cpu_build import build_for_cpu
    except ImportError as error:
        raise _cannot_change(str(error)) from None
    return build_for_cpu(worker, request, settings)


def _cannot_change(missing: str) -> MachineError:
    return MachineError(
        f"This build has to change the ONNX model first, and cannot: {missing}.",
        f"{install_advice.onnxruntime('cpu')} (the [onnxruntime] extra).",
    )


def _build_from_file(worker: WorkerContext, builder: EngineBuilder, request: Build, why_unchecked: str) -> Engine:
    """Hand the user's own file to the builder. An FP16 engine is then unchecked."""
    refuse_unjudged(worker, request.is_for_a_run, why_unchecked)
    target = Path(request.target)
    disk.write_bytes(target, builder.build(builder.model))
    if builder.needs_twin:
        keep_details(worker, target, lambda: builder.twin(builder.model))
    if not worker.settings.build.allows("fp16"):
        return Engine()
    return Engine(check=unchecked(worker, why_unchecked))
