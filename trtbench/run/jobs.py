"""Running jobs one after another, or spread over several GPUs, and gathering what they give."""

import platform
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from trtbench.errors import INTERRUPTED, TrtbenchError
from trtbench.files.checkout import checkout
from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.measure.job import Job, Outcome
from trtbench.measure.model_store import ModelKey
from trtbench.measure.pools import Pool, RunJob, placement
from trtbench.measure.progress import Interrupted
from trtbench.models.source import model_source
from trtbench.spec.result import Failure, Result, Run
from trtbench.version import __version__

from .case_run import run_case


def jobs_of(group: str, cases: Sequence[Case], spread: bool) -> list[Job]:
    """A job for each case. If they are `spread` over GPUs, some must stay together."""
    by_job: defaultdict[object, list[Case]] = defaultdict(list)
    for index, case in enumerate(cases):
        key: object = index
        if spread and case.settings.load.together:  # they are set against each other's traffic
            key = "together"
        elif spread and model_source(case.model, case.settings.provider).needs_build:
            key = ModelKey.of(case.model, case.settings)  # they share a build
        by_job[key].append(case)
    return [Job(group=group, cases=members) for members in by_job.values()]


def measure_job(harness: Harness, job: Job) -> Outcome:
    """Measure each of its cases. One that fails does not lose the others."""
    start, runs, failed = time.time(), [], []
    for case in job.cases:
        try:
            runs.append(run_case(harness, case, f"Measuring {case.name}{job.position}"))
        except TrtbenchError as error:
            failed.append(Outcome.failed([case], error))
    outcome = Outcome(
        runs=runs,
        failures=[failure for outcome in failed for failure in outcome.failures],
        problem=failed[0].problem if failed else None,
    )
    return ran_here(outcome, start)


def ran_here(outcome: Outcome, start: float) -> Outcome:
    return replace(outcome, host=platform.node(), span_s=(start, time.time()))


def run_jobs(
    harness: Harness,
    jobs: Sequence[Job],
    finish: Callable[[list[Outcome]], Result],
    run_job: RunJob = measure_job,
    cluster: Pool | None = None,
    past: placement.Past | None = None,
) -> Result:
    """`finish` gets an outcome for each job. After Ctrl-C, its result is raised as Interrupted."""
    pool = cluster
    if not pool and any(job.gpu_kind or job.settings.devices for job in jobs):
        from trtbench.measure.pools.local_gpus import LocalGpus

        pool = LocalGpus(harness)
    here = checkout()  # not a node's, and not that of a branch that is switched to meanwhile
    outcomes = [_interrupted(job) for job in jobs]

    def result_so_far() -> Result:
        stamped = [replace(out, runs=here.stamped(out.runs)) for out in outcomes]
        if not pool:
            return finish(stamped)
        stamped = placement.with_concurrent_cases(stamped)
        result = finish(stamped)
        warnings = [*pool.notices, *placement.crowding_notices(stamped), *result.warnings]
        return replace(result, warnings=warnings)

    try:
        if pool:
            placement.spread(pool, jobs, run_job, past or {}, harness.progress, outcomes)
        else:
            still_needed = Counter(key for job in jobs for key in _model_keys(job))
            for index, job in enumerate(jobs):
                harness.progress.count(index, len(jobs))
                position = f" ({index + 1} of {len(jobs)})" if jobs[1:] else ""
                outcomes[index] = run_job(harness, replace(job, position=position))
                for key in _model_keys(job):
                    still_needed[key] -= 1
                    if not still_needed[key]:
                        del still_needed[key]
                harness.models.keep_only(still_needed)
    except KeyboardInterrupt:
        raise Interrupted(result_so_far()) from None
    return result_so_far()


def gathered(outcomes: Sequence[Outcome]) -> Result:
    runs, failures, warnings = [], [], []
    for outcome in outcomes:
        runs += outcome.runs
        failures += outcome.failures
        warnings += outcome.warnings
    return Result(
        trtbench_version=__version__, runs=as_partial(runs) if failures else runs, failures=failures, warnings=warnings
    )


def as_partial(runs: Sequence[Run]) -> list[Run]:
    """The runs, marked as those of a command that did not measure all its cases."""
    return [replace(run, partial=True) for run in runs]


def _interrupted(job: Job) -> Outcome:
    """What a job comes to unless it finishes."""
    names = dict.fromkeys(case.name for case in job.cases)
    message = "Interrupted before it finished."
    failures = [Failure(name=name, message=message, exit_code=INTERRUPTED) for name in names]
    return Outcome(failures=failures)


def _model_keys(job: Job) -> list[ModelKey]:
    keys = []
    for case in job.cases:
        keys += [ModelKey.of(model, settings) for model, settings in case.models]
        if job.base:
            keys.append(ModelKey.of(job.base, case.settings))
    return keys
