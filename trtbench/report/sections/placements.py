"""Where a result's cases ran, and how they did on each kind of GPU."""

from collections.abc import Iterator

from trtbench.compare.conclusion import gravest
from trtbench.compare.pairing import by_case
from trtbench.report.page import GAP, VERDICT_TONES, Line, Part, Table, Tone, words
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Comparison, Result, Run
from trtbench.units import format_change, format_ms, plural

_GRAVITY: tuple[Tone, ...] = ("bad", "warning", "good", "plain")  # gravest first


def placement_parts(result: Result) -> list[Part]:
    parts = [*_machines(result.runs)]
    return [*parts, _table(result), GAP] if result.placements else parts


def _machines(runs: list[Run]) -> Iterator[Part]:
    hosts = {run.environment.host for run in runs} - {None}
    gpus = {run.environment.gpu_uuid for run in runs} - {None}
    if len(hosts) > 1 or len(gpus) > 1:
        for run in runs:
            gpus |= {rank.gpu_uuid for rank in run.ranks if rank.gpu_uuid}
        counts = {"GPU": len(gpus), "host": len(hosts)}
        text = " on ".join(plural(count, noun) for noun, count in counts.items() if count)
        yield Line(f"Measured on {text}.", "faint")


def _table(result: Result) -> Table:
    """A row for each case, and a column for each kind of GPU."""
    runs = by_case(result.runs)
    gated = by_case(row for row in result.comparisons if row.gated)
    endings = {}  # of the cases that have no verdict
    for case in result.unjudged:
        endings[case.name] = Line("not judged", "bad" if case.failed else "warning")
    for failure in result.failures:
        ending = Line("failed", "bad") if failure.exit_code else Line("not judged", "warning")
        endings[failure.name] = ending
    cells: dict[str, dict[str, Line]] = {}
    for placement in result.placements:
        facts: list[Line] = []
        if placement.name in runs:
            facts += _facts(result, runs[placement.name][-1], gated)
        if placement.name in endings:
            facts.append(endings[placement.name])
        facts = facts or [Line("no result", "warning")]
        tone = min(facts, key=lambda fact: _GRAVITY.index(fact.tone)).tone
        cell = Line(", ".join(fact.text for fact in facts), tone)
        cells.setdefault(placement.case, {})[placement.gpu_kind] = cell
    kinds = list(dict.fromkeys(placement.gpu_kind for placement in result.placements))
    rows = []
    for name, by_kind in cells.items():
        rows.append([name, *(by_kind.get(kind, "") for kind in kinds)])
    return Table(words("Case", *kinds), rows)


def _facts(result: Result, run: Run, gated: dict[str, list[Comparison]]) -> Iterator[Line]:
    if ms := run.median(run.main_metric or ""):
        yield Line(format_ms(ms))
    if run.name in gated:
        row = gravest(gated[run.name])
        text = f"{format_change(row.ratio, row.interval)[0]}% {row.verdict}"
        if row.metric != run.main_metric or row.statistic not in ("median", "mean"):
            text += f" ({Figure(row.metric, row.statistic).label})"
        yield Line(text, "bad" if row.failed else VERDICT_TONES[row.verdict])
    if result.breaks_limits(run):
        yield Line("limit not measured" if result.lacks_a_figure(run) else "broke a limit", "bad")
    if failed := [check for check in run.output_checks if not check.passed]:
        is_inexact = all(check.only_tolerance for check in failed)
        yield Line("outside the tolerance" if is_inexact else "wrong output", "bad")
    if not all(metric.passed for metric in run.accuracy):
        yield Line("missed its accuracy", "bad")
