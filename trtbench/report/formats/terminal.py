"""Lines and tables laid out for a terminal, or as plain text."""

import io
import math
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
    """Print the parts. Nothing goes to Rich as a string, so nothing can be taken for markup."""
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
    if line.tone in ("good", "warning", "bad"):
        label = Text(f"{line.label.rstrip()}: ", style)
        style = ""
    else:
        label = Text(line.label.ljust(_LABEL_WIDTH))
    rows = _wrapped(line.text, style, console.width - len(label), console)
    indent = Text(" " * len(label))
    starts = [label] + [indent] * (len(rows) - 1)
    return [Text.assemble(start, row) for start, row in zip(starts, rows, strict=True)]


def _histogram(part: Histogram, console: Console) -> Line:
    bars = " ▁▂▃▄▅▆▇█" if console.encoding.startswith("utf") else " ..::|||#"
    tallest = max(part.counts)
    drawn = "".join(bars[math.ceil(count * 8 / tallest)] for count in part.counts)
    return Line(f"{part.low} {drawn} {part.high}", label=part.label)


def _full_width(texts: list[str], kind: str) -> int:
    """The width at which a column loses nothing. Words keep line breaks; others spell them out."""
    if kind == "words":
        texts = "\n".join(texts).split("\n")
    return max(cell_len(visible(text)) for text in texts)


def _longest_word(texts: Iterable[str]) -> int:
    """How narrow a column can be without breaking a word, unless that is very long."""
    return min(max(map(len, " ".join(texts).split()), default=0), 16)


def _widths(kinds: list[str], cells: Sequence[Sequence[Line]], room: int) -> list[int]:
    """The columns' widths. Figures are never cut: the widest other gives way until all fit."""
    widths = []
    floors = {}  # of the columns that can give way: the width below which they had better not
    for i, kind in enumerate(kinds):
        texts = [row[i].text for row in cells]
        widths.append(min(_full_width(texts, kind), room))
        if kind == "words":
            floors[i] = max(_longest_word(texts), _NARROWEST)
        elif kind == "name":
            floors[i] = _NARROWEST
    while sum(widths) > room and floors:
        roomy = [i for i, floor in floors.items() if widths[i] > floor]
        widest = max(roomy or floors, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1
    return widths


def _table(table: Table, console: Console) -> list[Text]:
    kinds = table.kinds
    cells = [[Line(column.title, "faint") for column in table.columns]]
    cells += [list(map(as_line, row)) for row in table.rows]
    gap_count = len(kinds) - 1
    full_widths = _widths(kinds, cells, 10**6)
    figures_width = sum(full_widths[i] for i, kind in enumerate(kinds) if kind == "figure")
    gap = 2 if figures_width + 2 * gap_count + 16 <= console.width else 1
    widths = _widths(kinds, cells, console.width - gap * gap_count)
    for i, kind in enumerate(kinds):
        if kind == "name":
            texts = shortened([visible(row[i].text) for row in cells], widths[i])
            for row, text in zip(cells, texts, strict=True):
                row[i] = Line(text, row[i].tone)
    lines = []
    for row in cells:
        wrapped_cells = [
            _cell(cell, kind, width, console) for cell, kind, width in zip(row, kinds, widths, strict=True)
        ]
        for depth in range(max(map(len, wrapped_cells), default=0)):
            pieces = []
            for cell_lines, kind, width in zip(wrapped_cells, kinds, widths, strict=True):
                piece = cell_lines[depth] if depth < len(cell_lines) else Text()
                piece.rstrip()
                piece.align("right" if kind == "figure" else "left", width)
                pieces.append(piece)
            lines.append(Text(" " * gap).join(pieces))
    return lines


def _cell(cell: Line, kind: str, width: int, console: Console) -> list[Text]:
    style = _STYLES[cell.tone]
    if kind == "words":
        return _wrapped(cell.text, style, width, console)
    return [Text(cut(cell.text, width), style)]
