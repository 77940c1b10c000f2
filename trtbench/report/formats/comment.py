"""A result in Markdown, laid out and cut to size as a pull request's comment."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from trtbench.accuracy import wording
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

from . import markdown

# GitHub refuses a comment of over "65536 characters". Bytes are safe however it counts those.
MOST_BYTES = 65_000
_MOST_SUMMARY_BYTES = 1_000_000  # it drops the whole of a step summary of over 1 MiB
_FRAME_BYTES = 200  # for a section's tags, and its note of what was cut
_FOLDED_BYTES = 8000  # which the open sections leave, so that short folded ones stay whole
_LONGEST_TEXT = 2000  # of one line or cell, without --details


class _Section(NamedTuple):
    """A part of a comment that can be cut short."""

    summary: str  # if it has one, it is folded under that
    pieces: list[str]  # its lines and rows, in Markdown


def render(result: Result, details: bool) -> str:
    most_bytes = math.inf if details else MOST_BYTES
    return _fitted(result, details, most_bytes, "a comment. `--details` gives them all")


def render_summary(result: Result, details: bool) -> str:
    """For a step of a GitHub workflow."""
    if not details:
        return render(result, details)
    limit_name = "a step summary. `-o FILE.md` gives them all"
    return _fitted(result, details, _MOST_SUMMARY_BYTES, limit_name)


def _fitted(result: Result, details: bool, most_bytes: float, limit_name: str) -> str:
    """The comment, cut to `most_bytes`. A note says what was left out to fit `limit_name`."""
    text = markdown.render([Line(title(result), "heading"), finding(result)])
    longest = None if details else _LONGEST_TEXT
    sections = []
    for summary, parts in _contents(result, details):
        pieces = list(markdown.pieces(parts, longest))
        if pieces:
            sections.append(_Section(summary, pieces))
    room = most_bytes - len(text.encode()) - _FRAME_BYTES * len(sections)
    kept = _pieces_that_fit(sections, room)
    for i, section in enumerate(sections):
        text += _written(section, kept[i], limit_name)
    return text


def _pieces_that_fit(sections: list[_Section], room: float) -> dict[int, int]:
    """How many pieces each section keeps, by its index.

    The open sections get room first. The shortest goes first and takes at most an equal share of
    what is left, so a long one cannot crowd out a short one.
    """
    totals = []  # for each section, its bytes up to the end of each piece
    for section in sections:
        totals.append(list(itertools.accumulate(len(piece.encode()) for piece in section.pieces)))
    kept = {}
    for folded, reserved in ((False, _FOLDED_BYTES), (True, 0)):
        waiting = [i for i, section in enumerate(sections) if bool(section.summary) == folded]
        waiting.sort(key=lambda i: totals[i][-1])
        for done, i in enumerate(waiting):
            sharers = len(waiting) - done
            kept[i] = sum(total * sharers <= room - reserved for total in totals[i])
            if kept[i]:
                room -= totals[i][kept[i] - 1]
    return kept


def _written(section: _Section, kept: int, limit_name: str) -> str:
    text = "".join(section.pieces[:kept])
    if kept < len(section.pieces):
        count = plural(len(section.pieces) - kept, "more line is", "more lines are")
        text += f"\n*{count} left out to fit {limit_name}.*\n"
    if section.summary:
        return f"\n<details><summary>{section.summary}</summary>\n{text}\n</details>\n"
    return text


def _contents(result: Result, details: bool) -> list[tuple[str, Sequence[Part]]]:
    """Each section's summary and parts. A suite or a comparison shows only its problems open."""
    if result.tuning:
        _, *after_the_answer = result_parts(result, details)
        return [("", after_the_answer), ("", list(context_lines(result)))]
    opening = _opening_lines(result)
    warnings = grouped_warnings(result)
    already_given = {*itertools.chain(*opening), *warnings}
    rest = []
    for part in result_parts(result, details, brief=False):
        if isinstance(part, Line) and (part in already_given or part.text == result.conclusion):
            continue
        rest.append(part)
    contents: list[tuple[str, Sequence[Part]]] = [("", [_doubtful_verdicts(result)])]
    contents += [("", lines) for lines in opening]
    if not result.is_suite and not result.base_runs:
        return [*contents, ("", rest), ("", warnings)]
    return [
        *contents,
        ("All results", rest),
        ("Limits", [_limits(result)]),
        ("Accuracy", [_accuracy(result)]),
        ("Engines", [_engines(result)]),
        ("Warnings", warnings),
    ]


def _doubtful_verdicts(result: Result) -> Table:
    """The gated figures that regressed or may have, worst first."""
    doubtful = ("regressed", "inconclusive")
    rows = [row for row in result.comparisons if row.gated and row.verdict in doubtful]
    rows.sort(key=lambda row: (not row.failed, row.verdict != "regressed", -abs(row.ratio - 1)))
    return verdict_table(rows, named=True, thresholds=True)


def _opening_lines(result: Result) -> list[list[Line]]:
    """What went wrong, and what was measured. Each kind is a section, and so gets its own room."""
    checks = [*broken_checks(result), *sweep_lines(result)]
    faults = [line for line in checks if line.tone == "bad"]
    about_outputs: set[Line] = set()
    for run in result.runs:
        about_outputs.update(output_checks(run, f"{run.name}: "))
    without_verdict = list(cases_without_verdict(result))
    return [
        list(model_change_lines(result)),
        [line for line in faults if line not in about_outputs],
        [line for line in faults if line in about_outputs],
        [line for line in without_verdict if line.tone == "bad"],
        [line for line in without_verdict if line.tone != "bad"],
        list(context_lines(result)),
    ]


def _limits(result: Result) -> Table:
    rows = []
    for run in result.runs:
        rows += [[run.name, limit_text(limit, run)] for limit in run.limits]
    return Table(words("Case", "Limit"), rows)


def _accuracy(result: Result) -> Table:
    rows = []
    for run in result.runs:
        rows += [[run.name, wording.described(metric)] for metric in run.accuracy]
    return Table(words("Case", "Accuracy"), rows)


def _engines(result: Result) -> Table:
    sides = {"new": result.runs, "base": result.base_runs}
    if not result.base_runs:
        sides = {"": result.runs}
    rows = []
    for side, runs in sides.items():
        for run in runs:
            rows += [(side, file.path or "", (file.sha256 or "")[:12]) for file in engines(run)]
    return Table(words("Side", "File", "SHA-256"), list(dict.fromkeys(rows))).without_empty_columns()
