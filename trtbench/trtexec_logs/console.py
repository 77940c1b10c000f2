"""A console's text, as the whole lines that each process printed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trtbench.trtexec_logs import grammar, margins
from trtbench.trtexec_logs.wrapping import unwrapped

# 8.x pads a row to the longest name, which can leave only spaces on its first lines.
_ROW_END = re.compile(r"(?:\s+\d+\.\d+){3}$|Time ?\(?%\)?$")


class Line(NamedTuple):
    """A banner, and a line of another program or of a document, has no stamp and no level."""

    number: int
    stamp: str
    level: str
    message: str
    was_wrapped: bool = False


def lines_by_process(text: str) -> Iterator[Iterator[Line]]:
    # What is copied from a web page has no-break spaces.
    lines = margins.without_colour(text).replace("\xa0", " ").split("\n")
    for indices in _indices_by_source(lines):
        yield _whole_lines([lines[index] for index in indices], indices)


def _indices_by_source(lines: list[str]) -> list[list[int]]:
    """A line with no label and none of trtexec's marks stays with the line before it."""
    found: defaultdict[str, list[int]] = defaultdict(list)
    source, uses = "", Counter[str]()
    for index, line in enumerate(lines):
        if line[:1] == "[" and line[3:4] == "/":
            source = ""
        else:
            stamp, level, message = margins.split(line)
            end = line.find("&&&&") if "&&&&" in line else len(line.rstrip()) - len(message)
            match = margins.SOURCE.search(line, 0, end)
            label = "".join(match.groups("")) if match else ""
            is_own = level or grammar.is_report(message) or label in found
            if stamp or "&&&&" in line or (label and is_own):
                source = label
                uses[label] += 1
        found[source].append(index)
    # A label that comes only once is the number of a line, not of a process.
    for label in [label for label, count in uses.items() if label and count == 1]:
        found[""] += found.pop(label)
    return [sorted(indices) for indices in found.values()]


def _whole_lines(lines: list[str], indices: list[int]) -> Iterator[Line]:
    """Figures are joined by their own form too, since a few lines may not show their width."""
    held: Line | None = None
    blanks: list[Line] = []
    for index, text in unwrapped(lines):
        banner = grammar.BANNER.search(text) if "&&&&" in text else None
        stamp, level, message = ("", "", banner[0]) if banner else margins.split(text)
        if level == "V" or message.startswith("Average on "):  # most of a long log, and not read
            continue
        line = Line(indices[index] + 1, stamp, level, message, len(text) != len(lines[index]))
        if held and not line.level:
            if not line.message:
                blanks.append(line)
                continue
            is_padding = held.level == "I" and not held.message and _ROW_END.search(message[-60:])
            if is_padding or grammar.goes_on(held.message, message):
                held, blanks = held._replace(message=f"{held.message} {message}".lstrip()), []
                continue
        if held:
            yield held
        if blanks:
            yield from blanks
            blanks = []
        held = line
    if held:
        yield held
