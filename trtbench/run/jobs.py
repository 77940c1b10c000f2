"""Running jobs one after another, or spread over several GPUs, and gathering what they give."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from trtbench.compare import history
from trtbench.errors import INTERRUPTED, TrtbenchError
from trtbench.files.checkout import checkout
from trtbench.measure.executor import Executor
from trtbench.measure.job import Case, Job, Outcome, Pool, Task
from trtbench.measure.pools import placement
from trtbench.measure.prepared_model import is_onnx, target_key
from trtbench.measure.progress import Interrupted
from trtbench.run.job_runner import perform
from trtbench.spec.result import Failure, Result
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice, notice
from trtbench.units import listed
from trtbench.version import __version__


def jobs_of(group: str, cases: Sequence[Case], spread: bool) -> list[Job]:
    """Cases that share a build, or that are set against each other's load, stay together."""
    together: defaultdict[object, list[Case]] = defaultdict(list)
    for index, case in enumerate(cases):
        key: object = index
        if spread and case.settings.load.together:
            key = "together"
        elif spread and not case.settings.provider and is_onnx(case.model, case.settings):
            key = target_key(case.model, case.settings)
        together[key].append(case)
    return [Job(group=group, cases=own) for own in together.values()]


def run_jobs(
    executor: Executor,
    jobs: Sequence[Job],
    finish: Callable[[list[Outcome]], Result],
    cluster: Pool | None = None,
    past: placement.Past | None = None,
) -> Result:
    """`finish` gets an outcome for each job. After Ctrl-C, its result is raised as Interrupted."""
    spreads = any(job.gpu_kind or job.settings.devices for job in jobs)
    pool = cluster or (executor.gpus() if spreads else None)
    found: dict[int, Outcome] = {}
    here = checkout()  # not a node's, and not that of a branch that is switched to meanwhile

    def finished() -> Result:
        outcomes = [found.get(index) or _interrupted(job) for index, job in enumerate(jobs)]
        outcomes = [dataclasses.replace(x, runs=here.stamped(x.runs)) for x in outcomes]
        if not pool:
            return finish(outcomes)
        outcomes = placement.with_concurrent_cases(outcomes)
        result = finish(outcomes)
        warnings = [*pool.notices, *_crowded(outcomes), *result.warnings]
        return dataclasses.replace(result, warnings=warnings)

    try:
        if pool:
            _spread(executor, pool, jobs, past or {}, found)
        else:
            _in_turn(executor, jobs, found)
    except KeyboardInterrupt:
        raise Interrupted(finished()) from None
    return finished()


def gathered(outcomes: Sequence[Outcome]) -> Result:
    runs = [run for each in outcomes for run in each.runs]
    return Result(
        trtbench_version=__version__,
        runs=history.as_partial(runs) if any(each.failures for each in outcomes) else runs,
        failures=[failure for each in outcomes for failure in each.failures],
        warnings=[warning for each in outcomes for warning in each.warnings],
    )


def _interrupted(job: Job) -> Outcome:
    said, names = "Interrupted before it finished.", dict.fromkeys(x.name for x in job.cases)
    return Outcome(failures=[Failure(name=x, message=said, exit_code=INTERRUPTED) for x in names])


def _loaded(job: Job) -> Iterator[tuple[Path, RunSettings]]:
    for case in job.cases:
        yield from ((Path(model), own) for model, own in case.trial("run", 0, 1).models)
        yield from [(job.base, case.settings)] if job.base else ()


def _in_turn(executor: Executor, jobs: Sequence[Job], found: dict[int, Outcome]) -> None:
    for model in (each for job in jobs for each in _loaded(job)):
        executor.will_use(*model)
    for index, job in enumerate(jobs):
        executor.progress.count(index, len(jobs))
        count = f" ({index + 1} of {len(jobs)})" if jobs[1:] else ""
        found[index] = perform(executor, job, count)
        for model in _loaded(job):
            executor.has_used(*model)


def _spread(
    executor: Executor,
    pool: Pool,
    jobs: Sequence[Job],
    past: placement.Past,
    found: dict[int, Outcome],
) -> None:
    slots, sizes, tasks = pool.slots(jobs), Counter(job.group for job in jobs), {}
    for index, job in sorted(enumerate(jobs), key=lambda x: -placement.expected_s(x[1], past)):
        try:
            tasks[index] = Task(job, placement.slots_for(job, slots, past, sizes[job.group] > 1))
        except TrtbenchError as error:
            found[index] = Outcome.failed(job.cases, error)
    if loose := [x.job.cases[0].name for x in tasks.values() if len({s.name for s in x.slots}) > 1]:
        message = (
            f"{listed(loose)} ran on whichever of several models of GPU was free. To keep a case "
            'to one, give it a baseline, or a key such as gpus = ["H100"].'
        )
        pool.notices.append(notice("mixed-gpus", message))
    indices = list(tasks)

    def done(position: int, outcome: Outcome) -> None:
        found[indices[position]] = outcome
        executor.progress.count(len(found), len(jobs))

    executor.progress.count(len(found), len(jobs))
    pool.run(list(tasks.values()), perform, done)


def _crowded(outcomes: Sequence[Outcome]) -> list[Notice]:
    hosts = {x.host for x in outcomes if not x.cores and any(r.method.company for r in x.runs)}
    message = (
        f"Cases ran at the same time on {listed(sorted(hosts))} with no cores of their own, so "
        "figures that the host bounds may be slower. Give it a core for each GPU, or use fewer."
    )
    return [notice("shared-cores", message)] if hosts else []
