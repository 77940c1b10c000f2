"""Joining the lines that a terminal, a mail program or an editor wrapped.

Wrapping leaves no line longer than some width, and unmarked pieces after those that reach it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise

from . import grammar, margins

_NARROWEST = 16
_START = re.compile(r"\[\d\d/\d\d/|&&&& ")
_MARK = re.compile(rf"{_START.pattern}|\[[VIWEF]\]")
_ROW = re.compile(r"(?:\d+\.\d+\s+){2}|Name: .*, LayerType|=== P|Layer Inf")
_LISTED = ", LayerType: "
_DIGITS = re.compile(r"\d+")
_FIRST_WORD = re.compile(r" *[^ ]*")
_WITHIN_A_WORD = re.compile(r"[\d.]{2}|[a-z]{2}|.[,(%)]")
# The spaces between a table's cells vanish when a line is broken there.
_CELL_END = re.compile(r"(?:\d\.\d+|ms\)|%\)|\[I\])$")
_CELL_START = re.compile(r"\s*(?:\d+\.\d+(?:\s|$)|Avg\.|Median|Time ?[(%])")
_ONLY_CELLS = re.compile(r"(?:\d+\.\d*(?:\s+|$)){1,3}")
_WIDEST_GAP = 14


@dataclass(frozen=True)
class _Wrap:
    """The way in which a passage was wrapped."""

    width: int  # of the longest line that is trtexec's
    indent: int  # the spaces that were added after wrapping
    bare: bool  # whether its lines lack stamps and levels, and so are known by their words
    at_spaces: bool = True  # whether lines were broken between words, and not at the width
    is_trimmed: bool = True  # whether spaces at the ends of lines were removed

    def is_full(self, line: str, following: str) -> bool:
        """Whether the line had no room for what follows."""
        spare = 1 if self.is_trimmed else 0  # how far short of the width a full line may be
        if self.at_spaces and (word := _FIRST_WORD.match(following)):
            spare = len(word[0])
        if self.is_trimmed and _is_gap(line, following):
            spare += _WIDEST_GAP
        # Wrapping at spaces may leave every marked line a little short of the real width.
        longest = self.width + _WIDEST_GAP if self.at_spaces else self.width
        return len(following) <= longest and self.width - spare <= len(line) <= longest

    def rest(self, first: str, line: str) -> str:
        """`line` without a prefix like that of `first`, if that was added after wrapping."""
        first_prefix = margins.prefix_of(first)
        if first_prefix:
            prefix = margins.prefix_of(line)
            if _DIGITS.sub("", first_prefix).strip() == _DIGITS.sub("", prefix).strip():
                line = line[len(prefix) :]
        return line.removeprefix(" " * self.indent)

    def lost_spaces(self, line: str, piece: str) -> str:
        """What wrapping removed from the end of a `line`, which is `piece` without its prefix."""
        if not self.at_spaces:
            return " " * (self.width - len(line))
        is_one_word = len(line) == self.width and " " not in piece.strip()
        return "" if is_one_word or line.endswith(" ") else " "

    def continues(self, head: str, following: str) -> bool:
        """Whether `following` reads as more of the line that `head` starts."""
        if _START.search(following) or margins.is_fence(following):
            return False
        if grammar.LIST_END.match(following):
            return False
        if following.startswith("Name: ") and _LISTED in head:
            return head.rstrip().endswith(("{", "Tactic"))
        if _MARK.search(following):  # a level follows its time stamp, which may be what was cut
            return not margins.split(head)[2] or not re.search(r"\[[VIWEF]\]|&&&&", head)
        if self.bare and _is_known(following) and not _is_open(head):
            return False
        return not grammar.has_ended(margins.split(head)[2], following)


def unwrapped(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each whole line, with the index of its first piece."""
    # Each run of a log, and each block of a document, may come from a terminal of its own.
    starts = [i for i, line in enumerate(lines) if "&&&& RUNNING" in line or margins.is_fence(line)]
    for start, end in pairwise([0, *starts, len(lines)]):
        passage = lines[start:end]
        wrap = _find_wrap(passage)
        if wrap:
            yield from _joined(passage, wrap, start)
        else:
            yield from enumerate(passage, start)


def _is_known(line: str) -> bool:
    """Whether its words alone show that it starts a line of trtexec's."""
    message = margins.split(line)[2]
    return grammar.is_report(message) or bool(_ROW.match(message))


