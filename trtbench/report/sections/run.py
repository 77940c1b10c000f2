"""One run in full."""

from collections.abc import Iterable, Iterator

from trtbench.accuracy import wording
from trtbench.report.page import Histogram, Line, Part, Table, figures, words
from trtbench.spec import backends, metrics
from trtbench.spec.result import Conversion, Limit, Run, Summary
from trtbench.spec.rewrites import EXACT_REWRITES
from trtbench.spec.shapes import folded
from trtbench.stats.histogram import histogram
from trtbench.units import format_bytes, format_ms, format_number, format_shapes, plural

from .cells import figure
from .stages import staged_parts, token_line
from .traffic import traffic_parts

_GRAPHS = {"off": "no graph", "captured": "graph", "fell-back": "graph failed", "runtime": "own graph"}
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
    """The note under a table, which says what its metrics are."""
    sentences = []
    for metric in metrics.in_order(keys):
        meaning = metric.meaning
        if with_parts and metric.key == "latency_ms":
            meaning += ", made of the parts below it"
        if meaning:
            sentences.append(f"{metric.label}: {meaning}.")
    return Line(" ".join(sentences), "faint")


def setting_text(run: Run) -> str:
    """Where and how it ran, in one line."""
    return ", ".join(setting_parts(run).values())


def setting_parts(run: Run) -> dict[str, str]:
    """A phrase for each thing worth saying of how it ran, by the setting's name if it has one."""
    environment = run.environment
    method = run.method
    parts = {}
    if run.on_cpu:
        parts["device"] = f"CPU ({environment.cpu})"
    elif device := environment.board or environment.gpu:
        parts["device"] = device
    if environment.power_mode:
        parts["power_mode"] = f"power mode {environment.power_mode}"
    if environment.runtime:
        version = environment.runtime_version or ""
        parts["runtime"] = f"{backends.title(environment.runtime)} {version}".strip()
    if run.engine.conversion:
        parts["conversion"] = _converted(run.engine.conversion)
    if quantised := run.engine.quantisation:
        parts["conversion"] = f"{quantised.share:.0%} of the weights in {quantised.to.upper()}"
    if method.provider and method.provider != "cpu":
        parts["provider"] = f"{method.provider} provider"
    if method.graph:
        parts["cuda_graph"] = _GRAPHS[method.graph]
    if method.transfers is False:
        parts["transfers"] = "no copies"
    if resident := run.settings.get("resident"):
        parts["resident"] = f"{','.join(resident)} resident"
    if (run.engine.profiles or 1) > 1:
        parts["opt_profile"] = _profiles(run)
    if (method.streams or 1) > 1:
        parts["streams"] = f"{method.streams} streams"
    if run.ranks:
        parts["ranks"] = plural(len(run.ranks), "rank")
    if method.shared_with:
        parts["together"] = f"beside {' and '.join(method.shared_with)}"
    if method.flush_l2:
        parts["flush_l2"] = "L2 flushed"
    if method.idle_ms:
        parts["idle_s"] = f"{method.idle_ms:g} ms idle"
    if method.tool != "trtbench":
        parts["tool"] = f"measured by {method.tool}"
    return {name: text for name, text in parts.items() if text}


def _converted(conversion: Conversion) -> str:
    share = conversion.fp16_weights
    part = f"{share:.0%} of the weights " if share is not None and share < 0.9 else ""
    return f"{part}converted to {conversion.to.upper()}"


def build_checks(run: Run) -> Iterator[Line]:
    """What its builds were held to."""
    engines = {"": run.engine} | {f"{stage.name}: ": stage.engine for stage in run.stages}
    for prefix, engine in engines.items():
        if engine.check:
            is_rewritten = any(change.name in EXACT_REWRITES for change in engine.rewrites or ())
            change = engine.quantisation or engine.conversion
            label = change.to.upper() if change else "FP16"
            is_general = is_rewritten or (run.method.provider and not change)
            yield Line(prefix + engine.check.summary, label="Check" if is_general else label)


def _profiles(run: Run) -> str:
    if run.settings.get("buckets") and run.settings.get("opt_profile") is None:
        return f"{run.engine.profiles} profiles"
    used = run.generation.opt_profiles if run.generation else [run.method.opt_profile]
    return f"profile {' then '.join(map(str, dict.fromkeys(used)))}"


