"""Lines and tables laid out for a terminal, or as plain text."""

import io
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from trtbench.report.page import Histogram, Line, Part, Table, Tone, as_line
from trtbench.report.sections.shortening import cut, shortened
from trtbench.text import visible, visible_lines

_STYLES: dict[Tone, str] = {
    "plain": "",
    "heading": "bold",
    "strong": "bold",
    "faint": "dim",
    "good": "green",
    "warning": "yellow",
    "bad": "bold red",
    "command": "bold",
}
_LABEL_WIDTH = 11
_NARROWEST = 8


def render(parts: Iterable[Part], width: int = 80) -> str:
    """Plain text, for a file."""
    file = io.StringIO()
    show(parts, Console(file=file, width=width, color_system=None))
    return file.getvalue()


def show(parts: Iterable[Part], console: Console) -> None:
    """Nothing goes to Rich as a string, so nothing can be taken for markup."""
    lines: list[Text] = []
    for part in parts:
        if isinstance(part, Table):
            lines += _table(part, console)
        elif isinstance(part, Histogram):
            lines += _line(_histogram(part, console), console)
        else:
            lines += _line(part, console)
    for line in lines:
        line.rstrip()
        if not console.encoding.startswith("utf"):
            line.plain = line.plain.replace(" µs", " us")
    console.print(Text("\n").join(lines), soft_wrap=True)


def _wrapped(text: str, style: str, width: int, console: Console) -> list[Text]:
    return list(Text(visible_lines(text), style).wrap(console, max(width, 1), overflow="fold"))


def _line(line: Line, console: Console) -> list[Text]:
    style = _STYLES[line.tone]
    if line.tone == "command":
        return [Text(visible(line.text), style)]
    if not line.label:
        return _wrapped(line.text, style, console.width, console)
    # In a warning or a failure it is the label that is coloured, so the words stay easy to read.
    marks = line.tone in ("good", "warning", "bad")
    label = f"{line.label}: " if marks else line.label.ljust(_LABEL_WIDTH)
    rows = _wrapped(line.text, "" if marks else style, console.width - len(label), console)
    starts = [Text(label, style if marks else ""), *[Text(" " * len(label))] * (len(rows) - 1)]
    return [Text.assemble(start, row) for start, row in zip(starts, rows, strict=True)]


def _histogram(part: Histogram, console: Console) -> Line:
    bars = " ▁▂▃▄▅▆▇█" if console.encoding.startswith("utf") else " ..::|||#"
    tallest = max(part.counts)
    drawn = "".join(bars[-(-count * 8 // tallest)] for count in part.counts)
    return Line(f"{part.low} {drawn} {part.high}", label=part.label)


def _pieces(text: str, kind: str) -> list[str]:
    """Words keep their line breaks. In a name, one is spelled out."""
    return text.split("\n") if kind == "words" else [text]


def _longest_word(texts: Iterable[str]) -> int:
    """How narrow a column can be without breaking a word, unless that is very long."""
    return min(max((len(word) for text in texts for word in text.split()), default=0), 16)


def _widths(table: Table, cells: Sequence[Sequence[Line]], room: int) -> list[int]:
    """Figures are never cut. The widest column of words gives way, until the table fits."""
    widths = [
        max(cell_len(visible(piece)) for row in cells for piece in _pieces(row[i].text, kind))
        for i, kind in enumerate(table.kinds)
    ]
    widths = [min(width, room) for width in widths]
    yielding = [i for i, kind in enumerate(table.kinds) if kind != "figure"]
    whole = {i: _longest_word(row[i].text for row in cells) for i in yielding}
    while sum(widths) > room and yielding:
        spare = [i for i in yielding if table.kinds[i] != "words" or widths[i] > whole[i]]
        widest = max(
            [i for i in spare if widths[i] > _NARROWEST] or yielding, key=widths.__getitem__
        )
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1
    return widths


def _table(table: Table, console: Console) -> list[Text]:
    cells = [[Line(column.title, "faint") for column in table.columns]]
    cells += [[as_line(cell) for cell in row] for row in table.rows]
    gaps = len(table.columns) - 1
    figures = sum(
        w for w, k in zip(_widths(table, cells, 10**6), table.kinds, strict=True) if k == "figure"
    )
    gap = 2 if figures + 2 * gaps + 16 <= console.width else 1
    widths = _widths(table, cells, console.width - gap * gaps)
    for i in (i for i, kind in enumerate(table.kinds) if kind == "name"):
        texts = shortened([visible(row[i].text) for row in cells], widths[i])
        for row, text in zip(cells, texts, strict=True):
            row[i] = Line(text, row[i].tone)
    lines = []
    for row in cells:
        columns = [
            _cell(cell, kind, width, console)
            for cell, kind, width in zip(row, table.kinds, widths, strict=True)
        ]
        for depth in range(max(map(len, columns), default=0)):
            pieces = [column[depth] if depth < len(column) else Text() for column in columns]
            for piece, kind, width in zip(pieces, table.kinds, widths, strict=True):
                piece.rstrip()
                piece.align("right" if kind == "figure" else "left", width)
            lines.append(Text(" " * gap).join(pieces))
    return lines


def _cell(cell: Line, kind: str, width: int, console: Console) -> list[Text]:
    style = _STYLES[cell.tone]
    if kind == "words":
        return _wrapped(cell.text, style, width, console)
    return [Text(cut(cell.text, width), style)]
