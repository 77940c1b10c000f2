"""`run`: time each case in fresh workers."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from trtbench.errors import expected
from trtbench.files.disk import PathLike, as_paths
from trtbench.measure.cases import check_apart, check_models, model_names
from trtbench.measure.executor import Executor
from trtbench.measure.job import Case, Outcome
from trtbench.measure.local import LocalExecutor
from trtbench.measure.progress import Interrupted
from trtbench.measure.several_models import groups_of
from trtbench.measure.workspace import Workspace
from trtbench.run.jobs import gathered, jobs_of, run_jobs
from trtbench.spec.flag_parsing import check_tolerance
from trtbench.spec.result import Result
from trtbench.spec.settings import RunSettings
from trtbench.stats import limits


def run(
    model: PathLike | Sequence[PathLike],
    settings: RunSettings | Sequence[RunSettings] | None = None,
) -> Result:
    """Time one or more engines or ONNX models. A list of settings makes a sweep.

    Raises InputError or MachineError if nothing could be measured. Otherwise a case that failed
    is in the result's `failures`.
    """
    given = settings if isinstance(settings, Sequence) else [settings or RunSettings()]
    each = [expected(one, RunSettings, "RunSettings") for one in given or [RunSettings()]]
    with Workspace() as workspace:
        return run_models(LocalExecutor(workspace), as_paths(model), each)


def run_models(executor: Executor, models: Sequence[Path], each: Sequence[RunSettings]) -> Result:
    names = model_names(models, each[0].name)
    for settings in each:
        check_models(models, settings)
        check_tolerance(settings)
    groups = groups_of(executor, dict(zip(names, models, strict=True)), each)
    if each[0].load.together:  # alone and shared are no alternatives
        groups = {case.name: [case] for group in groups.values() for case in group}
    for group in (own for own in groups.values() if own[1:] and not each[0].load.serves):
        group[:] = (dataclasses.replace(case, meters_energy=True) for case in group)
    cases = [case for group in groups.values() for case in group]
    check_apart(cases)

    def with_sweeps(result: Result) -> Result:
        runs = {run.name: run for run in result.runs}
        sweeps = [
            limits.sweep_of(name, [runs[case.name] for case in group if case.name in runs])
            for name, group in groups.items()
            if len(group) > 1
        ]
        return dataclasses.replace(result, sweeps=sweeps)

    with Interrupted.finishing(with_sweeps):
        result = run_cases(executor, cases)
    return with_sweeps(result)


def run_cases(executor: Executor, cases: Sequence[Case]) -> Result:
    """They are to be set side by side. If none can be measured, the first one's error is raised."""
    order = {case.name: index for index, case in enumerate(cases)}

    def finish(outcomes: list[Outcome]) -> Result:
        result = gathered(outcomes)
        if not result.runs and all(each.problem for each in outcomes):
            raise next(each.problem.error() for each in outcomes if each.problem)
        return dataclasses.replace(result, runs=sorted(result.runs, key=lambda x: order[x.name]))

    return run_jobs(executor, jobs_of("", cases, bool(cases[0].settings.devices)), finish)
