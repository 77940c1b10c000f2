"""Charts of samples, memory and kernels. Each is None if the run lacks its figures."""

from collections.abc import Mapping
from dataclasses import replace

from trtbench.report.sections.cells import figure
from trtbench.report.sections.run import MEMORY_LABELS, stored_samples
from trtbench.spec.metrics import TOKENS, Figure
from trtbench.spec.result import Process, Run, Summary
from trtbench.stats import plotting
from trtbench.text import clipped
from trtbench.units import format_bytes, format_ms, plural

from .chart import Axis, Chart, axis

_COLUMNS = 240
_MOST_SPANS = 1000
_SPAN_LEGEND = {"c0 part": "layer", "c1 part": "reformat", "c4 part": "not attributed"}
_MEMORY_PARTS = ("weights", "activations", "io", "context", "other", "cache")


def charted_metrics(run: Run) -> list[str]:
    if run.generation and not run.load:
        return [key for key in TOKENS if key in run.metrics]
    return [key for key in dict.fromkeys([run.main_metric, run.wait_metric]) if key]


def distribution_chart(sides: Mapping[str, Run], metric: str) -> Chart | None:
    """A histogram for each side. A lone run's side has no name."""
    samples = [stored_samples(run, metric) for run in sides.values()]
    if not all(samples):
        return None
    summaries = [run.metrics.get(metric, Summary()) for run in sides.values()]
    marks = []
    for summary in summaries:
        marks += [value for value in (summary.median, summary.p99) if value]
    bins = plotting.shared_bins(samples, max(marks, default=0))
    y = axis("% of samples", [0, *map(max, bins.percents)])
    chart = Chart(f"{Figure(metric).label}: distribution", axis("ms", bins.edges + marks, 0.02), y)
    for index, side in enumerate(sides):
        colour = f"c{index}"
        for low, high, part in zip(bins.edges, bins.edges[1:], bins.percents[index], strict=False):
            if part:
                tip = f"{side} {figure(low)} to {format_ms(high)}: {part:.3g}%".strip()
                chart.box((low, 0), (high, part), f"{colour} bin", tip)
        if side:
            chart.legend[f"{colour} bin"] = side
        for statistic in ("median", "p99"):
            if value := getattr(summaries[index], statistic):
                style = f"{colour if side else 'ink'} rule {statistic}"
                chart.legend[style] = f"{statistic} {format_ms(value)}"
                chart.upright(value, style, f"{side} {chart.legend[style]}".strip())
    if bins.beyond:
        chart.note = f"Off the right edge: {plural(bins.beyond, 'stored sample')}"
        chart.note += f", up to {format_ms(max(map(max, samples)))}."
    return chart


