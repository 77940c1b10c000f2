"""Absolute limits, and the best run of a sweep within them."""

from collections.abc import Sequence

from trtbench.spec import metrics
from trtbench.spec.check_settings import Limits
from trtbench.spec.result import Limit, Run, Sweep


def check(run: Run, limits: Limits) -> list[Limit]:
    return [
        Limit(
            metric=figure.key,
            statistic=figure.statistic,
            bound=bound,
            value=(value := figure.of(run)),
            passed=value is not None and figure.metric.keeps(bound, value),
        )
        for figure, bound in limits.bounds()
    ]


def sweep_of(name: str, runs: Sequence[Run]) -> Sweep:
    """The best does the most samples a second, so that batch sizes can be set side by side."""
    within = [run for run in runs if run.limits and all(limit.passed for limit in run.limits)]
    _, rate = metrics.rate_of(within)
    best = max(within, key=lambda run: rate(run) or 0, default=None)
    return Sweep(name=name, runs=[run.name for run in runs], best=best.name if best else None)
