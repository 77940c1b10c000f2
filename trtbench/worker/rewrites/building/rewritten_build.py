"""A build whose model is loaded, to be rewritten or to be the reference for its engine."""

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.protocol import Build
from trtbench.spec.result import BuildCheck, Engine
from trtbench.worker.backends.tensorrt.builder import EngineBuilder
from trtbench.worker.rewrites import RewriteOptions, model_file
from trtbench.worker.rewrites.building.attempts import Attempt, Attempts
from trtbench.worker.rewrites.building.converter import Converter
from trtbench.worker.rewrites.building.finishing import NOT_ASKED, keep_details, unchecked
from trtbench.worker.rewrites.catalog import NamedRewrite
from trtbench.worker.rewrites.checking.rewriting import Rewriting
from trtbench.worker.rewrites.dataflow import Dataflow
from trtbench.worker.rewrites.fp16.conversion import is_half_already
from trtbench.worker.rewrites.fp16.selection import Fp32Selection, named_types
from trtbench.worker.runtime.worker_context import WorkerContext


def build_rewritten(
    worker: WorkerContext, builder: EngineBuilder, request: Build, rewrites: Sequence[NamedRewrite]
) -> Engine:
    """Apply the `rewrites`, build and check the engine, and write it."""
    settings = worker.settings.build
    model = model_file.load(builder.model)
    converts = not builder.weakly_typed and _converts(model, settings)
    options = RewriteOptions(settings, worker.warn, converts)

    # A conversion may take several tries, so it and all that follows it are left for copies.
    names = [entry.name for entry in rewrites]
    first_on_copies = names.index("fp16") if converts else len(rewrites)
    rewriting = Rewriting(worker, request)
    applied = rewriting.apply(rewrites[:first_on_copies], model, options)
    is_unchanged = not applied and not request.save_onnx
    attempts = Attempts(builder, model, Path(request.scratch), is_unchanged)

    check: BuildCheck | None = None
    if converts:
        selection = Fp32Selection(Dataflow(model), settings)
        converter = Converter(selection, rewrites[first_on_copies:], options)
        attempt, check = _build_fp16(worker, request, attempts, selection, converter)
    elif settings.allows("fp16") and settings.check:
        selection = Fp32Selection(Dataflow(model), BuildSettings())
        attempt, check = _build_fp16(worker, request, attempts, selection, converter=None)
    else:
        attempt = attempts.as_it_is()
        if settings.allows("fp16"):
            check = unchecked(worker, NOT_ASKED)
    check = rewriting.check(builder.inputs, check)

    if request.save_onnx:
        model_file.save(attempt.model, Path(request.save_onnx))
    disk.write_bytes(Path(request.target), attempt.engine)
    if builder.needs_twin:
        keep_details(worker, Path(request.target), lambda: attempts.twin(attempt))
    applied += attempt.rewrites
    return Engine(conversion=attempt.conversion, rewrites=applied, check=check)


def _converts(model: ir.Model, settings: BuildSettings) -> bool:
    """Whether a strongly typed build converts the model to FP16.

    If it does not, a node that the user gives another type than the model's is refused.
    """
    is_half = is_half_already(model)
    if settings.allows("fp16") and not is_half:
        return True
    named_types(model, settings, possible={"fp16" if is_half else "fp32"})
    return False


def _build_fp16(
    worker: WorkerContext,
    request: Build,
    attempts: Attempts,
    selection: Fp32Selection,
    converter: Converter | None,
) -> tuple[Attempt, BuildCheck]:
    # This is imported late, since it needs ONNX Runtime.
    from trtbench.worker.rewrites.building.fp16_build import Fp16Build

    try:
        return Fp16Build(worker, attempts, selection, converter, request).run()
    except InputError:  # another runtime, or another TensorRT, may still take it
        if request.save_onnx and attempts.unbuildable:
            model_file.save(attempts.unbuildable, Path(request.save_onnx))
        raise