def series_chart(run: Run, metric: str) -> Chart | None:
    """The samples in order, over the GPU's clock. Each process has an equal share of the width."""
    processes = [process for process in run.processes if process.samples.get(metric)]
    if not processes:
        return None
    count = len(processes)
    stored = sum(len(process.samples[metric]) for process in processes)
    taken = max(run.metrics[metric].count or 0, stored)
    columns = max(_COLUMNS // count, 1)
    traces = [plotting.trace(process.samples[metric], columns) for process in processes]
    if count > 1:
        ticks = [(i + 0.5, str(i + 1)) for i in range(0, count, count // 13 + 1)]
        x = Axis("process", 0, count, ticks)
        width = 1  # of one process
    else:
        x = axis("sample", [0, taken], 0)
        width = taken
    times = []
    for trace in traces:
        for _, *values in (*trace.columns, *trace.outliers):
            times += values
    chart = Chart(f"{Figure(metric).label}: samples in order", x, axis("ms", times, log=True))
    if stored > _COLUMNS:
        chart.legend = {"c0 rule": "median", "c0 area": "range"}
    for i, trace in enumerate(traces):
        _draw_trace(chart, trace, i, width)
    if outliers := sum(trace.outlier_count for trace in traces):
        chart.legend["bad dot"] = plural(outliers, "outlier")
        chart.note = "Outliers lie far outside their process's quartiles. "
    if stored < taken:
        chart.note += f"Drawn from the {stored:,} stored of {taken:,} samples."
    _draw_clock(chart, processes, metric, width)
    return chart


def _draw_trace(chart: Chart, trace: plotting.InOrder, index: int, width: int) -> None:
    lows, medians, highs = [], [], []
    for at, low, median, high in trace.columns:
        x = (index + at) * width
        lows.append((x, low))
        medians.append((x, median))
        highs.append((x, high))
    chart.path(lows + highs[::-1], "c0 area")
    chart.path(medians[:1] + medians, "c0 rule")
    for at, ms in trace.outliers:
        chart.dot(((index + at) * width, ms), "bad dot", f"outlier: {format_ms(ms)}", 2.5)
    if index:
        chart.upright(index, "edge", f"process {index + 1} starts")


def _draw_clock(chart: Chart, processes: list[Process], metric: str, width: int) -> None:
    """Add a plot of the SM clock below, if it was read."""
    readings = []
    for index, process in enumerate(processes):
        for reading in process.readings:
            if reading.metric == metric and reading.sm_clock_mhz:
                x = (index + min(max(reading.progress, 0), 1)) * width
                readings.append((x, reading.sm_clock_mhz, reading.throttling))
    if not readings:
        return
    clocks = [mhz for _, mhz, _ in readings]
    y = axis("SM clock, MHz", clocks, 0.2)
    if len(set(clocks)) == 1:
        y = replace(y, ticks=[(clocks[0], f"{clocks[0]:,}")])
    chart.below = Chart("", chart.x, y, 70)
    chart.below.path([(x, mhz) for x, mhz, _ in readings], "c2 rule")
    for x, mhz, causes in readings[:: len(readings) // _COLUMNS + 1]:
        style = "c1 dot hollow" if causes else "c2 dot"
        chart.below.dot((x, mhz), style, ", ".join([f"{mhz} MHz", *causes]), 3)
        chart.legend[style] = "throttled" if causes else "SM clock"


def memory_chart(sides: Mapping[str, Run]) -> Chart | None:
    rows = []
    for run in sides.values():
        memory = run.memory_bytes
        rows.append({key: memory[key] for key in _MEMORY_PARTS if memory.get(key)})
    if not all(rows):
        return None
    ticks = [(0.5 - i, side) for i, side in enumerate(sides) if side]
    x = axis("MiB", [0, *(sum(row.values()) / 2**20 for row in rows)], 0)
    chart = Chart("Memory", x, Axis("", 1 - len(rows), 1, ticks), 44 * len(rows))
    for i, row in enumerate(rows):
        start = 0.0
        for key, size in row.items():
            style = f"c{_MEMORY_PARTS.index(key)} part"
            end = start + size / 2**20
            tip = f"{MEMORY_LABELS[key]} {format_bytes(size)}"
            chart.box((start, 0.15 - i), (end, 0.85 - i), style, tip)
            chart.legend[style] = MEMORY_LABELS[key] if len(rows) > 1 else tip
            start = end
    return chart


def timeline_chart(run: Run) -> Chart | None:
    spans = run.layer_profile.timeline if run.layer_profile else []
    if not spans:
        return None
    streams = sorted({span.stream for span in spans})
    x = axis("ms", [0, *(span.start_ms + span.ms for span in spans)], 0)
    ticks = [(0.5 - i, str(stream)) for i, stream in enumerate(streams)]
    y = Axis("stream", 1 - len(streams), 1, ticks)
    chart = Chart("Kernels of one inference", x, y, 36 * len(streams))
    if len(spans) > _MOST_SPANS:
        chart.note = f"The longest {_MOST_SPANS:,} of {len(spans):,}; -o FILE.trace.json has all."
    layers = dict(enumerate(run.layers))
    for span in sorted(spans, key=lambda span: -span.ms)[:_MOST_SPANS]:
        layer = None if span.layer is None else layers.get(span.layer)
        names = clipped(span.name, 80)
        style = "c4 part"
        if layer:
            names = f"{clipped(layer.name, 80)}, {names}"
            style = "c1 part" if layer.reformat else "c0 part"
        chart.legend[style] = _SPAN_LEGEND[style]
        row = streams.index(span.stream)
        tip = f"{format_ms(span.ms)}: {names}"
        chart.box((span.start_ms, 0.15 - row), (span.start_ms + span.ms, 0.85 - row), style, tip)
    return chart


def context_chart(run: Run) -> Chart | None:
    """The time between tokens in each stretch, against the context with which it starts."""
    if not run.generation:
        return None
    points = []
    for stretch in run.generation.by_context:
        start = stretch.name.partition("-")[0]
        ms = stretch.metrics.get("inter_token_ms", Summary()).median
        if start.isdecimal() and ms:
            points.append((float(start), ms))
    if len(points) < 2:
        return None
    lengths, times = zip(*points, strict=True)
    chart = Chart("Time to the next token", axis("context", lengths), axis("median, ms", [0, *times]))
    chart.path(points, "c0 rule")
    for length, ms in points:
        chart.dot((length, ms), "c0 dot", f"{format_ms(ms)} from {length:,.0f} tokens")
    return chart
