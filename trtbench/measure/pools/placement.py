"""Which slots suit a job, which jobs start first, and which had company."""

import bisect
import dataclasses
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from trtbench.errors import MachineError
from trtbench.measure.job import DeviceSlot, Job, Outcome
from trtbench.spec.result import Run
from trtbench.units import listed, plural

Past = Mapping[str, Run]  # a baseline's latest run of each case, and one for each sweep's name


def is_of_kind(name: str, kind: str) -> bool:
    """By whole words, so that an L40 is no L4."""
    words = set(re.findall(r"[a-z0-9.]+", name.lower()))
    return words.issuperset(re.findall(r"[a-z0-9.]+", kind.lower()))


def slots_for(
    job: Job, slots: Sequence[DeviceSlot], past: Past, in_sweep: bool
) -> frozenset[DeviceSlot]:
    """Where there are several models of GPU, a case keeps to its baseline's, and a sweep to one."""
    own = offered = [slot for slot in slots if (slot.index is None) == job.on_cpu]
    if not job.on_cpu and not any(slot.node for slot in own):
        own = offered = _asked_for(job, own)
    if job.gpu_kind and not job.on_cpu:
        own = [slot for slot in own if is_of_kind(slot.name, job.gpu_kind)]
    if not own:
        wanted = "CPU" if job.on_cpu else f"GPU of the kind '{job.gpu_kind}'" if offered else "GPU"
        there = listed(sorted({slot.name for slot in offered})) or "none that trtbench can use"
        raise MachineError(f"There is no {wanted} to run it on.", f"There is: {there}.")
    names = Counter(slot.name for slot in own)
    before = past.get(job.cases[0].name) or past.get(job.group)
    like = before and (before.environment.gpu or before.environment.cpu)
    if like in names or in_sweep or job.on_cpu or job.settings.ranks:
        name = like if like in names else min(names, key=lambda each: (-names[each], each))
        own = [slot for slot in own if slot.name == name]
    return frozenset(own)


def _asked_for(job: Job, gpus: list[DeviceSlot]) -> list[DeviceSlot]:
    """Of this machine's. A job with ranks and too few GPUs is explained when it loads."""
    settings = job.settings
    if settings.devices == "all" or (settings.ranks and not job.gpu_kind):
        return gpus
    if (last := max(asked := settings.devices or settings.held_devices)) >= len(gpus):
        raise MachineError(
            f"There is no GPU {last}: this machine shows {plural(len(gpus), 'GPU')}.",
            "GPUs count from 0, among those in CUDA_VISIBLE_DEVICES. `trtbench doctor` lists them.",
        )
    return [gpus[index] for index in asked]


def expected_s(job: Job, past: Past) -> float:
    """A case that the baseline lacks may be the longest of all."""
    runs = [past.get(case.name) or past.get(job.group) for case in job.cases]
    return sum(_seconds(run) * (2 if job.base else 1) if run else math.inf for run in runs)


def _seconds(run: Run) -> float:
    if known := sum(process.wall_s or 0 for process in run.processes):
        return known
    timed = sum((each.count or 0) * (each.mean or 0) for each in run.metrics.values())
    return (timed + sum(run.cold_start_ms.values())) / 1e3


def with_concurrent_cases(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Each run says how many other jobs ran on its host at once, and which cores it had."""
    changes: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
    for each in outcomes:
        changes[each.host] += zip(each.span_s, (1, -1), strict=True)
    for own in changes.values():
        own.sort()
    busy = {host: [*itertools.accumulate(x for _, x in own)] for host, own in changes.items()}

    def told(outcome: Outcome) -> Outcome:
        first, last = (bisect.bisect_left(changes[outcome.host], (x, 0)) for x in outcome.span_s)
        company = max(busy[outcome.host][first:last], default=1) - 1

        def one(run: Run) -> Run:
            others = company if company > 0 else None
            method = dataclasses.replace(run.method, company=others, cores=outcome.cores)
            return dataclasses.replace(run, method=method)

        runs, base_runs = ([*map(one, side)] for side in (outcome.runs, outcome.base_runs))
        return dataclasses.replace(outcome, runs=runs, base_runs=base_runs)

    return list(map(told, outcomes))
