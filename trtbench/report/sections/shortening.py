"""Cutting a column of names so that what tells them apart is kept."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from trtbench.text import visible

_PIECE = re.compile(r"[/ ]?[^/ ]+|[/ ]")
_MOST_PIECES = 60


def cut(text: str, width: int) -> str:
    """The text without its middle, if it is too wide. Names differ mostly towards their ends."""
    text = visible(text)
    if cell_len(text) <= width:
        return text
    tail = set_cell_size(text[::-1], (width - 2) * 2 // 3)[::-1]
    head = set_cell_size(text, width - 2 - cell_len(tail))
    if head[-1:].isdigit() and tail[:1].isdigit():  # or it would read as a range
        return f"{head[:-1]}[..]{tail[1:]}"
    return f"{head}..{tail}"


def shortened(names: Sequence[str], width: int) -> list[str]:
    """The names without the pieces that most share. One that this cannot fit stays whole."""
    counts = Counter[str]()
    for name in names:
        counts.update(set(_PIECE.findall(name)))
    short = {name: _without_shared(name, counts, width) for name in names}
    # Where that would make two names one, they are left to the plain cut.
    uses = Counter(short.values())
    for name in short:
        if uses[short[name]] > 1:
            short[name] = name
    return [short[name] for name in names]


def _without_shared(name: str, counts: Counter[str], width: int) -> str:
    """Drop the name's pieces, the commonest first, until it fits."""
    if cell_len(name) <= width:
        return name
    pieces = _PIECE.findall(name)
    if len(pieces) > _MOST_PIECES:
        return name
    shared = [i for i, piece in enumerate(pieces) if counts[piece] > 1]
    shared.sort(key=lambda i: -counts[pieces[i]])
    dropped = set()
    for i in shared[: len(pieces) - 1]:
        if pieces[i].startswith(" \N{MULTIPLICATION SIGN}"):  # a count of repeats
            continue
        dropped.add(i)
        text = _joined(pieces, dropped)
        if cell_len(text) <= width:
            return text
    return name


def _joined(pieces: list[str], dropped: set[int]) -> str:
    """The pieces, with `..` for each stretch of dropped ones."""
    text = ""
    for i, piece in enumerate(pieces):
        if i not in dropped:
            text += piece
        elif i - 1 not in dropped:
            text += ".."
    return text
