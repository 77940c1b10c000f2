"""Several runs side by side: their table, the best of each sweep, and their warnings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timezone

from trtbench.compare import history
from trtbench.report.page import GAP, Line, Part, Table, figures, warning_lines, words
from trtbench.spec import metrics
from trtbench.spec.flags import SWEPT
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Result, Run, Sweep
from trtbench.spec.warnings import Notice
from trtbench.units import format_ms, format_number, plural

from .cells import bytes_cell, figure, limit_state, number_cell
from .run import meanings, metric_title, setting_parts
from .stages import token_table
from .traffic import bucket_table, choice_lines, traffic_table

_MOST_SETTINGS = 4


def overview_parts(result: Result, runs: Sequence[Run]) -> Iterator[Part]:
    """A row for each run. Runs that share a name are a history, and are told apart by date."""
    cases = {run.name for run in runs}
    dated = len(cases) < len(runs)
    prefix = ""  # the model's name, where every row would start with it
    if len(result.sweeps) == 1 and cases <= set(result.sweeps[0].runs):
        prefix = f"{result.sweeps[0].name} "
        yield Line(result.sweeps[0].name, "strong")
    elif dated and len(cases) == 1:
        prefix = runs[0].name
        yield Line(prefix, "strong")
    yield from setting_lines(runs, result.sweeps)

    def label(run: Run) -> str:
        date = date_text(run) if dated else ""
        return f"{run.name.removeprefix(prefix)} {date}".strip()

    if closed_loop := [run for run in runs if not run.load and not run.generation]:
        yield from _closed_loop_table(result, closed_loop, prefix, dated)
    if generating := [run for run in runs if run.generation and not run.load]:
        yield from token_table(result, generating, list(map(label, generating)))
    if serving := [run for run in runs if run.load]:
        yield from traffic_table(result, serving, list(map(label, serving)))
    for run in serving:
        if run.load and run.name in result.best_names:
            yield from bucket_table(run.load)
    yield from sweep_lines(result)


def _closed_loop_table(result: Result, runs: Sequence[Run], prefix: str, dated: bool) -> Iterator[Part]:
    measured: list[str] = []
    for run in runs:
        measured += run.metrics
    shown = _overview_figures(runs, measured)
    rows = []
    for run in runs:
        joules = run.energy_per_inference_j or 0
        rows.append([
            run.name.removeprefix(prefix),
            date_text(run) if dated else "",
            *(figure(column.of(run)) for column in shown),
            number_cell(run.throughput_per_s),
            number_cell(run.samples_per_s),
            bytes_cell(run.total_memory_bytes),
            number_cell(joules * 1e3 / (run.mean_batch or 1), 3),
            limit_state(result, run),
        ])  # fmt: skip
    columns = words("Run") + figures("Date")
    for column in shown:
        columns += figures(metric_title(column.metric) if column.statistic == "median" else "p99")
    columns += figures("infer/s", "samples/s", "Memory", "mJ") + words("Limit")
    yield Table(columns, rows).without_empty_columns()
    keys = [column.key for column in shown if column.key in measured]
    note = f"Medians in ms. {meanings(keys).text}"
    if any(run.energy_per_inference_j for run in runs):
        note += " mJ: for each sample."
    yield Line(note, "faint")


def _overview_figures(runs: Sequence[Run], measured: Sequence[str]) -> list[Figure]:
    """The best GPU time that all the runs have, a latency, and every metric of another kind."""
    main = _best_key([key for key in metrics.MAIN if key not in metrics.LATENCIES], runs)
    latency = _best_key(metrics.LATENCIES, runs)
    others = [
        Figure(metric.key, "median")
        for metric in metrics.in_order(measured)
        if not metric.part and metric.key not in (*metrics.MAIN, *metrics.LATENCIES)
    ]
    return [Figure(main, "median"), Figure(latency, "median"), Figure(latency, "p99"), *others]


def _best_key(keys: Sequence[str], runs: Sequence[Run]) -> str:
    """The first of `keys` that all the runs have, or else the first that any has."""
    for quantifier in (all, any):
        for key in keys:
            if quantifier(key in run.metrics for run in runs):
                return key
    return keys[0]


def date_text(run: Run) -> str:
    date = history.date_of(run)
    if date and 1 < date.year < 9999:
        return f"{date.astimezone(timezone.utc):%Y-%m-%d %H:%M}"
    return "undated"


def setting_lines(runs: Sequence[Run], sweeps: Sequence[Sweep]) -> Iterator[Line]:
    """What all the runs' settings share, then what is left of each, with the runs that have it.

    A sweep's cases are named after what sets them apart, so that is not said again.
    """
    settings_by_run = [setting_parts(run) for run in runs]
    common = list(settings_by_run[0].values()) if runs else []
    for settings in settings_by_run:
        common = [text for text in common if text in settings.values()]
    if common:
        yield Line(", ".join(common), "faint")

    swept: set[str] = set()
    for sweep in sweeps:
        swept.update(sweep.runs)
    owners: defaultdict[str, list[Run]] = defaultdict(list)
    for run, settings in zip(runs, settings_by_run, strict=True):
        in_name = ["together"]
        if run.name in swept:
            in_name += [flag.field for flag in SWEPT if run.settings.get(flag.field) is not None]
        rest = [text for key, text in settings.items() if text not in common and key not in in_name]
        if rest:
            owners[", ".join(rest)].append(run)
    cases = Counter(run.name for run in runs)

    def label(run: Run) -> str:
        if cases[run.name] == 1:
            return run.name
        return date_text(run) if len(cases) == 1 else f"{run.name} {date_text(run)}"

    for text, group in list(owners.items())[:_MOST_SETTINGS]:
        yield Line(f"{name_list(map(label, group))}: {text}", "faint")
    hidden = len(owners) - _MOST_SETTINGS
    if hidden > 0:
        yield Line(f"--details shows {plural(hidden, 'more setting')}.", "faint")


def sweep_lines(result: Result) -> Iterator[Line]:
    """The best run of each sweep, or that none keeps the limits."""
    by_name = {run.name: run for run in result.runs}
    for sweep in result.sweeps:
        runs = [by_name[name] for name in sweep.runs if name in by_name]
        best = by_name.get(sweep.best or "")
        first = by_name.get(next(iter(sweep.runs), ""))
        if first and first.is_of_capacity:  # its conclusion says the rest
            if best and best.load:
                yield _capacity_note(sweep, best)
                yield from choice_lines(best.load)
        elif best and best.load:
            held = format_number(best.load.offered_per_s or best.load.achieved_per_s)
            text = f"{best.name} holds {held} requests/s within the limits"
            if p99 := best.metrics["request_ms"].p99:
                text += f", with p99 at {format_ms(p99)}"
            yield Line(text, "good", "Best")
        elif best:
            unit, rate = metrics.rate_of(runs or [best])
            text = f"{best.name}, with {format_number(rate(best) or 0)} {unit} within the limits"
            yield Line(text, "good", "Best")
            yield Line(
                "That assumes that full batches are always waiting. For requests that arrive one "
                "by one, use `trtbench capacity`.",
                "faint",
            )
        elif not sweep.strict and any(run.limits for run in runs):
            yield Line(f"No setting of {sweep.name} keeps within the limits.", "bad", "FAILED")


def _capacity_note(sweep: Sweep, best: Run) -> Line:
    assert best.load
    length = format_ms(best.load.requests / best.load.achieved_per_s * 1e3)
    text = f"The best was confirmed in a fresh run of {length}"
    if len(sweep.runs) > 1:
        text += ", and the others were not"
    return Line(f"{text}. A server's own overhead comes on top.", "faint")


def grouped_warnings(result: Result) -> list[Part]:
    """Each warning once, with the side and the runs that it is about unless it is about all."""
    all_runs = [("base", run) for run in result.base_runs] + [("new", run) for run in result.runs]
    all_cases = {run.name for _, run in all_runs}
    about: defaultdict[Notice, list[tuple[str, str]]] = defaultdict(list)
    for side, run in all_runs:
        for notice in run.warnings:
            about[notice].append((side, run.name))
    notices = []
    for notice, subjects in about.items():
        sides, cases = zip(*subjects, strict=True)
        scope = []
        if result.base_runs and len(set(sides)) == 1:
            scope.append(sides[0])
        if set(cases) != all_cases:
            scope.append(name_list(cases))
        message = f"{' '.join(scope)}: {notice.message}" if scope else notice.message
        notices.append(Notice(code=notice.code, message=message))
    lines = warning_lines([*notices, *dict.fromkeys(result.warnings)])
    return [GAP, *lines] if lines and len(all_runs) > 1 else lines


def name_list(names: Iterable[str], most: int = 3) -> str:
    """As in `a, b, c and 2 more`, with no repeats."""
    distinct = list(dict.fromkeys(names))
    text = ", ".join(distinct[:most])
    if len(distinct) > most:
        text += f" and {len(distinct) - most:,} more"
    return text
