"""Making a suite's jobs, and running one on whichever GPU or node it has been given."""

import time
from dataclasses import replace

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

from .suite_file import Entry


def make_jobs(harness: Harness, entry: Entry, spread: bool, saving: bool) -> list[Job]:
    """The jobs of an entry, in a suite that may be `spread` over GPUs or `saving` a baseline."""
    entry = replace(entry, settings=list(map(harness.with_samples, entry.settings)))
    models = dict(zip(model_names(entry.models, entry.name), entry.models, strict=True))
    gates = entry.verdict.gate
    is_saved = saving and not entry.verdict.force
    for settings in entry.settings:
        files = builds_in(entry.base) + builds_in(entry.models[0]) if entry.base else entry.models
        check_models(files, settings)
    takes_a_gpu_to_list = any(settings.load.together or settings.opt_profile == "all" for settings in entry.settings)
    jobs = []
    if entry.base:
        names = case_names(entry.name, entry.settings)
        for name, settings in zip(names, entry.settings, strict=True):
            case = Case(name, entry.models[0], settings, gates, is_saved=is_saved)
            jobs.append(Job(group=entry.name, cases=[case], base=entry.base, verdict=entry.verdict))
    elif spread and takes_a_gpu_to_list:
        cases = []
        for name, model in models.items():
            for settings in entry.settings:
                cases.append(Case(name, model, settings, gates, is_saved=is_saved))
        jobs.append(Job(group=entry.name, cases=cases, expands=True))
    else:
        cases = []
        for model_cases in cases_by_model(harness, models, entry.settings).values():
            for case in model_cases:
                cases.append(replace(case, gates=gates, is_saved=is_saved))
        jobs = jobs_of(entry.name, cases, spread)
    return [replace(job, gpu_kind=entry.gpu_kind) for job in jobs]


def run_suite_job(harness: Harness, job: Job) -> Outcome:
    start = time.time()
    try:
        if job.base:
            outcome = _compared(harness, job)
        elif job.expands:
            outcome = measure_job(harness, replace(job, cases=_expanded(harness, job)))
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
            cases.append(replace(case, gates=first.gates, is_saved=first.is_saved))
    return cases


def _compared(harness: Harness, job: Job) -> Outcome:
    from trtbench.compare.live import Side, measure_live  # late, since it needs NumPy

    (case,) = job.cases
    assert job.base and job.verdict
    settings = replace(case.settings, name=case.name)
    sides = [Side(job.base, settings), Side(case.model, settings)]
    (pair,), warnings = measure_live(harness, sides, job.verdict)
    if not job.verdict.force:
        gate.check_sizes(pair.new[-1])
    return Outcome(runs=[*pair.new], base_runs=[*pair.base], sequential=pair.sequential, warnings=warnings)
