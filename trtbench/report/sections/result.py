"""A whole result, from its first line to its last."""

from collections.abc import Iterator
from dataclasses import replace

from trtbench.compare.pairing import by_case
from trtbench.report.page import GAP, VERDICT_TONES, Line, Part, Table, figures, names, words
from trtbench.report.sections.headline import brief_parts
from trtbench.report.sections.layer_changes import change_parts
from trtbench.report.sections.layers import layer_parts
from trtbench.report.sections.overview import (
    grouped_warnings,
    name_list,
    overview_parts,
    setting_lines,
    sweep_lines,
)
from trtbench.report.sections.placements import placement_parts
from trtbench.report.sections.run import (
    build_checks,
    check_lines,
    meanings,
    output_checks,
    run_parts,
)
from trtbench.report.sections.stages import stage_change_parts
from trtbench.report.sections.title import origin_lines
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Comparison, Result, Run
from trtbench.units import format_change, format_number

_EVIDENCE = {"rounds": "paired rounds", "builds": "builds", "jobs": "stored jobs"}


def result_parts(result: Result, details: bool, brief: bool = True) -> list[Part]:
    """With `details`, every run and layer is given in full. If not, a lone run may be `brief`."""
    runs = result.runs
    alone = len(runs) == 1 and not (result.base_runs or result.failures or runs[0].is_of_capacity)
    brief = brief and alone and not details
    parts = placement_parts(result)
    if not alone:
        parts += _build_checks(runs)
    if result.base_runs:
        parts += comparison_parts(result, details)
    elif brief:
        parts += brief_parts(result)
    elif alone:
        parts += [*run_parts(runs[0]), *layer_parts(runs[0], details)]
    elif runs:
        parts += overview_parts(result, runs)
        parts += broken_checks(result)
        for run in runs:
            parts += [GAP, *run_parts(run)] if details else []
            parts += layer_parts(run, details)
    elif not result.failures:
        parts.append(Line("No case was run."))
    if not brief:
        parts += grouped_warnings(result)
    parts += cases_without_verdict(result)
    if result.conclusion:
        parts += [GAP, Line(result.conclusion, "bad" if result.exit_code else "strong")]
    return parts


def _build_checks(runs: list[Run]) -> Iterator[Line]:
    """One that several runs share is given once."""
    owners: dict[Line, list[str]] = {}
    for run in runs:
        for line in build_checks(run):
            owners.setdefault(line, []).append(run.name)
    for line, cases in owners.items():
        prefix = f"{name_list(cases)}: " if len(cases) < len(runs) else ""
        yield replace(line, text=prefix + line.text)


def cases_without_verdict(result: Result) -> Iterator[Line]:
    cases = [(x.name, x.message, x.failed) for x in result.unjudged]
    cases += [(x.name, x.message, x.exit_code > 0) for x in result.failures]
    for name, message, failed in cases:
        text = f"{name}: {message}"
        yield Line(text, "bad", "FAILED") if failed else Line(text, "warning", "skipped")


def broken_checks(result: Result) -> Iterator[Part]:
    """A sweep has its own line about limits."""
    swept = {name for sweep in result.sweeps if not sweep.strict for name in sweep.runs}
    for run in result.runs:
        lines = output_checks if run.name in swept else check_lines
        for line in lines(run, f"{run.name}: " if len(result.runs) > 1 else ""):
            if isinstance(line, Line) and (line.tone == "bad" or len(result.runs) == 1):
                yield line


def comparison_parts(result: Result, details: bool) -> Iterator[Part]:
    base, new = by_case(result.base_runs), by_case(result.runs)
    named = len(base.keys() | new.keys()) > 1
    pairs = {name: (base[name], new[name]) for name in base if name in new}
    if not named:
        for old, own in pairs.values():
            yield from (Line(_files(old), "strong", "base"), Line(_files(own), "strong", "new"))
    elif rows := [
        [name, *map(_files, pair)]
        for name, pair in pairs.items()
        if len({side[-1].engine.path for side in pair}) > 1
    ]:
        yield from (Table(words("Case") + names("base", "new"), rows), GAP)
    yield from model_change_lines(result)
    if any(run.commit for run in result.base_runs):
        yield from origin_lines(result)
    yield from setting_lines([own[-1] for _, own in pairs.values()], result.sweeps)
    if result.differences:
        yield from (_differences(result, named), GAP)
    if result.comparisons:
        yield from _verdicts(result.comparisons, named)
    if others := [run for run in result.runs if run.name not in base]:
        yield from (GAP, Line("Not compared", "heading"))
        yield from overview_parts(replace(result, sweeps=[]), others)
    yield from broken_checks(result)
    yield from sweep_lines(result)
    yield from stage_change_parts(result)
    yield from change_parts(result, details)
    for side, runs in (("Base", result.base_runs), ("New", result.runs)) if details else ():
        for run in runs:
            yield from (GAP, Line(side, "heading"), *run_parts(run))


