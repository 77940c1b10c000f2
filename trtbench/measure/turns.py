"""Whose turn it is. One worker runs its passes in order; several take turns, block by block."""

import random
from collections.abc import Callable, Sequence

from trtbench.spec.protocol import Schedule

from .progress import Progress
from .sampler import Sampler


def take_turns(samplers: Sequence[Sampler], step: Callable[[Sampler], bool]) -> None:
    """Call `step` until it is False for all: in a random order and then its reverse, ABBA or BAAB.

    So a drift of the GPU's speed falls on every side alike.
    """
    busy = True
    while busy:
        order = random.SystemRandom().sample(samplers, len(samplers))
        busy = False
        for sampler in order + order[::-1]:
            if step(sampler):
                busy = True


def measure(samplers: Sequence[Sampler], progress: Progress) -> None:
    """Warm up and time loaded workers."""
    progress.update("warming up")
    take_turns(samplers, lambda sampler: sampler.warm_up(len(samplers)))
    names = _passes_in_order(samplers)
    for index, name in enumerate(names):
        _time_pass(samplers, name, progress, index, len(names))


def _timed_passes(sampler: Sampler) -> list[Schedule]:
    return [schedule for schedule in sampler.passes.values() if schedule.share]


def _passes_in_order(samplers: Sequence[Sampler]) -> list[str]:
    schedules = []
    for sampler in samplers:
        schedules += _timed_passes(sampler)
    if samplers[0].trial.kind == "run":
        schedules.sort(key=lambda schedule: schedule.order_alone or schedule.order)
    else:
        schedules.sort(key=lambda schedule: schedule.order)
    return list(dict.fromkeys(schedule.name for schedule in schedules))


def _pass_by_metric(sampler: Sampler) -> dict[str, str]:
    names: dict[str, str] = {}
    for schedule in _timed_passes(sampler):
        names |= dict.fromkeys(schedule.keys, schedule.name)
    return names


def _is_judged(samplers: Sequence[Sampler], name: str) -> bool:
    """Whether a verdict rests on this pass.

    This is asked as a pass begins, since an earlier one may have turned out impossible.
    """
    pass_by_metric = _pass_by_metric(samplers[0])
    on_every_side = set(pass_by_metric).intersection(*map(_pass_by_metric, samplers))
    for alternatives in samplers[0].trial.judged:
        metrics = [metric for metric in alternatives if metric in on_every_side]
        if metrics and pass_by_metric[metrics[0]] == name:
            return True
    return False


def _time_pass(samplers: Sequence[Sampler], name: str, progress: Progress, index: int, count: int) -> None:
    workers_on_gpu = sum(bool(sampler.run.environment.gpu) for sampler in samplers)
    judged = _is_judged(samplers, name)

    def step(sampler: Sampler) -> bool:
        if not sampler.sample(name, workers_on_gpu, judged):
            return False
        schedule = sampler.passes[name]
        done = sampler.budget.fraction_done(schedule, sampler.progress_by_pass[name])
        progress.update(schedule.doing, (index + done) / count)
        return True

    take_turns(samplers, step)
