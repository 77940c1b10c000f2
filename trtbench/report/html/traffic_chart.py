"""Latency against rate, with a line for each way of serving."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from trtbench.capacity.sentence import batcher_text
from trtbench.spec.result import Limit, LoadPoint, Run, Sweep
from trtbench.stats.limits import all_kept
from trtbench.units import format_ms, format_number, plural

from .chart import Chart, axis

_MOST_LINES = 4
_HEADROOM = 3  # times the limit, past which a point would flatten the rest

_Dot = tuple[float, float, bool]  # a rate, its latency, and whether it kept the limits


def _points(run: Run) -> list[LoadPoint]:
    """The rates that a search for capacity tried, and the run's own."""
    assert run.load
    request = run.metrics["request_ms"]
    final = LoadPoint(
        offered_per_s=run.load.offered_per_s or run.load.achieved_per_s,
        requests=run.load.requests,
        median_ms=request.median or 0.0,
        p99_ms=request.p99,
        overloaded=run.overloaded,
        passed=all_kept(run),
    )
    tried = [point for point in run.load.curve or () if point.offered_per_s != final.offered_per_s]
    return [*tried, final]


def _dots(points: list[LoadPoint], statistic: str, ceiling: float) -> list[_Dot]:
    """The points to draw, by rate. An overloaded one has no latency to draw."""
    dots = []
    for point in points:
        ms = getattr(point, f"{statistic}_ms")
        if ms and ms < ceiling and not point.overloaded:
            dots.append((point.offered_per_s, ms, point.passed))
    return sorted(dots)


def traffic_chart(sweep: Sweep, runs: Sequence[Run]) -> Chart | None:
    lines: defaultdict[str, list[LoadPoint]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.name != sweep.best):
        if run.load:
            streams = plural(run.method.streams or 1, "stream")
            lines[f"{batcher_text(run.load)}, {streams}"] += _points(run)
    all_points = list(itertools.chain(*lines.values()))
    limits: dict[str | None, Limit] = {}  # by statistic
    for run in runs:
        limits |= {limit.statistic: limit for limit in run.limits if limit.metric == "request_ms"}
    has_tails = all(point.p99_ms for point in all_points if not point.overloaded)
    statistic = "p99" if has_tails and ("p99" in limits or "median" not in limits) else "median"
    limit = limits.get(statistic)
    ceiling = _HEADROOM * limit.bound if limit and sweep.best else math.inf
    drawn = {name: _dots(lines[name], statistic, ceiling) for name in list(lines)[:_MOST_LINES]}
    all_dots = list(itertools.chain(*drawn.values()))
    if not all_dots:
        return None

    x = axis("requests/s", [0, *(rate for rate, _, _ in all_dots)])
    y = axis(f"{statistic}, ms", [0, limit.bound if limit else 0, *(ms for _, ms, _ in all_dots)])
    chart = Chart(f"{sweep.name}: latency against rate", x, y, 300)
    if len(all_dots) < len(all_points):
        chart.note = f"Overloaded runs, those far over the limit, and settings past {_MOST_LINES} "
        chart.note += "are left out."
    if limit:
        tip = f"limit {format_ms(limit.bound)}"
        chart.legend["bad rule p99"] = tip
        chart.line((x.low, limit.bound), (x.high, limit.bound), "bad rule p99", tip)
    for index, (name, dots) in enumerate(drawn.items()):
        chart.legend[f"c{index} rule"] = name
        chart.path([(rate, ms) for rate, ms, _ in dots], f"c{index} rule")
        for rate, ms, passed in dots:
            style = f"c{index} dot" if passed else f"c{index} dot hollow"
            chart.dot((rate, ms), style, f"{name}: {format_ms(ms)} at {format_number(rate)}/s")
    return chart
