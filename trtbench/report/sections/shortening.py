"""Cutting a column of names so that what tells them apart is kept."""

import re
from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from trtbench.text import visible

_PIECE = re.compile(r"[/ ]?[^/ ]+|[/ ]")
_MOST_PIECES = 60


def cut(text: str, width: int) -> str:
    """Names differ mostly towards their ends, so it is the middle that goes."""
    if cell_len(text := visible(text)) <= width:
        return text
    tail = set_cell_size(text[::-1], (width - 2) * 2 // 3)[::-1]
    head = set_cell_size(text, width - 2 - cell_len(tail))
    if head[-1:].isdigit() and tail[:1].isdigit():  # or it would read as a range
        return f"{head[:-1]}[..]{tail[1:]}"
    return f"{head}..{tail}"


def shortened(names: Sequence[str], width: int) -> list[str]:
    """The pieces that most names share go first. A name that this cannot fit is left whole."""
    pieces = [_PIECE.findall(name) for name in names]
    counts = Counter(piece for own in pieces for piece in {*own})

    def short(whole: str, own: list[str]) -> str:
        name = whole
        shared = [index for index, piece in enumerate(own) if counts[piece] > 1]
        shared.sort(key=lambda index: -counts[own[index]])
        kept: list[str | None] = list(own)
        for index in shared[: len(own) - 1] if len(own) <= _MOST_PIECES else ():
            if cell_len(name) <= width:
                break
            if not own[index].startswith(" \N{MULTIPLICATION SIGN}"):
                kept[index] = None
                gaps = zip(["", *kept], kept, strict=False)
                name = "".join(piece or ".." * (before is not None) for before, piece in gaps)
        return name if cell_len(name) <= width else whole

    found = list(map(short, names, pieces))
    # Where that would make two names one, they are left to the plain cut.
    sources = Counter(new for new, _ in {*zip(found, names, strict=True)})
    return [new if sources[new] == 1 else old for new, old in zip(found, names, strict=True)]
