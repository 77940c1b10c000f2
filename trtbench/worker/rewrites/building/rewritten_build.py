"""A build whose model is loaded, to be rewritten or to be the reference for its engine."""

from pathlib import Path
from typing import TypeVar

import onnx_ir as ir

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.protocol import Build
from trtbench.spec.result import AppliedRewrite, BuildCheck, Engine
from trtbench.worker.backends.tensorrt.builder import EngineBuilder
from trtbench.worker.build_request import NOT_ASKED, keep_details, unchecked
from trtbench.worker.rewrites import Rewrite, model_file
from trtbench.worker.rewrites.building.attempts import Attempts
from trtbench.worker.rewrites.catalog import attention, io_types, sparsity
from trtbench.worker.rewrites.dataflow import FLOAT, Dataflow
from trtbench.worker.rewrites.fp16 import conversion
from trtbench.worker.rewrites.fp16.selection import Fp32Selection, named_types
from trtbench.worker.runtime.worker_context import WorkerContext

T = TypeVar("T")


def build_rewritten(worker: WorkerContext, builder: EngineBuilder, request: Build) -> Engine:
    options, model = worker.settings.build, model_file.load(builder.model)
    applied: list[AppliedRewrite] = []

    def apply(name: str, rewrite: Rewrite[T], told: T) -> None:
        if changed := rewrite(model, told):
            applied.append(AppliedRewrite(name=name, nodes=len(changed)))

    if options.sparsity == "force":
        apply("sparsity", sparsity.sparsify, worker.warn)
    converts, half_outputs = False, []
    if not builder.weakly_typed:
        converts, types = _converts(worker, model), io_types.wanted_types(model, options)
        if converts:
            apply("attention", attention.expand_masked_attention, None)
        # These are left to the conversion, so that its check sees an output that overflows.
        half_outputs = _half_outputs(model, types) if converts else []
        apply("io-types", io_types.retype, {x: types[x] for x in types if x not in half_outputs})
    is_unchanged = not applied and not request.save_onnx
    attempts = Attempts(builder, model, Path(request.scratch), is_unchanged)
    check: BuildCheck | None
    if converts or (options.allows("fp16") and options.check):
        from trtbench.worker.rewrites.building.fp16_build import (
            Fp16Build,  # late, since it needs ONNX Runtime
        )

        selection = Fp32Selection(
            Dataflow(model), options if converts else BuildSettings(), half_outputs
        )
        try:
            attempt, check = Fp16Build(worker, attempts, selection, converts, request.refuses).run()
        except InputError:  # another runtime, or another TensorRT, may still take it
            if request.save_onnx and attempts.unbuildable:
                model_file.save(attempts.unbuildable, Path(request.save_onnx))
            raise
    else:
        attempt = attempts.as_it_is()
        check = unchecked(worker, NOT_ASKED) if options.allows("fp16") else None
    if attempt.conversion:
        applied.append(AppliedRewrite(name="fp16", nodes=attempt.conversion.nodes))
    if request.save_onnx:
        model_file.save(attempt.model, Path(request.save_onnx))
    disk.write_bytes(Path(request.target), attempt.engine)
    if builder.needs_twin:
        keep_details(worker, Path(request.target), lambda: attempts.twin(attempt))
    return Engine(conversion=attempt.conversion, rewrites=applied, check=check)


def _converts(worker: WorkerContext, model: ir.Model) -> bool:
    """If it does not, the user can give a node only the type that the model has."""
    options, is_half = worker.settings.build, conversion.is_half_already(model)
    if options.allows("fp16") and not is_half:
        return True
    named_types(model, options, {"fp16" if is_half else "fp32"})
    if options.allows("fp16"):
        message = "--precision fp16 converted nothing: the model has 16-bit weights already."
        worker.warn("no-effect", message)
    return False


def _half_outputs(model: ir.Model, types: dict[str, ir.DataType]) -> list[str]:
    computed = [x for x in model.graph.outputs if x.dtype == FLOAT and not x.is_graph_input()]
    return [
        str(output.name) for output in computed if types.get(str(output.name)) == conversion.HALF
    ]
