"""One run in full."""

from collections.abc import Iterable, Iterator

from trtbench.report.page import Histogram, Line, Part, Table, figures, words
from trtbench.report.sections.cells import figure
from trtbench.report.sections.stages import staged_parts, token_line
from trtbench.report.sections.traffic import traffic_parts
from trtbench.spec import backends, metrics
from trtbench.spec.result import Conversion, Limit, Run, Summary
from trtbench.spec.shapes import folded
from trtbench.stats.histogram import histogram
from trtbench.units import (
    format_bytes,
    format_ms,
    format_number,
    format_shapes,
    plural,
)

_GRAPHS = {
    "off": "no graph",
    "captured": "graph",
    "fell-back": "graph failed",
    "runtime": "own graph",
}
MEMORY_LABELS = {
    "weights": "weights",
    "activations": "activations",
    "io": "I/O",
    "cache": "cache",
    "context": "context",
    "temporary": "temporary",
    "other": "the rest",
    "total": "GPU total",
    "host_peak": "host peak",
}


def meanings(keys: Iterable[str], with_parts: bool = False) -> Line:
    parts = ", made of the parts below it" if with_parts else ""
    found = (
        f"{metric.label}: {metric.meaning}{parts if metric.key == 'latency_ms' else ''}."
        for metric in metrics.in_order(keys)
        if metric.meaning
    )
    return Line(" ".join(found), "faint")


def setting_text(run: Run) -> str:
    """Where and how it ran, in one line."""
    return ", ".join(setting_parts(run).values())


def setting_parts(run: Run) -> dict[str, str]:
    """By the settings' own names, where they have one."""
    environment, method, runtime = run.environment, run.method, run.environment.runtime
    parts = {
        "device": f"CPU ({environment.cpu})"
        if run.on_cpu
        else environment.board or environment.gpu,
        "power_mode": environment.power_mode and f"power mode {environment.power_mode}",
        "runtime": runtime
        and f"{backends.title(runtime)} {environment.runtime_version or ''}".strip(),
        "conversion": run.engine.conversion and _converted(run.engine.conversion),
        "provider": method.provider != "cpu" and method.provider and f"{method.provider} provider",
        "cuda_graph": _GRAPHS.get(method.graph or ""),
        "transfers": method.transfers is False and "no copies",
        "resident": run.settings.get("resident")
        and f"{','.join(run.settings['resident'])} resident",
        "opt_profile": (run.engine.profiles or 1) > 1 and _profiles(run),
        "streams": (method.streams or 1) > 1 and f"{method.streams} streams",
        "ranks": bool(run.ranks) and plural(len(run.ranks), "rank"),
        "together": method.shared_with and f"beside {' and '.join(method.shared_with)}",
        "flush_l2": method.flush_l2 and "L2 flushed",
        "idle_s": method.idle_ms and f"{method.idle_ms:g} ms idle",
        "tool": method.tool != "trtbench" and f"measured by {method.tool}",
    }
    return {name: part for name, part in parts.items() if isinstance(part, str) and part}


def _converted(conversion: Conversion) -> str:
    share = conversion.fp16_weights
    part = f"{share:.0%} of the weights " if share is not None and share < 0.9 else ""
    return f"{part}converted to {conversion.to.upper()}"


def build_checks(run: Run) -> Iterator[Line]:
    """What its FP16 engines were held to."""
    engines = {"": run.engine} | {f"{stage.name}: ": stage.engine for stage in run.stages}
    for prefix, engine in engines.items():
        if engine.check:
            yield Line(prefix + engine.check.summary, label="FP16")


def _profiles(run: Run) -> str:
    used = dict.fromkeys(
        run.generation.opt_profiles if run.generation else [run.method.opt_profile]
    )
    return f"profile {' then '.join(map(str, used))}"


def shape_texts(run: Run) -> list[str]:
    return [format_shapes({name: shape}) for name, shape in folded(run.shapes).items()]


def run_parts(run: Run) -> Iterator[Part]:
    shapes = shape_texts(run)
    joint = ", " if len(",".join(shapes)) > 60 else ","  # so that a long line can wrap
    yield Line(f"{run.name}  {joint.join(shapes)}".strip(), "heading")
    yield Line(setting_text(run) + _sensors(run), "faint")
    yield from build_checks(run)
    yield from token_line(run)
    closed_loop = [key for key in run.metrics if not metrics.metric(key).of_requests]
    if run.load:
        yield from traffic_parts(run, run.load)
        yield from _histogram(run, "request_ms", "Request")
    if closed_loop:
        if run.load:
            yield Line("With a full batch always waiting:", "heading")
        yield _timings(run, closed_loop)
        yield meanings(closed_loop, with_parts="enqueue_ms" in run.metrics and not run.generation)
    yield from staged_parts(run)
    if not run.load and not run.generation:
        yield from _histogram(run, run.latency_metric or "", "Latency")
    yield from fact_lines(run)
    yield from memory_parts(run)
    yield from rank_parts(run)
    yield from check_lines(run)


def _sensors(run: Run) -> str:
    readings = [reading for process in run.processes for reading in process.readings]
    clocks = sorted({reading.sm_clock_mhz for reading in readings if reading.sm_clock_mhz})
    watts = [reading.power_w for reading in readings if reading.power_w]
    text = f", {'-'.join(map(str, dict.fromkeys([clocks[0], clocks[-1]])))} MHz" if clocks else ""
    return text + (f", {max(watts):.0f} W" if watts else "")


