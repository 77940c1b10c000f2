"""One run in brief: what a terminal shows without --details, and its finding in a sentence."""

from collections.abc import Iterator
from dataclasses import replace

from rich.cells import cell_len

from trtbench.report.formats.terminal import render
from trtbench.report.page import GAP, Line, Part, Table, figures, warning_lines, words
from trtbench.report.sections.layers import layer_parts
from trtbench.report.sections.run import (
    build_checks,
    check_lines,
    fact_lines,
    memory_parts,
    rank_parts,
    setting_parts,
    shape_texts,
)
from trtbench.report.sections.shortening import cut
from trtbench.report.sections.stages import KERNELS, stage_table, staged_parts, token_line
from trtbench.report.sections.traffic import traffic_parts
from trtbench.spec import metrics
from trtbench.spec.result import Result, Run, Summary
from trtbench.units import format_bytes, format_number, format_time

# Only the first of these that a run has is given in full, so doubts come before advice.
_MINOR = ["shapes-guessed", "data-dependent-work", "unsettled", "state-copied", "launch-bound"]
_MINOR += ["copy-bound", "inputs-generated", "unwrapped"]
# Of these, only the ones in the headline get a row.
_ALIKE = {*metrics.MAIN, *metrics.WAITS, *metrics.TOKENS, "request_first_token_ms"}
_STATISTICS = ("min", "median", "mean", "p90", "p99", "max")


def headline(run: Run) -> str:
    if load := run.load:
        text = f"served {format_number(load.achieved_per_s, 3)} requests/s"
        wait = metrics.metric("request_ms").format(run.median("request_ms") or 0)
        text += ", and was overloaded" if load.overloaded else f", with a median latency of {wait}"
    elif run.generation:
        text = f"gives {next(token_line(run)).text}"
    else:
        shown = map(metrics.Figure, [*_keys(run), "throughput_per_s"])
        found = [f"a {x.metric.noun} of {x.metric.format(v)}" for x in shown if (v := x.of(run))]
        text = " and ".join(filter(None, [", ".join(found[:-1]), *found[-1:]]))
        text = f"has {text or 'no overall time'}".replace("pipelined", "pipelined time")
    return f"{run.name} {text.replace('*', '')}."


def brief_parts(result: Result) -> list[Part]:
    """Checks, and warnings that bear on trust, show in full however long that makes it."""
    (run,) = result.runs
    notices = [x for x in dict.fromkeys([*run.warnings, *result.warnings]) if x.code != "unchecked"]
    minor = [x for code in _MINOR for x in notices if x.code == code]
    setting = setting_parts(run)
    heading = _heading(run, setting.pop("device", ""))
    if run.method.specialization == "none":
        setting["kernels"] = "general kernels"
    rest = ", ".join(dict.fromkeys(x.code for x in minor[1:]))
    last = ", ".join(setting.values()), rest and f"Also {rest}", "--details has more."
    top = [*heading, *(replace(x, label=x.label.ljust(12)) for x in _answers(run))]
    tables = [*_tables(run)]
    if len(run.memory_bytes) > 1 or not run.total_memory_bytes:  # or the headline has it all
        tables += memory_parts(run, needs=False)
    end = [
        *check_lines(run),
        *warning_lines([*(x for x in notices if x not in minor), *minor[:1]]),
        Line(". ".join(filter(None, last)), "faint"),
    ]
    gap = [GAP] * (render([*top, *tables, *end]).count("\n") < 15 and bool(tables))
    return [*top, *gap, *tables, *layer_parts(run, False), *gap, *end]


def _heading(run: Run, device: str) -> list[Line]:
    """A shape is given whole or not at all, since a part of one would read as another."""
    name, shapes = cut(run.name, 44), shape_texts(run)
    text = ",".join(shapes)
    device = cut(device, max(34, 76 - cell_len(name + text)))
    if cell_len(name + text + device) <= 76:
        return [Line("  ".join(filter(None, [name, text, device])), "heading")]
    for count in reversed(range(1, len(shapes))):
        if cell_len(text) > 80:
            text = f"{','.join(shapes[:count])} +{len(shapes) - count} more"
    return [Line(f"{name}  {device}".strip(), "heading"), Line(text, "faint")]


def _keys(run: Run) -> list[str]:
    keys = [*metrics.TOKENS] if run.generation else [run.main_metric, run.latency_metric]
    if run.load:
        keys = ["request_ms", "request_first_token_ms"]
    return [key for key in dict.fromkeys(keys) if key and run.median(key)]


def _answers(run: Run) -> Iterator[Line]:
    yield from build_checks(run)
    if run.load:
        yield from _labelled(traffic_parts(run, run.load))
    for key in _keys(run):
        metric, own = metrics.metric(key), run.metrics[key]
        text = format_time(own.median or 0)
        if own.p99 and (key == run.latency_metric or key != run.main_metric):
            text += f", p99 {format_time(own.p99)}"
        text += f" ({metric.meaning})" * ("trtexec" in metric.meaning)
        label = "First token" if key == "request_first_token_ms" else metric.label
        yield Line(text, "strong", label)
    if (own_rate := run.tokens_per_s) and run.generation and not run.load:
        text = f"{format_number(own_rate)} {'tokens' if run.generation.chosen_by else 'steps'}/s"
        text += f", {format_time(ms)} a request" if (ms := run.median("latency_ms")) else ""
        yield Line(text, "strong", "Throughput")
    hidden = ("Cold start", "Cache", "Host" * (not run.method.company))
    hidden_under_load = ("Throughput", "Energy", "Graph") if run.load else ()
    facts = [x for x in _labelled(fact_lines(run)) if x.label not in hidden_under_load]
    if total := run.total_memory_bytes:
        text = f"{format_bytes(total)} on the {'host at its peak' if run.on_cpu else 'GPU'}"
        if engine := run.engine_memory_bytes:
            text += f", of which the engine takes {format_bytes(engine)}"
        facts.append(Line(text, "strong", "Memory"))
    facts += _labelled(staged_parts(run))
    yield from sorted((x for x in facts if x.label not in hidden), key=lambda x: x.tone == "plain")


def _labelled(parts: Iterator[Part]) -> list[Line]:
    return [part for part in parts if isinstance(part, Line) and part.label]


def _tables(run: Run) -> Iterator[Part]:
    """A table of stages or of ranks takes the place of the one of times."""
    keys = _keys(run) + ["queue_ms", "service_ms"] * (not run.generation)
    keys += [x.key for x in metrics.in_order(run.metrics) if not x.part and x.key not in _ALIKE]
    times = {metrics.metric(key): run.metrics[key] for key in keys if key in run.metrics}
    rows = [_row(metric.label, own, metric) for metric, own in times.items()]
    rows += [_row(f"Stream {i}", own) for i, own in enumerate(run.stream_latency_ms)]
    if run.stages:
        yield stage_table(run)
    elif rows and not run.ranks:
        yield Table(words("") + figures(*_STATISTICS), rows).without_empty_columns()
    yield from rank_parts(run)
    if run.method.specialization == "lazy":
        yield Line(KERNELS["lazy"], "faint")


def _row(label: str, own: Summary, metric: metrics.Metric | None = None) -> list[str]:
    written = metric.format if metric and metric.unit != "ms" else format_time
    return [label, *("" if (v := getattr(own, x)) is None else written(v) for x in _STATISTICS)]
