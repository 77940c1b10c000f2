"""Absolute limits, and the best run of a sweep within them."""

import math
from collections.abc import Iterable, Sequence

from trtbench.spec import metrics
from trtbench.spec.result import Limit, Run, Sweep


def check(run: Run, bounds: Iterable[tuple[metrics.Figure, float]]) -> list[Limit]:
    """Whether the run keeps each bound. An overloaded run keeps none."""
    limits = []
    for figure, bound in bounds:
        value = figure.of(run)
        passed = value is not None and figure.metric.keeps(bound, value) and not run.overloaded
        limits.append(Limit(metric=figure.key, statistic=figure.statistic, bound=bound, value=value, passed=passed))
    return limits


def excess(limit: Limit) -> float:
    """How far its value is on the wrong side, as a share of the larger figure."""
    if limit.value is None:
        return math.inf
    gap = abs(limit.value - limit.bound)
    kept = metrics.metric(limit.metric).keeps(limit.bound, limit.value)
    return 0.0 if kept else gap / max(limit.value, limit.bound)


def all_kept(run: Run) -> bool:
    return not run.overloaded and all(limit.passed for limit in run.limits)


def sweep_of(name: str, runs: Sequence[Run]) -> Sweep:
    """The sweep of these runs, with the best of those that keep their limits.

    The best does the most samples a second, so that batch sizes can be set side by side. Under
    traffic the rate is given, so of those with the highest it is the one that waits least.
    """
    within = [run for run in runs if run.limits and all_kept(run)]
    _, rate = metrics.rate_of(within)

    def merit(run: Run) -> tuple[float, float]:
        if not run.load:
            return rate(run) or 0, 0
        judged = (limit.value for limit in run.limits if limit.metric == "request_ms")
        wait = next(judged, None) or run.metrics["request_ms"].p99 or run.median("request_ms")
        return run.load.offered_per_s or 0, -(wait or math.inf)

    best = max(within, key=merit, default=None)
    return Sweep(name=name, runs=[run.name for run in runs], best=best.name if best else None)
