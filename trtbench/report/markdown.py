"""GitHub-flavoured Markdown, for pull requests and step summaries."""

import re
from collections.abc import Iterable

from trtbench.report.page import Line, Part, Table, as_line
from trtbench.text import visible

_SPECIAL = re.compile(r"[\\`*_\[\]|~$]|^[#+=-](?=[\s#+=-]|$)|(?<=^\d)[.)](?=\s)")
# As entities, so that they start no tag, mention, issue link or emoji.
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;"}
_LINKING = re.compile(r"[&<>@]|#(?=\d)|:(?=//|[\w+-]+:)")


def render(parts: Iterable[Part]) -> str:
    blocks = [
        _table(part) if isinstance(part, Table) else _line(part)
        for part in parts
        if isinstance(part, Table) or (isinstance(part, Line) and part.text)
    ]
    return "\n\n".join(blocks) + "\n"


def _escaped(text: str) -> str:
    def one(line: str) -> str:
        line = _SPECIAL.sub(r"\\\g<0>", visible(line).strip())
        return _LINKING.sub(lambda match: _ENTITIES.get(match[0], f"{match[0]}&#8203;"), line)

    return "<br>".join(map(one, text.split("\n")))


def _line(line: Line) -> str:
    text = _escaped(line.text)
    if line.label:
        return f"**{line.label}:** {text}"
    forms = {"heading": "### {}", "strong": "**{}**", "bad": "**{}**", "faint": "<sub>{}</sub>"}
    return forms.get(line.tone, "{}").format(text)


def _table(table: Table) -> str:
    def cell(line: Line, kind: str) -> str:
        text = _escaped(line.text if kind == "words" else visible(line.text))
        return f"**{text}**" if text and line.tone in ("strong", "bad", "good") else text

    rows = [
        [_escaped(column.title) for column in table.columns],
        ["---:" if kind == "figure" else "---" for kind in table.kinds],
        *(list(map(cell, map(as_line, row), table.kinds)) for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
