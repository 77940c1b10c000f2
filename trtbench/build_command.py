"""`build`: write an engine from an ONNX model."""

from dataclasses import dataclass
from pathlib import Path

from trtbench.errors import InputError, expected
from trtbench.files.disk import PathLike, as_path
from trtbench.files.samples import loader_of
from trtbench.files.user_code import file_of
from trtbench.measure.case_checks import check_metric_files
from trtbench.measure.harness import Harness
from trtbench.models.overwriting import check_not_read
from trtbench.spec.result import AppliedRewrite, BuildCheck, Conversion
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice


@dataclass(frozen=True)
class Built:
    """An engine that was written."""

    path: Path  # of the engine
    size_bytes: int  # of its plan
    conversion: Conversion | None  # if its model was converted to FP16
    warnings: list[Notice]  # from the build and its check
    rewrites: list[AppliedRewrite]  # all that was done to the model, in order
    check: BuildCheck | None  # if FP16 was asked for


def build(
    model: PathLike,
    settings: RunSettings | None = None,
    *,
    output: PathLike | None = None,
    save_onnx: PathLike | None = None,
) -> Built:
    """Write an engine for these settings, by default beside the model.

    It raises WrongOutputs, and writes nothing, if an FP16 engine cannot be made right.
    """
    settings = expected(settings or RunSettings(), RunSettings, "RunSettings")
    if settings.provider:
        raise InputError("A provider runs the ONNX model itself, so there is no engine to build.")
    engine = None if output is None else as_path(output)
    saved = None if save_onnx is None else as_path(save_onnx)
    with Harness() as harness:
        return build_path(harness, as_path(model), engine, saved, settings)


def build_path(
    harness: Harness,
    model: Path,
    output: Path | None,
    save_onnx: Path | None,
    settings: RunSettings,
) -> Built:
    engine = output or model.parent / f"{model.stem}.engine"
    _check_accuracy(settings)
    loaders = [file_of(loader) for loader in filter(None, map(loader_of, settings.inputs))]
    check_not_read(filter(None, (engine, save_onnx)), [(path, RunSettings()) for path in loaders])
    settings = harness.with_samples(settings)
    check_metric_files(settings)
    built = harness.write_engine(model, settings, engine, is_for_a_run=False, save_onnx=save_onnx)
    assert built.plan
    return Built(
        path=engine,
        size_bytes=built.plan.size,
        conversion=built.build.conversion,
        warnings=built.notices,
        rewrites=built.build.rewrites,
        check=built.build.check,
    )


def _check_accuracy(settings: RunSettings) -> None:
    """Refuse metrics that the build would never apply."""
    if not settings.accuracy:
        return
    if not settings.build.allows("fp16"):
        raise InputError(
            "--accuracy would judge nothing, since only an FP16 build is checked.",
            "Give --precision fp16, or judge the engine afterwards: trtbench compare MODEL.onnx "
            "MODEL.engine --provider cpu --accuracy ...",
        )
    if not settings.build.check:
        raise InputError("--accuracy and --no-check cannot be used together.")
    if not settings.inputs:
        raise InputError("--accuracy needs real samples to judge.", "Give them with --input.")
