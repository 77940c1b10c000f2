"""Whose turn it is. One worker runs its passes in order; several take turns, block by block."""

import random
from collections.abc import Callable, Sequence

from trtbench.execute.budget import Budget
from trtbench.execute.progress import Progress
from trtbench.execute.protocol import Pass
from trtbench.execute.sampler import Sampler

_DOING: dict[Pass, str] = {
    "gpu": "GPU time",
    "latency": "latency",
    "copies": "copies",
    "pipelined": "pipelined GPU time",
    "throughput": "throughput",
}


def take_turns(samplers: Sequence[Sampler], step: Callable[[Sampler], bool]) -> None:
    """Call `step` until it is False for all: in a random order and then its reverse, ABBA or BAAB.

    So a drift of the GPU's speed falls on every side alike.
    """
    busy = True
    while busy:
        order = random.SystemRandom().sample(samplers, len(samplers))
        busy = any([step(sampler) for sampler in order + order[::-1]])  # noqa: C419


def measure(
    samplers: Sequence[Sampler], least_s: float, needs_tail: bool, progress: Progress
) -> None:
    """Warm up and time loaded workers, each for `least_s` or what its settings say."""
    for sampler in samplers:
        sampler.budget = Budget(sampler.settings, sampler.passes, least_s, needs_tail)
    progress.update("warming up")
    _warm_up(samplers, "gpu")
    _warm_up([sampler for sampler in samplers if "gpu" not in sampler.passes], "latency")
    for name in _DOING:
        _time_pass(samplers, name, progress)


def _time_pass(samplers: Sequence[Sampler], name: Pass, progress: Progress) -> None:
    on_gpu = sum(bool(sampler.run.environment.gpu) for sampler in samplers)

    def step(sampler: Sampler) -> bool:
        if not sampler.sample(name, on_gpu):
            return False
        done = sampler.budget.fraction_done(name, sampler.tallies[name])
        progress.update(_DOING[name], (list(_DOING).index(name) + done) / len(_DOING))
        return True

    take_turns(samplers, step)


def _warm_up(samplers: Sequence[Sampler], name: Pass) -> None:
    tallies = {sampler: sampler.new_tally() for sampler in samplers}
    take_turns(samplers, lambda sampler: sampler.warm_up(name, tallies[sampler]))
