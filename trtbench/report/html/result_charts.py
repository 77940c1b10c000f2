"""Charts of several runs: a sweep, a comparison and a history."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from trtbench.compare.history import date_of
from trtbench.report.sections.run import setting_text
from trtbench.report.sections.title import commit_text
from trtbench.spec import metrics
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Comparison, Interval, Run, Summary, Sweep
from trtbench.text import clipped
from trtbench.units import format_ms, format_number

from .chart import Axis, Chart, Point, axis
from .run_charts import charted_metrics

_MOST_INTERVALS = 60
_VERDICT_COLOURS = {"regressed": "bad", "improved": "c0", "same": "ink", "inconclusive": "c1"}
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def sweep_chart(sweep: Sweep, runs: Sequence[Run]) -> Chart | None:
    """Throughput against the time that has a limit, so that the limit parts pass from fail."""
    limits = []
    for run in runs:
        limits += run.limits
    limit = next((limit for limit in reversed(limits) if limit.metric.endswith("_ms")), None)
    drawn = Figure(limit.metric, limit.statistic) if limit else Figure("latency_ms", "median")
    unit, rate_of = metrics.rate_of(runs)
    points = []
    for run in runs:
        ms = drawn.of(run)
        rate = rate_of(run)
        if ms and rate:
            points.append((run, ms, rate))
    if not points:
        return None
    times = [ms for _, ms, _ in points]
    if limit:
        times.append(limit.bound)
    x = axis(f"{drawn.metric.label} {drawn.statistic or 'median'}, ms", times, log=True)
    y = axis(unit, [0, *(rate for _, _, rate in points)])
    chart = Chart(f"{sweep.name}: throughput against latency", x, y, 300)
    if limit:
        chart.legend["bad rule p99"] = f"limit {format_ms(limit.bound)}"
        chart.upright(limit.bound, "bad rule p99", chart.legend["bad rule p99"])
    labelled: list[Point] = []
    for run, ms, rate in sorted(points, key=lambda point: point[0].name != sweep.best):
        if run.name == sweep.best:
            style = "c2 dot best"
            chart.legend[style] = "best"
        elif not all(limit.passed for limit in run.limits):
            style = "c4 dot hollow"
            chart.legend[style] = "breaks a limit"
        else:
            style = "c0 dot"
            chart.legend[style] = "within the limits" if limits else "a setting"
        tip = f"{run.name}: {format_ms(ms)}, {format_number(rate)} {unit}"
        chart.dot((ms, rate), style, tip, 5)
        left, top = chart.place(ms, rate)
        crowded = any(abs(left - x0) < 60 and abs(top - y0) < 5 for x0, y0 in labelled)
        if run.name == sweep.best or (len(points) <= 16 and not crowded):
            chart.label((ms, rate), run.name.removeprefix(sweep.name).strip(), 12)
            labelled.append((left, top))
    return chart


def interval_chart(comparisons: Sequence[Comparison]) -> Chart | None:
    """A row for each comparison, with its interval over the band of its threshold."""
    if not comparisons:
        return None
    rows = list(comparisons)
    note = ""
    if len(rows) > _MOST_INTERVALS:
        rows.sort(key=lambda row: (not row.failed, not row.gated, -abs(row.ratio - 1)))
        note = f"{_MOST_INTERVALS} of {len(rows):,} are drawn: failures, then the largest changes."
        del rows[_MOST_INTERVALS:]
    ratios = []
    for row in rows:
        ratios += [*row.interval, row.ratio, (1 + row.threshold) ** -1, 1 + row.threshold]
    x = axis("change from base, %", map(_percent, ratios))
    y = Axis("", -len(rows), 0)
    legend = {"c4 area": "within the threshold"}
    chart = Chart("Intervals against the threshold", x, y, 44 * len(rows), note, legend)
    named = len({row.name for row in comparisons}) > 1
    for i, row in enumerate(rows):
        low, high, change = map(_percent, (*row.interval, row.ratio))
        name = Figure(row.metric, row.statistic).label
        if named:
            name = f"{clipped(row.name, 20)}: {name}"
        tip = f"{name} {change:+.1f}% ({low:+.1f} to {high:+.1f}%), {row.verdict}"
        band = row.threshold * 100
        corner = (-band / (1 + row.threshold), -i - 1)
        chart.box(corner, (band, -i), "c4 area", f"threshold {band:g}%")
        chart.line((0, -i - 1), (0, -i), "edge")
        level = -i - 0.7
        colour = _VERDICT_COLOURS[row.verdict]
        chart.line((low, level), (high, level), f"{colour} rule thick", tip)
        dot_style = f"{colour} dot"
        if not row.gated:
            dot_style += " hollow"
            legend["ink dot hollow"] = "not gated"
        chart.dot((change, level), dot_style, tip, 5)
        chart.label((x.low, -i - 0.3), f"{name}, {row.verdict}", 4)
    return chart


def _percent(ratio: float) -> float:
    return (ratio - 1) * 100


def _seconds(run: Run) -> float | None:
    date = date_of(run)
    return (date - _EPOCH).total_seconds() if date and 1970 < date.year < 9999 else None


def _time_axis(runs: Sequence[Run]) -> tuple[Axis, list[float]]:
    """The axis of a history and each run's place on it: by date if it can be, or in order."""
    dates = [seconds for seconds in map(_seconds, runs) if seconds]
    if len(dates) < len(runs) or dates[-1] - dates[0] < 180:
        places = [float(i + 1) for i in range(len(runs))]
        x = axis("result, in order", places, 0.03)
        return replace(x, ticks=[(at, f"{at:.0f}") for at, _ in x.ticks if at % 1 == 0]), places
    span = dates[-1] - dates[0]
    form = "%Y-%m-%d" if span > 3 * 86400 else "%b %d %H:%M"
    marks = [dates[0] + span * share for share in (0, 0.5, 1)]
    ticks = [(at, (_EPOCH + timedelta(seconds=at)).strftime(form)) for at in marks]
    return Axis("date, UTC", dates[0] - span * 0.03, dates[-1] + span * 0.1, ticks), dates