def _timings(run: Run, keys: Iterable[str]) -> Table:
    def row(name: str, summary: Summary) -> list[str | Line]:
        times = [figure(getattr(summary, statistic)) for statistic in metrics.STATISTICS]
        spread = "" if summary.cv_percent is None else f"{summary.cv_percent:.1f}%"
        count = summary.count or 0
        shown = f"{count / 1e6:.1f}M" if count >= 1e6 else str(count or "")
        return [name, times[0], times[1] and Line(times[1], "strong"), *times[2:], spread, shown]

    rows = [row(metric_title(each), run.metrics[each.key]) for each in metrics.in_order(keys)]
    rows += [row(f"Stream {i}", summary) for i, summary in enumerate(run.stream_latency_ms)]
    columns = words("ms") + figures(*metrics.STATISTICS, "spread", "count")
    return Table(columns, rows).without_empty_columns()


def metric_title(metric: metrics.Metric) -> str:
    """Its label, in a table whose figures are in ms unless it says otherwise."""
    return metric.label if metric.unit in ("ms", "") else f"{metric.label}, {metric.unit}"


def _histogram(run: Run, metric: str, label: str) -> Iterator[Part]:
    samples = [sample for process in run.processes for sample in process.samples.get(metric, [])]
    if len(samples) >= 20:
        counts, low, high = histogram(samples, 40)
        yield Histogram(label, counts, figure(low), format_ms(high))


def fact_lines(run: Run) -> Iterator[Part]:
    metric = run.wait_metric or ""
    if (rate := run.throughput_per_s) and not run.tokens_per_s:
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
        f"{metrics.metric(key).noun} {format_number(interval[0])} to "
        f"{metrics.metric(key).format(interval[1])}"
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
    company = run.method.company
    beside = f"beside up to {plural(company, 'other case')}" if company else ""
    if text := ", ".join(filter(None, [run.environment.host, beside])):
        yield Line(text, label="Host")


def _short(ms: float) -> str:
    return format_ms(ms) if ms >= 1e3 else f"{format_number(ms, 2)} ms"


def memory_parts(run: Run, needs: bool = True) -> Iterator[Part]:
    memory = run.memory_bytes
    optional = ("context", "temporary")
    keys = [key for key in MEMORY_LABELS if key in memory and (memory[key] or key not in optional)]
    if keys:
        row = ["", *(format_bytes(memory[key]) for key in keys)]
        yield Table(words("Memory") + figures(*(MEMORY_LABELS[key] for key in keys)), [row])
    sizes = [
        f"{format_bytes(memory[key])} for {what}"
        for key, what in (
            ("activations_for_shapes", "these shapes"),
            ("activations_for_profile", "the profile"),
        )
        if key in memory
    ]
    if needs and sizes:
        yield Line(f"Activations need {' and '.join(sizes)}.", "faint")
    if "each_stream" in memory:
        yield Line(f"Each more stream takes {format_bytes(memory['each_stream'])}.", "faint")


def rank_parts(run: Run) -> Iterator[Part]:
    if not run.ranks:
        return
    timed = metrics.in_order(filter(None, {run.main_metric, run.latency_metric}))
    parts = ("weights", "activations", "total")
    rows = [
        [
            str(rank.index),
            str(rank.device),
            *(figure(rank.median_ms.get(each.key)) for each in timed),
            *(format_bytes(rank.memory_bytes[x]) if x in rank.memory_bytes else "" for x in parts),
        ]
        for rank in run.ranks
    ]
    titles = *(f"{each.noun}, ms" for each in timed), *(MEMORY_LABELS[x] for x in parts)
    yield Table(words("Rank") + figures("GPU", *titles), rows).without_empty_columns()
    yield Line("The run has each inference's slowest rank, and the largest rank's memory.", "faint")


def limit_text(limit: Limit, run: Run) -> str:
    bounded = metrics.Figure(limit.metric, limit.statistic)
    name, bound = bounded.label, bounded.metric.format(limit.bound)
    if run.load and not bounded.metric.of_requests and bounded.metric.unit != "bytes":
        name += " with a full batch always waiting"
    if run.overloaded:
        return f"{name} cannot keep its limit of {bound}, since the model is overloaded"
    if limit.value is None:
        return f"{name} was not measured, so its limit of {bound} cannot be checked"
    past = "under" if bounded.metric.better == "higher" else "over"
    value = bounded.metric.format(limit.value)
    return f"{name} {value} is {'within' if limit.passed else past} its limit of {bound}"


def check_lines(run: Run, prefix: str = "") -> Iterator[Part]:
    for limit in run.limits:
        text = prefix + limit_text(limit, run)
        yield Line(text, "good", "passed") if limit.passed else Line(text, "bad", "FAILED")
    yield from output_checks(run, prefix)


def output_checks(run: Run, prefix: str = "") -> Iterator[Part]:
    for check in run.output_checks:
        found = (
            check.max_abs_error is not None and f"largest error {check.max_abs_error:.3g}",
            check.cosine is not None and f"cosine {check.cosine:.6f}",
            check.top1_agreement is not None and f"top-1 agrees in {check.top1_agreement:.1%}",
            check.problem,
        )
        worst = (
            f", worst in '{check.worst_sample}' of {check.samples:,} samples"
            if check.samples
            else ""
        )
        text = f"{prefix}output '{check.name}'{worst}: {', '.join(fact for fact in found if fact)}"
        yield Line(text, "good", "passed") if check.passed else Line(text, "bad", "FAILED")
