"""`tune`: check what was asked, search, and deliver the winner."""

import math
from pathlib import Path

from trtbench.accuracy.export import as_onnx
from trtbench.build import written_engine
from trtbench.errors import InputError, TrtbenchError, expected
from trtbench.files.disk import PathLike, as_path, open_input
from trtbench.files.samples import as_typed
from trtbench.files.user_code import is_function
from trtbench.measure.backend_settings import check_backends
from trtbench.measure.case_checks import check_metric_files, check_rounds
from trtbench.measure.harness import Harness
from trtbench.measure.progress import Interrupted
from trtbench.models.engine.wrappers.lookalikes import if_pickle
from trtbench.models.source import model_source
from trtbench.spec import flags
from trtbench.spec.debug_command import debug_command
from trtbench.spec.declaration import changed
from trtbench.spec.result import Result
from trtbench.spec.settings import RunSettings
from trtbench.spec.tune_settings import TuneSettings
from trtbench.spec.warnings import Notice

from .answer import Answer
from .clock import Clock
from .delivery import Targets
from .proposals import Proposals
from .search import Search
from .timing import Timer
from .workload import Workload, prepare_workload
from .workshop import Workshop


def tune(
    model: PathLike,
    settings: RunSettings | None = None,
    tune_settings: TuneSettings | None = None,
    *,
    output: PathLike | None = None,
    save_onnx: PathLike | None = None,
) -> Result:
    """Write the fastest engine of an ONNX model that keeps the bound, by default beside the model.

    The winner is `runs[0]`, and `candidates` has all that were tried. If even the start breaks the
    bound, nothing is written and `exit_code` is 1.
    """
    settings = expected(settings or RunSettings(), RunSettings, "RunSettings")
    limits = expected(tune_settings or TuneSettings(), TuneSettings, "TuneSettings")
    engine, saved = (None if path is None else as_path(path) for path in (output, save_onnx))
    targets = Targets.of(as_path(model), settings, engine, saved)
    with Harness() as harness:
        return tune_path(harness, as_path(model), settings, limits, targets)


def tune_path(harness: Harness, model: Path, settings: RunSettings, limits: TuneSettings, targets: Targets) -> Result:
    """Ctrl-C delivers the best so far, if there is one, and raises Interrupted with its result."""
    clock = Clock(harness)
    notices: list[Notice] = []
    if is_function(model):
        targets.check(model, settings)
        settings = harness.with_samples(settings)
        model, settings, notices = as_onnx(harness, model, settings, "unused")
    _check(model, settings)
    targets.check(model, settings)
    settings = harness.with_samples(settings)
    check_metric_files(settings)
    with clock.until(math.inf) as branch:
        machine = branch.identify(model, settings, with_device=True)
        harness.progress.stage(f"Running {model.name} on the CPU, as the reference")
        workload = prepare_workload(branch, model, settings, harness.scratch / "samples")
    scratch, limit_s = harness.scratch / "built", limits.time_limit_s
    workshop = Workshop(clock, model, settings, workload, targets, machine, scratch, limit_s)
    proposals = Proposals(model, limits, machine, workload.is_real, settings)
    search = Search(limits, clock, harness.progress, workshop, Timer(clock, workload), proposals)
    on_cpu = bool(settings.provider)
    tries_graph = "graph" in limits.kinds and not on_cpu and not settings.cuda_graph
    interrupted = False
    try:
        search.run(settings.build, on_cpu, tries_graph)
    except KeyboardInterrupt:
        if not search.best:
            raise
        interrupted = True
    best = search.best
    if not best and all(entry.loss and entry.loss[0] == "failed" for entry in search.entries):
        raise _why_no_start(search, workshop, workload, model)
    files = targets.deliver(best.kept, model) if best and best.kept else []
    answer = Answer(model, settings, search, workshop, workload, targets, interrupted)
    result = harness.modules.as_typed(answer.result(files, clock.now))
    result.warnings.extend(notices)
    if interrupted:
        raise Interrupted(result)
    return result


def _why_no_start(search: Search, workshop: Workshop, workload: Workload, model: Path) -> TrtbenchError:
    """The last start's error, with a remedy that names none of the search's scratch files."""
    start = search.entries[-1]
    error = start.error
    assert error
    remedy, has_command, _ = (error.remedy or "").partition("To find the cause: ")
    if has_command:
        error.remedy = remedy + has_command + debug_command(str(model), as_typed(workshop.settings_of(start)))
    if start.kept and workload.is_timed_apart:
        error.remedy = "Give samples of those sizes, or a range that holds both: --dim batch=1..8..8."
    return error


def _check(model: Path, settings: RunSettings) -> None:
    open_input(model).close()
    if model_source(model).kind != "onnx":
        raise InputError(
            f"{model} is not an ONNX model.",
            f"`trtbench tune` takes the model that an engine is built from.{if_pickle(model)}",
        )
    taken = {flag.field for panel in flags.FOR_TUNE.values() for flag in panel}
    if others := flags.flags_for(changed(settings).keys() - taken):
        raise InputError(f"`tune` cannot use {others}.")
    if settings.provider not in (None, "cpu"):
        raise InputError(
            f"`tune` cannot use --provider {settings.provider}.",
            "Leave it out to tune an engine, or give --provider cpu.",
        )
    check_backends([model_source(model, settings.provider)], settings)
    starts = [(), ("fp32",)] if settings.provider else [(), ("fp32",), ("fp16",)]
    if settings.build.precision not in starts:
        raise InputError(
            f"`tune` cannot start from --precision {','.join(settings.build.precision)}.",
            "It tries the other types itself, and --try limits which.",
        )
    check_rounds(settings)
    if written_engine.with_default_ranges(model, settings)[1]:
        raise InputError(
            f"{model} is a decoder, and `tune` times one call of it.",
            "Give the sizes of a step with --dim or --shapes. `trtbench inspect` names them.",
        )
