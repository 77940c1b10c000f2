"""A whole result, from its first line to its last."""

from collections.abc import Iterator
from dataclasses import replace

from trtbench.compare.pairing import by_case
from trtbench.report.page import GAP, VERDICT_TONES, Line, Part, Table, figures, names, words
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Comparison, Result, Run
from trtbench.units import format_change, format_number

from .diagnosis import debug_lines, diagnosis_parts
from .headline import brief_parts
from .layer_changes import change_parts
from .layers import layer_parts
from .overview import grouped_warnings, name_list, overview_parts, setting_lines, sweep_lines
from .placements import placement_parts
from .run import accuracy_lines, build_checks, check_lines, meanings, output_checks, run_parts
from .stages import stage_change_parts
from .title import origin_lines
from .tuning import tuning_parts

_EVIDENCE = {"rounds": "paired rounds", "builds": "builds", "jobs": "stored jobs"}


def result_parts(result: Result, details: bool, brief: bool = True) -> list[Part]:
    """A result's report: every run and layer with `details`, and a lone run perhaps `brief`."""
    if result.diagnosis:
        answer = Line(result.conclusion or "", "bad" if result.exit_code else "strong")
        return [answer, *diagnosis_parts(result, result.diagnosis, details)]
    if result.tuning:
        answer = Line(result.conclusion or "", "bad" if result.exit_code else "strong")
        return [answer, *tuning_parts(result, result.tuning, details)]
    runs = result.runs
    alone = len(runs) == 1 and not (result.base_runs or result.failures or runs[0].is_of_capacity)
    brief = brief and alone and not details
    parts = placement_parts(result)
    if result.contest:
        alone = brief = False
        parts += [Line(result.conclusion or "", "bad" if result.exit_code else "strong"), GAP]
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
            if details:
                parts += [GAP, *run_parts(run)]
            parts += layer_parts(run, details)
    elif not result.failures:
        parts.append(Line("No case was run."))
    if not brief:
        parts += grouped_warnings(result)
    parts += cases_without_verdict(result)
    parts += debug_lines(result)
    if result.conclusion and not result.contest:
        parts += [GAP, Line(result.conclusion, "bad" if result.exit_code else "strong")]
    return parts


def _build_checks(runs: list[Run]) -> Iterator[Line]:
    """How the runs' builds were checked. A check that several share is given once."""
    owners: dict[Line, list[str]] = {}
    for run in runs:
        for line in build_checks(run):
            owners.setdefault(line, []).append(run.name)
    for line, cases in owners.items():
        prefix = f"{name_list(cases)}: " if len(cases) < len(runs) else ""
        yield replace(line, text=prefix + line.text)


def cases_without_verdict(result: Result) -> Iterator[Line]:
    cases = [(case.name, case.message, case.failed) for case in result.unjudged]
    cases += [(case.name, case.message, case.exit_code > 0) for case in result.failures]
    for name, message, failed in cases:
        text = f"{name}: {message}"
        yield Line(text, "bad", "FAILED") if failed else Line(text, "warning", "skipped")


def broken_checks(result: Result) -> Iterator[Line]:
    """The limits and outputs that failed, or all of a lone run's, and every task metric."""
    swept: set[str] = set()  # a sweep has its own line about limits
    for sweep in result.sweeps:
        if not sweep.strict:
            swept.update(sweep.runs)
    alone = len(result.runs) == 1
    for run in result.runs:
        prefix = "" if alone else f"{run.name}: "
        lines = output_checks(run, prefix) if run.name in swept else check_lines(run, prefix)
        metrics = set(accuracy_lines(run, prefix))
        yield from (line for line in lines if alone or line.tone == "bad" or line in metrics)


def comparison_parts(result: Result, details: bool) -> Iterator[Part]:
    base = by_case(result.base_runs)
    new = by_case(result.runs)
    named = len(base.keys() | new.keys()) > 1
    paired = [name for name in base if name in new]
    if named:
        rows = [
            [name, _files(base[name]), _files(new[name])]
            for name in paired
            if base[name][-1].engine.path != new[name][-1].engine.path
        ]
        if rows:
            yield from (Table(words("Case") + names("base", "new"), rows), GAP)
    elif paired:
        yield Line(_files(result.base_runs), "strong", "base")
        yield Line(_files(result.runs), "strong", "new")
    yield from model_change_lines(result)
    if any(run.commit for run in result.base_runs):
        yield from origin_lines(result)
    yield from setting_lines([new[name][-1] for name in paired], result.sweeps)
    if result.differences:
        yield from (_differences(result, named), GAP)
    if result.comparisons:
        yield from _verdicts(result.comparisons, named)
    if unpaired := [run for run in result.runs if run.name not in base]:
        yield from (GAP, Line("Not compared", "heading"))
        yield from overview_parts(replace(result, sweeps=[]), unpaired)
    yield from broken_checks(result)
    yield from sweep_lines(result)
    yield from stage_change_parts(result)
    yield from change_parts(result, details)
    if details:
        for side, runs in (("Base", result.base_runs), ("New", result.runs)):
            for run in runs:
                yield from (GAP, Line(side, "heading"), *run_parts(run))


