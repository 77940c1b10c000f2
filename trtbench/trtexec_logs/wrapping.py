"""Joining the lines that a terminal, a mail program or an editor wrapped.

Wrapping leaves no line longer than some width, and unmarked pieces after those that reach it.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trtbench.trtexec_logs import grammar, margins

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
    """`indent` was added after wrapping. In a `bare` passage, lines are known by their words."""

    width: int
    indent: int
    bare: bool
    at_spaces: bool = True
    is_trimmed: bool = True

    def is_full(self, line: str, following: str) -> bool:
        """Whether the line had no room for what follows."""
        spare = int(self.is_trimmed)
        if self.at_spaces and (word := _FIRST_WORD.match(following)):
            spare = len(word[0])
        if self.is_trimmed and _is_gap(line, following):
            spare += _WIDEST_GAP
        # Wrapping at spaces may leave every marked line a little short of the real width.
        longest = self.width + _WIDEST_GAP * self.at_spaces
        return len(following) <= longest and self.width - spare <= len(line) <= longest

    def rest(self, first: str, line: str) -> str:
        """`line` without a prefix like that of `first`, if that was added after wrapping."""
        ours, theirs = margins.prefix_of(first), margins.prefix_of(line)
        if ours and _DIGITS.sub("", ours).strip() == _DIGITS.sub("", theirs).strip():
            line = line[len(theirs) :]
        return line.removeprefix(" " * self.indent)

    def continues(self, head: str, following: str) -> bool:
        """`head` is the start of a line, as far as it has been joined."""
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
    for start, end in itertools.pairwise([0, *starts, len(lines)]):
        passage = lines[start:end]
        wrap = _find_wrap(passage)
        yield from _joined(passage, wrap, start) if wrap else enumerate(passage, start)


def _is_known(line: str) -> bool:
    message = margins.split(line)[2]
    return grammar.is_report(message) or bool(_ROW.match(message))


def _is_gap(line: str, following: str) -> bool:
    return bool(_CELL_END.search(line[-20:]) or _CELL_START.match(following))


def _is_open(head: str) -> bool:
    """Whether a tensor's name must follow, or more of a row's cells."""
    return head.rstrip().endswith("{") or bool(_ONLY_CELLS.fullmatch(margins.split(head)[2]))


def _find_wrap(lines: Sequence[str]) -> _Wrap | None:
    own = [bool(_MARK.search(line)) for line in lines]
    if bare := all("&&&&" in line for line in itertools.compress(lines, own)):
        own = [marked or _is_known(line) for marked, line in zip(own, lines, strict=True)]
    own = [marked or _LISTED in line for marked, line in zip(own, lines, strict=True)]
    width = max(map(len, itertools.compress(lines, own)), default=0)
    if width < _NARROWEST:
        return None
    longest = next(line for line in itertools.compress(lines, own) if len(line) == width)
    sample = [longest, *itertools.islice(itertools.compress(lines, own), 50)]
    bodies = (line[len(margins.prefix_of(line)) :] for line in sample)
    wrap = _Wrap(width, min(len(body) - len(body.lstrip(" ")) for body in bodies), bare)
    breaks = [
        (line, rest)
        for index, (line, following) in enumerate(itertools.pairwise(lines))
        if own[index] and len(line) + len(following) + _WIDEST_GAP >= width
        if not (own[index + 1] and _START.search(following))
        if (rest := wrap.rest(line, following)).strip()
        if wrap.is_full(line, rest) and wrap.continues(line, rest)
    ]
    if all("&&&&" in line for line, _ in breaks) and not _banners_are_cut(lines):
        return None
    cuts_words = any(
        " = " in line and _WITHIN_A_WORD.match(line[-1] + rest[0])
        for line, following in itertools.pairwise(lines)
        if len(line) == width and (rest := wrap.rest(line, following))
        if not _START.search(rest) and wrap.continues(line, rest) and not _is_known(rest)
    )
    leaves_room = any(
        len(line) < width - 1 and (" = " in line or not _is_gap(line, rest))
        for line, rest in breaks
    )
    return dataclasses.replace(
        wrap,
        at_spaces=leaves_room and not cuts_words,
        is_trimmed=not any(len(line) == width and line.endswith(" ") for line in lines),
    )


def _banners_are_cut(lines: Sequence[str]) -> bool:
    """A banner is often the longest line, and a prompt follows it. Whole banners agree, though."""
    banners = [
        (line.partition("&&&& ")[2].split()[1:], following.strip())
        for line, following in itertools.pairwise([*lines, ""])
        if "&&&& " in line
    ]
    if len(banners) < 2:
        return False
    (opening, after_opening), (closing, after_closing) = banners[:2]
    return opening != closing or after_opening == after_closing != ""


def _joined(lines: Sequence[str], wrap: _Wrap, offset: int) -> Iterator[tuple[int, str]]:
    start, head, pieces = 0, lines[0], [lines[0]]
    for index, (last, line) in enumerate(itertools.pairwise(lines), 1):
        rest = wrap.rest(lines[start], line)
        if rest and wrap.is_full(last, rest) and wrap.continues(head, rest):
            gap = " " * (wrap.width - len(last))
            if wrap.at_spaces:
                is_one_word = len(last) == wrap.width and " " not in pieces[-1].strip()
                gap = "" if is_one_word or last.endswith(" ") else " "
            pieces.append(gap + rest)
            head = head if len(head) > 2000 else head + pieces[-1]
        else:
            yield offset + start, "".join(pieces)
            start, head, pieces = index, line, [line]
    yield offset + start, "".join(pieces)
