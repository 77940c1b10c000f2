"""GitHub-flavoured Markdown, for pull requests and step summaries."""

import re
from collections.abc import Iterable, Iterator

from trtbench.report.page import Line, Part, Table, as_line
from trtbench.text import clipped, visible

_SPECIAL = re.compile(r"[\\`*_\[\]|~$]|^[#+=-](?=[\s#+=-]|$)|(?<=^\d)[.)](?=\s)")
# As entities, so that they start no tag, mention, link or emoji.
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;"}
_LINKING = re.compile(r"[&<>@]|#(?=\d)|:(?=//|[\w+-]+:)|www(?=\.)|gh(?=-\d)", re.IGNORECASE)
_RULES = {"figure": "---:", "words": "---", "name": "---"}  # which align a column


def render(parts: Iterable[Part]) -> str:
    return "".join(pieces(parts)).removeprefix("\n")


def pieces(parts: Iterable[Part], longest: int | None = None) -> Iterator[str]:
    """Each line, and each row of a table. The text may end after any of them."""
    for part in parts:
        if isinstance(part, Table):
            yield from _rows(part, longest)
        elif isinstance(part, Line) and part.text:
            yield f"\n{_line(part, longest)}\n"


def _escaped(text: str, longest: int | None) -> str:
    """The text, cut to `longest`, with nothing that GitHub would act on."""
    lines = []
    for line in clipped(text, longest or len(text)).split("\n"):
        line = _SPECIAL.sub(r"\\\g<0>", visible(line).strip())
        line = _LINKING.sub(lambda match: _ENTITIES.get(match[0], f"{match[0]}&#8203;"), line)
        lines.append(line)
    return "<br>".join(lines)


def _line(line: Line, longest: int | None) -> str:
    text = _escaped(line.text, longest)
    if line.label:
        return f"**{line.label}:** {text}"
    forms = {"heading": "### {}", "strong": "**{}**", "bad": "**{}**", "faint": "<sub>{}</sub>"}
    return forms.get(line.tone, "{}").format(text)


def _rows(table: Table, longest: int | None) -> Iterator[str]:
    def cell(line: Line, kind: str) -> str:
        text = _escaped(line.text if kind == "words" else visible(line.text), longest)
        return f"**{text}**" if text and line.tone in ("strong", "bad", "good") else text

    def written(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    head = "\n" + written(_escaped(column.title, longest) for column in table.columns)
    head += written(_RULES[kind] for kind in table.kinds)
    for row in table.rows:
        yield head + written(map(cell, map(as_line, row), table.kinds))
        head = ""  # it is one piece with the first row, so that it never stands alone
