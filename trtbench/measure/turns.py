"""Whose turn it is. One worker runs its passes in order; several take turns, block by block."""

import random
from collections.abc import Callable, Sequence

from trtbench.measure.progress import Progress
from trtbench.measure.sampler import Sampler


def take_turns(samplers: Sequence[Sampler], step: Callable[[Sampler], bool]) -> None:
    """Call `step` until it is False for all: in a random order and then its reverse, ABBA or BAAB.

    So a drift of the GPU's speed falls on every side alike.
    """
    busy = True
    while busy:
        order = random.SystemRandom().sample(samplers, len(samplers))
        busy = any([step(sampler) for sampler in order + order[::-1]])  # noqa: C419


def measure(samplers: Sequence[Sampler], progress: Progress) -> None:
    """Warm up and time loaded workers."""
    progress.update("warming up")
    take_turns(samplers, lambda sampler: sampler.warm_up(len(samplers)))
    each = (own for sampler in samplers for own in sampler.passes.values() if own.share)
    alone = samplers[0].trial.kind == "run"
    ordered = sorted(each, key=lambda own: (alone and own.order_alone) or own.order)
    names = list(dict.fromkeys(own.name for own in ordered))
    for index, name in enumerate(names):
        _time_pass(samplers, name, progress, index, len(names))


def _is_judged(samplers: Sequence[Sampler], name: str) -> bool:
    """This is asked as a pass begins, since an earlier one may have turned out impossible."""
    given = [
        {key: own.name for own in sampler.passes.values() if own.share for key in own.keys}
        for sampler in samplers
    ]
    firsts = (
        next((given[0][key] for key in keys if all(key in each for each in given)), None)
        for keys in samplers[0].trial.judged
    )
    return name in firsts


def _time_pass(
    samplers: Sequence[Sampler], name: str, progress: Progress, index: int, count: int
) -> None:
    on_gpu = sum(bool(sampler.run.environment.gpu) for sampler in samplers)
    judged = _is_judged(samplers, name)

    def step(sampler: Sampler) -> bool:
        if not sampler.sample(name, on_gpu, judged):
            return False
        schedule = sampler.passes[name]
        done = sampler.budget.fraction_done(schedule, sampler.progress_by_pass[name])
        progress.update(schedule.doing, (index + done) / count)
        return True

    take_turns(samplers, step)
