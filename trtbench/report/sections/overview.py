"""Several runs side by side: their table, the best of each sweep, and their warnings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timezone

from trtbench.compare import history
from trtbench.report.page import GAP, Line, Part, Table, figures, warning_lines, words
from trtbench.report.sections.cells import figure, limit_state
from trtbench.report.sections.run import meanings, metric_title, setting_parts
from trtbench.report.sections.stages import token_table
from trtbench.report.sections.traffic import traffic_table
from trtbench.spec import metrics
from trtbench.spec.flags import SWEPT
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Result, Run, Sweep
from trtbench.spec.warnings import Notice
from trtbench.units import format_bytes, format_ms, format_number, plural

_MOST_SETTINGS = 4


def overview_parts(result: Result, runs: Sequence[Run]) -> Iterator[Part]:
    """A row for each run. Runs that share a name are a history, and are told apart by date."""
    dated = len({run.name for run in runs}) < len(runs)
    alone = len({run.name for run in runs}) == 1
    shared = ""  # the model's name, where every row would start with it
    if len(result.sweeps) == 1 and {run.name for run in runs} <= set(result.sweeps[0].runs):
        shared = f"{result.sweeps[0].name} "
        yield Line(result.sweeps[0].name, "strong")
    elif dated and alone:
        shared = runs[0].name
        yield Line(shared, "strong")
    yield from setting_lines(runs, result.sweeps)
    if closed := [run for run in runs if not run.load and not run.generation]:
        yield from _closed_loop_table(result, closed, shared, dated)
    generating = [run for run in runs if run.generation and not run.load]
    for table, own in ((token_table, generating), (traffic_table, [x for x in runs if x.load])):
        labels = (f"{x.name.removeprefix(shared)} {date_text(x) if dated else ''}" for x in own)
        yield from table(result, own, [label.strip() for label in labels]) if own else ()
    yield from sweep_lines(result)


def _closed_loop_table(
    result: Result, runs: Sequence[Run], shared: str, dated: bool
) -> Iterator[Part]:
    shown, rows = _overview_figures(runs), []
    for run in runs:
        memory, joules = run.total_memory_bytes, run.energy_per_inference_j
        name = run.name.removeprefix(shared)
        rows.append([
            name,
            date_text(run) if dated else "",
            *(figure(each.of(run)) for each in shown),
            format_number(run.throughput_per_s) if run.throughput_per_s else "",
            format_number(run.samples_per_s) if run.samples_per_s else "",
            format_bytes(memory) if memory else "",
            format_number(joules * 1e3 / (run.batch or 1), 3) if joules else "",
            limit_state(result, run),
        ])  # fmt: skip
    titles = (metric_title(each.metric) if each.statistic == "median" else "p99" for each in shown)
    columns = (
        words("Run")
        + figures("Date", *titles, "infer/s", "samples/s", "Memory", "mJ")
        + words("Limit")
    )
    yield Table(columns, rows).without_empty_columns()
    keys = [each.key for each in shown if any(each.key in run.metrics for run in runs)]
    metered = " mJ: for each sample." * any(run.energy_per_inference_j for run in runs)
    yield Line(f"Medians in ms. {meanings(keys).text}{metered}", "faint")


def _overview_figures(runs: Sequence[Run]) -> list[Figure]:
    """The best GPU time that all the runs have, a latency, and every metric of another kind."""

    def best(keys: Sequence[str]) -> str:
        ranked = [
            key for have in (all, any) for key in keys if have(key in r.metrics for r in runs)
        ]
        return [*ranked, *keys][0]

    main, latency = (
        best([k for k in metrics.MAIN if k not in metrics.LATENCIES]),
        best(metrics.LATENCIES),
    )
    others = [
        Figure(each.key, "median")
        for each in metrics.in_order(key for run in runs for key in run.metrics)
        if not each.part and each.key not in (*metrics.MAIN, *metrics.LATENCIES)
    ]
    return [Figure(main, "median"), Figure(latency, "median"), Figure(latency, "p99"), *others]


def date_text(run: Run) -> str:
    date = history.date_of(run)
    return (
        f"{date.astimezone(timezone.utc):%Y-%m-%d %H:%M}"
        if date and 1 < date.year < 9999
        else "undated"
    )


def setting_lines(runs: Sequence[Run], sweeps: Sequence[Sweep]) -> Iterator[Line]:
    """What all the runs' settings share, then what is left of each, with the runs that have it.

    A sweep's cases are named after what sets them apart, so that is not said again.
    """
    each = [setting_parts(run) for run in runs]
    common = [p for p in each[0].values() if all(p in own.values() for own in each)] if runs else []
    if common:
        yield Line(", ".join(common), "faint")
    swept = {name for sweep in sweeps for name in sweep.runs}
    owners: defaultdict[str, list[Run]] = defaultdict(list)
    for run, parts in zip(runs, each, strict=True):
        named = ["together"] + [
            flag.field
            for flag in SWEPT
            if run.name in swept and run.settings.get(flag.field) is not None
        ]
        if rest := ", ".join(
            p for name, p in parts.items() if p not in common and name not in named
        ):
            owners[rest].append(run)
    cases = Counter(run.name for run in runs)

    def label(run: Run) -> str:
        if cases[run.name] == 1:
            return run.name
        return date_text(run) if len(cases) == 1 else f"{run.name} {date_text(run)}"

    for rest, own in list(owners.items())[:_MOST_SETTINGS]:
        yield Line(f"{name_list([label(run) for run in own])}: {rest}", "faint")
    if (more := len(owners) - _MOST_SETTINGS) > 0:
        yield Line(f"--details shows {plural(more, 'more setting')}.", "faint")


def sweep_lines(result: Result) -> Iterator[Part]:
    by_name = {run.name: run for run in result.runs}
    for sweep in result.sweeps:
        best = by_name.get(sweep.best or "")
        first = by_name.get(next(iter(sweep.runs), ""))
        if first and first.is_of_capacity:  # its conclusion says the rest
            yield from _capacity_notes(sweep, best) if best else ()
        elif best and best.load:
            rate_per_s, request = best.load.achieved_per_s, best.metrics["request_ms"]
            tail = f", with p99 at {format_ms(request.p99)}" if request.p99 else ""
            text = f"{best.name} holds {format_number(best.load.offered_per_s or rate_per_s)}"
            yield Line(f"{text} requests/s within the limits{tail}", "good", "Best")
        elif best:
            unit, rate = metrics.rate_of([by_name[n] for n in sweep.runs if n in by_name] or [best])
            text = f"{best.name}, with {format_number(rate(best) or 0)} {unit} within the limits"
            yield Line(text, "good", "Best")
            yield Line(
                "That assumes that full batches are always waiting. For requests that arrive one "
                "by one, use `trtbench capacity`.",
                "faint",
            )
        elif not sweep.strict and any(by_name[n].limits for n in sweep.runs if n in by_name):
            yield Line(f"No setting of {sweep.name} keeps within the limits.", "bad", "FAILED")


def _capacity_notes(sweep: Sweep, best: Run) -> Iterator[Line]:
    assert best.load
    length = format_ms(best.load.requests / best.load.achieved_per_s * 1e3)
    yield Line(
        f"The best was confirmed in a fresh run of {length}"
        + ", and the others were not" * (len(sweep.runs) > 1)
        + ". A server's own overhead comes on top.",
        "faint",
    )


def grouped_warnings(result: Result) -> list[Part]:
    """Each warning once, with the side and the runs that it is about unless it is about all."""
    every = [("base", run) for run in result.base_runs] + [("new", run) for run in result.runs]
    names = {run.name for _, run in every}
    about: defaultdict[Notice, list[tuple[str, str]]] = defaultdict(list)
    for side, run in every:
        for notice in run.warnings:
            about[notice].append((side, run.name))
    notices = []
    for notice, own in about.items():
        sides, owners = zip(*own, strict=True)
        words = [sides[0]] * (bool(result.base_runs) and len(set(sides)) == 1)
        words += [name_list(owners)] * (set(owners) != names)
        message = f"{' '.join(words)}: {notice.message}" if words else notice.message
        notices.append(Notice(code=notice.code, message=message))
    lines = warning_lines([*notices, *dict.fromkeys(result.warnings)])
    return [GAP, *lines] if lines and len(every) > 1 else lines


def name_list(names: Iterable[str], most: int = 3) -> str:
    own = list(dict.fromkeys(names))
    return ", ".join(own[:most]) + (f" and {len(own) - most:,} more" if own[most:] else "")