def shape_texts(run: Run) -> list[str]:
    return [format_shapes({name: shape}) for name, shape in folded(run.shapes).items()]


def run_parts(run: Run) -> Iterator[Part]:
    shapes = shape_texts(run)
    separator = ", " if len(",".join(shapes)) > 60 else ","  # so that a long line can wrap
    yield Line(f"{run.name}  {separator.join(shapes)}".strip(), "heading")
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
    """The range of the GPU's clock and its highest power, each after a comma."""
    readings = []
    for process in run.processes:
        readings += process.readings
    clocks = {reading.sm_clock_mhz for reading in readings if reading.sm_clock_mhz}
    watts = [reading.power_w for reading in readings if reading.power_w]
    text = ""
    if len(clocks) > 1:
        text += f", {min(clocks)}-{max(clocks)} MHz"
    elif clocks:
        text += f", {min(clocks)} MHz"
    if watts:
        text += f", {max(watts):.0f} W"
    return text


def _timings(run: Run, keys: Iterable[str]) -> Table:
    def row(name: str, summary: Summary) -> list[str | Line]:
        times = [figure(getattr(summary, statistic)) for statistic in metrics.STATISTICS]
        least, median, *others = times
        spread = "" if summary.cv_percent is None else f"{summary.cv_percent:.1f}%"
        count = summary.count or 0
        count_text = f"{count / 1e6:.1f}M" if count >= 1e6 else str(count or "")
        return [name, least, Line(median, "strong") if median else "", *others, spread, count_text]

    rows = [row(metric_title(metric), run.metrics[metric.key]) for metric in metrics.in_order(keys)]
    rows += [row(f"Stream {i}", summary) for i, summary in enumerate(run.stream_latency_ms)]
    columns = words("ms") + figures(*metrics.STATISTICS, "spread", "count")
    return Table(columns, rows).without_empty_columns()


def metric_title(metric: metrics.Metric) -> str:
    """Its label, in a table whose figures are in ms unless it says otherwise."""
    return metric.label if metric.unit in ("ms", "") else f"{metric.label}, {metric.unit}"


def stored_samples(run: Run, metric: str) -> list[float]:
    """Those of all its processes, in order."""
    samples = []
    for process in run.processes:
        samples += process.samples.get(metric, [])
    return samples


def _histogram(run: Run, metric: str, label: str) -> Iterator[Part]:
    samples = stored_samples(run, metric)
    if len(samples) >= 20:
        counts, low, high = histogram(samples, 40)
        yield Histogram(label, counts, figure(low), format_ms(high))


def fact_lines(run: Run) -> Iterator[Line]:
    """A labelled line for each figure that is in no table."""
    if run.throughput_per_s and not run.tokens_per_s:
        text = f"{format_number(run.throughput_per_s)} inferences/s"
        if run.samples_per_s:
            text += f", {format_number(run.samples_per_s)} samples/s"
        yield Line(f"{text}, back to back", "strong", "Throughput")
    if joules := run.energy_per_inference_j:
        text = f"{format_number(joules * 1e3, 3)} mJ an inference"
        if run.batch and run.batch > 1:
            per_sample = format_number(joules * 1e3 / (run.mean_batch or 1), 3)
            text += f" of {run.batch:,} samples, {per_sample} mJ a sample"
        yield Line(text, label="Energy")
    if ranges := _ranges(run):
        yield Line(f"{', '.join(ranges)} ({len(run.processes)} processes)", label="95% range")
    if run.cold_start_ms:
        steps = [f"{step.replace('_', ' ')} {_short(ms)}" for step, ms in run.cold_start_ms.items()]
        yield Line(", ".join(steps), label="Cold start")
    if graph := run.graph:
        yield Line(
            f"{plural(graph.nodes, 'node')}, instantiated in {_short(graph.instantiate_ms)}, "
            f"{plural(graph.launches, 'launch', 'launches')}",
            label="Graph",
        )
    host = [run.environment.host] if run.environment.host else []
    if run.method.company:
        host.append(f"beside up to {plural(run.method.company, 'other case')}")
    if host:
        yield Line(", ".join(host), label="Host")


def _ranges(run: Run) -> list[str]:
    """The intervals of its main figures, which only a run of several processes has."""
    keys = filter(None, [run.main_metric, run.wait_metric])
    intervals = {key: run.metrics[key].interval for key in keys}
    intervals["throughput_per_s"] = run.throughput_interval
    ranges = []
    for key, interval in intervals.items():
        if interval:
            metric = metrics.metric(key)
            low, high = interval
            ranges.append(f"{metric.noun} {format_number(low)} to {metric.format(high)}")
    return ranges


