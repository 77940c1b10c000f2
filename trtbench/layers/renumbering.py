"""Modules and nodes that took new numbers, because one was put in or taken out before them.

If a list of 6 blocks has become one of 7, the names say that the last is new. The shapes and times
may say that it is the second, and that each block after it has its neighbour's old name.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from trtbench.layers import names as layer_names
from trtbench.layers.alignment import differs_in_shape
from trtbench.spec.result import Layer

_NUMBER = re.compile(r"(?<!\d)\d{1,6}(?!\d)")
_JITTER, _SLIGHT = math.log(1.1), 0.1  # times that are within 10% misfit only slightly
_CLEARLY = 0.5  # the names give way only to a reading that has at most this much of their misfit

_Item = dict[str, Layer]  # the layers of one member of a list, by the rest of their nodes' names


def _readings(node: str) -> Iterator[tuple[str, int, str]]:
    """A node as a member of each list that it may be in. /a/MatMul comes before /a/MatMul_1."""
    if "/" in node and layer_names.count_in(node) is None:
        node = node if re.search(r"_\d+$", node) else f"{node}_0"
        for number in itertools.islice(_NUMBER.finditer(node), 8):
            yield node[: number.start()], int(number[0]), node[number.end() :]


def _misfit(ours: _Item, theirs: _Item) -> float:
    total = float(len(ours.keys() ^ theirs.keys()))
    for a, b in ((ours[key], theirs[key]) for key in ours.keys() & theirs.keys()):
        apart = abs(math.log(((a.ms or 0) + 1e-3) / ((b.ms or 0) + 1e-3)))
        total += differs_in_shape(a, b) + min(max(apart - _JITTER, apart * _SLIGHT), 1)
    return total


def _insertion(short: dict[int, _Item], long: dict[int, _Item]) -> int | None:
    """Where the longer list has its extra members, if that is clearly not at its end."""
    extra, numbers = max(long) - max(short), sorted(short)
    misfit = named = sum(_misfit(short[n], long.get(n, {})) for n in numbers)
    least, place = named, None
    for n in reversed(numbers):
        misfit += _misfit(short[n], long.get(n + extra, {})) - _misfit(short[n], long.get(n, {}))
        if misfit < least:
            least, place = misfit, n
    return place if least < named * _CLEARLY - _JITTER else None


def renumbered(sides: Sequence[Sequence[Layer]]) -> list[dict[str, str]]:
    """For each side, what the other calls its nodes. One that was put in gets a name of its own."""
    lists: defaultdict[str, list[defaultdict[int, _Item]]]
    lists = defaultdict(lambda: [defaultdict(dict), defaultdict(dict)])
    nodes: defaultdict[tuple[str, int], list[tuple[str, int, str]]] = defaultdict(list)
    for side, layers in enumerate(sides):
        for layer, node in ((x, node) for x in layers for node in layer_names.nodes(x)):
            for start, number, rest in _readings(node):
                lists[start][side][number][rest] = layer
                nodes[start, side].append((node, number, rest))
    names: list[dict[str, str]] = [{}, {}]
    for start, both in sorted(lists.items(), key=lambda each: len(each[0])):
        if not all(both) or not (extra := abs(max(both[1]) - max(both[0]))):
            continue
        side = int(max(both[1]) > max(both[0]))
        within_moved = any(node in names[s] for s in (0, 1) for node, _, _ in nodes[start, s][:1])
        if within_moved or (place := _insertion(both[1 - side], both[side])) is None:
            continue
        theirs = {(number, rest): node for node, number, rest in nodes[start, 1 - side]}
        for node, number, rest in (each for each in nodes[start, side] if each[1] >= place):
            old = theirs.get((number - extra, rest)) if number >= place + extra else None
            names[side].setdefault(node, old or f"{node} of side {side}")
    return names