def model_change_lines(result: Result) -> Iterator[Line]:
    """What changed in the models. A change that several cases share is given once."""
    owners: dict[tuple[str, str], list[str]] = {}
    for change in result.model_changes:
        owners.setdefault((change.kind, change.message), []).append(change.name)
    is_named = len({run.name for run in result.runs}) > 1
    for (kind, message), cases in owners.items():
        text = f"In {name_list(cases)}, {message}." if is_named else f"{message}."
        line = Line(text[0].upper() + text[1:])
        yield line if kind == "same-file" else replace(line, tone="warning")


def _files(runs: list[Run]) -> str:
    """The file of a side's last run, and how many other runs it has."""
    last = runs[-1]
    text = last.engine.path or last.original_name or last.name
    return f"{text} and {len(runs) - 1} more" if len(runs) > 1 else text


def _differences(result: Result, named: bool) -> Table:
    """What differs between the sides, with the cases that it is in unless it is in all."""
    all_cases = {run.name for run in result.base_runs}
    owners: dict[tuple[str, str, str], list[str]] = {}
    for row in result.differences:
        owners.setdefault((row.what, row.base, row.new), []).append(row.name)
    rows = []
    for difference, cases in owners.items():
        where = ", ".join(cases) if named and set(cases) != all_cases else ""
        rows.append([*difference, where])
    return Table(words("Differs", "base", "new", "in"), rows).without_empty_columns()


def verdict_table(rows: list[Comparison], named: bool, thresholds: bool) -> Table:
    table: list[list[str | Line]] = []
    for index, row in enumerate(rows):
        change, low, high = format_change(row.ratio, row.interval)
        judged = Figure(row.metric, row.statistic)
        write = format_number if judged.metric.unit == "ms" else judged.metric.format
        verdict = Line(row.verdict, VERDICT_TONES[row.verdict])
        table.append([
            row.name if named and (index == 0 or rows[index - 1].name != row.name) else "",
            judged.label,
            write(row.base),
            write(row.new),
            f"{change}%",
            f"{low} to {high}%",
            f"{row.threshold * 100:g}%" if thresholds and row.gated else "",
            verdict if row.gated else Line(f"({row.verdict})", "faint"),
        ])  # fmt: skip
    columns = words("Case", "ms") + figures("base", "new", "change", "interval", "threshold")
    return Table(columns + words("verdict"), table).without_empty_columns()


def _verdicts(rows: list[Comparison], named: bool) -> Iterator[Part]:
    thresholds = {row.threshold for row in rows if row.gated}
    yield verdict_table(rows, named, thresholds=len(thresholds) > 1)
    yield Line(_method(rows), "faint")
    advised: dict[str, list[str]] = {}
    for row in rows:
        if row.gated and row.advice:
            advised.setdefault(row.advice, []).append(row.name)
    for text, case_names in advised.items():
        cases = ", ".join(dict.fromkeys(case_names))
        yield Line(f"{cases}: {text}" if named else text, "warning", "to settle")


def _method(rows: list[Comparison]) -> str:
    """The note under the verdicts, which says how they were reached."""
    gated = [row for row in rows if row.gated]
    thresholds = sorted({row.threshold for row in gated})
    percents = ", ".join(f"{threshold * 100:g}%" for threshold in thresholds)
    text = f"Threshold {percents}; {', '.join(dict.fromkeys(map(_evidence, gated)))}."
    guards = dict.fromkeys(
        f"; {Figure(row.metric, row.statistic).label} fails past {row.fails_past * 100:g}%"
        for row in rows
        if row.fails_past and not row.gated
    )
    if len(gated) < len(rows):
        text += f" A verdict in brackets is not gated{''.join(guards)}."
    return f"{text} {meanings([row.metric for row in rows]).text}"


def _evidence(row: Comparison) -> str:
    if row.evidence in _EVIDENCE:
        return f"{row.confidence * 100:.4g}% intervals over {row.count} {_EVIDENCE[row.evidence]}"
    return "intervals from assumed noise"