def _short(ms: float) -> str:
    return format_ms(ms) if ms >= 1e3 else f"{format_number(ms, 2)} ms"


def memory_parts(run: Run, needs: bool = True) -> Iterator[Part]:
    """The table of memory, and with `needs` what the activations need for these shapes."""
    memory = run.memory_bytes
    optional = ("context", "temporary")
    keys = [key for key in MEMORY_LABELS if key in memory and (memory[key] or key not in optional)]
    if keys:
        row = ["", *(format_bytes(memory[key]) for key in keys)]
        yield Table(words("Memory") + figures(*(MEMORY_LABELS[key] for key in keys)), [row])
    scopes = {"activations_for_shapes": "these shapes", "activations_for_profile": "the profile"}
    sizes = [f"{format_bytes(memory[key])} for {scopes[key]}" for key in scopes if key in memory]
    if needs and sizes:
        yield Line(f"Activations need {' and '.join(sizes)}.", "faint")
    if "each_stream" in memory:
        yield Line(f"Each more stream takes {format_bytes(memory['each_stream'])}.", "faint")


def rank_parts(run: Run) -> Iterator[Part]:
    if not run.ranks:
        return
    timed = metrics.in_order(filter(None, {run.main_metric, run.latency_metric}))
    parts = ("weights", "activations", "total")
    rows = []
    for rank in run.ranks:
        row = [str(rank.index), str(rank.device)]
        row += [figure(rank.median_ms.get(metric.key)) for metric in timed]
        for part in parts:
            row.append(format_bytes(rank.memory_bytes[part]) if part in rank.memory_bytes else "")
        rows.append(row)
    titles = [f"{metric.noun}, ms" for metric in timed] + [MEMORY_LABELS[part] for part in parts]
    yield Table(words("Rank") + figures("GPU", *titles), rows).without_empty_columns()
    yield Line("The run has each inference's slowest rank, and the largest rank's memory.", "faint")


def limit_text(limit: Limit, run: Run) -> str:
    bounded = metrics.Figure(limit.metric, limit.statistic)
    name = bounded.label
    bound = bounded.metric.format(limit.bound)
    if run.load and not bounded.metric.of_requests and bounded.metric.unit != "bytes":
        name += " with a full batch always waiting"
    if run.overloaded:
        return f"{name} cannot keep its limit of {bound}, since the model is overloaded"
    if limit.value is None:
        return f"{name} was not measured, so its limit of {bound} cannot be checked"
    past = "under" if bounded.metric.better == "higher" else "over"
    value = bounded.metric.format(limit.value)
    return f"{name} {value} is {'within' if limit.passed else past} its limit of {bound}"


def check_lines(run: Run, prefix: str = "") -> Iterator[Line]:
    """Whether each limit held, and whether each output was right."""
    for limit in run.limits:
        yield _check_line(prefix + limit_text(limit, run), limit.passed)
    yield from output_checks(run, prefix)


def output_checks(run: Run, prefix: str = "") -> Iterator[Line]:
    for check in run.output_checks:
        subject = f"{prefix}output '{check.name}'"
        if check.samples:
            subject += f", worst in '{check.worst_sample}' of {check.samples:,} samples"
        facts = []
        if check.max_abs_error is not None:
            facts.append(f"largest error {check.max_abs_error:.3g}")
        if check.cosine is not None:
            facts.append(f"cosine {check.cosine:.6f}")
        if check.top1_agreement is not None:
            facts.append(f"top-1 agrees in {check.top1_agreement:.1%}")
        if check.problem:
            facts.append(check.problem)
        text = f"{subject}: {', '.join(facts) or 'equal, with no finite value'}"
        if check.only_tolerance and not run.accuracy:
            text += ". It misses only the elementwise tolerance: --accuracy judges by the task"
        yield _check_line(text, check.passed)
    yield from accuracy_lines(run, prefix)


def accuracy_lines(run: Run, prefix: str = "") -> Iterator[Line]:
    for result in run.accuracy:
        yield _check_line(prefix + wording.described(result), result.passed)


def _check_line(text: str, passed: bool) -> Line:
    return Line(text, "good", "passed") if passed else Line(text, "bad", "FAILED")
