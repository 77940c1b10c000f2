"""Text from users and engines, made safe to show and put in order."""

import re
from collections.abc import Iterable

# Controls, lone surrogates, line separators, direction overrides and XML's two non-characters.
_UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """One line, with each character that could act on a terminal or break a file spelled out."""
    return _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], text)


def visible_lines(text: str) -> str:
    """The same for a message, which keeps its line breaks."""
    return "\n".join(map(visible, text.split("\n")))


def unique_names(names: Iterable[str]) -> list[str]:
    """Names for tools that keep one entry a name. A repeat becomes `name #2`, and so on."""
    shown = [visible(name) or "unnamed" for name in names]
    taken = set(shown)
    last_number: dict[str, int] = {}
    unique = []
    for name in shown:
        number = last_number.get(name, 0) + 1
        while number > 1 and f"{name} #{number}" in taken:
            number += 1
        last_number[name] = number
        unique.append(name if number == 1 else f"{name} #{number}")
    return unique


def natural(name: str) -> list[str]:
    """A sort key that puts job9 before job10."""
    key = []
    for piece in re.split(r"(\d+)", name):
        key.append(piece.zfill(20) if piece.isdigit() else piece)
    return key


def clipped(text: str, most: int) -> str:
    """The text without its middle, if it is too long. Names often differ only at their ends."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
