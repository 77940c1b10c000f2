"""Cells that several tables have."""

from trtbench.report.page import Line, Tone
from trtbench.spec import metrics
from trtbench.spec.result import Limit, Result, Run
from trtbench.units import format_bytes, format_number


def figure(value: float | None) -> str:
    """A time in milliseconds, in at most seven characters up to a quarter of an hour."""
    if value is None:
        return ""
    return f"{value:.5f}" if 0 < abs(value) < 0.01 else format_number(value)


def number_cell(value: float | None, digits: int = 4) -> str:
    return format_number(value, digits) if value else ""


def bytes_cell(count: int | None) -> str:
    return format_bytes(count) if count else ""


def share_cell(share: float | None) -> str:
    """A part of a change, which may be negative. Adding 0.0 turns -0% into 0%."""
    return "" if share is None else f"{round(share, 2) + 0.0:.0%}"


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
    metric = metrics.metric(limit.metric)
    statistic = limit.statistic or "median"
    tail = "" if statistic == "median" else metrics.statistic_label(statistic)
    noun = {"samples_per_s": "samples", "request_ms": "latency"}.get(metric.key, metric.noun)
    name = tail if tail and noun == "latency" else f"{noun} {tail}".strip()
    return f"{'under' if metric.better == 'higher' else 'over'} {name}"
