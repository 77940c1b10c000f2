"""The input of github-action-benchmark's `customSmallerIsBetter` tool."""

from collections.abc import Iterator

from trtbench.accuracy import wording
from trtbench.files.result_json import dumps
from trtbench.spec import metrics
from trtbench.spec.result import Result, Run, Summary
from trtbench.spec.shapes import folded
from trtbench.text import unique_names, visible
from trtbench.units import format_number, format_shapes, plural


def render(result: Result) -> str:
    names = unique_names(run.name for run in result.runs)
    entries: list[dict[str, object]] = []
    for name, run in zip(names, result.runs, strict=True):
        entries += _entries(name, run)
    return dumps(entries)


def _entries(name: str, run: Run) -> Iterator[dict[str, object]]:
    """A run's figures. The action divides by a figure to compare it, so none is zero."""
    environment = run.environment
    library = " ".join(filter(None, (environment.runtime, environment.runtime_version)))
    about = [environment.gpu, library, format_shapes(folded(run.shapes))]

    def entry(figure: str, value: float, unit: str, spread: str | None, *details: str | None) -> dict[str, object]:
        fields = {
            "name": f"{name}: {figure}",
            "unit": unit,
            "value": float(f"{value:.6g}"),
            "range": spread,
            "extra": "\n".join(map(visible, filter(None, (*details, *about)))) or None,
        }
        return {key: item for key, item in fields.items() if item is not None}

    # The action holds every entry to one threshold, so the noisy parts of latency are left out.
    for metric in metrics.in_order(run.metrics):
        median = run.median(metric.key)
        if median and not metric.part:
            summary = run.metrics[metric.key]
            count = f"median of {plural(summary.count, 'sample')}" if summary.count else "median"
            tail = f"p99 {metric.format(summary.p99)}" if summary.p99 else None
            if metric.better == "lower":
                yield entry(metric.key, median, metric.unit, _spread(summary), count, tail)
            else:
                yield entry(f"1/{metric.key}", 1 / median, f"1/({metric.unit})", None, count)
    if rate := run.throughput_per_s:
        low, high = run.throughput_interval or (0, 0)
        spread = _range("interval", 1e3 / high, 1e3 / low) if low and high else None
        yield entry("ms_per_inference", 1e3 / rate, "ms", spread, f"{format_number(rate)}/s")
    if total := run.memory_bytes.get("total"):
        yield entry("memory", total / (1 << 20), "MiB", None)
    for accuracy in run.accuracy:
        if accuracy.value and accuracy.value > 0:
            figure = f"1/accuracy {visible(accuracy.label)}"
            yield entry(figure, 1 / accuracy.value, "ratio", None, wording.verdict(accuracy))


def _spread(summary: Summary) -> str | None:
    if summary.interval:
        return _range("interval", *summary.interval)
    if summary.min is not None and summary.max is not None:
        return _range("samples", summary.min, summary.max)
    return None


def _range(what: str, low: float, high: float) -> str:
    return f"{what} {low:.6g} to {high:.6g}"