def model_change_lines(result: Result) -> Iterator[Line]:
    """One that several cases share is given once."""
    owners: dict[tuple[str, str], list[str]] = {}
    for change in result.model_changes:
        owners.setdefault((change.kind, change.message), []).append(change.name)
    is_named = len({run.name for run in result.runs}) > 1
    for (kind, message), cases in owners.items():
        text = f"In {name_list(cases)}, {message}." if is_named else f"{message}."
        line = Line(text[0].upper() + text[1:])
        yield line if kind == "same-file" else replace(line, tone="warning")


def _files(runs: list[Run]) -> str:
    last, more = runs[-1], f" and {len(runs) - 1} more" if runs[1:] else ""
    return f"{last.engine.path or last.original_name or last.name}{more}"


def _differences(result: Result, named: bool) -> Table:
    """One that every case has is given once."""
    cases = {run.name for run in result.base_runs}
    owners: dict[tuple[str, str, str], list[str]] = {}
    for row in result.differences:
        owners.setdefault((row.what, row.base, row.new), []).append(row.name)
    rows = [
        [*key, ", ".join(own) if named and set(own) != cases else ""] for key, own in owners.items()
    ]
    return Table(words("Differs", "base", "new", "in"), rows).without_empty_columns()


def verdict_table(rows: list[Comparison], named: bool, thresholds: bool) -> Table:
    table: list[list[str | Line]] = []
    for index, row in enumerate(rows):
        change, low, high = format_change(row.ratio, row.interval)
        judged = Figure(row.metric, row.statistic)
        written = format_number if judged.metric.unit == "ms" else judged.metric.format
        verdict = Line(row.verdict, VERDICT_TONES[row.verdict])
        table.append([
            row.name if named and (index == 0 or rows[index - 1].name != row.name) else "",
            judged.label,
            written(row.base),
            written(row.new),
            f"{change}%",
            f"{low} to {high}%",
            f"{row.threshold * 100:g}%" if thresholds and row.gated else "",
            verdict if row.gated else Line(f"({row.verdict})", "faint"),
        ])  # fmt: skip
    columns = words("Case", "ms") + figures("base", "new", "change", "interval", "threshold")
    return Table(columns + words("verdict"), table).without_empty_columns()


def _verdicts(rows: list[Comparison], named: bool) -> Iterator[Part]:
    yield verdict_table(rows, named, thresholds=len({x.threshold for x in rows if x.gated}) > 1)
    yield Line(_method(rows), "faint")
    advised: dict[str, list[str]] = {}
    for row in rows:
        if row.gated and row.advice:
            advised.setdefault(row.advice, []).append(row.name)
    for text, own in advised.items():
        cases = ", ".join(dict.fromkeys(own))
        yield Line(f"{cases}: {text}" if named else text, "warning", "to settle")


def _method(rows: list[Comparison]) -> str:
    gated = [row for row in rows if row.gated]
    thresholds = ", ".join(f"{t * 100:g}%" for t in sorted({row.threshold for row in gated}))
    sources = dict.fromkeys(
        f"{row.confidence * 100:.4g}% intervals over {row.count} {_EVIDENCE[row.evidence]}"
        if row.evidence in _EVIDENCE
        else "intervals from assumed noise"
        for row in gated
    )
    text = f"Threshold {thresholds}; {', '.join(sources)}."
    guards = dict.fromkeys(
        f"{Figure(row.metric, row.statistic).label} fails past {row.fails_past * 100:g}%"
        for row in rows
        if row.fails_past and not row.gated
    )
    if len(gated) < len(rows):
        text += " A verdict in brackets is not gated" + "".join(f"; {x}" for x in guards) + "."
    return f"{text} {meanings([row.metric for row in rows]).text}"
