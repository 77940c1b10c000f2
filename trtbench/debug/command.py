"""`debug`: have a worker search, try the engines that it asks for, and time a repair."""

from dataclasses import replace
from pathlib import Path

from trtbench.accuracy.export import as_onnx
from trtbench.build import written_engine
from trtbench.errors import InputError, expected
from trtbench.files.disk import PathLike, as_path
from trtbench.files.user_code import is_function
from trtbench.measure.case_checks import check_rounds
from trtbench.measure.harness import Harness
from trtbench.measure.progress import Interrupted
from trtbench.models.engine.wrappers.lookalikes import if_pickle
from trtbench.models.overwriting import check_writes, written_by
from trtbench.models.source import model_source
from trtbench.spec.diagnosis import Diagnosis
from trtbench.spec.investigation import DebugTask
from trtbench.spec.result import Result
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice
from trtbench.units import format_change
from trtbench.version import __version__

from .cost import with_cost


def debug(
    model: PathLike,
    settings: RunSettings | None = None,
    *,
    against: PathLike | None = None,
    output: PathLike | None = None,
    save_onnx: PathLike | None = None,
    reproducer: PathLike | None = None,
) -> Result:
    """Find why an ONNX model's engine is wrong or does not build, and mend it.

    The answer is the result's `diagnosis`. Its `exit_code` is 1 if a fault is not mended.
    """

    def text_of(path: PathLike | None) -> str | None:
        return None if path is None else str(as_path(path))

    task = DebugTask(
        model=str(as_path(model)),
        settings=expected(settings or RunSettings(), RunSettings, "RunSettings"),
        against=text_of(against),
        engine=text_of(output),
        save_onnx=text_of(save_onnx),
        reproducer=text_of(reproducer),
    )
    with Harness() as harness:
        return diagnose(harness, task)


def diagnose(harness: Harness, task: DebugTask) -> Result:
    """Ctrl-C raises Interrupted with the best answer so far, if there is one."""
    _check_settings(task)
    _check_files(task)
    settings = harness.with_samples(task.settings)
    model, settings, notices = as_onnx(harness, Path(task.model), settings, "unless blank")
    settings, guesses = written_engine.with_default_ranges(model, settings)
    notices += guesses
    task = replace(task, model=str(model))
    diagnosis = None
    try:
        with harness.investigate(replace(task, settings=settings)) as investigator:
            step = investigator.start()
            while not step.is_last:
                diagnosis = step.diagnosis or diagnosis
                if step.is_stage:
                    harness.progress.stage(step.doing)
                elif step.doing:
                    harness.progress.update(step.doing)
                failure = investigator.try_engine(step.trial) if step.trial else None
                step = investigator.advance(failure)
            diagnosis = step.diagnosis
            notices += investigator.notices
        assert diagnosis
        if step.timing:
            diagnosis = with_cost(harness, diagnosis, step.timing, settings)
    except KeyboardInterrupt:
        if diagnosis is None:
            raise
        so_far = _result(replace(diagnosis, interrupted=True), [])
        raise Interrupted(harness.modules.as_typed(so_far)) from None
    return harness.modules.as_typed(_result(diagnosis, notices))


def _result(diagnosis: Diagnosis, notices: list[Notice]) -> Result:
    sentences = [diagnosis.summary]
    if diagnosis.repair:
        sentences.append(diagnosis.repair)
    if diagnosis.time_ratio and diagnosis.time_interval:
        change, low, high = format_change(diagnosis.time_ratio, diagnosis.time_interval)
        sentences.append(f"That changes the GPU time by {change}% ({low} to {high}%).")
    if diagnosis.interrupted:
        sentences.append("It was interrupted, so this is the best answer so far.")
    return Result(
        trtbench_version=__version__, conclusion=" ".join(sentences), warnings=notices, runs=[], diagnosis=diagnosis
    )


def _check_settings(task: DebugTask) -> None:
    settings = task.settings
    if settings.provider not in (None, "cpu"):
        raise InputError(
            f"`debug` cannot use --provider {settings.provider}.",
            "Leave it out to judge an engine, or give --provider cpu to simulate one.",
        )
    if settings.provider and (task.engine or task.reproducer):
        flag = "-o ENGINE" if task.engine else "--reproducer"
        raise InputError(
            f"--provider cpu builds no engine, so it cannot honour {flag}.", "--save-onnx writes the repaired model."
        )
    if others := [name for name in settings.build.lower_precisions if name != "fp16"]:
        raise InputError(
            f"`debug` takes types from the model, so it cannot honour --precision {others[0]}.",
            "Give it the quantised model itself, or --precision fp16.",
        )
    if not settings.build.check:
        raise InputError("`debug` is a check, so it takes no --no-check.")
    check_rounds(settings)


def _check_files(task: DebugTask) -> None:
    """Refuse a model that is not ONNX, and a file that cannot or must not be written."""
    models = [Path(path) for path in (task.model, task.against) if path]
    for model in models:
        if model_source(model).kind != "onnx" and not (is_function(model) and model is models[0]):
            raise InputError(
                f"{model} is not an ONNX model.",
                f"`trtbench debug` takes the model that an engine is built from.{if_pickle(model)}",
            )
    check_writes([*files_written(task), *written_by(task.settings)], [(model, task.settings) for model in models])


def files_written(task: DebugTask) -> list[Path]:
    """All that the task may write. A model of over 2 GB has its weights in a second file."""
    paths = [task.engine] if task.engine else []
    for model in filter(None, (task.save_onnx, task.reproducer)):
        paths += [model, f"{model}.data"]
    if task.reproducer:
        paths.append(task.reproducer_inputs)
    return list(map(Path, paths))
