"""What the report holds, and in what order."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from trtbench.compare.history import by_date
from trtbench.compare.pairing import by_case
from trtbench.report.page import Line, Part, Table
from trtbench.report.sections.diagnosis import debug_lines, diagnosis_parts
from trtbench.report.sections.overview import grouped_warnings, overview_parts, sweep_lines
from trtbench.report.sections.placements import placement_parts
from trtbench.report.sections.result import broken_checks, cases_without_verdict, comparison_parts, model_change_lines
from trtbench.report.sections.run import run_parts
from trtbench.report.sections.title import context_lines
from trtbench.report.sections.tuning import tuning_parts
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Result, Run
from trtbench.units import plural

from .chart import Chart, Charts
from .error_chart import error_chart
from .layers import MOST_ROWS, Sortable, change_blocks, layer_blocks, name_length
from .result_charts import interval_chart, sweep_chart, trend_charts
from .run_charts import charted_metrics, context_chart, distribution_chart, memory_chart, series_chart, timeline_chart
from .traffic_chart import traffic_chart
from .tuning_chart import tuning_chart

_MOST_DETAILS = 12
_MOST_TRENDS = 200
_MOST_RUNS = 2000


@dataclass(frozen=True)
class Tiles:
    """The main figures of a lone run, in large type."""

    figures: list[Line]  # each has a label


@dataclass(frozen=True)
class Details:
    """A part of the page that is folded until the reader opens it."""

    title: str  # shown while it is folded
    blocks: "list[Block]"  # what it holds


Block = Part | Sortable | Tiles | Charts | Details


def blocks(result: Result) -> Iterator[Block]:
    """All that follows the title and the finding. What went wrong comes before the figures."""
    if result.diagnosis:
        yield from diagnosis_parts(result, result.diagnosis, details=True)
        yield Charts([error_chart(result.diagnosis)])
        return
    if result.tuning:
        yield from tuning_parts(result, result.tuning, details=False)
        yield Charts([tuning_chart(result.tuning, result.candidates)])
        yield from context_lines(result)
        for run in result.runs:
            yield Details("The winner's run", list(_run(run, name_length(len(run.layers)))))
        return
    runs = result.runs
    alone = len(runs) == 1 and not result.base_runs and not runs[0].is_of_capacity
    if alone:
        yield _tiles(runs[0])
    yield from placement_parts(result)
    best = list(sweep_lines(result))
    yield from best
    yield from cases_without_verdict(result)
    facts = [*broken_checks(result), *model_change_lines(result), *context_lines(result)]
    yield from facts
    yield from debug_lines(result)
    warnings = grouped_warnings(result)
    yield from warnings[:8]
    if rest := warnings[8:]:
        yield Details(plural(len(rest), "more warning"), [*rest])
    if alone:
        body = _run(runs[0], name_length(len(runs[0].layers)))
    elif result.base_runs:
        body = _comparison(result)
    else:
        body = _several(result)
    already_given = {*best, *facts}
    yield from (block for block in body if not (isinstance(block, Line) and block in already_given))


def _tiles(run: Run) -> Tiles:
    keys = charted_metrics(run)
    shown = list(map(Figure, keys))
    if keys:
        shown.append(Figure(keys[-1], "p99"))
    shown.append(Figure("tokens_per_s" if run.tokens_per_s else "throughput_per_s"))
    shown.append(Figure("memory_bytes"))
    tiles = []
    for figure in shown:
        value = figure.of(run)
        if not value:
            continue
        if run.load and figure.key == "throughput_per_s":
            rate = figure.metric.format(run.load.achieved_per_s)
            if run.overloaded:
                tiles.append(Line(rate, "bad", "Overloaded at"))
            else:
                tiles.append(Line(rate, label="Served"))
        else:
            tiles.append(Line(figure.metric.format(value), label=figure.label))
    return Tiles(tiles)


def _run(run: Run, longest_name: int) -> Iterator[Block]:
    yield from run_parts(run)
    for metric in charted_metrics(run):
        series = series_chart(run, metric)
        distribution = distribution_chart({"": run}, metric)
        if distribution and series and series.below:
            distribution.height = 288  # as tall as the two plots beside it
        yield Charts([distribution, series])
    yield Charts([context_chart(run)])
    yield Charts([memory_chart({"": run})])
    yield from layer_blocks(run, longest_name)
    yield Charts([timeline_chart(run)])


def _by_name(runs: Sequence[Run]) -> dict[str, list[Run]]:
    return {name: by_date(history) for name, history in by_case(runs).items()}


def _trends(cases: Iterable[list[Run]]) -> Iterator[Block]:
    histories = [runs for runs in cases if len(runs) > 1]
    most_charts = None if len(histories) <= 4 else 1  # for each case
    most_dots = min(4000 // max(len(histories), 1), 100)
    charts: list[Chart] = []
    for runs in histories[:_MOST_TRENDS]:
        charts += itertools.islice(trend_charts(runs, most_dots), most_charts)
    if charts:
        yield from (Line("Trend", "heading"), Charts(charts))
        yield from _left_out(_MOST_TRENDS, len(histories), "cases")


def _left_out(shown: int, count: int, nouns: str, which: str = "") -> Iterator[Line]:
    if shown < count:
        text = f"This is given for {shown:,} of the {count:,} {nouns}{which}."
        yield Line(f"{text} -o FILE.json keeps them all.", "faint")


def _affordable(sizes: Sequence[int]) -> tuple[int, int]:
    """How many of these tables of layers to give, and how long their names may then be."""
    totals = list(itertools.accumulate(sizes[:_MOST_DETAILS])) or [0]
    count = max(sum(total <= MOST_ROWS for total in totals), 1)
    return count, name_length(totals[count - 1])


def _sweeps(result: Result, cases: dict[str, list[Run]]) -> Charts:
    """A chart for each sweep. A history holds a sweep once for each job, and the last is drawn."""
    charts = []
    for sweep in {sweep.name: sweep for sweep in result.sweeps}.values():
        runs = [cases[name][-1] for name in sweep.runs if name in cases]
        if not any(run.method.shared_with for run in runs):
            draw = traffic_chart if any(run.load for run in runs) else sweep_chart
            charts.append(draw(sweep, runs))
    return Charts(charts)


def _several(result: Result) -> Iterator[Block]:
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
    count, longest_name = _affordable([len(run.layers) for run in latest])
    yield Line("Each run in full", "heading")
    yield from (Details(run.name, list(_run(run, longest_name))) for run in latest[:count])
    which = ": the latest of a case, with best settings and broken limits first"
    yield from _left_out(count, len(result.runs), "runs", which)


def _comparison(result: Result) -> Iterator[Block]:
    yield from comparison_parts(replace(result, layer_changes=[]), details=False)
    yield Charts([interval_chart(result.comparisons)])
    base = _by_name(result.base_runs)
    new = _by_name(result.runs)
    yield _sweeps(result, new)
    names = [name for name in new if name in base]
    stored = {row.name for row in result.comparisons if row.evidence in ("jobs", "assumed-noise")}
    with_history = [name for name in names if name in stored and len(base[name]) > 1]
    yield from _trends(by_date(base[name] + new[name]) for name in with_history)

    failed = {row.name for row in result.comparisons if row.failed}
    names.sort(key=lambda name: name not in failed)
    changes = by_case(result.layer_changes)
    count, longest_name = _affordable([len(changes.get(name, [])) for name in names])
    for name in names[:count]:
        sides = {"base": base[name][-1], "new": new[name][-1]}
        gated = [row.metric for row in result.comparisons if row.name == name and row.gated]
        keys = dict.fromkeys(gated + charted_metrics(sides["new"]))
        case: list[Block] = [Charts([distribution_chart(sides, key) for key in keys])]
        if len(base[name]) > 1 or len(new[name]) > 1:
            case.append(Line("Samples and memory are those of each side's last run.", "faint"))
        case.append(Charts([memory_chart(sides)]))
        findings = [row for row in result.layer_findings if row.name == name]
        case += change_blocks(changes.get(name, []), findings, longest_name)
        if len(names) <= 4:
            for side, run in sides.items():
                without_layers = replace(run, layers=[], layer_profile=None)
                case.append(Details(f"The {side} run", list(_run(without_layers, longest_name))))
        if len(names) == 1:
            yield from case
        else:
            yield Details(name, case)
    yield from _left_out(count, len(names), "cases", ", failed ones first")
