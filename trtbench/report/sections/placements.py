"""Where a result's cases ran, and how they did on each kind of GPU."""

from collections.abc import Iterator

from trtbench.compare.conclusion import gravest
from trtbench.compare.pairing import by_case
from trtbench.report.page import GAP, VERDICT_TONES, Line, Part, Table, Tone, words
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Comparison, Result, Run
from trtbench.units import format_change, format_ms, plural

_GRAVITY: tuple[Tone, ...] = ("bad", "warning", "good", "plain")


def placement_parts(result: Result) -> list[Part]:
    parts = [*_machines(result.runs)]
    return [*parts, _table(result), GAP] if result.placements else parts


def _machines(runs: list[Run]) -> Iterator[Part]:
    hosts = {run.environment.host for run in runs} - {None}
    cards = {run.environment.gpu_uuid for run in runs} - {None}
    if len(hosts) > 1 or len(cards) > 1:
        cards |= {rank.gpu_uuid for run in runs for rank in run.ranks if rank.gpu_uuid}
        counts = (plural(len(own), noun) for own, noun in ((cards, "GPU"), (hosts, "host")) if own)
        yield Line(f"Measured on {' on '.join(counts)}.", "faint")


def _table(result: Result) -> Table:
    runs, gated = by_case(result.runs), by_case(row for row in result.comparisons if row.gated)
    endings = {case.name: (case.failed, "not judged") for case in result.unjudged}
    for failure in result.failures:
        endings[failure.name] = (True, "failed") if failure.exit_code else (False, "not judged")
    cells: dict[str, dict[str, Line]] = {}
    for each in result.placements:
        facts = [*_facts(result, runs[each.name][-1], gated)] if each.name in runs else []
        if each.name in endings:
            failed, text = endings[each.name]
            facts.append(Line(text, "bad" if failed else "warning"))
        facts = facts or [Line("no result", "warning")]
        tone = min(facts, key=lambda fact: _GRAVITY.index(fact.tone)).tone
        cell = Line(", ".join(fact.text for fact in facts), tone)
        cells.setdefault(each.case, {})[each.gpu_kind] = cell
    kinds = list(dict.fromkeys(each.gpu_kind for each in result.placements))
    rows = [[case, *(own.get(kind, "") for kind in kinds)] for case, own in cells.items()]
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
    if not all(check.passed for check in run.output_checks):
        yield Line("wrong output", "bad")
