"""Running one job of a suite, on whichever GPU or node it has been given."""

import dataclasses
import time

from trtbench.errors import TrtbenchError
from trtbench.measure.case import Case
from trtbench.measure.case_making import cases_by_model
from trtbench.measure.harness import Harness
from trtbench.measure.job import Job, Outcome
from trtbench.run.jobs import measure_job, ran_here
from trtbench.spec import gate


def run_suite_job(harness: Harness, job: Job) -> Outcome:
    start = time.time()
    try:
        if job.base:
            outcome = _compared(harness, job)
        elif job.expands:
            outcome = measure_job(harness, dataclasses.replace(job, cases=_expanded(harness, job)))
        else:
            outcome = measure_job(harness, job)
    except TrtbenchError as error:
        outcome = Outcome.failed(job.cases, error)
    return ran_here(outcome, start)


def _expanded(harness: Harness, job: Job) -> list[Case]:
    """The real cases of a job that has one for each model and settings."""
    first = job.cases[0]
    models = {case.name: case.model for case in job.cases}
    sweep = [case.settings for case in job.cases if case.name == first.name]
    cases = []
    for model_cases in cases_by_model(harness, models, sweep).values():
        for case in model_cases:
            cases.append(dataclasses.replace(case, gates=first.gates, is_saved=first.is_saved))
    return cases


def _compared(harness: Harness, job: Job) -> Outcome:
    from trtbench.compare.live import Side, measure_live  # late, since it needs NumPy

    (case,) = job.cases
    assert job.base and job.verdict
    settings = dataclasses.replace(case.settings, name=case.name)
    sides = [Side(job.base, settings), Side(case.model, settings)]
    (pair,), warnings = measure_live(harness, sides, job.verdict)
    if not job.verdict.force:
        gate.check_sizes(pair.new[-1])
    return Outcome(
        runs=[*pair.new], base_runs=[*pair.base], sequential=pair.sequential, warnings=warnings
    )
