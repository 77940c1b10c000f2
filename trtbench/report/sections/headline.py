"""One run in brief: what a terminal shows without --details, and its finding in a sentence."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from rich.cells import cell_len

from trtbench.report.formats.terminal import render
from trtbench.report.page import GAP, Line, Part, Table, figures, warning_lines, words
from trtbench.spec import metrics
from trtbench.spec.price import cost_text
from trtbench.spec.result import Result, Run, Summary
from trtbench.spec.warnings import Notice
from trtbench.units import format_bytes, format_number, format_time

from .layers import layer_parts
from .run import build_checks, check_lines, fact_lines, memory_parts, rank_parts, setting_parts, shape_texts
from .shortening import cut
from .stages import KERNELS, stage_table, staged_parts, token_line
from .traffic import bucket_table, traffic_parts

# Only the first of these that a run has is given in full, so doubts come before advice.
_MINOR = ["shapes-guessed", "data-dependent-work", "unsettled", "state-copied", "launch-bound"]
_MINOR += ["copy-bound", "inputs-generated", "unwrapped"]
# Measures of like things. Of these, only the ones in the headline get a row in the table.
_ALIKE = {*metrics.MAIN, *metrics.WAITS, *metrics.TOKENS, "request_first_token_ms"}
_STATISTICS = ("min", "median", "mean", "p90", "p99", "max")


def headline(run: Run) -> str:
    """What the run found, in a sentence."""
    if run.load:
        text = f"served {format_number(run.load.achieved_per_s, 3)} requests/s"
        wait = metrics.metric("request_ms").format(run.median("request_ms") or 0)
        text += ", and was overloaded" if run.overloaded else f", with a median latency of {wait}"
        if cost := cost_text(run):
            text += f", for {cost}"
    elif run.generation:
        text = f"gives {next(token_line(run)).text}"
    else:
        phrases = []
        for figure in map(metrics.Figure, [*_headline_keys(run), "throughput_per_s"]):
            if value := figure.of(run):
                phrases.append(f"a {figure.metric.noun} of {figure.metric.format(value)}")
        if len(phrases) > 1:
            text = f"has {', '.join(phrases[:-1])} and {phrases[-1]}"
        else:
            text = f"has {phrases[0]}" if phrases else "has no overall time"
        text = text.replace("pipelined", "pipelined time")
    return f"{run.name} {text.replace('*', '')}."


def brief_parts(result: Result) -> list[Part]:
    """A lone run on one small screen, unless its checks and warnings on trust need more."""
    (run,) = result.runs
    settings = setting_parts(run)
    top = _heading(run, settings.pop("device", ""))
    top += [replace(line, label=line.label.ljust(12)) for line in _answers(run)]
    if run.method.specialization == "none":
        settings["kernels"] = "general kernels"

    tables = list(_tables(run))
    if len(run.memory_bytes) > 1 or not run.total_memory_bytes:  # or the headline has it all
        tables += memory_parts(run, needs=False)

    in_full, by_code = _split_warnings([*run.warnings, *result.warnings])
    footer = [", ".join(settings.values())]
    if by_code:
        footer.append("Also " + ", ".join(dict.fromkeys(notice.code for notice in by_code)))
    footer.append("--details has more.")
    end = [*check_lines(run), *warning_lines(in_full)]
    end.append(Line(". ".join(filter(None, footer)), "faint"))

    has_room_for_gaps = render([*top, *tables, *end]).count("\n") < 15
    gap = [GAP] if tables and has_room_for_gaps else []
    return [*top, *gap, *tables, *layer_parts(run, details=False), *gap, *end]


def _split_warnings(notices: list[Notice]) -> tuple[list[Notice], list[Notice]]:
    """The warnings to give in full, and those to give only by their codes."""
    notices = [notice for notice in dict.fromkeys(notices) if notice.code != "unchecked"]
    major = [notice for notice in notices if notice.code not in _MINOR]
    minor = [notice for notice in notices if notice.code in _MINOR]
    minor.sort(key=lambda notice: _MINOR.index(notice.code))
    return major + minor[:1], minor[1:]


def _heading(run: Run, device: str) -> list[Line]:
    """The name, shapes and device. No shape is cut, since a part of one would read as another."""
    name = cut(run.name, 44)
    shapes = shape_texts(run)
    text = ",".join(shapes)
    device = cut(device, max(34, 76 - cell_len(name + text)))
    if cell_len(name + text + device) <= 76:
        return [Line("  ".join(filter(None, [name, text, device])), "heading")]
    for count in reversed(range(1, len(shapes))):
        if cell_len(text) > 80:
            text = f"{','.join(shapes[:count])} +{len(shapes) - count} more"
    return [Line(f"{name}  {device}".strip(), "heading"), Line(text, "faint")]


def _headline_keys(run: Run) -> list[str]:
    """The metrics that say best how fast this kind of run was."""
    keys: list[str | None]
    if run.load:
        keys = ["request_ms", "request_first_token_ms"]
    elif run.generation:
        keys = [*metrics.TOKENS]
    else:
        keys = [run.main_metric, run.latency_metric]
    return [key for key in dict.fromkeys(keys) if key and run.median(key)]


def _answers(run: Run) -> Iterator[Line]:
    """The labelled lines under the heading."""
    yield from build_checks(run)
    if run.load:
        yield from _labelled(traffic_parts(run, run.load))
    for key in _headline_keys(run):
        yield _time_line(run, key)
    if run.tokens_per_s and run.generation and not run.load:
        unit = "tokens/s" if run.generation.chosen_by else "steps/s"
        text = f"{format_number(run.tokens_per_s)} {unit}"
        if ms := run.median("latency_ms"):
            text += f", {format_time(ms)} a request"
        yield Line(text, "strong", "Throughput")

    facts = list(fact_lines(run))
    if total := run.total_memory_bytes:
        text = f"{format_bytes(total)} on the {'host at its peak' if run.on_cpu else 'GPU'}"
        if engine := run.engine_memory_bytes:
            text += f", of which the engine takes {format_bytes(engine)}"
        facts.append(Line(text, "strong", "Memory"))
    facts += _labelled(staged_parts(run))
    hidden = {"Cold start", "Cache"}
    if not run.method.company:
        hidden.add("Host")
    if run.load:
        hidden |= {"Throughput", "Energy", "Graph"}
    shown = [line for line in facts if line.label not in hidden]
    yield from sorted(shown, key=lambda line: line.tone == "plain")


def _time_line(run: Run, key: str) -> Line:
    metric = metrics.metric(key)
    summary = run.metrics[key]
    text = format_time(summary.median or 0)
    if summary.p99 and (key == run.latency_metric or key != run.main_metric):
        text += f", p99 {format_time(summary.p99)}"
    if "trtexec" in metric.meaning:
        text += f" ({metric.meaning})"
    label = "First token" if key == "request_first_token_ms" else metric.label
    return Line(text, "strong", label)


def _labelled(parts: Iterator[Part]) -> list[Line]:
    return [part for part in parts if isinstance(part, Line) and part.label]


def _tables(run: Run) -> Iterator[Part]:
    """The table of times, or in its place one of stages or of ranks."""
    keys = _headline_keys(run)
    if not run.generation:
        keys += ["queue_ms", "service_ms"]
    for metric in metrics.in_order(run.metrics):
        if not metric.part and metric.key not in _ALIKE:
            keys.append(metric.key)
    rows = []
    for metric in map(metrics.metric, keys):
        if metric.key in run.metrics:
            write = format_time if metric.unit == "ms" else metric.format
            rows.append(_row(metric.label, run.metrics[metric.key], write))
    for i, summary in enumerate(run.stream_latency_ms):
        rows.append(_row(f"Stream {i}", summary, format_time))
    if run.stages:
        yield stage_table(run)
    elif rows and not run.ranks:
        yield Table(words("") + figures(*_STATISTICS), rows).without_empty_columns()
    if run.load:
        yield from bucket_table(run.load)
    yield from rank_parts(run)
    if run.method.specialization == "lazy":
        yield Line(KERNELS["lazy"], "faint")


def _row(label: str, summary: Summary, write: Callable[[float], str]) -> list[str]:
    row = [label]
    for statistic in _STATISTICS:
        value = getattr(summary, statistic)
        row.append("" if value is None else write(value))
    return row
