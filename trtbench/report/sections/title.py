"""What a result is, what it found, and where it comes from."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from trtbench.compare.conclusion import conclude
from trtbench.compare.history import by_date
from trtbench.compare.pairing import by_case
from trtbench.report.page import Line, Tone
from trtbench.spec import gate, metrics
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Engine, Result, Run
from trtbench.text import clipped
from trtbench.units import format_ms, format_number, plural

from .headline import headline
from .overview import date_text, name_list, sweep_lines
from .run import setting_parts


def title(result: Result) -> str:
    """What the result is, and its outcome if anything was judged."""
    cases = by_case(result.runs)
    if len(cases) < len(result.runs) and not result.base_runs:
        return clipped(f"History of {name_list(cases)} in {len(result.runs):,} runs", 200)
    subject = clipped(_subject(result), 200)
    outcome = gate.outcome(result)
    return f"{subject}: {outcome}" if outcome else subject


def _subject(result: Result) -> str:
    if result.diagnosis:
        return f"Diagnosis of {result.diagnosis.model}"
    if result.tuning:
        return f"Tuning of {result.tuning.model}"
    runs = result.runs
    cases = by_case(runs)
    names = [*cases, *(failure.name for failure in result.failures)]
    if result.is_suite:
        return f"Suite of {plural(len(set(names)), 'case')}"
    if result.base_runs:
        if len(runs) == len(result.base_runs) == 1:
            new = runs[0].engine.path
            base = result.base_runs[0].engine.path
            if new and base and new != base:
                return f"Comparison of {new} with {base}"
        return f"Comparison of {name_list(names)} with the base"
    swept: set[str] = set()
    for sweep in result.sweeps:
        swept.update(sweep.runs)
    if result.sweeps and swept >= cases.keys():
        models = name_list(sweep.name for sweep in result.sweeps)
        if any(run.is_of_capacity for run in runs):
            return f"Capacity of {models}"
        return f"Sweep of {models} in {plural(len(runs), 'run')}"
    if len(names) != 1 or not runs:
        return f"Runs of {name_list(names) or 'no case'}"
    run = runs[0]
    name = f"{run.name} under traffic" if run.load else run.name
    if run.stages:
        return f"Pipeline {name}"
    return f"Generation by {name}" if run.generation else f"Run of {name}"


def finding(result: Result) -> Line:
    """What the result found, in one or two sentences."""
    text = result.conclusion or f"{conclude(result) or ''} {_summary(result)}".strip()
    verdicts = {row.verdict for row in result.comparisons if row.gated and not row.failed}
    if "regressed" in verdicts and not result.exit_code:
        text += " --fail-on never lets that pass."
    tone: Tone = "strong"
    if result.exit_code:
        tone = "bad"
    elif verdicts & {"regressed", "inconclusive"} or result.unjudged or result.failures:
        tone = "warning"
    return Line(clipped(text, 2000), tone)


def _summary(result: Result) -> str:
    runs = result.runs
    if len(runs) < 2:
        return headline(runs[0]) if runs else "Nothing was measured."
    cases = by_case(runs)
    if len(cases) < len(runs):
        return _drift(map(by_date, cases.values()))
    if best := [line.text for line in sweep_lines(result) if line.label == "Best"]:
        return f"Best: {'; '.join(best)}."
    if waits := _ranked(runs, Figure("request_ms").of):
        low, fastest = waits[0]
        high, slowest = waits[-1]
        text = f"A median request takes from {format_ms(low)} ({fastest})"
        text += f" to {format_ms(high)} ({slowest})"
        if overloaded := sum(run.overloaded for run in runs):
            text += f", with {plural(overloaded, 'run')} overloaded"
        return f"{text}."
    unit, rate = metrics.rate_of(runs)
    rates = _ranked(runs, rate)
    if len(rates) < 2:
        return f"{len(runs):,} runs were read."
    low, slowest = rates[0]
    high, fastest = rates[-1]
    return f"From {format_number(low)} {unit} ({slowest}) to {format_number(high)} ({fastest})."


def _ranked(runs: Sequence[Run], read: Callable[[Run], float | None]) -> list[tuple[float, str]]:
    """The figure and name of each run that has that figure, lowest first."""
    ranked = []
    for run in runs:
        if value := read(run):
            ranked.append((value, run.name))
    return sorted(ranked)


def _drift(cases: Iterable[Sequence[Run]]) -> str:
    """The largest change from a case's first run to its last, which is no verdict."""
    moves = []
    for runs in cases:
        key = runs[-1].main_metric or ""
        old = runs[0].median(key)
        new = runs[-1].median(key)
        if len(runs) > 1 and old and new:
            moves.append((abs(new / old - 1), runs[0].name, key, old, new))
    if not moves:
        return "The first and the last runs have no time in common."
    _, name, key, old, new = max(moves)
    change = f"{format_ms(old)} at first to {format_ms(new)} at last ({new / old - 1:+.1%})"
    if len(moves) > 1:
        change += ", which is the largest change"
    return f"{name}'s {metrics.metric(key).noun} went from {change}."


def context_lines(result: Result) -> Iterator[Line]:
    """When and on what it was measured, which files, and against which limits."""
    yield from origin_lines(result)
    devices = []
    for settings in map(setting_parts, result.runs):
        devices.append(" with ".join(filter(None, map(settings.get, ("device", "runtime")))))
    paths = []
    for run in (*result.runs, *result.base_runs):
        paths += [engine.path or "" for engine in engines(run)]
    texts = {"Device": name_list(devices), "Engines": name_list(paths, 8), "Limits": name_list(_limit_texts(result), 8)}
    yield from (Line(text, label=label) for label, text in texts.items() if text)


def _limit_texts(result: Result) -> Iterator[str]:
    for row in result.comparisons:
        share = row.threshold if row.gated else row.fails_past
        if share is not None:
            yield f"{Figure(row.metric, row.statistic).label} within {share * 100:g}% of base"
    for run in result.runs:
        for limit in run.limits:
            bounded = Figure(limit.metric, limit.statistic)
            side = "at least" if bounded.metric.better == "higher" else "at most"
            yield f"{bounded.label} {side} {bounded.metric.format(limit.bound)}"


def engines(run: Run) -> list[Engine]:
    """The files that it ran: its own, and those of a pipeline's stages."""
    files = [run.engine, *(stage.engine for stage in run.stages)]
    return [file for file in files if file.path]


def origin_lines(result: Result) -> Iterator[Line]:
    """When each side was measured, and at which commit. A live base has none of its own."""
    dates = {run.name: date_text(run) for run in result.runs}
    stored = [run for run in result.base_runs if run.commit or date_text(run) != dates.get(run.name)]
    for label, runs in (("Measured", result.runs), ("Baseline", stored)):
        facts = []
        if days := sorted(set(map(date_text, runs)) - {"undated"}):
            when = f"{days[0]} to {days[-1]}" if len(days) > 1 else days[0]
            if all(run.method.tool == "trtbench" for run in runs):  # a log names no time zone
                when += " UTC"
            facts.append(when)
        if commits := name_list(commit_text(run) for run in reversed(runs) if run.commit):
            facts.append(f"commit {commits}")
        if facts:
            yield Line(", ".join(facts), label=label)


def commit_text(run: Run) -> str:
    return (run.commit or "")[:10] + (f" on {run.branch}" if run.branch else "")
