"""A console's text, as the whole lines that each process printed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from . import grammar, margins
from .wrapping import unwrapped

# 8.x pads a row to the longest name, which can leave only spaces on its first lines.
_ROW_END = re.compile(r"(?:\s+\d+\.\d+){3}$|Time ?\(?%\)?$")


class Line(NamedTuple):
    """A whole line of a console, without what a terminal or a CI system put round it."""

    number: int  # in the file, from 1
    stamp: str  # empty for a banner, and for a line of another program or of a document
    level: str  # V, I, W, E or F. It is empty for the same lines.
    message: str  # what follows the stamp and the level
    was_wrapped: bool = False  # whether it was joined from pieces


def lines_by_process(text: str) -> Iterator[Iterator[Line]]:
    # What is copied from a web page has no-break spaces.
    lines = margins.without_colour(text).replace("\xa0", " ").split("\n")
    for indices in _indices_by_source(lines):
        yield _whole_lines([lines[index] for index in indices], indices)


def _indices_by_source(lines: list[str]) -> list[list[int]]:
    """The indices of each process's lines, by the labels that a job launcher gave them.

    A line with no label and none of trtexec's marks stays with the line before it.
    """
    by_source: defaultdict[str, list[int]] = defaultdict(list)
    uses = Counter[str]()
    source = ""
    for index, line in enumerate(lines):
        if line[:1] == "[" and line[3:4] == "/":  # it starts with a stamp, as most lines do
            source = ""
        else:
            stamp, level, message = margins.split(line)
            is_banner = "&&&&" in line
            margin_end = line.find("&&&&") if is_banner else len(line.rstrip()) - len(message)
            match = margins.SOURCE.search(line, 0, margin_end)
            label = "".join(match.groups("")) if match else ""
            is_from_trtexec = level or grammar.is_report(message) or label in by_source
            if stamp or is_banner or (label and is_from_trtexec):
                source = label
                uses[label] += 1
        by_source[source].append(index)
    for label, count in uses.items():
        if label and count == 1:  # the number of a line, not of a process
            by_source[""] += by_source.pop(label)
    return [sorted(indices) for indices in by_source.values()]


def _whole_lines(lines: list[str], indices: list[int]) -> Iterator[Line]:
    """Join wrapped lines. Figures are joined by their form too: a few lines may show no width."""
    held: Line | None = None  # the last line, kept back in case it goes on
    blanks: list[Line] = []
    for index, text in unwrapped(lines):
        banner = grammar.BANNER.search(text) if "&&&&" in text else None
        if banner:
            stamp = level = ""
            message = banner[0]
        else:
            stamp, level, message = margins.split(text)
        if level == "V" or message.startswith("Average on "):  # most of a long log, and not read
            continue
        was_wrapped = len(text) != len(lines[index])
        line = Line(indices[index] + 1, stamp, level, message, was_wrapped)
        if held and not line.level:
            if not line.message:
                blanks.append(line)
                continue
            is_padding = held.level == "I" and not held.message and _ROW_END.search(message[-60:])
            if is_padding or grammar.goes_on(held.message, message):
                held = held._replace(message=f"{held.message} {message}".lstrip())
                blanks = []
                continue
        if held:
            yield held
        if blanks:
            yield from blanks
            blanks = []
        held = line
    if held:
        yield held
