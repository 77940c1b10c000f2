"""One run in full."""

from collections.abc import Iterator, Sequence

from trtbench.analysis.histogram import histogram
from trtbench.report.page import Histogram, Line, Part, Table
from trtbench.spec.result import Limit, Run, Summary
from trtbench.units import (
    format_bytes,
    format_ms,
    format_number,
    format_shapes,
    format_value,
    plural,
)

LABELS = {
    "gpu_ms": "GPU time",
    "pipelined_gpu_ms": "Pipelined",
    "latency_ms": "Latency",
    "trtexec_latency_ms": "Latency*",
    "enqueue_ms": "Enqueue",
    "h2d_ms": "Copy in",
    "d2h_ms": "Copy out",
    "throughput_per_s": "Throughput",
    "memory_bytes": "Memory",
    "engine_memory_bytes": "Engine memory",
}
_MEANINGS = {
    "gpu_ms": "the device's cost",
    "pipelined_gpu_ms": "trtexec's GPU Compute Time, with waits for the host",
    "latency_ms": "a caller's wait, made of the parts below it",
    "trtexec_latency_ms": "trtexec's, which is the copies plus the pipelined time",
}
RUNTIMES = {
    "tensorrt": "TensorRT",
    "rtx": "TensorRT-RTX",
    "lean": "TensorRT lean",
    "dispatch": "TensorRT dispatch",
    "onnxruntime": "ONNX Runtime",
}
_GRAPHS = {
    "off": "no graph",
    "captured": "graph",
    "fell-back": "graph failed",
    "runtime": "own graph",
}
_STATISTICS = ("min", "median", "mean", "p90", "p95", "p99", "max")
MEMORY_LABELS = {
    "weights": "weights",
    "activations": "activations",
    "io": "I/O",
    "context": "context",
    "temporary": "temporary",
    "other": "the rest",
    "total": "GPU total",
    "host_peak": "host peak",
}


def figure(value: float | None) -> str:
    """A time in milliseconds, in at most seven characters up to a quarter of an hour."""
    if value is None:
        return ""
    return f"{value:.5f}" if 0 < abs(value) < 0.01 else format_number(value)


def label(metric: str, statistic: str | None = None) -> str:
    return LABELS.get(metric, metric) + (" p99" if statistic == "p99" else "")


def meanings(metrics: Sequence[str], with_parts: bool = False) -> Line:
    found = [f"{LABELS[metric]}: {_MEANINGS[metric]}." for metric in _MEANINGS if metric in metrics]
    text = " ".join(found)
    return Line(text if with_parts else text.replace(", made of the parts below it", ""), "faint")


def setting(run: Run) -> str:
    """Where and how it ran, in one line."""
    return ", ".join(setting_parts(run))


def setting_parts(run: Run) -> list[str]:
    environment, method = run.environment, run.method
    runtime = RUNTIMES.get(environment.runtime or "", environment.runtime)
    parts = (
        f"CPU ({environment.cpu})" if method.provider == "cpu" else environment.gpu,
        runtime and f"{runtime} {environment.runtime_version or ''}".strip(),
        method.provider != "cpu" and method.provider and f"{method.provider} provider",
        _GRAPHS.get(method.graph or ""),
        method.transfers is False and "no copies",
        (run.engine.profiles or 1) > 1 and f"profile {method.opt_profile}",
        (method.streams or 1) > 1 and f"{method.streams} streams",
        method.flush_l2 and "L2 flushed",
        method.idle_ms and f"{method.idle_ms:g} ms idle",
        method.tool != "trtbench" and f"measured by {method.tool}",
    )
    return [part for part in parts if isinstance(part, str) and part]


def run_parts(run: Run) -> Iterator[Part]:
    yield Line(f"{run.name}  {format_shapes(run.shapes)}".strip(), "heading")
    yield Line(setting(run) + _sensors(run), "faint")
    if run.metrics:
        yield _timings(run)
        yield meanings(list(run.metrics), with_parts="enqueue_ms" in run.metrics)
    yield from _facts(run)
    yield from _memory(run)
    yield from checks(run)


def _sensors(run: Run) -> str:
    readings = [reading for process in run.processes for reading in process.readings]
    clocks = sorted({reading.sm_clock_mhz for reading in readings if reading.sm_clock_mhz})
    watts = [reading.power_w for reading in readings if reading.power_w]
    text = f", {'-'.join(map(str, dict.fromkeys([clocks[0], clocks[-1]])))} MHz" if clocks else ""
    return text + (f", {max(watts):.0f} W" if watts else "")


