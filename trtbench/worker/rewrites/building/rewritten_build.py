"""A build whose model is loaded, to be rewritten or to be the reference for its engine."""

from pathlib import Path

import onnx_ir as ir

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.protocol import Build
from trtbench.spec.result import BuildCheck, Engine
from trtbench.worker.backends.tensorrt.builder import EngineBuilder
from trtbench.worker.rewrites import RewriteOptions, model_file
from trtbench.worker.rewrites.catalog import NamedRewrite, rewrites_for
from trtbench.worker.rewrites.checking.rewriting import Rewriting
from trtbench.worker.rewrites.dataflow import Dataflow
from trtbench.worker.rewrites.fp16.conversion import is_half_already
from trtbench.worker.rewrites.fp16.selection import Fp32Selection, named_types
from trtbench.worker.runtime.worker_context import WorkerContext

from .attempts import Attempt, Attempts
from .converter import Converter
from .finishing import KEEPS_ITS_TYPES, NOT_ASKED, keep_details, refuse_unjudged, unchecked


def build_rewritten(worker: WorkerContext, builder: EngineBuilder, request: Build, settings: BuildSettings) -> Engine:
    """Rewrite the model for these `settings`, build and check the engine, and write it."""
    rewrites = rewrites_for(settings, builder.weakly_typed)
    model = model_file.load(builder.model)
    converts = not builder.weakly_typed and _converts(model, settings)
    if settings.quantised_types and not converts:  # so nothing is to say that FP16 did nothing
        rewrites = [entry for entry in rewrites if entry.name != "fp16"]
    options = RewriteOptions(settings, worker.warn, converts)

    # A conversion may take several tries, so it and all that follows it are left for copies.
    names = [entry.name for entry in rewrites]
    first_on_copies = names.index("fp16") if converts else len(rewrites)
    rewriting = Rewriting(worker, request)
    applied = rewriting.apply(rewrites[:first_on_copies], model, options)
    is_unchanged = not applied and not request.save_onnx
    attempts = Attempts(builder, model, Path(request.scratch), is_unchanged)

    check: BuildCheck | None = None
    may_differ = settings.allows("fp16") or bool(settings.rewrites and worker.settings.accuracy)
    if converts or settings.quantised_types or (may_differ and settings.check):
        converting = rewrites[first_on_copies:]
        attempt, check = _build_checked(worker, request, attempts, model, converting, options)
    else:
        refuse_unjudged(worker, request.is_for_a_run, KEEPS_ITS_TYPES)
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
    return Engine(conversion=attempt.conversion, quantisation=attempt.quantisation, rewrites=applied, check=check)


def _converts(model: ir.Model, settings: BuildSettings) -> bool:
    """Whether a strongly typed build converts the model to FP16 or BF16.

    If it does not, a node that the user gives another type than the model's is refused.
    """
    is_half = is_half_already(model)
    if settings.half_type and not is_half:
        return True
    present = (settings.half_type or "fp16") if is_half else "fp32"
    named_types(model, settings, possible={present, *settings.quantised_types})
    return False


def _build_checked(
    worker: WorkerContext,
    request: Build,
    attempts: Attempts,
    model: ir.Model,
    converting: list[NamedRewrite],
    options: RewriteOptions,
) -> tuple[Attempt, BuildCheck]:
    # These are imported late, since they need ONNX Runtime.
    from .checker import Checker
    from .fp16_build import Fp16Build

    settings, flow = options.settings, Dataflow(model)
    narrowest = next(iter(settings.quantised_types), settings.half_type)
    title = f"The {narrowest.upper()} engine" if narrowest else "The engine"
    checker = Checker(worker, request, flow, lambda: attempts.builder.inputs, title)
    try:
        if settings.quantised_types:
            from .quantised_build import QuantisedBuild

            return QuantisedBuild(checker, attempts, converting, options).run()
        selection = Fp32Selection(flow, settings if converting else BuildSettings())
        converter = Converter(selection, converting, options) if converting else None
        return Fp16Build(checker, attempts, selection, converter).run()
    except InputError:  # another runtime, or another TensorRT, may still take it
        if request.save_onnx and attempts.unbuildable:
            model_file.save(attempts.unbuildable, Path(request.save_onnx))
        raise