class _TrendPoint(NamedTuple):
    run: Run  # for its date and commit
    at: float  # its place on the time axis
    value: float  # in the metric's own unit
    interval: Interval | None  # if it had several processes


def _trend_points(runs: Sequence[Run], places: list[float], metric: str) -> list[_TrendPoint]:
    points = []
    for run, at in zip(runs, places, strict=True):
        interval = run.metrics.get(metric, Summary()).interval
        if metric == "throughput_per_s":
            interval = run.throughput_interval
        if value := Figure(metric).of(run):
            points.append(_TrendPoint(run, at, value, interval))
    return points


def trend_charts(runs: Sequence[Run], most_dots: int) -> Iterator[Chart]:
    """A chart for each of one case's figures, the main one first. The runs are oldest first."""
    x, places = _time_axis(runs)
    units = {}  # for each metric, its axis's title and the size of that unit
    for run in reversed(runs):
        for metric in charted_metrics(run):
            units[metric] = ("median, ms", 1)
    units |= {"throughput_per_s": ("inferences/s", 1), "memory_bytes": ("MiB", 2**20)}
    setups = [f"{setting_text(run)}, driver {run.environment.driver or 'unknown'}" for run in runs]
    changes = [i for i in range(1, len(runs)) if setups[i] != setups[i - 1]]
    for metric, (unit, size) in units.items():
        points = _trend_points(runs, places, metric)
        if len(points) < 2:
            continue
        values = []
        for point in points:
            values += [point.value, *(point.interval or ())]
        y = axis(unit, [value / size for value in values])
        chart = Chart(f"{runs[0].name}: {Figure(metric).label}", x, y)
        chart.path([(point.at, point.value / size) for point in points], "c0 rule")
        for i in changes[-max(most_dots // 5, 1) :]:
            chart.upright(places[i], "c1 rule p99", f"From here: {setups[i]}")
            chart.legend["c1 rule p99"] = "the machine or method changed"
        dotted = points if len(points) <= most_dots else points[-1:]
        for run, at, value, interval in dotted:
            if interval:
                chart.line((at, interval[0]), (at, interval[1]), "c4 rule thick")
                chart.legend["c4 rule thick"] = "95% range"
            tip = f"{run.created or 'undated'}: {metrics.metric(metric).format(value)}"
            if run.commit:
                tip += f", commit {commit_text(run)}"
            chart.dot((at, value / size), "c0 dot", tip, 3)
        yield chart