def _is_gap(line: str, following: str) -> bool:
    """Whether the break lies between two cells of a table."""
    return bool(_CELL_END.search(line[-20:]) or _CELL_START.match(following))


def _is_open(head: str) -> bool:
    """Whether a tensor's name must follow, or more of a row's cells."""
    return head.rstrip().endswith("{") or bool(_ONLY_CELLS.fullmatch(margins.split(head)[2]))


def _find_wrap(lines: Sequence[str]) -> _Wrap | None:
    """How the passage was wrapped. None if it was not."""
    is_trtexec = [bool(_MARK.search(line)) for line in lines]
    bare = all("&&&&" in line for line in compress(lines, is_trtexec))
    for index, line in enumerate(lines):
        if not is_trtexec[index]:
            is_trtexec[index] = _LISTED in line or (bare and _is_known(line))
    trtexec_lines = list(compress(lines, is_trtexec))
    longest = max(trtexec_lines, key=len, default="")
    width = len(longest)
    if width < _NARROWEST:
        return None
    indent = min(map(_indent_of, [longest, *trtexec_lines[:50]]))
    wrap = _Wrap(width, indent, bare)
    breaks = _breaks(lines, is_trtexec, wrap)
    if all("&&&&" in line for line, _ in breaks) and not _banners_are_cut(lines):
        return None
    cuts_words = _cuts_words(lines, wrap)
    leaves_room = any(len(line) < width - 1 and (" = " in line or not _is_gap(line, rest)) for line, rest in breaks)
    return replace(
        wrap,
        at_spaces=leaves_room and not cuts_words,
        is_trimmed=not any(len(line) == width and line.endswith(" ") for line in lines),
    )


def _indent_of(line: str) -> int:
    body = line[len(margins.prefix_of(line)) :]
    return len(body) - len(body.lstrip(" "))


def _breaks(lines: Sequence[str], is_trtexec: list[bool], wrap: _Wrap) -> list[tuple[str, str]]:
    """The lines of trtexec's that seem to have been broken, each with its next piece."""
    breaks = []
    for index, (line, following) in enumerate(pairwise(lines)):
        if not is_trtexec[index] or len(line) + len(following) + _WIDEST_GAP < wrap.width:
            continue
        if is_trtexec[index + 1] and _START.search(following):
            continue
        rest = wrap.rest(line, following)
        if rest.strip() and wrap.is_full(line, rest) and wrap.continues(line, rest):
            breaks.append((line, rest))
    return breaks


def _cuts_words(lines: Sequence[str], wrap: _Wrap) -> bool:
    """Whether a line of figures was broken within a word or a number."""
    for line, following in pairwise(lines):
        if len(line) != wrap.width or " = " not in line:
            continue
        rest = wrap.rest(line, following)
        goes_on = rest and wrap.continues(line, rest) and not _is_known(rest)
        if goes_on and _WITHIN_A_WORD.match(line[-1] + rest[0]):
            return True
    return False


def _banners_are_cut(lines: Sequence[str]) -> bool:
    """Whether the banners were wrapped, which their length does not show.

    A banner is often the longest line, and a prompt follows it. Whole banners agree, though.
    """
    commands = []
    next_lines = []
    for line, following in pairwise([*lines, ""]):
        if "&&&& " in line:
            commands.append(line.partition("&&&& ")[2].split()[1:])
            next_lines.append(following.strip())
    if len(commands) < 2:
        return False
    return commands[0] != commands[1] or next_lines[0] == next_lines[1] != ""


def _joined(lines: Sequence[str], wrap: _Wrap, offset: int) -> Iterator[tuple[int, str]]:
    start = 0
    pieces = [lines[0]]
    head = lines[0]  # the pieces joined, but only so far that a very long line stays cheap
    for index, (last, line) in enumerate(pairwise(lines), 1):
        rest = wrap.rest(lines[start], line)
        if rest and wrap.is_full(last, rest) and wrap.continues(head, rest):
            pieces.append(wrap.lost_spaces(last, pieces[-1]) + rest)
            if len(head) <= 2000:
                head += pieces[-1]
        else:
            yield offset + start, "".join(pieces)
            start = index
            pieces = [line]
            head = line
    yield offset + start, "".join(pieces)
