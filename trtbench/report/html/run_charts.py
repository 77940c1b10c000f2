"""Charts of samples, memory and kernels. Each is None if the run lacks its figures."""

from collections.abc import Mapping
from dataclasses import replace

from trtbench.report.html.chart import Axis, Chart, axis
from trtbench.report.sections.cells import figure
from trtbench.report.sections.run import MEMORY_LABELS
from trtbench.spec.metrics import TOKENS, Figure
from trtbench.spec.result import Run, Summary
from trtbench.stats import plotting
from trtbench.text import clipped
from trtbench.units import format_bytes, format_ms, plural

_COLUMNS = 240
_MOST_SPANS = 1000
_MEMORY_PARTS = ("weights", "activations", "io", "context", "other", "cache")


def charted_metrics(run: Run) -> list[str]:
    if run.generation and not run.load:
        return [key for key in TOKENS if key in run.metrics]
    return [key for key in dict.fromkeys([run.main_metric, run.wait_metric]) if key]


def distribution_chart(sides: Mapping[str, Run], metric: str) -> Chart | None:
    samples = [
        [value for process in run.processes for value in process.samples.get(metric, [])]
        for run in sides.values()
    ]
    if not all(samples):
        return None
    summaries = [run.metrics.get(metric, Summary()) for run in sides.values()]
    marks = [value for each in summaries for value in (each.median, each.p99) if value]
    bins = plotting.shared_bins(samples, max(marks, default=0))
    y = axis("% of samples", [0, *map(max, bins.percents)])
    chart = Chart(f"{Figure(metric).label}: distribution", axis("ms", bins.edges + marks, 0.02), y)
    for index, side in enumerate(sides):
        colour = f"c{index}"
        for low, high, part in zip(bins.edges, bins.edges[1:], bins.percents[index], strict=False):
            if part:
                tip = f"{side} {figure(low)} to {format_ms(high)}: {part:.3g}%".strip()
                chart.box((low, 0), (high, part), f"{colour} bin", tip)
        chart.legend |= {f"{colour} bin": side} if side else {}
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
    """Each process has an equal share of the width, and the clock is drawn underneath."""
    processes = [process for process in run.processes if process.samples.get(metric)]
    if not processes:
        return None
    count, stored = len(processes), sum(len(p.samples[metric]) for p in processes)
    taken = max(run.metrics[metric].count or 0, stored)
    traces = [plotting.trace(p.samples[metric], max(_COLUMNS // count, 1)) for p in processes]
    values = [ms for t in traces for _, *rest in (*t.columns, *t.outliers) for ms in rest]
    x, width = axis("sample", [0, taken], 0), taken
    if count > 1:
        ticks = [(i + 0.5, str(i + 1)) for i in range(0, count, count // 13 + 1)]
        x, width = Axis("process", 0, count, ticks), 1
    chart = Chart(f"{Figure(metric).label}: samples in order", x, axis("ms", values, log=True))
    chart.legend = {"c0 rule": "median", "c0 area": "range"} if stored > _COLUMNS else {}
    for i, trace in enumerate(traces):
        columns = [((i + at) * width, *rest) for at, *rest in trace.columns]
        outline = [(c[0], c[1]) for c in columns] + [(c[0], c[3]) for c in reversed(columns)]
        chart.path(outline, "c0 area")
        chart.path([(c[0], c[2]) for c in columns[:1] + columns], "c0 rule")
        for at, ms in trace.outliers:
            chart.dot(((i + at) * width, ms), "bad dot", f"outlier: {format_ms(ms)}", 2.5)
        if i:
            chart.upright(i, "edge", f"process {i + 1} starts")
    if outliers := sum(trace.outlier_count for trace in traces):
        chart.legend["bad dot"] = plural(outliers, "outlier")
        chart.note = "Outliers lie far outside their process's quartiles. "
    if stored < taken:
        chart.note += f"Drawn from the {stored:,} stored of {taken:,} samples."
    clocks = [
        ((i + min(max(reading.progress, 0), 1)) * width, reading.sm_clock_mhz, reading.throttling)
        for i, process in enumerate(processes)
        for reading in process.readings
        if reading.metric == metric and reading.sm_clock_mhz
    ]
    if clocks:
        y = axis("SM clock, MHz", [mhz for _, mhz, _ in clocks], 0.2)
        below = chart.below = Chart("", x, y, 70)
        below.path([(at, mhz) for at, mhz, _ in clocks], "c2 rule")
        for at, mhz, causes in clocks[:: len(clocks) // _COLUMNS + 1]:
            style = "c1 dot hollow" if causes else "c2 dot"
            below.dot((at, mhz), style, ", ".join([f"{mhz} MHz", *causes]), 3)
            chart.legend[style] = "throttled" if causes else "SM clock"
        if len({mhz for _, mhz, _ in clocks}) == 1:
            below.y = replace(y, ticks=[(clocks[0][1], f"{clocks[0][1]:,}")])
    return chart


def memory_chart(sides: Mapping[str, Run]) -> Chart | None:
    rows = [
        {key: run.memory_bytes[key] for key in _MEMORY_PARTS if run.memory_bytes.get(key)}
        for run in sides.values()
    ]
    if not all(rows):
        return None
    ticks = [(0.5 - i, side) for i, side in enumerate(sides) if side]
    x = axis("MiB", [0, *(sum(row.values()) / 2**20 for row in rows)], 0)
    chart = Chart("Memory", x, Axis("", 1 - len(rows), 1, ticks), 44 * len(rows))
    for i, row in enumerate(rows):
        start = 0.0
        for key, size in row.items():
            style, end = f"c{_MEMORY_PARTS.index(key)} part", start + size / 2**20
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
        style, meaning = ("c0 part", "layer") if layer else ("c4 part", "not attributed")
        if layer and layer.reformat:
            style, meaning = "c1 part", "reformat"
        chart.legend[style] = meaning
        names = [clipped(each.name, 80) for each in (layer, span) if each]
        row, tip = streams.index(span.stream), f"{format_ms(span.ms)}: {', '.join(names)}"
        chart.box((span.start_ms, 0.15 - row), (span.start_ms + span.ms, 0.85 - row), style, tip)
    return chart


def context_chart(run: Run) -> Chart | None:
    """Each stretch is drawn at the context with which it starts."""
    points = [
        (float(each.name.partition("-")[0]), ms)
        for each in (run.generation.by_context if run.generation else ())
        if each.name.partition("-")[0].isdecimal()
        if (ms := each.metrics.get("inter_token_ms", Summary()).median)
    ]
    if len(points) < 2:
        return None
    lengths, times = zip(*points, strict=True)
    chart = Chart(
        "Time to the next token", axis("context", lengths), axis("median, ms", [0, *times])
    )
    chart.path(points, "c0 rule")
    for length, ms in points:
        chart.dot((length, ms), "c0 dot", f"{format_ms(ms)} from {length:,.0f} tokens")
    return chart
