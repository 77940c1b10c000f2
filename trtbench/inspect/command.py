"""`inspect`: what an engine file or an ONNX model is."""

from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError, NoGpuError, TrtbenchError, expected
from trtbench.files.disk import PathLike, as_path
from trtbench.layers.roofline import with_work
from trtbench.measure.harness import Harness
from trtbench.measure.prepared_model import PreparedModel
from trtbench.models.engine.locate import locate
from trtbench.models.genai import is_tensorrt_llm, needs_its_runtime
from trtbench.models.overwriting import check_not_read, written_by
from trtbench.models.sizing import dimension_names
from trtbench.models.source import model_source
from trtbench.spec.description import Contents, Inspection
from trtbench.spec.plan import Plan
from trtbench.spec.result import Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice, notice

from .onnx_model import inspect_onnx


def inspect(model: PathLike, settings: RunSettings | None = None) -> Inspection:
    """What an engine or an ONNX model is. The settings' shapes are those to count FLOPs at."""
    settings = expected(settings or RunSettings(), RunSettings, "RunSettings")
    with Harness() as harness:
        return inspect_path(harness, as_path(model), settings)


def inspect_path(harness: Harness, path: Path, settings: RunSettings) -> Inspection:
    """The header always, and the contents if this machine can load the plan."""
    check_not_read(written_by(settings), [(path, settings)])
    if model_source(path).kind == "onnx":
        return inspect_onnx(path, settings)
    if settings.shapes or settings.dims or settings.batch:
        raise InputError(
            "--shapes, --dim and --batch are for counting an ONNX model's FLOPs.", "Leave them out for an engine."
        )
    plan = locate(path, settings.pick, harness.scratch)
    contents, warnings = _contents(harness, path, plan, settings)
    return Inspection(
        path=str(path),
        runtime=plan.header.flavour if plan.header else None,
        tensorrt_version=plan.header.version if plan.header else None,
        size_bytes=plan.size,
        wrapper=plan.wrapper,
        metadata=plan.metadata,
        contents=_with_work(contents) if contents else None,
        warnings=warnings,
        dimensions=dimension_names(contents.tensors) if contents else [],
    )


def _contents(harness: Harness, path: Path, plan: Plan, settings: RunSettings) -> tuple[Contents | None, list[Notice]]:
    """What loading the plan tells, or None with a warning that says why it was not loaded."""
    if is_tensorrt_llm(path):
        return None, [notice("not-loaded", str(needs_its_runtime(path)))]
    try:
        return harness.models.contents(PreparedModel(path, plan), settings)
    except TrtbenchError as error:
        if plan.header is None:
            raise
        reason = "Tensors, profiles and layers need a GPU." if type(error) is NoGpuError else error
        return None, [notice("not-loaded", f"Only the header was read. {reason}")]


def _with_work(contents: Contents) -> Contents:
    """With its FLOPs and parameters, unless it takes several shapes and so has no one count."""
    if any(-1 in tensor.shape for tensor in contents.tensors):
        return contents
    run = with_work(Run(name="", layers=contents.layers))
    parameters = run.work.parameters if run.work else None
    return replace(contents, layers=run.layers, flops=run.flops, parameters=parameters)
