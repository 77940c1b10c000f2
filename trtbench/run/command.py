"""`run`: time each case in fresh workers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trtbench.files.disk import PathLike, as_paths
from trtbench.measure.case import Case
from trtbench.measure.case_checks import check_apart, check_models
from trtbench.measure.case_making import cases_by_model
from trtbench.measure.case_names import model_names
from trtbench.measure.harness import Harness
from trtbench.measure.job import Outcome
from trtbench.measure.progress import Interrupted
from trtbench.spec.flag_parsing import check_tolerance
from trtbench.spec.result import Result
from trtbench.spec.settings import RunSettings, as_sweep
from trtbench.stats import limits

from .jobs import gathered, jobs_of, run_jobs


def run(model: PathLike | Sequence[PathLike], settings: RunSettings | Sequence[RunSettings] | None = None) -> Result:
    """Time one or more engines or ONNX models. A list of settings makes a sweep.

    Raises InputError or MachineError if nothing could be measured. Otherwise a case that failed
    is in the result's `failures`.
    """
    sweep = as_sweep(settings)
    with Harness() as harness:
        return run_models(harness, as_paths(model), sweep)


def run_models(harness: Harness, models: Sequence[Path], sweep: Sequence[RunSettings]) -> Result:
    names = model_names(models, sweep[0].name)
    for settings in sweep:
        check_tolerance(settings)
    sweep = [harness.with_samples(settings) for settings in sweep]
    for settings in sweep:
        check_models(models, settings)
    by_model = cases_by_model(harness, dict(zip(names, models, strict=True)), sweep)
    traffic = sweep[0].load
    cases: list[Case] = []
    alternatives: dict[str, list[str]] = {}  # the names of the cases that are to be ranked
    for name, model_cases in by_model.items():
        if len(model_cases) > 1 and not traffic.together:  # alone and shared are no alternatives
            alternatives[name] = [case.name for case in model_cases]
        meters_energy = name in alternatives and not traffic.serves
        cases += [replace(case, meters_energy=meters_energy) for case in model_cases]
    check_apart(cases)

    def with_sweeps(result: Result) -> Result:
        sweeps = []
        for name, members in alternatives.items():
            sweeps.append(limits.sweep_of(name, [run for run in result.runs if run.name in members]))
        return replace(result, sweeps=sweeps)

    with Interrupted.finishing(with_sweeps):
        result = run_cases(harness, cases)
    return with_sweeps(result)


def run_cases(harness: Harness, cases: Sequence[Case]) -> Result:
    """Measure cases to set side by side. If none can be, the first one's error is raised."""
    order = {case.name: index for index, case in enumerate(cases)}

    def finish(outcomes: list[Outcome]) -> Result:
        result = gathered(outcomes)
        problems = [outcome.problem for outcome in outcomes if outcome.problem]
        if not result.runs and len(problems) == len(outcomes):
            raise problems[0].error()
        runs = sorted(result.runs, key=lambda run: order[run.name])
        return replace(result, runs=runs)

    return run_jobs(harness, jobs_of("", cases, bool(cases[0].settings.devices)), finish)
