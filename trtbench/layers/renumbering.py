"""Modules and nodes that took new numbers, because one was put in or taken out before them.

If a list of 6 blocks has become one of 7, the names say that the last is new. The shapes and times
may say that it is the second, and that each block after it has its neighbour's old name.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from trtbench.spec.result import Layer

from .alignment import differs_in_shape
from .names import count_in, nodes

_NUMBER = re.compile(r"(?<!\d)\d{1,6}(?!\d)")
_JITTER = math.log(1.1)  # times that are within 10% of each other misfit only slightly
_SLIGHT = 0.1
_CLEARLY = 0.5  # the names give way only to a reading that has at most this much of their misfit

_Item = dict[str, Layer]  # the layers of one member of a list, by the rest of their nodes' names


@dataclass
class _List:
    """One side's nodes whose names are the same up to a number, as /blocks.0/a and /blocks.1/b."""

    # by their numbers
    items: defaultdict[int, _Item] = field(default_factory=lambda: defaultdict(dict))
    # each node, with its number and the rest of its name
    nodes: list[tuple[str, int, str]] = field(default_factory=list)


def _readings(node: str) -> Iterator[tuple[str, int, str]]:
    """A node's name, split at each of its numbers. /a/MatMul comes before /a/MatMul_1."""
    if "/" in node and count_in(node) is None:
        node = node if re.search(r"_\d+$", node) else f"{node}_0"
        for number in itertools.islice(_NUMBER.finditer(node), 8):
            yield node[: number.start()], int(number[0]), node[number.end() :]


def _misfit(ours: _Item, theirs: _Item) -> float:
    """How unlike two members are: one for each lone layer or other shape, and some for times."""
    total = float(len(ours.keys() ^ theirs.keys()))
    for key in ours.keys() & theirs.keys():
        apart = abs(math.log(((ours[key].ms or 0) + 1e-3) / ((theirs[key].ms or 0) + 1e-3)))
        for_time = min(max(apart - _JITTER, apart * _SLIGHT), 1)
        total += differs_in_shape(ours[key], theirs[key]) + for_time
    return total


def _insertion(short: dict[int, _Item], long: dict[int, _Item]) -> int | None:
    """Where the longer list has its extra members, if that is clearly not at its end."""
    extra = max(long) - max(short)
    by_name = {number: _misfit(short[number], long.get(number, {})) for number in sorted(short)}
    least = misfit = as_named = sum(by_name.values())
    place = None
    for number in reversed(by_name):
        misfit += _misfit(short[number], long.get(number + extra, {})) - by_name[number]
        if misfit < least:
            least = misfit
            place = number
    return place if least < as_named * _CLEARLY - _JITTER else None


def _lists(sides: Sequence[Sequence[Layer]]) -> dict[str, tuple[_List, _List]]:
    """Each side's lists, by what comes before their numbers."""
    lists: defaultdict[str, tuple[_List, _List]] = defaultdict(lambda: (_List(), _List()))
    for side, layers in enumerate(sides):
        for layer in layers:
            for node in nodes(layer):
                for start, number, rest in _readings(node):
                    lists[start][side].items[number][rest] = layer
                    lists[start][side].nodes.append((node, number, rest))
    return lists


def renumbered(sides: Sequence[Sequence[Layer]]) -> list[dict[str, str]]:
    """For each side, what the other calls its nodes. One that was put in gets a name of its own."""
    lists = _lists(sides)
    renames: list[dict[str, str]] = [{}, {}]
    for start in sorted(lists, key=len):  # outer lists first
        base, new = lists[start]
        if not base.items or not new.items or max(base.items) == max(new.items):
            continue
        if base.nodes[0][0] in renames[0] or new.nodes[0][0] in renames[1]:
            continue  # it lies within a member that has moved
        side = int(max(new.items) > max(base.items))  # that has the longer list
        long, short = lists[start][side], lists[start][1 - side]
        place = _insertion(short.items, long.items)
        if place is None:
            continue
        extra = max(long.items) - max(short.items)
        short_names = {(number, rest): node for node, number, rest in short.nodes}
        for node, number, rest in long.nodes:
            if number >= place:
                old = short_names.get((number - extra, rest)) if number >= place + extra else None
                renames[side].setdefault(node, old or f"{node} of side {side}")
    return renames
