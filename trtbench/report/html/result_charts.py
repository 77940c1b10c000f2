"""Charts of several runs: a sweep, a comparison and a history."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from trtbench.compare.history import date_of
from trtbench.report.html.chart import Axis, Chart, Point, axis
from trtbench.report.html.run_charts import charted_metrics
from trtbench.report.sections.run import setting_text
from trtbench.report.sections.title import commit_text
from trtbench.spec import metrics
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Comparison, Interval, Run, Summary, Sweep
from trtbench.text import clipped
from trtbench.units import format_ms, format_number

_MOST_INTERVALS = 60
_VERDICTS = {"regressed": "bad", "improved": "c0", "same": "ink", "inconclusive": "c1"}
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def sweep_chart(sweep: Sweep, runs: Sequence[Run]) -> Chart | None:
    """The time drawn is the one that the limit is on, so that the line parts pass from fail."""
    limits = [limit for run in runs for limit in run.limits]
    limit = next((each for each in limits[::-1] if each.metric.endswith("_ms")), None)
    drawn = Figure(limit.metric, limit.statistic) if limit else Figure("latency_ms", "median")
    unit, rate_of = metrics.rate_of(runs)
    points = [(run, (ms, rate)) for run in runs if (ms := drawn.of(run)) and (rate := rate_of(run))]
    if not points:
        return None
    times = [ms for _, (ms, _) in points] + ([limit.bound] if limit else [])
    x = axis(f"{drawn.metric.label} {drawn.statistic or 'median'}, ms", times, log=True)
    y = axis(unit, [0, *(rate for _, (_, rate) in points)])
    chart = Chart(f"{sweep.name}: throughput against latency", x, y, 300)
    if limit:
        chart.legend["bad rule p99"] = f"limit {format_ms(limit.bound)}"
        chart.upright(limit.bound, "bad rule p99", chart.legend["bad rule p99"])
    labelled: list[Point] = []
    for run, point in sorted(points, key=lambda each: each[0].name != sweep.best):
        style, meaning = "c0 dot", "within the limits" if limits else "a setting"
        if run.name == sweep.best:
            style, meaning = "c2 dot best", "best"
        elif not all(each.passed for each in run.limits):
            style, meaning = "c4 dot hollow", "breaks a limit"
        chart.legend[style] = meaning
        tip = f"{run.name}: {format_ms(point[0])}, {format_number(point[1])} {unit}"
        chart.dot(point, style, tip, 5)
        left, top = chart.place(*point)
        crowded = any(abs(left - a) < 60 and abs(top - b) < 5 for a, b in labelled)
        if meaning == "best" or (len(points) <= 16 and not crowded):
            chart.label(point, run.name.removeprefix(sweep.name).strip(), 12)
            labelled.append((left, top))
    return chart


def interval_chart(comparisons: Sequence[Comparison]) -> Chart | None:
    if not comparisons:
        return None
    rows, note = list(comparisons), ""
    if len(rows) > _MOST_INTERVALS:
        rows.sort(key=lambda row: (not row.failed, not row.gated, -abs(row.ratio - 1)))
        note = f"{_MOST_INTERVALS} of {len(rows):,} are drawn: failures, then the largest changes."
        del rows[_MOST_INTERVALS:]
    ends = [(end - 1) * 100 for row in rows for end in (*row.interval, row.ratio)]
    bands = [((1 + row.threshold) ** sign - 1) * 100 for row in rows for sign in (-1, 1)]
    x, y = axis("change from base, %", ends + bands), Axis("", -len(rows), 0)
    legend = {"c4 area": "within the threshold"}
    chart = Chart("Intervals against the threshold", x, y, 44 * len(rows), note, legend)
    named = len({row.name for row in comparisons}) > 1
    for i, row in enumerate(rows):
        band, level, colour = row.threshold * 100, -i - 0.7, _VERDICTS[row.verdict]
        low, high, change = ((value - 1) * 100 for value in (*row.interval, row.ratio))
        name = f"{clipped(row.name, 20)}: " * named + Figure(row.metric, row.statistic).label
        tip = f"{name} {change:+.1f}% ({low:+.1f} to {high:+.1f}%), {row.verdict}"
        chart.box(
            (-band / (1 + row.threshold), -i - 1), (band, -i), "c4 area", f"threshold {band:g}%"
        )
        chart.line((0, -i - 1), (0, -i), "edge")
        chart.line((low, level), (high, level), f"{colour} rule thick", tip)
        chart.dot((change, level), f"{colour} dot" + " hollow" * (not row.gated), tip, 5)
        chart.label((x.low, -i - 0.3), f"{name}, {row.verdict}", 4)
        legend |= {} if row.gated else {"ink dot hollow": "not gated"}
    return chart


def _seconds(run: Run) -> float | None:
    date = date_of(run)
    return (date - _EPOCH).total_seconds() if date and 1970 < date.year < 9999 else None


def _time_axis(runs: Sequence[Run]) -> tuple[Axis, list[float]]:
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


def _figure(run: Run, metric: str) -> tuple[float | None, Interval | None]:
    if metric == "throughput_per_s":
        return run.throughput_per_s, run.throughput_interval
    return Figure(metric).of(run), run.metrics.get(metric, Summary()).interval


def trend_charts(runs: Sequence[Run], most_dots: int) -> Iterator[Chart]:
    """One case's figures, the main one first. The runs are oldest first."""
    x, places = _time_axis(runs)
    units = {m: ("median, ms", 1) for run in runs[::-1] for m in charted_metrics(run)}
    units |= {"throughput_per_s": ("inferences/s", 1), "memory_bytes": ("MiB", 2**20)}
    setups = [f"{setting_text(run)}, driver {run.environment.driver or 'unknown'}" for run in runs]
    changes = [i for i in range(1, len(runs)) if setups[i] != setups[i - 1]]
    for metric, (unit, size) in units.items():
        figures = [(run, at, *_figure(run, metric)) for run, at in zip(runs, places, strict=True)]
        points = [(run, at, value, bounds) for run, at, value, bounds in figures if value]
        if len(points) < 2:
            continue
        y = axis(unit, [v / size for *_, value, ends in points for v in (value, *(ends or ()))])
        chart = Chart(f"{runs[0].name}: {Figure(metric).label}", x, y)
        chart.path([(at, value / size) for _, at, value, _ in points], "c0 rule")
        for i in changes[-max(most_dots // 5, 1) :]:
            chart.upright(places[i], "c1 rule p99", f"From here: {setups[i]}")
            chart.legend["c1 rule p99"] = "the machine or method changed"
        for run, at, value, bounds in points if len(points) <= most_dots else points[-1:]:
            if bounds:
                chart.line((at, bounds[0]), (at, bounds[1]), "c4 rule thick")
                chart.legend["c4 rule thick"] = "95% range"
            tip = f"{run.created or 'undated'}: {metrics.metric(metric).format(value)}"
            tip += f", commit {commit_text(run)}" if run.commit else ""
            chart.dot((at, value / size), "c0 dot", tip, 3)
        yield chart
