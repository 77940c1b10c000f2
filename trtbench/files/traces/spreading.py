"""Requests of which only the stretch of time is known, and when each is taken to have come."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trtbench.files.traces.table import Floats

_CLOCK_TICKS_S = (1.0, 60.0)
_FEWEST_STAMPS, _FEWEST_SHARED = 10, 0.1  # it takes these to show any other tick


@dataclass(frozen=True)
class Intervals:
    """Each has `counts` requests in the `widths` seconds from its start."""

    starts: Floats
    widths: Floats
    counts: NDArray[np.int64]

    @property
    def rate_per_s(self) -> float:
        """From the first that has a request until the last."""
        used = self.counts > 0
        length_s = (self.starts + self.widths)[used].max() - self.starts[used][0]
        return float(self.counts.sum() / length_s) if length_s else np.inf

    def spread(self, seed: int) -> Floats:
        """Uniformly at random, which is how Poisson traffic falls once its count is known."""
        seconds = np.random.default_rng(seed).random(int(self.counts.sum()))
        seconds *= np.repeat(self.widths, self.counts)
        seconds += np.repeat(self.starts, self.counts)
        seconds.sort()
        seconds -= seconds[0]
        return seconds


def are_often_shared(seconds: Floats) -> bool:
    shared = np.count_nonzero(seconds[1:] == seconds[:-1])
    return bool(shared >= max(_FEWEST_STAMPS, _FEWEST_SHARED * seconds.size))


def tick_of(seconds: Floats) -> float:
    """The tick of a clock that was too coarse to tell the requests apart, or else 0.

    Its stamps are shared, and lie on a grid. So do bursts on a timer, but those are of one size.
    """
    if (seconds[1:] > seconds[:-1]).all():
        return 0.0
    gaps = np.diff(seconds)
    changes = np.flatnonzero(gaps)
    gaps = gaps[changes]
    tick = float(f"{np.median(gaps[gaps < 1.5 * gaps.min()]):.3g}")
    ticks = gaps / tick
    if abs(ticks - ticks.round()).max() > 0.02:
        return 0.0
    if tick in _CLOCK_TICKS_S:
        return tick
    sizes = np.diff(changes)
    if sizes.size >= _FEWEST_STAMPS and sizes.min() < sizes.max() and are_often_shared(seconds):
        return tick
    return 0.0


def over_ticks(seconds: Floats, tick_s: float) -> Intervals:
    starts, counts = np.unique(seconds, return_counts=True)
    return Intervals(starts, np.full(starts.size, tick_s), counts)
