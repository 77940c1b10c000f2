"""What `tune` found."""

from collections.abc import Iterator

from trtbench.report.page import GAP, Line, Part, Table, Tone, figures, warning_lines, words
from trtbench.spec.result import Result
from trtbench.spec.tuning import GraphGain, Tuning
from trtbench.text import clipped
from trtbench.units import format_change, plural

from .run import accuracy_lines, run_parts

_TONES: dict[str, Tone] = {"chosen": "good", "inaccurate": "bad", "failed": "warning"}
_LONGEST_REASON = 160


def tuning_parts(result: Result, tuning: Tuning, details: bool) -> Iterator[Part]:
    """All that follows the conclusion."""
    for candidate in result.candidates:
        if candidate.outcome == "chosen" and candidate.command:
            yield Line(candidate.command, "command")
    yield from (Line(caveat, "warning") for caveat in tuning.caveats)
    rows: list[list[str | Line]] = []
    for candidate in result.candidates:
        time = "" if candidate.ratio is None else f"{candidate.ratio - 1:+.1%}"
        accuracy = "" if candidate.accuracy is None else f"{candidate.accuracy:.6g}"
        reason = candidate.reason if details else clipped(candidate.reason, _LONGEST_REASON)
        outcome = Line(f"{candidate.outcome}: {reason}", _TONES.get(candidate.outcome, "plain"))
        rows.append([candidate.name, time, accuracy, outcome])
    metric = tuning.metric.rpartition(":")[2]
    columns = words("Candidate") + figures("time", metric) + words("outcome")
    yield from (GAP, Table(columns, rows).without_empty_columns())
    if any(candidate.ratio for candidate in result.candidates):
        yield Line(f"Time is against {tuning.start}. Only finalists meet held-out samples.", "faint")
    yield GAP
    for run in result.runs:
        yield from run_parts(run) if details else accuracy_lines(run)
    if tuning.graph:
        yield Line(_graph_sentence(tuning.graph))
    yield from warning_lines(result.warnings)
    if tuning.files:
        yield Line(f"Wrote {' and '.join(tuning.files)}.")
    yield Line(f"It took {tuning.seconds:.0f} s and {plural(tuning.builds, 'build')}.", "faint")


def _graph_sentence(graph: GraphGain) -> str:
    change, low, high = format_change(graph.ratio, graph.interval)
    advice = "so launch it from one" if graph.interval[1] < 0.98 else "which is no sure gain"
    return (
        f"Apart from that, a CUDA graph changes its latency by {change}% ({low} to {high}%), "
        f"{advice}. That is up to your program, and no part of the engine."
    )
