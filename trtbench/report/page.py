"""What a report says, before any format: lines and tables of plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from trtbench.spec.warnings import Notice

Tone = Literal["plain", "heading", "strong", "faint", "good", "warning", "bad", "command"]
VERDICT_TONES: dict[str, Tone] = {"regressed": "bad", "improved": "good", "same": "plain", "inconclusive": "warning"}


@dataclass(frozen=True)
class Line:
    """A paragraph of text, or a table's cell that has a tone."""

    text: str  # plain, with no markup
    tone: Tone = "plain"  # a `command` is never wrapped, so that it can be pasted
    label: str = ""  # stands before the text


@dataclass(frozen=True)
class Column:
    """A column of a table. Figures are never cut, words are wrapped, and names are shortened."""

    title: str  # may be empty
    kind: Literal["figure", "words", "name"]  # what its cells hold


def figures(*titles: str) -> list[Column]:
    return [Column(title, "figure") for title in titles]


def words(*titles: str) -> list[Column]:
    return [Column(title, "words") for title in titles]


def names(*titles: str) -> list[Column]:
    return [Column(title, "name") for title in titles]


@dataclass(frozen=True)
class Table:
    """Rows of cells under titled columns."""

    columns: Sequence[Column]  # from left to right
    rows: Sequence[Sequence[str | Line]]  # each has a cell for every column

    @property
    def kinds(self) -> list[str]:
        return [column.kind for column in self.columns]

    def without_empty_columns(self) -> "Table":
        kept = []
        for i in range(len(self.columns)):
            if any(row[i] for row in self.rows):
                kept.append(i)
        rows = []
        for row in self.rows:
            rows.append([row[i] for i in kept])
        return Table([self.columns[i] for i in kept], rows)


@dataclass(frozen=True)
class Histogram:
    """A distribution that a terminal draws on one line. Other formats leave it out."""

    label: str  # stands before the bars
    counts: Sequence[int]  # the samples in each bar
    low: str  # the value at the left end
    high: str  # the value at the right end


Part = Line | Table | Histogram

GAP = Line("")


def as_line(cell: str | Line) -> Line:
    return cell if isinstance(cell, Line) else Line(cell)


def warning_lines(notices: Sequence[Notice]) -> list[Part]:
    return [Line(notice.message, "warning", "warning") for notice in notices]
