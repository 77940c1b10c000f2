"""The figures of a console log's performance summary."""

import re
from collections.abc import Iterable
from typing import Any

from trtbench.errors import InputError
from trtbench.spec.result import LONGEST_MS, Summary

from .grammar import WHOLE_STATISTICS, Part, part_of, squeezed

COMPUTE = "pipelined_gpu_ms"
COPIES = ("h2d_ms", "d2h_ms")

_METRICS = {
    Part.COMPUTE: COMPUTE,
    Part.LATENCY: "trtexec_latency_ms",
    Part.ENQUEUE: "enqueue_ms",
    Part.H2D: "h2d_ms",
    Part.D2H: "d2h_ms",
}
_LABELS = {
    Part.COMPUTE: "GPU Compute Time",
    Part.LATENCY: "Latency",
    Part.ENQUEUE: "Enqueue Time",
    Part.H2D: "H2D Latency",
    Part.D2H: "D2H Latency",
}
_PERCENTILES = {"90": "p90", "95": "p95", "99": "p99"}
_ALWAYS_IN_7 = {"min", "max", "median"}

# These match lines without their spaces. Only the unit after a number shows that it is whole.
_STATISTIC = re.compile(r"(?:(min|max|mean|median)|percentile\(([\d.]+)%\))=([^=,]{1,40}?)ms")
_STATISTIC_7 = re.compile(r"(min|max|mean|median|percentile):(?:([^(]+?)ms(?:at([\d.]+)%)?)?")
_THROUGHPUT = re.compile(r"[Tt]hroughput:(.+?)qps")
_QUERIES = re.compile(r"Timingtracehas(\d{1,15})queries")

Statistics = dict[str, Any]


def mixed_runs() -> InputError:
    return InputError("the lines of two runs are mixed.", "Give each run its own log.")


def number(text: str) -> float:
    """A time or a rate. Anything that no measurement gives is an error."""
    try:
        value = float(text)
    except ValueError:
        value = -1.0
    if not 0 <= value < LONGEST_MS:
        raise InputError(f"'{text[:40]}' stands where trtexec prints a time or a rate.")
    return value


def first_capture(pattern: re.Pattern[str], lines: Iterable[str]) -> str | None:
    for line in lines:
        if match := pattern.match(line):
            return match[1]
    return None


def read_throughput(report: list[str], per_query: int) -> float | None:
    """Inferences a second. With an implicit batch trtexec counts `per_query` for each."""
    text = first_capture(_THROUGHPUT, map(squeezed, report))
    if not text:
        return None
    return number(text) / per_query or None  # 7.x prints 0 for explicit batches


def read_metrics(report: list[str], per_query: int, gaps: list[str]) -> dict[str, Summary]:
    """Each metric that has its median. What is missing or cut is added to `gaps`."""
    if not has_summary(report):
        return {}
    by_part, cut = _statistics(report)
    has_headings = any(":" not in line and part_of(line) in _METRICS for line in report)  # 7.x
    expected = [Part.COMPUTE, Part.LATENCY] if has_headings else list(_METRICS)
    lacking = [_LABELS[part] for part in expected if part not in by_part]
    if first_capture(_THROUGHPUT, map(squeezed, report)) is None:
        lacking.append("Throughput")
    if lacking:
        gaps.append(f"its summary lacks {', '.join(lacking)}.")
    if cut:
        labels = ", ".join(label for part, label in _LABELS.items() if part in cut)
        gaps.append(f"its summary has only a part of {labels}.")
    queries = int(first_capture(_QUERIES, map(squeezed, report)) or 0)
    metrics = {}
    for part, metric in _METRICS.items():
        statistics = by_part.get(part, {})
        if "median" in statistics and any(statistics.values()):
            metrics[metric] = Summary(count=queries // per_query or None, **statistics)
    return metrics


def has_summary(report: list[str]) -> bool:
    return any(Part.SUMMARY <= part <= Part.D2H for part in map(part_of, report) if part)


def _statistics(report: list[str]) -> tuple[dict[Part, Statistics], set[Part]]:
    """The statistics of each metric, and the metrics that lack some of theirs."""
    by_part: dict[Part, Statistics] = {}
    cut: set[Part] = set()
    percentile_counts = {}
    for index, line in enumerate(report):
        part = part_of(line)
        if part is None or part not in _METRICS:
            continue
        if part in by_part:
            raise mixed_runs()
        if ":" in line:
            by_part[part], is_whole = _in_line(line)
        else:
            by_part[part], is_whole = _under_heading(report[index + 1 : index + 7])
        if not is_whole:
            cut.add(part)
        if "=" in line:
            percentile_counts[part] = line.count("%")
    # trtexec prints the same percentiles on every line, so a line with fewer has lost its end.
    most = max(percentile_counts.values(), default=0)
    cut.update(part for part, count in percentile_counts.items() if count < most)
    return by_part, cut


def _in_line(line: str) -> tuple[Statistics, bool]:
    """The statistics on a metric's line, and whether they are whole."""
    text = squeezed(line)
    statistics = {}
    for name, percent, value in _STATISTIC.findall(text):
        if key := name or _PERCENTILES.get(percent):
            statistics[key] = number(value)
    return statistics, bool(WHOLE_STATISTICS.fullmatch(text))


def _under_heading(lines: list[str]) -> tuple[Statistics, bool]:
    """The statistics that 7.x prints one a line, and whether they are whole."""
    statistics: Statistics = {}
    still_to_come = ["min", "max", "mean", "median", "percentile"]
    for line in lines:
        match = _STATISTIC_7.match(squeezed(line))
        if not match:
            break
        name, value, percent = match.groups()
        if name not in still_to_come:  # out of order, so under a heading that was left out
            return statistics, False
        if not value or (name == "percentile" and not percent):
            return statistics, False
        del still_to_come[: still_to_come.index(name) + 1]
        key = _PERCENTILES.get(percent) if name == "percentile" else name
        if key:
            statistics[key] = number(value)
    return statistics, statistics.keys() >= _ALWAYS_IN_7
