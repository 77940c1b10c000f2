"""What the report holds, and in what order."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from trtbench.compare.history import by_date
from trtbench.compare.pairing import by_case
from trtbench.report.html.chart import Charts
from trtbench.report.html.layers import (
    MOST_ROWS,
    Sortable,
    change_blocks,
    layer_blocks,
    name_length,
)
from trtbench.report.html.result_charts import interval_chart, sweep_chart, trend_charts
from trtbench.report.html.run_charts import (
    charted_metrics,
    context_chart,
    distribution_chart,
    memory_chart,
    series_chart,
    timeline_chart,
)
from trtbench.report.html.traffic_chart import traffic_chart
from trtbench.report.page import Line, Part, Table
from trtbench.report.sections.overview import grouped_warnings, overview_parts, sweep_lines
from trtbench.report.sections.placements import placement_parts
from trtbench.report.sections.result import (
    broken_checks,
    cases_without_verdict,
    comparison_parts,
    model_change_lines,
)
from trtbench.report.sections.run import run_parts
from trtbench.report.sections.title import context_lines
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Result, Run
from trtbench.units import plural

_MOST_DETAILS = 12
_MOST_TRENDS = 200
_MOST_RUNS = 2000


@dataclass(frozen=True)
class Tiles:
    figures: list[Line]


@dataclass(frozen=True)
class Details:
    title: str
    blocks: "list[Section]"


Section = Part | Sortable | Tiles | Charts | Details


def blocks(result: Result) -> Iterator[Section]:
    runs = result.runs
    alone = len(runs) == 1 and not result.base_runs and not runs[0].is_of_capacity
    if alone:
        yield _headline(runs[0])
    yield from placement_parts(result)
    best = list(sweep_lines(result))
    yield from best
    yield from cases_without_verdict(result)
    checks = list(broken_checks(result))
    facts = [*model_change_lines(result), *context_lines(result)]
    yield from (*checks, *facts)
    warnings = grouped_warnings(result)
    yield from warnings[:8]
    if rest := warnings[8:]:
        yield Details(plural(len(rest), "more warning"), [*rest])
    said = {*checks, *best, *facts}
    if alone:
        body = _run(runs[0], name_length(len(runs[0].layers)))
    else:
        body = _comparison(result) if result.base_runs else _several(result)
    yield from (block for block in body if not (isinstance(block, Line) and block in said))


def _headline(run: Run) -> Tiles:
    keys = charted_metrics(run)
    shown = [*map(Figure, keys), *(Figure(key, "p99") for key in keys[-1:])]
    shown += [
        Figure("tokens_per_s" if run.tokens_per_s else "throughput_per_s"),
        Figure("memory_bytes"),
    ]
    tiles = [Line(f.metric.format(v), label=f.label) for f in shown if (v := f.of(run))]
    if load := run.load:
        rate = Figure("throughput_per_s").metric.format(load.achieved_per_s)
        served = (
            Line(rate, "bad", "Overloaded at") if load.overloaded else Line(rate, label="Served")
        )
        tiles = [served if tile.label == "Throughput" else tile for tile in tiles]
    return Tiles(tiles)


def _run(run: Run, room: int) -> Iterator[Section]:
    yield from run_parts(run)
    for metric in charted_metrics(run):
        series = series_chart(run, metric)
        height = 288 if series and series.below else 190
        spread = distribution_chart({"": run}, metric)
        yield Charts([spread and replace(spread, height=height), series])
    yield Charts([context_chart(run)])
    yield Charts([memory_chart({"": run})])
    yield from layer_blocks(run, room)
    yield Charts([timeline_chart(run)])


def _by_name(runs: Sequence[Run]) -> dict[str, list[Run]]:
    return {name: by_date(own) for name, own in by_case(runs).items()}


def _trends(cases: Iterable[list[Run]]) -> Iterator[Section]:
    histories = [runs for runs in cases if len(runs) > 1]
    each = None if len(histories) <= 4 else 1
    dots = min(4000 // max(len(histories), 1), 100)
    charts = [
        chart
        for runs in histories[:_MOST_TRENDS]
        for chart in itertools.islice(trend_charts(runs, dots), each)
    ]
    if charts:
        yield from (Line("Trend", "heading"), Charts(charts))
        yield from _left_out(_MOST_TRENDS, len(histories), "cases")


def _left_out(shown: int, count: int, nouns: str, which: str = "") -> Iterator[Line]:
    if shown < count:
        text = f"This is given for {shown:,} of the {count:,} {nouns}{which}."
        yield Line(f"{text} -o FILE.json keeps them all.", "faint")


def _affordable(sizes: Sequence[int]) -> tuple[int, int]:
    """How many of these tables of layers to give, and the room that their names then have."""
    totals = list(itertools.accumulate(sizes[:_MOST_DETAILS])) or [0]
    count = max(sum(total <= MOST_ROWS for total in totals), 1)
    return count, name_length(totals[count - 1])


def _sweeps(result: Result, cases: dict[str, list[Run]]) -> Charts:
    """A history holds a sweep once for each job, and the last is drawn."""
    charts = []
    for sweep in {sweep.name: sweep for sweep in result.sweeps}.values():
        runs = [cases[name][-1] for name in sweep.runs if name in cases]
        if not any(run.method.shared_with for run in runs):
            draw = traffic_chart if any(run.load for run in runs) else sweep_chart
            charts.append(draw(sweep, runs))
    return Charts(charts)


def _several(result: Result) -> Iterator[Section]:
    if not result.runs:
        return
    cases = _by_name(result.runs)
    yield _sweeps(result, cases)
    yield from _trends(cases.values())
    yield Line("Runs", "heading")
    listed = by_date(result.runs) if len(cases) < len(result.runs) else result.runs
    for part in overview_parts(result, listed[-_MOST_RUNS:]):
        yield Sortable(part) if isinstance(part, Table) else part
    yield from _left_out(_MOST_RUNS, len(listed), "runs", ", the last ones")
    latest = [runs[-1] for runs in cases.values()]
    latest.sort(key=lambda run: (run.name not in result.best_names, not result.breaks_limits(run)))
    count, room = _affordable([len(run.layers) for run in latest])
    yield Line("Each run in full", "heading")
    yield from (Details(run.name, list(_run(run, room))) for run in latest[:count])
    which = ": the latest of a case, with best settings and broken limits first"
    yield from _left_out(count, len(result.runs), "runs", which)


def _comparison(result: Result) -> Iterator[Section]:
    yield from comparison_parts(replace(result, layer_changes=[]), details=False)
    yield Charts([interval_chart(result.comparisons)])
    base, new = _by_name(result.base_runs), _by_name(result.runs)
    yield _sweeps(result, new)
    names = [name for name in new if name in base]
    stored = {row.name for row in result.comparisons if row.evidence in ("jobs", "assumed-noise")}
    histories = (base[name] + new[name] for name in names if name in stored and base[name][1:])
    yield from _trends(map(by_date, histories))
    failed = {row.name for row in result.comparisons if row.failed}
    names.sort(key=lambda name: name not in failed)
    changes = by_case(result.layer_changes)
    count, room = _affordable([len(changes.get(name, [])) for name in names])
    for name in names[:count]:
        sides = {"base": base[name][-1], "new": new[name][-1]}
        gated = [row.metric for row in result.comparisons if row.name == name and row.gated]
        metrics = dict.fromkeys(gated + charted_metrics(sides["new"]))
        case: list[Section] = [Charts([distribution_chart(sides, m) for m in metrics])]
        if base[name][1:] or new[name][1:]:
            case.append(Line("Samples and memory are those of each side's last run.", "faint"))
        case.append(Charts([memory_chart(sides)]))
        findings = [row for row in result.layer_findings if row.name == name]
        case += change_blocks(changes.get(name, []), findings, room)
        for side, run in sides.items() if len(names) <= 4 else ():
            bare = replace(run, layers=[], layer_profile=None)
            case.append(Details(f"The {side} run", list(_run(bare, room))))
        yield from case if len(names) == 1 else [Details(name, case)]
    yield from _left_out(count, len(names), "cases", ", failed ones first")
