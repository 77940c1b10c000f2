"""`build`: write an engine from an ONNX model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trtbench.accuracy.export import as_onnx
from trtbench.errors import InputError, expected
from trtbench.files.disk import PathLike, as_path
from trtbench.files.samples import loader_of
from trtbench.files.user_code import file_of, is_function, output_stem
from trtbench.measure.backend_settings import check_backends
from trtbench.measure.case_checks import check_metric_files
from trtbench.measure.harness import Harness
from trtbench.models.overwriting import check_not_read
from trtbench.models.source import model_source
from trtbench.spec.result import AppliedRewrite, BuildCheck, Conversion, Quantisation
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice


@dataclass(frozen=True)
class Built:
    """An engine that was written, or an ONNX model for the CPU."""

    path: Path  # of the engine
    size_bytes: int  # of its plan
    conversion: Conversion | None  # if its model was converted to FP16 or BF16
    warnings: list[Notice]  # from the build and its check
    rewrites: list[AppliedRewrite]  # all that was done to the model, in order
    check: BuildCheck | None  # if a lower precision or a rewrite was asked for
    quantisation: Quantisation | None = None  # if its model was quantised
    export_matches: bool = False  # whether it is of a PyTorch module, whose export was held to it


def build(
    model: PathLike,
    settings: RunSettings | None = None,
    *,
    output: PathLike | None = None,
    save_onnx: PathLike | None = None,
    hold_out: bool = False,
) -> Built:
    """Write an engine for these settings, by default beside the model.

    With the provider `cpu` it writes the rewritten ONNX model instead. It raises WrongOutputs, and
    writes nothing, if what it builds cannot be made right.
    """
    settings = expected(settings or RunSettings(), RunSettings, "RunSettings")
    engine = None if output is None else as_path(output)
    saved = None if save_onnx is None else as_path(save_onnx)
    with Harness() as harness:
        return build_path(harness, as_path(model), engine, saved, settings, hold_out)


def build_path(
    harness: Harness,
    model: Path,
    output: Path | None,
    save_onnx: Path | None,
    settings: RunSettings,
    hold_out: bool = False,
) -> Built:
    if settings.provider not in (None, "cpu"):
        raise InputError(
            "A GPU's provider runs the ONNX model itself, so there is no engine to build.",
            "Only --provider cpu has a build, which writes an ONNX model.",
        )
    suffix = ".cpu.onnx" if settings.provider else ".engine"
    engine = output or model.parent / f"{output_stem(model)}{suffix}"
    _check_accuracy(settings)
    loaders = [file_of(loader) for loader in filter(None, map(loader_of, settings.inputs))]
    check_not_read(filter(None, (engine, save_onnx)), [(path, RunSettings()) for path in loaders])
    settings = harness.with_samples(settings)
    check_metric_files(settings)
    if hold_out:
        from trtbench.files import held_out  # late, since it needs NumPy

        check_not_read(filter(None, (engine, save_onnx)), [(model, settings)])
        settings = held_out.with_only(settings, held_out.split(settings)[0], harness.scratch / "in")
    if engine.suffix.lower() == ".onnx" and engine != model and not settings.provider:
        raise InputError(f"-o {engine} would hold an engine.", "--save-onnx writes an ONNX model.")
    is_module = is_function(model)
    if is_module:
        check_not_read(filter(None, (engine, save_onnx)), [(model, settings)])
    examples: Literal["unless blank", "unused"] = "unused"
    if settings.build.changes_arithmetic:
        examples = "unless blank"
    model, settings, notices = as_onnx(harness, model, settings, examples)
    if settings.provider:
        check_backends([model_source(model, "cpu")], settings)
    built = harness.write_engine(model, settings, engine, is_for_a_run=False, save_onnx=save_onnx)
    return Built(
        path=engine,
        size_bytes=built.plan.size if built.plan else engine.stat().st_size,
        conversion=built.build.conversion,
        warnings=notices + list(map(harness.modules.as_typed, built.notices)),
        rewrites=built.build.rewrites,
        check=built.build.check,
        quantisation=built.build.quantisation,
        export_matches=is_module and settings.build.check and not notices,
    )


def _check_accuracy(settings: RunSettings) -> None:
    """Refuse metrics that the build would never apply."""
    if not settings.accuracy:
        return
    if not settings.build.changes_arithmetic:
        raise InputError(
            "--accuracy would judge nothing, since only a lower precision or a rewrite is checked.",
            "Give --precision fp16, or judge the engine afterwards: trtbench compare MODEL.onnx "
            "MODEL.engine --provider cpu --accuracy ...",
        )
    if not settings.build.check:
        raise InputError("--accuracy and --no-check cannot be used together.")
    if not settings.inputs:
        raise InputError("--accuracy needs real samples to judge.", "Give them with --input.")
