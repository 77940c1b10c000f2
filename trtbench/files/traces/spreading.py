"""Requests of which only the stretch of time is known, and when each is taken to have come."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .table import Floats

_CLOCK_TICKS_S = (1.0, 60.0)
# It takes this many stamps, and this fraction of shared ones, to show any other tick.
_FEWEST_STAMPS = 10
_FEWEST_SHARED = 0.1


@dataclass(frozen=True)
class Intervals:
    starts: Floats  # in seconds from the first stamp
    widths: Floats  # in seconds
    counts: NDArray[np.int64]  # of the requests in each

    @property
    def rate_per_s(self) -> float:
        """The mean rate, from the first interval that has a request until the last."""
        used = self.counts > 0
        length_s = (self.starts + self.widths)[used].max() - self.starts[used][0]
        return float(self.counts.sum() / length_s) if length_s else np.inf

    def spread(self, seed: int) -> Floats:
        """A time for each request, uniform in its interval, as Poisson traffic of a known count."""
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
    burst_sizes = np.diff(changes)
    sizes_vary = burst_sizes.size >= _FEWEST_STAMPS and burst_sizes.min() < burst_sizes.max()
    if sizes_vary and are_often_shared(seconds):
        return tick
    return 0.0


def over_ticks(seconds: Floats, tick_s: float) -> Intervals:
    """An interval of one tick for each different stamp."""
    starts, counts = np.unique(seconds, return_counts=True)
    return Intervals(starts, np.full(starts.size, tick_s), counts)
