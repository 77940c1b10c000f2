"""Making a suite's jobs, and running one on whichever GPU or node it has been given."""

import dataclasses
import time
from pathlib import Path

from trtbench.errors import TrtbenchError
from trtbench.measure.case import Case
from trtbench.measure.case_checks import check_models
from trtbench.measure.case_making import cases_by_model
from trtbench.measure.case_names import case_names, model_names
from trtbench.measure.harness import Harness
from trtbench.measure.job import Job, Outcome
from trtbench.models.build_folders import builds_in
from trtbench.run.jobs import jobs_of, measure_job, ran_here
from trtbench.spec import gate
from trtbench.spec.settings import RunSettings
from trtbench.suite.suite_file import Entry


def make_jobs(harness: Harness, entry: Entry, spread: bool, saving: bool) -> list[Job]:
    models = dict(zip(model_names(entry.models, entry.name), entry.models, strict=True))
    gates, is_saved = entry.verdict.gate, saving and not entry.verdict.force

    def case(name: str, model: Path, settings: RunSettings) -> Case:
        return Case(name, model, settings, gates, is_saved=is_saved)

    for settings in entry.settings:
        sides = builds_in(entry.base) + builds_in(entry.models[0]) if entry.base else entry.models
        check_models(sides, settings)
    if entry.base:
        each = zip(case_names(entry.name, entry.settings), entry.settings, strict=True)
        cases = [case(name, entry.models[0], settings) for name, settings in each]
        live = Job(group=entry.name, cases=[], base=entry.base, verdict=entry.verdict)
        jobs = [dataclasses.replace(live, cases=[own]) for own in cases]
    elif spread and any(x.load.together or x.opt_profile == "all" for x in entry.settings):
        cases = [case(*model, x) for model in models.items() for x in entry.settings]
        jobs = [Job(group=entry.name, cases=cases, expands=True)]
    else:
        groups = cases_by_model(harness, models, entry.settings).values()
        cases = [
            dataclasses.replace(x, gates=gates, is_saved=is_saved) for own in groups for x in own
        ]
        jobs = jobs_of(entry.name, cases, spread)
    return [dataclasses.replace(job, gpu_kind=entry.gpu_kind) for job in jobs]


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
