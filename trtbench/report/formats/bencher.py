"""Bencher Metric Format. A project reads one version of it, and refuses the other."""

import hashlib
import re

from trtbench.files.result_json import dumps
from trtbench.spec import metrics
from trtbench.spec.result import Interval, Result, Run
from trtbench.text import unique_names

_NAME_BYTES = 1024
_NS_PER_MS = 1e6


Measures = dict[str, dict[str, float]]


def render(result: Result) -> str:
    """Version 0."""
    return dumps(_benchmarks(result))


def render_v1(result: Result) -> str:
    """A benchmark is a list of variants. Ours have one, since a run's name tells its settings."""
    return dumps({name: [{"measures": measures}] for name, measures in _benchmarks(result).items()})


def _benchmarks(result: Result) -> dict[str, Measures]:
    names = map(_shortened, unique_names(run.name for run in result.runs))
    benchmarks = zip(names, map(_measures, result.runs), strict=True)
    return {name: measures for name, measures in benchmarks if measures}


def _shortened(name: str) -> str:
    """A name of a length that Bencher takes. A digest keeps apart those that start alike."""
    data = name.encode()
    if len(data) <= _NAME_BYTES:
        return name
    end = f"... {hashlib.sha256(data).hexdigest()[:12]}"
    return data[: _NAME_BYTES - len(end)].decode(errors="ignore") + end


def _measures(run: Run) -> Measures:
    """A run's figures, by slug. Built-in measures have fixed units, and our own name theirs."""
    measures = {}
    for metric, summary in run.metrics.items():
        slug = metric.replace("_", "-")
        if metric == "latency_ms":
            measures["latency"] = _metric(summary.median, summary.interval, _NS_PER_MS)
        else:
            measures[slug] = _metric(summary.median, summary.interval)
        if metric in (*metrics.MAIN, "request_ms", "inter_token_ms"):
            measures[slug.removesuffix("ms") + "p99-ms"] = _metric(summary.p99)
    measures["throughput"] = _metric(run.throughput_per_s, run.throughput_interval)
    measures["tokens-per-s"] = _metric(run.tokens_per_s)
    measures["memory-bytes"] = _metric(run.memory_bytes.get("total"))
    measures["file-size"] = _metric(run.engine.size_bytes)
    for accuracy in run.accuracy:
        slug = re.sub(r"[^a-z0-9]+", "-", accuracy.label.lower())[-55:].strip("-")
        measures[f"accuracy-{slug}"] = _metric(accuracy.value, accuracy.interval)
    return {slug: metric for slug, metric in measures.items() if metric}


def _metric(value: float | None, interval: Interval | None = None, scale: float = 1) -> dict[str, float]:
    if value is None:
        return {}
    figures = {"value": value}
    if interval:
        figures["lower_value"], figures["upper_value"] = interval
    digits = 9 if scale == 1 else 3
    return {key: round(figure * scale, digits) for key, figure in figures.items()}
