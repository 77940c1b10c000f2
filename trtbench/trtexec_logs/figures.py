"""The figures of a console log's performance summary."""

import re
from typing import Any

from trtbench.errors import InputError
from trtbench.spec.result import LONGEST_MS, Summary
from trtbench.trtexec_logs.grammar import WHOLE_STATISTICS, Part, part_of, squeezed

COMPUTE = "pipelined_gpu_ms"
COPIES = ("h2d_ms", "d2h_ms")

_METRICS = {
    Part.COMPUTE: (COMPUTE, "GPU Compute Time"),
    Part.LATENCY: ("trtexec_latency_ms", "Latency"),
    Part.ENQUEUE: ("enqueue_ms", "Enqueue Time"),
    Part.H2D: ("h2d_ms", "H2D Latency"),
    Part.D2H: ("d2h_ms", "D2H Latency"),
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
    try:
        value = float(text)
    except ValueError:
        value = -1.0
    if not 0 <= value < LONGEST_MS:
        raise InputError(f"'{text[:40]}' stands where trtexec prints a time or a rate.")
    return value


def first(pattern: re.Pattern[str], lines: list[str]) -> str | None:
    """What `pattern` captures at the start of the first line that it matches."""
    return next((match[1] for match in map(pattern.match, lines) if match), None)


def read_throughput(report: list[str], per_query: int) -> float | None:
    """Inferences a second. With an implicit batch trtexec counts `per_query` for each."""
    text = first(_THROUGHPUT, [*map(squeezed, report)])
    return number(text) / per_query or None if text else None  # 7.x prints 0 for explicit batches


def read_metrics(report: list[str], per_query: int, gaps: list[str]) -> dict[str, Summary]:
    """Each metric that has its median. What is missing or cut is added to `gaps`."""
    if not has_summary(report):
        return {}
    found, cut = _statistics(report)
    lacking = [_METRICS[part][1] for part in _METRICS if part not in found]
    if any(":" not in line and part_of(line) in _METRICS for line in report):
        lacking = [label for label in lacking if label in ("GPU Compute Time", "Latency")]  # 7.x
    if first(_THROUGHPUT, [*map(squeezed, report)]) is None:
        lacking.append("Throughput")
    if lacking:
        gaps.append(f"its summary lacks {', '.join(lacking)}.")
    if cut:
        labels = ", ".join(label for part, (_, label) in _METRICS.items() if part in cut)
        gaps.append(f"its summary has only a part of {labels}.")
    count = int(first(_QUERIES, [*map(squeezed, report)]) or 0) // per_query or None
    return {
        metric: Summary(count=count, **found[part])
        for part, (metric, _) in _METRICS.items()
        if "median" in found.get(part, {}) and any(found[part].values())
    }


def has_summary(report: list[str]) -> bool:
    return any(Part.SUMMARY <= part <= Part.D2H for part in map(part_of, report) if part)


def _statistics(report: list[str]) -> tuple[dict[Part, Statistics], set[Part]]:
    """The statistics of each metric, and the metrics that lack some of theirs."""
    found: dict[Part, Statistics] = {}
    cut: set[Part] = set()
    for index, line in enumerate(report):
        if (part := part_of(line)) is None or part not in _METRICS:
            continue
        if part in found:
            raise mixed_runs()
        read = _in_line(line) if ":" in line else _under_heading(report[index + 1 : index + 7])
        found[part], is_whole = read
        if not is_whole:
            cut.add(part)
    # trtexec prints the same percentiles on every line, so a line with fewer has lost its end.
    in_line = {part_of(line): line.count("%") for line in report if "=" in line}
    most = max((count for part, count in in_line.items() if part in found), default=0)
    return found, cut | {part for part in found if in_line.get(part, most) < most}


def _in_line(line: str) -> tuple[Statistics, bool]:
    text = squeezed(line)
    statistics = {
        name or _PERCENTILES[percent]: number(value)
        for name, percent, value in _STATISTIC.findall(text)
        if name or percent in _PERCENTILES
    }
    return statistics, bool(WHOLE_STATISTICS.fullmatch(text))


def _under_heading(lines: list[str]) -> tuple[Statistics, bool]:
    """7.x prints one statistic a line. One that is out of order is under a heading left out."""
    statistics: Statistics = {}
    expected = iter(("min", "max", "mean", "median", "percentile"))
    for match in map(_STATISTIC_7.match, map(squeezed, lines)):
        if not match:
            break
        name, value, percent = match.groups()
        if name not in expected or not value or (name == "percentile" and not percent):
            return statistics, False
        if key := _PERCENTILES.get(percent) if name == "percentile" else name:
            statistics[key] = number(value)
    return statistics, statistics.keys() >= _ALWAYS_IN_7
