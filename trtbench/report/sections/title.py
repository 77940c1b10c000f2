"""What a result is, what it found, and where it comes from."""

from collections.abc import Iterable, Iterator, Sequence

from trtbench.compare.conclusion import conclude
from trtbench.compare.history import by_date
from trtbench.compare.pairing import by_case
from trtbench.report.page import Line, Tone
from trtbench.report.sections.headline import headline
from trtbench.report.sections.overview import date_text, name_list, sweep_lines
from trtbench.report.sections.run import setting_parts
from trtbench.spec import gate, metrics
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Engine, Result, Run
from trtbench.text import clipped
from trtbench.units import format_ms, format_number, plural


def title(result: Result) -> str:
    """It ends with the outcome, if anything was judged."""
    cases = by_case(result.runs)
    if len(cases) < len(result.runs) and not result.base_runs:
        return clipped(f"History of {name_list(cases)} in {len(result.runs):,} runs", 200)
    subject, outcome = clipped(_subject(result), 200), gate.outcome(result)
    return f"{subject}: {outcome}" if outcome else subject


def _subject(result: Result) -> str:
    runs, cases = result.runs, by_case(result.runs)
    names = [*cases, *(failure.name for failure in result.failures)]
    if result.is_suite:
        return f"Suite of {plural(len(set(names)), 'case')}"
    if result.base_runs:
        new, base = (
            name_list(x.engine.path or "" for x in own) for own in (runs, result.base_runs)
        )
        if len(runs) == len(result.base_runs) == 1 and new and base and new != base:
            return f"Comparison of {new} with {base}"
        return f"Comparison of {name_list(names)} with the base"
    if result.sweeps and {name for x in result.sweeps for name in x.runs} >= cases.keys():
        models = name_list(sweep.name for sweep in result.sweeps)
        if any(run.is_of_capacity for run in runs):
            return f"Capacity of {models}"
        return f"Sweep of {models} in {plural(len(runs), 'run')}"
    if len(names) != 1 or not runs:
        return f"Runs of {name_list(names) or 'no case'}"
    kind = "Pipeline" if runs[0].stages else "Generation by" if runs[0].generation else "Run of"
    return f"{kind} {names[0]}" + " under traffic" * bool(runs[0].load)


def finding(result: Result) -> Line:
    """One or two sentences."""
    text = result.conclusion or f"{conclude(result) or ''} {_summary(result)}".strip()
    verdicts = {row.verdict for row in result.comparisons if row.gated and not row.failed}
    if "regressed" in verdicts and not result.exit_code:
        text += " --fail-on never lets that pass."
    doubtful = verdicts & {"regressed", "inconclusive"} or result.unjudged or result.failures
    tone: Tone = "bad" if result.exit_code else "warning" if doubtful else "strong"
    return Line(clipped(text, 2000), tone)


def _summary(result: Result) -> str:
    runs, cases = result.runs, by_case(result.runs)
    if len(runs) < 2:
        return headline(runs[0]) if runs else "Nothing was measured."
    if len(cases) < len(runs):
        return _drift(map(by_date, cases.values()))
    if best := [x.text for x in sweep_lines(result) if isinstance(x, Line) and x.label == "Best"]:
        return f"Best: {'; '.join(best)}."
    if served := [(ms, run.name) for run in runs if (ms := run.median("request_ms"))]:
        (low, first), (high, last) = min(served), max(served)
        text = (
            f"A median request takes from {format_ms(low)} ({first}) to {format_ms(high)} ({last})"
        )
        overloaded = sum(run.overloaded for run in runs)
        return text + f", with {plural(overloaded, 'run')} overloaded" * bool(overloaded) + "."
    unit, rate = metrics.rate_of(runs)
    rates = sorted((value, run.name) for run in runs if (value := rate(run)))
    if len(rates) < 2:
        return f"{len(runs):,} runs were read."
    (low, first), (high, last) = rates[0], rates[-1]
    return f"From {format_number(low)} {unit} ({first}) to {format_number(high)} ({last})."


def _drift(cases: Iterable[Sequence[Run]]) -> str:
    """The largest change from a case's first run to its last, which is no verdict."""
    moves = [
        (abs(new / old - 1), runs[0].name, key, old, new)
        for runs in cases
        if runs[1:] and (key := runs[-1].main_metric)
        if (old := runs[0].median(key)) and (new := runs[-1].median(key))
    ]
    if not moves:
        return "The first and the last runs have no time in common."
    _, name, key, old, new = max(moves)
    most = ", which is the largest change" * (len(moves) > 1)
    change = f"{format_ms(old)} at first to {format_ms(new)} at last ({new / old - 1:+.1%})"
    return f"{name}'s {metrics.metric(key).noun} went from {change}{most}."


def context_lines(result: Result) -> Iterator[Line]:
    runs = result.runs
    places = (map(setting_parts(run).get, ("device", "runtime")) for run in runs)
    files = (file.path for run in (*runs, *result.base_runs) for file in engines(run))
    limits = dict.fromkeys(
        f"{Figure(row.metric, row.statistic).label} within {share * 100:g}% of base"
        for row in result.comparisons
        if (share := row.threshold if row.gated else row.fails_past) is not None
    ) | dict.fromkeys(
        f"{Figure(x.metric, x.statistic).label} at "
        f"{'least' if metric.better == 'higher' else 'most'} {metric.format(x.bound)}"
        for run in runs
        for x in run.limits
        if (metric := metrics.metric(x.metric))
    )
    yield from origin_lines(result)
    for label, text in {
        "Device": name_list(" with ".join(filter(None, place)) for place in places),
        "Engines": name_list(filter(None, files), 8),
        "Limits": name_list(limits, 8),
    }.items():
        yield from [Line(text, label=label)] if text else ()


def engines(run: Run) -> list[Engine]:
    return [file for file in (run.engine, *(x.engine for x in run.stages)) if file.path]


def origin_lines(result: Result) -> Iterator[Line]:
    """When each side was measured, and at which commit. A live base has none of its own."""
    dates = {run.name: date_text(run) for run in result.runs}
    stored = [x for x in result.base_runs if x.commit or date_text(x) != dates.get(x.name)]
    for label, runs in (("Measured", result.runs), ("Baseline", stored)):
        days = sorted(set(map(date_text, runs)) - {"undated"})
        zone = " UTC" * all(run.method.tool == "trtbench" for run in runs)  # a log names none
        when = " to ".join(dict.fromkeys([days[0], days[-1]])) + zone if days else ""
        commits = name_list(commit_text(run) for run in reversed(runs) if run.commit)
        if text := ", ".join(filter(None, [when, commits and f"commit {commits}"])):
            yield Line(text, label=label)


def commit_text(run: Run) -> str:
    return (run.commit or "")[:10] + (f" on {run.branch}" if run.branch else "")
