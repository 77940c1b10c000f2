"""Cells that several tables have."""

from trtbench.report.page import Line, Tone
from trtbench.spec import metrics
from trtbench.spec.result import Limit, Result, Run
from trtbench.units import format_number


def figure(value: float | None) -> str:
    """A time in milliseconds, in at most seven characters up to a quarter of an hour."""
    if value is None:
        return ""
    return f"{value:.5f}" if 0 < abs(value) < 0.01 else format_number(value)


def limit_state(result: Result, run: Run) -> str | Line:
    """How a run stands to its limits, naming those that it broke."""
    tone: Tone = "bad" if result.breaks_limits(run) else "faint"
    if run.overloaded:
        return Line("overloaded", tone if run.limits else "warning")
    if run.name in result.best_names:
        return Line("best", "good")
    if any(limit.value is None for limit in run.limits):
        return Line("unknown", tone)
    if broken := [_broken(limit) for limit in run.limits if not limit.passed]:
        return Line(", ".join(broken), tone)
    return Line("ok", "good") if run.limits else ""


def _broken(limit: Limit) -> str:
    """As in `over p99`."""
    metric, statistic = metrics.metric(limit.metric), limit.statistic or "median"
    tail = "" if statistic == "median" else metrics.statistic_label(statistic)
    noun = {"samples_per_s": "samples", "request_ms": "latency"}.get(metric.key, metric.noun)
    name = tail if tail and noun == "latency" else f"{noun} {tail}".strip()
    return f"{'under' if metric.better == 'higher' else 'over'} {name}"
