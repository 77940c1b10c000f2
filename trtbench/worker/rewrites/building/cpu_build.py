"""A build for `--provider cpu`: the rewritten and checked ONNX model, with no TensorRT."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.description import Tensor
from trtbench.spec.protocol import Build
from trtbench.spec.result import AppliedRewrite, BuildCheck, Engine
from trtbench.worker.backends.onnxruntime.session_model import tensors_of
from trtbench.worker.rewrites import RewriteOptions, model_file
from trtbench.worker.rewrites.catalog import rewrites_for
from trtbench.worker.rewrites.checking import summary
from trtbench.worker.rewrites.checking.candidates import InSession
from trtbench.worker.rewrites.checking.rewriting import Rewriting
from trtbench.worker.rewrites.dataflow import Dataflow
from trtbench.worker.rewrites.fp16.rules import nodes_to_keep
from trtbench.worker.runtime.build_profiles import choose_profiles
from trtbench.worker.runtime.worker_context import WorkerContext

from .checker import NOT_WRITTEN, Checker
from .quantiser import Quantiser


def build_for_cpu(worker: WorkerContext, request: Build, settings: BuildSettings) -> Engine:
    """Write the model. It is checked as ONNX Runtime runs it, with its fused integer kernels."""
    # The CPU has no 16-bit kernels, so all that is not quantised keeps its type.
    rewrites = [entry for entry in rewrites_for(settings, False) if entry.name != "fp16"]
    options = RewriteOptions(settings, worker.warn, converts=False)
    model = model_file.load(Path(request.model))
    rewriting = Rewriting(worker, request)
    applied = rewriting.apply(rewrites, model, options)
    inputs = _inputs(worker, request)
    checker = Checker(worker, request, Dataflow(model), lambda: inputs, "The model")

    def in_session(candidate: ir.Model) -> InSession:
        path = Path(request.scratch, "model.onnx")
        return InSession(worker, candidate, path, checker.samples, checker.on_cpu(candidate))

    quantiser = Quantiser(checker, settings, for_cpu=True) if settings.quantised_types else None
    if quantiser:
        quantiser.require_real_samples()
        quantiser.survey(in_fp32=nodes_to_keep(checker.flow))
    is_only_rewritten = not quantiser and not worker.settings.accuracy
    check = rewriting.check(inputs, None) if is_only_rewritten else None
    check = check or rewriting.check(inputs, _check(checker, quantiser, in_session))
    assert check
    record = None
    if quantiser:
        model = quantiser.apply(model)
        record, check = quantiser.finish(check)
        applied.append(AppliedRewrite(name=record.to, nodes=len(record.nodes)))
    for path in filter(None, (request.save_onnx, request.target)):
        model_file.save(model, Path(path))
    return Engine(quantisation=record, rewrites=applied, check=check)


def _check(checker: Checker, quantiser: Quantiser | None, in_session: Callable[[ir.Model], InSession]) -> BuildCheck:
    if why := checker.why_unchecked():
        return checker.unchecked(why)
    model = checker.flow.model
    if quantiser:
        quantiser.search(model, in_session)
    elif fault := checker.fault(in_session(model), checker.reference.usable):
        raise summary.refusal("The model", fault, None, NOT_WRITTEN, was_searched=False)
    return summary.passed(checker.reference, ["cpu"], checker.task, has_engine=False)


def _inputs(worker: WorkerContext, request: Build) -> list[Tensor]:
    """With the sizes that it is checked at. The model itself keeps its open dimensions."""
    tensors = tensors_of(Path(request.model), worker.settings)
    profiles = choose_profiles(tensors, worker.settings, lambda *_, **__: None, request.linked)
    inputs = []
    for tensor in tensors:
        if tensor.mode == "input":
            ranges = [profile[tensor.name] for profile in profiles]
            inputs.append(replace(tensor, profiles=ranges))
    return inputs
