"""The figures that a console log prints: the performance summary and the table of layers."""

import re
from typing import Any

from trtbench.errors import InputError
from trtbench.files.layer_info import named_layer
from trtbench.spec.result import LONGEST_MS, Layer, LayerProfile, Summary

COMPUTE = "pipelined_gpu_ms"
COPIES = ("h2d_ms", "d2h_ms")

_METRICS = {
    "GPU Compute Time": COMPUTE,
    "Latency": "trtexec_latency_ms",
    "Enqueue Time": "enqueue_ms",
    "H2D Latency": "h2d_ms",
    "D2H Latency": "d2h_ms",
}
_HEADINGS_7 = {
    "gpu compute": COMPUTE,
    "host latency": "trtexec_latency_ms",
    "enqueue time": "enqueue_ms",
}
_PERCENTILES = {"90": "p90", "95": "p95", "99": "p99"}

_SUMMARY_LINE = re.compile(rf"({'|'.join(_METRICS)}): (min = .*)")
_STATISTIC = re.compile(r"(?:(min|max|mean|median)|percentile\((\S+)%\)) = (\S+) ms")
_STATISTIC_7 = re.compile(r"(min|max|mean|median|percentile): (\S+) ms(?: at (\S+)%)?")
_THROUGHPUT = re.compile(r"[Tt]hroughput: (\S+) qps")
_QUERIES = re.compile(r"Timing trace has (\d{1,15}) queries")
_PROFILE = re.compile(r"=== Profile \((\d{1,15}) iterations ?\) ===")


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


def read_throughput(lines: list[str], per_query: int) -> float | None:
    """Inferences a second. With an implicit batch trtexec counts `per_query` for each."""
    text = first(_THROUGHPUT, lines)
    return number(text) / per_query or None if text else None  # 7.x prints 0 for explicit batches


def read_metrics(lines: list[str], per_query: int) -> dict[str, Summary]:
    found = _statistics(lines) or _statistics_7(lines)
    if not found and "=== Performance summary ===" not in lines:
        return {}
    if "median" not in found.get(COMPUTE, {}):
        raise InputError("its performance summary is cut off: it has no median GPU Compute Time.")
    count = int(first(_QUERIES, lines) or 0) // per_query or None
    return {
        metric: Summary(count=count, **found[metric])
        for metric in _METRICS.values()
        if any(found.get(metric, {}).values())
    }


def _statistics(lines: list[str]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for match in filter(None, map(_SUMMARY_LINE.match, lines)):
        if _METRICS[match[1]] in found:
            raise InputError("the lines of two runs are mixed.", "Give each run its own log.")
        found[_METRICS[match[1]]] = {
            name or _PERCENTILES[percent]: number(value)
            for name, percent, value in _STATISTIC.findall(match[2])
            if name or percent in _PERCENTILES
        }
    return found


def _statistics_7(lines: list[str]) -> dict[str, dict[str, Any]]:
    """7.x prints a heading for each metric, and under it one statistic a line."""
    found: dict[str, dict[str, Any]] = {}
    current: dict[str, Any] = {}
    for line in lines:
        if line.lower() in _HEADINGS_7:
            current = found.setdefault(_HEADINGS_7[line.lower()], {})
        elif match := _STATISTIC_7.match(line):
            name = _PERCENTILES.get(match[3]) if match[1] == "percentile" else match[1]
            if name:
                current[name] = number(match[2])
    return found


def read_table(lines: list[str]) -> tuple[list[Layer], LayerProfile | None]:
    """The layers of --dumpProfile. The name is the first column in 8.x and the last in 10.x."""
    start = next((index for index, line in enumerate(lines) if _PROFILE.match(line)), None)
    if start is None:
        return [], None
    header, *rows = lines[start + 1 :] or [""]
    columns = 4 if "Median" in header else 3
    layers: list[Layer] = []
    for row in rows:
        if header.startswith("Layer"):
            cells = row.rsplit(None, columns)
            name, figures = cells[:1], cells[1:]
        else:
            cells = row.split(None, columns)
            name, figures = cells[columns:], cells[:columns]
        if len(cells) <= columns or not all(cell[0].isdigit() for cell in figures[:-1]):
            continue
        if name == ["Total"] and figures[-1].lstrip("-").startswith(("100", "nan")):
            iterations = int(first(_PROFILE, lines) or 0) or None
            return layers, LayerProfile(method="profiler", iterations=iterations)
        layers.append(named_layer(name[0], number(figures[-2])))
    raise InputError("its table of layers is cut off before the Total row.")
