"""Latency against rate, with a line for each way of serving."""

from collections import defaultdict
from collections.abc import Sequence

from trtbench.capacity.sentence import batcher_text
from trtbench.report.html.chart import Chart, axis
from trtbench.spec.result import LoadPoint, Run, Sweep
from trtbench.stats.limits import all_kept
from trtbench.units import format_ms, format_number, plural

_MOST_LINES = 4
_HEADROOM = 3  # times the limit, past which a point would flatten the rest


def _points(run: Run) -> list[LoadPoint]:
    assert run.load
    request = run.metrics["request_ms"]
    own = LoadPoint(
        offered_per_s=run.load.offered_per_s or run.load.achieved_per_s,
        requests=run.load.requests,
        median_ms=request.median or 0.0,
        p99_ms=request.p99,
        overloaded=run.overloaded,
        passed=all_kept(run),
    )
    return [*(x for x in run.load.curve or () if x.offered_per_s != own.offered_per_s), own]


def traffic_chart(sweep: Sweep, runs: Sequence[Run]) -> Chart | None:
    """An overloaded run has no latency to draw."""
    lines: defaultdict[str, list[LoadPoint]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.name != sweep.best):
        if run.load:
            streams = plural(run.method.streams or 1, "stream")
            lines[f"{batcher_text(run.load)}, {streams}"] += _points(run)
    limits = {x.statistic: x for run in runs for x in run.limits if x.metric == "request_ms"}
    tails = all(x.p99_ms for own in lines.values() for x in own if not x.overloaded)
    statistic = "p99" if tails and ("p99" in limits or "median" not in limits) else "median"
    limit = limits.get(statistic)
    drawn = {
        name: sorted(
            (point.offered_per_s, ms, point.passed)
            for point in own
            if not point.overloaded and (ms := getattr(point, f"{statistic}_ms"))
            if not limit or not sweep.best or ms < _HEADROOM * limit.bound
        )
        for name, own in list(lines.items())[:_MOST_LINES]
    }
    if not (every := [point for own in drawn.values() for point in own]):
        return None
    x = axis("requests/s", [0, *(rate for rate, _, _ in every)])
    y = axis(f"{statistic}, ms", [0, limit.bound if limit else 0, *(ms for _, ms, _ in every)])
    chart = Chart(f"{sweep.name}: latency against rate", x, y, 300)
    if len(every) < sum(map(len, lines.values())):
        chart.note = f"Overloaded runs, those far over the limit, and settings past {_MOST_LINES} "
        chart.note += "are left out."
    if limit:
        chart.legend["bad rule p99"] = tip = f"limit {format_ms(limit.bound)}"
        chart.line((x.low, limit.bound), (x.high, limit.bound), "bad rule p99", tip)
    for index, (name, own) in enumerate(drawn.items()):
        chart.legend[f"c{index} rule"] = name
        chart.path([point[:2] for point in own], f"c{index} rule")
        for rate, ms, passed in own:
            tip = f"{name}: {format_ms(ms)} at {format_number(rate)}/s"
            chart.dot((rate, ms), f"c{index} dot" + " hollow" * (not passed), tip)
    return chart
