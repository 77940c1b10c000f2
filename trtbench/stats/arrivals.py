"""When each request is due, in seconds from the start."""

import numpy as np
from numpy.typing import NDArray

from trtbench.spec.traffic import Traffic


def due_times(traffic: Traffic, trace: NDArray[np.float64] | None) -> NDArray[np.float64]:
    """The time of each request: from a `trace`, which starts at once and repeats, or else made up.

    In made-up traffic the last of the `count` is due at count / rate, so the rate is exact whatever
    the seed. It goes on for one batch more, or the last batch would wait for its whole delay.
    """
    assert traffic.rate_per_s
    count = traffic.count
    if trace is not None:
        lap = (trace[traffic.first : traffic.first + count] - trace[traffic.first]) / traffic.speed
        if count > trace.size:
            # A recording is likelier to end in a long gap. With the mean gap, two bursts would meet.
            pause = np.square(np.diff(lap)).sum() / lap[-1]
            lap *= trace.size / traffic.rate_per_s / (lap[-1] + pause)
        starts = np.arange(0, count, trace.size) / traffic.rate_per_s
        return np.asarray(starts[:, None] + lap).ravel()[:count]
    extra = traffic.max_batch - 1
    due: NDArray[np.float64]
    if traffic.arrivals == "constant":
        due = np.arange(1.0, count + extra + 1)
    else:
        due = np.random.default_rng(traffic.seed).standard_exponential(count + extra)
        np.cumsum(due, out=due)
        due *= count / due[count - 1]
    due /= traffic.rate_per_s
    return due


def busiest_start(stamps: NDArray[np.float64], use: float, count: int) -> int:
    """Where to replay `count` stamps from, to meet the longest queue at this mean `use`."""
    service_rate = (stamps.size - 1) / stamps[-1] / use
    backlog = np.arange(stamps.size) - stamps * service_rate
    peak = int((backlog - np.minimum.accumulate(backlog)).argmax())
    return max(min(peak - count * 9 // 10, stamps.size - count), 0)