def _timings(run: Run) -> Table:
    def row(name: str, summary: Summary) -> list[str | Line]:
        times = [figure(getattr(summary, statistic)) for statistic in _STATISTICS]
        spread = "" if summary.cv_percent is None else f"{summary.cv_percent:.1f}%"
        count = summary.count or 0
        shown = f"{count / 1e6:.1f}M" if count >= 1e6 else str(count or "")
        return [name, times[0], times[1] and Line(times[1], "strong"), *times[2:], spread, shown]

    rows = [row(LABELS[metric], run.metrics[metric]) for metric in LABELS if metric in run.metrics]
    rows += [row(f"Stream {i}", summary) for i, summary in enumerate(run.stream_latency_ms)]
    columns = ["ms", *_STATISTICS, "spread", "count"]
    return Table(columns, "w" + "n" * 9, rows).without_empty_columns()


def _facts(run: Run) -> Iterator[Part]:
    metric = next((m for m in ("latency_ms", "trtexec_latency_ms") if m in run.metrics), "")
    samples = [sample for process in run.processes for sample in process.samples.get(metric, [])]
    if len(samples) >= 20:
        counts, low, high = histogram(samples, 40)
        yield Histogram("Latency", counts, figure(low), format_ms(high))
    if rate := run.throughput_per_s:
        text = f"{format_number(rate)} inferences/s"
        text += f", {format_number(run.samples_per_s)} samples/s" if run.samples_per_s else ""
        yield Line(f"{text}, back to back", "strong", "Throughput")
    if joules := run.energy_per_inference_j:
        text = f"{format_number(joules * 1e3, 3)} mJ an inference"
        if run.batch and run.batch > 1:
            each = format_number(joules * 1e3 / run.batch, 3)
            text += f" of {run.batch:,} samples, {each} mJ a sample"
        yield Line(text, label="Energy")
    intervals = {m: run.metrics.get(m, Summary()).interval for m in (run.main_metric or "", metric)}
    bounds = [
        f"{LABELS[key].replace('Lat', 'lat').replace('Thr', 'thr')} "
        f"{format_number(interval[0])} to {format_value(key, interval[1])}"
        for key, interval in (intervals | {"throughput_per_s": run.throughput_interval}).items()
        if interval
    ]
    if bounds:
        yield Line(f"{', '.join(bounds)} ({len(run.processes)} processes)", label="95% range")
    if run.cold_start_ms:
        steps = (f"{k.replace('_', ' ')} {_short(ms)}" for k, ms in run.cold_start_ms.items())
        yield Line(", ".join(steps), label="Cold start")
    if graph := run.graph:
        yield Line(
            f"{plural(graph.nodes, 'node')}, instantiated in {_short(graph.instantiate_ms)}, "
            f"{plural(graph.launches, 'launch', 'launches')}",
            label="Graph",
        )


def _short(ms: float) -> str:
    return format_ms(ms) if ms >= 1e3 else f"{format_number(ms, 2)} ms"


def _memory(run: Run) -> Iterator[Part]:
    memory = run.memory_bytes
    optional = ("context", "temporary")
    keys = [key for key in MEMORY_LABELS if key in memory and (memory[key] or key not in optional)]
    if keys:
        row = ["", *(format_bytes(memory[key]) for key in keys)]
        yield Table(["Memory", *(MEMORY_LABELS[key] for key in keys)], "w" + "n" * len(keys), [row])
    needs = [
        f"{format_bytes(memory[key])} for {what}"
        for key, what in (
            ("activations_for_shapes", "these shapes"),
            ("activations_for_profile", "the profile"),
        )
        if key in memory
    ]
    if needs:
        yield Line(f"Activations need {' and '.join(needs)}.", "faint")
    if "each_stream" in memory:
        yield Line(f"Each more stream takes {format_bytes(memory['each_stream'])}.", "faint")


def limit_text(limit: Limit) -> str:
    name, bound = label(limit.metric, limit.statistic), format_value(limit.metric, limit.bound)
    if limit.value is None:
        return f"{name} was not measured, so its limit of {bound} cannot be checked"
    past = "under" if limit.metric == "throughput_per_s" else "over"
    value = format_value(limit.metric, limit.value)
    return f"{name} {value} is {'within' if limit.passed else past} its limit of {bound}"


def checks(run: Run, prefix: str = "") -> Iterator[Part]:
    for limit in run.limits:
        text = prefix + limit_text(limit)
        yield Line(text, "good", "passed") if limit.passed else Line(text, "bad", "FAILED")
    yield from output_checks(run, prefix)


def output_checks(run: Run, prefix: str = "") -> Iterator[Part]:
    for check in run.output_checks:
        facts = (
            check.max_abs_error is not None and f"largest error {check.max_abs_error:.3g}",
            check.cosine is not None and f"cosine {check.cosine:.6f}",
            check.problem,
        )
        text = f"{prefix}output '{check.name}': {', '.join(fact for fact in facts if fact)}"
        yield Line(text, "good", "passed") if check.passed else Line(text, "bad", "FAILED")
