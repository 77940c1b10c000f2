"""A result in Markdown, laid out and cut to size as a pull request's comment."""

import itertools
import math
from collections.abc import Iterator, Sequence

from trtbench.report.formats import markdown
from trtbench.report.page import Line, Part, Table, words
from trtbench.report.sections.overview import grouped_warnings, sweep_lines
from trtbench.report.sections.result import (
    broken_checks,
    cases_without_verdict,
    model_change_lines,
    result_parts,
    verdict_table,
)
from trtbench.report.sections.run import limit_text, output_checks
from trtbench.report.sections.title import context_lines, engines, finding, title
from trtbench.spec.result import Result
from trtbench.units import plural

# GitHub refuses a comment of over "65536 characters". Bytes are safe however it counts those.
MOST_BYTES = 65_000
_MOST_SUMMARY_BYTES = 1_000_000  # it drops the whole of a step summary of over 1 MiB
_FRAME_BYTES = 200  # for a section's tags, and its note of what was cut
_FOLDED_BYTES = 8000  # which the open sections leave, so that short folded ones stay whole

Section = tuple[str, Sequence[Part]]  # one with a title is folded


def render(result: Result, details: bool) -> str:
    most_bytes = math.inf if details else MOST_BYTES
    return _fitted(result, details, most_bytes, "a comment. `--details` gives them all")


def render_summary(result: Result, details: bool) -> str:
    """For a step of a GitHub workflow."""
    if not details:
        return render(result, details)
    why = "a step summary. `-o FILE.md` gives them all"
    return _fitted(result, details, _MOST_SUMMARY_BYTES, why)


def _fitted(result: Result, details: bool, most_bytes: float, why: str) -> str:
    """The open sections get room first, and a long one cannot crowd out a short one."""
    head = markdown.render([Line(title(result), "heading"), finding(result)])
    sections = [
        (title, pieces)
        for title, parts in _sections(result, details)
        if (pieces := list(markdown.pieces(parts, None if details else 2000)))
    ]
    sizes = [[*itertools.accumulate(len(x.encode()) for x in own)] for _, own in sections]
    room = most_bytes - len(head.encode()) - _FRAME_BYTES * len(sections)
    kept = {}
    for folded, spare in ((False, _FOLDED_BYTES), (True, 0)):
        waiting = [i for i, (title, _) in enumerate(sections) if bool(title) == folded]
        for done, i in enumerate(sorted(waiting, key=lambda i: sizes[i][-1])):
            kept[i] = sum(size * (len(waiting) - done) <= room - spare for size in sizes[i])
            room -= sizes[i][kept[i] - 1] if kept[i] else 0
    return head + "".join(_written(*section, kept[i], why) for i, section in enumerate(sections))


def _written(title: str, pieces: list[str], kept: int, why: str) -> str:
    text = "".join(pieces[:kept])
    if cut := len(pieces) - kept:
        count = plural(cut, "more line is", "more lines are")
        text += f"\n*{count} left out to fit {why}.*\n"
    return f"\n<details><summary>{title}</summary>\n{text}\n</details>\n" if title else text


def _sections(result: Result, details: bool) -> Iterator[Section]:
    is_gate = result.is_suite or bool(result.base_runs)
    rows = [x for x in result.comparisons if x.gated and x.verdict in ("regressed", "inconclusive")]
    rows.sort(key=lambda x: (not x.failed, x.verdict != "regressed", -abs(x.ratio - 1)))
    broken = [*broken_checks(result), *sweep_lines(result)]
    faults = [x for x in broken if isinstance(x, Line) and x.tone == "bad"]
    outputs = {x for run in result.runs for x in output_checks(run, f"{run.name}: ")}
    lacking = list(cases_without_verdict(result))
    lines = [
        list(model_change_lines(result)),
        [x for x in faults if x not in outputs],
        [x for x in faults if x in outputs],
        [x for x in lacking if x.tone == "bad"],
        [x for x in lacking if x.tone != "bad"],
        list(context_lines(result)),
    ]
    warnings = grouped_warnings(result)
    said = {*itertools.chain(*lines), *warnings}
    rest = [
        part
        for part in result_parts(result, details, brief=False)
        if not (isinstance(part, Line) and (part in said or part.text == result.conclusion))
    ]
    yield "", [verdict_table(rows, named=True, thresholds=True)]
    yield from (("", own) for own in lines)
    if not is_gate:
        yield from (("", rest), ("", warnings))
        return
    yield from (("All results", rest), ("Limits", [_limits(result)]))
    yield from (("Engines", [_engines(result)]), ("Warnings", warnings))


def _limits(result: Result) -> Table:
    rows = [[run.name, limit_text(x, run)] for run in result.runs for x in run.limits]
    return Table(words("Case", "Limit"), rows)


def _engines(result: Result) -> Table:
    files = dict.fromkeys(
        (side * bool(result.base_runs), file.path or "", (file.sha256 or "")[:12])
        for side, runs in (("new", result.runs), ("base", result.base_runs))
        for run in runs
        for file in engines(run)
    )
    return Table(words("Side", "File", "SHA-256"), list(files)).without_empty_columns()
