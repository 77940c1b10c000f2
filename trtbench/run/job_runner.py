"""Measuring one job, on whichever GPU or node it has been given."""

import dataclasses
import platform
import time
from typing import Any

from trtbench.errors import TrtbenchError
from trtbench.measure.executor import Executor
from trtbench.measure.job import Case, Job, Outcome
from trtbench.measure.several_models import groups_of
from trtbench.spec import gate
from trtbench.spec.result import Run
from trtbench.spec.trial import Round


def perform(executor: Executor, job: Job, count: str = "") -> Outcome:
    """A case that fails does not lose the others."""
    start = time.time()
    try:
        outcome = _compared(executor, job) if job.base else _measured(executor, job, count)
    except TrtbenchError as error:
        outcome = Outcome.failed(job.cases, error)
    return dataclasses.replace(outcome, host=platform.node(), span_s=(start, time.time()))


def _measured(executor: Executor, job: Job, count: str) -> Outcome:
    runs, failed = [], []
    for case in _expanded(executor, job) if job.expands else job.cases:
        try:
            runs.append(run_case(executor, case, count=count))
        except TrtbenchError as error:
            failed.append(Outcome.failed([case], error))
    failures = [failure for each in failed for failure in each.failures]
    return Outcome(runs=runs, failures=failures, problem=failed[0].problem if failed else None)


def _expanded(executor: Executor, job: Job) -> list[Case]:
    first, models = job.cases[0], {case.name: case.model for case in job.cases}
    each = [case.settings for case in job.cases if case.name == first.name]
    groups = groups_of(executor, models, each).values()
    judged: dict[str, Any] = {"gates": first.gates, "is_saved": first.is_saved}
    return [dataclasses.replace(case, **judged) for own in groups for case in own]


def _compared(executor: Executor, job: Job) -> Outcome:
    from trtbench.compare.live import measure_live  # late, since it needs NumPy

    (case,) = job.cases
    assert job.base and job.verdict
    settings = dataclasses.replace(case.settings, name=case.name)
    (pair,), warnings = measure_live(job.base, [case.model], settings, job.verdict, executor)
    if not job.verdict.force:
        gate.check_sizes(pair.new[-1])
    return Outcome(
        runs=[*pair.new], base_runs=[*pair.base], sequential=pair.sequential, warnings=warnings
    )


def run_case(executor: Executor, case: Case, doing: str = "Measuring", count: str = "") -> Run:
    rounds, records = case.settings.rounds or 1, []
    for index in range(rounds):
        turn = f", round {index + 1} of {rounds}" if rounds > 1 else ""
        trial = case.trial("run", index, rounds)
        if rounds > 1:
            executor.progress.steps(index, rounds)
        records += executor.run(Round(f"{doing} {case.name}{count}{turn}", [trial]))
        if case.is_saved or case.settings.limits.bounds():
            gate.check_sizes(dataclasses.replace(records[0].run, name=case.name))
    from trtbench.measure.assembly import assemble  # late, so that NumPy does not delay a load

    run = assemble(case.name, records, case.settings.limits)
    if case.settings.expect:
        from trtbench.accuracy.ids import ids_not_covered

        notices = ids_not_covered(executor, case.model, case.settings)
        run = dataclasses.replace(run, warnings=[*run.warnings, *notices])
    if not run.layers:
        return run
    from trtbench.layers.explanation import explained

    return explained(executor, run, case.settings)
