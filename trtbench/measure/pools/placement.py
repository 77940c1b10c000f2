"""Which devices suit a job, which jobs start first, and which ran at the same time."""

import bisect
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from trtbench.errors import MachineError, TrtbenchError
from trtbench.measure.job import Job, Outcome
from trtbench.measure.progress import Progress
from trtbench.spec.result import Run
from trtbench.spec.warnings import Notice, notice
from trtbench.units import listed, plural

from . import DeviceSlot, Pool, RunJob, Task

Past = Mapping[str, Run]  # a baseline's latest run of each case, and one for each sweep's name


def spread(
    pool: Pool, jobs: Sequence[Job], run_job: RunJob, past: Past, progress: Progress, outcomes: list[Outcome]
) -> None:
    """Run the jobs in the pool, the longest first. Each fills in its outcome as it ends."""
    slots = pool.slots(jobs)
    sweep_sizes = Counter(job.group for job in jobs)
    longest_first = sorted(range(len(jobs)), key=lambda index: -_expected_s(jobs[index], past))
    tasks: dict[int, Task] = {}
    for index in longest_first:
        job = jobs[index]
        try:
            tasks[index] = Task(job, _slots_for(job, slots, past, sweep_sizes[job.group] > 1))
        except TrtbenchError as error:
            outcomes[index] = Outcome.failed(job.cases, error)
    pool.notices += _mixed_gpu_notices(list(tasks.values()))
    indices = list(tasks)
    ended = itertools.count(len(jobs) - len(tasks))

    def done(position: int, outcome: Outcome) -> None:
        outcomes[indices[position]] = outcome
        progress.count(next(ended), len(jobs))

    progress.count(next(ended), len(jobs))
    pool.run(list(tasks.values()), run_job, done)


def _mixed_gpu_notices(tasks: Sequence[Task]) -> list[Notice]:
    names = []
    for task in tasks:
        if len({slot.name for slot in task.slots}) > 1:
            names.append(task.job.cases[0].name)
    message = (
        f"{listed(names)} ran on whichever of several models of GPU was free. To keep a case "
        'to one, give it a baseline, or a key such as gpus = ["H100"].'
    )
    return [notice("mixed-gpus", message)] if names else []


def is_of_kind(name: str, kind: str) -> bool:
    """By whole words, so that an L40 is no L4."""
    words = set(re.findall(r"[a-z0-9.]+", name.lower()))
    return words.issuperset(re.findall(r"[a-z0-9.]+", kind.lower()))


def _slots_for(job: Job, slots: Sequence[DeviceSlot], past: Past, in_sweep: bool) -> frozenset[DeviceSlot]:
    """Where there are several models of GPU, a case keeps to its baseline's, and a sweep to one."""
    on_cpu = job.on_cpu
    offered = [slot for slot in slots if (slot.index is None) == on_cpu]
    if not on_cpu and not any(slot.node for slot in offered):
        offered = _asked_for(job, offered)
    suited = offered
    if job.gpu_kind and not on_cpu:
        suited = [slot for slot in offered if is_of_kind(slot.name, job.gpu_kind)]
    if not suited:
        wanted = f"GPU of the kind '{job.gpu_kind}'" if offered else "GPU"
        there = listed(sorted({slot.name for slot in offered})) or "none that trtbench can use"
        raise MachineError(f"There is no {'CPU' if on_cpu else wanted} to run it on.", f"There is: {there}.")
    counts = Counter(slot.name for slot in suited)
    before = past.get(job.cases[0].name) or past.get(job.group)
    device = (before.environment.gpu or before.environment.cpu) if before else None
    if device not in counts:
        if not (in_sweep or on_cpu or job.settings.ranks):
            return frozenset(suited)
        device = min(counts, key=lambda name: (-counts[name], name))  # the commonest
    return frozenset(slot for slot in suited if slot.name == device)


def _asked_for(job: Job, gpus: list[DeviceSlot]) -> list[DeviceSlot]:
    """Of this machine's. A job with ranks and too few GPUs is explained when it loads."""
    settings = job.settings
    if settings.devices == "all" or (settings.ranks and not job.gpu_kind):
        return gpus
    asked = settings.devices or settings.held_devices
    if max(asked) >= len(gpus):
        raise MachineError(
            f"There is no GPU {max(asked)}: this machine shows {plural(len(gpus), 'GPU')}.",
            "GPUs count from 0, among those in CUDA_VISIBLE_DEVICES. `trtbench doctor` lists them.",
        )
    return [gpus[index] for index in asked]


def _expected_s(job: Job, past: Past) -> float:
    """How long the job took before. A case that the baseline lacks may be the longest of all."""
    seconds = 0.0
    for case in job.cases:
        run = past.get(case.name) or past.get(job.group)
        seconds += _seconds(run) if run else math.inf
    return 2 * seconds if job.base else seconds


def _seconds(run: Run) -> float:
    if known := sum(process.wall_s or 0 for process in run.processes):
        return known
    timed_ms = sum((summary.count or 0) * (summary.mean or 0) for summary in run.metrics.values())
    return (timed_ms + sum(run.cold_start_ms.values())) / 1e3


def with_concurrent_cases(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Each run says how many other jobs ran on its host at once, and which cores it had."""
    # For each host, the times at which a job started (1) or ended (-1), and how many then ran.
    events: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
    for outcome in outcomes:
        start, end = outcome.span_s
        events[outcome.host] += [(start, 1), (end, -1)]
    running = {}
    for host, changes in events.items():
        changes.sort()
        running[host] = list(itertools.accumulate(change for _, change in changes))
    noted = []
    for outcome in outcomes:
        first, last = (bisect.bisect_left(events[outcome.host], (at, 0)) for at in outcome.span_s)
        others = max(running[outcome.host][first:last], default=1) - 1
        runs = [_beside(run, others, outcome.cores) for run in outcome.runs]
        base_runs = [_beside(run, others, outcome.cores) for run in outcome.base_runs]
        noted.append(replace(outcome, runs=runs, base_runs=base_runs))
    return noted


def _beside(run: Run, others: int, cores: tuple[int, ...] | None) -> Run:
    method = replace(run.method, company=others if others > 0 else None, cores=cores)
    return replace(run, method=method)


def crowding_notices(outcomes: Sequence[Outcome]) -> list[Notice]:
    hosts = set()
    for outcome in outcomes:
        if not outcome.cores and any(run.method.company for run in outcome.runs):
            hosts.add(outcome.host)
    message = (
        f"Cases ran at the same time on {listed(sorted(hosts))} with no cores of their own, so "
        "figures that the host bounds may be slower. Give it a core for each GPU, or use fewer."
    )
    return [notice("shared-cores", message)] if hosts else []
