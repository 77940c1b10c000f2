"""Which layers of two engines do the same work, however each was exported and fused."""

import bisect
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from trtbench.layers import names
from trtbench.layers.alignment import align, differs_in_shape
from trtbench.layers.renumbering import renumbered
from trtbench.spec.result import Layer

_MOST_NAMESAKES = 64

_Member = tuple[int, int]  # a side, and a layer's index on it


class Match(NamedTuple):
    """The indices of some layers on each side. One side may have none."""

    base: list[int]
    new: list[int]


def match(base: Sequence[Layer], new: Sequence[Layer]) -> list[Match]:
    """Every layer is in one match. Names decide where they can be trusted, and then the order."""
    named = _Matcher(base, new)
    named.by_names()
    named.by_order()
    named.leftovers()
    if _misfits(named.matches(), base, new) < 2:
        return named.matches()
    # After edits in several places, names may have been passed on in no pattern that shows.
    unnamed = _Matcher(base, new)
    unnamed.by_order()
    return min(named.matches(), unnamed.matches(), key=lambda own: _faults(own, base, new))


def _misfits(matches: Sequence[Match], base: Sequence[Layer], new: Sequence[Layer]) -> int:
    pairs = (each for each in matches if len(each.base) == len(each.new) == 1)
    return sum(differs_in_shape(base[each.base[0]], new[each.new[0]]) for each in pairs)


def _faults(matches: Sequence[Match], base: Sequence[Layer], new: Sequence[Layer]) -> int:
    return _misfits(matches, base, new) + sum(not (each.base and each.new) for each in matches)


def _were_recounted(sides: Sequence[Sequence[Layer]]) -> bool:
    """Whether Conv_5 on one side may be another node than Conv_5 on the other."""

    def outline(layers: Sequence[Layer]) -> object:
        each = (node for layer in layers for node in names.nodes(layer))
        counts = {node: n for node in each if (n := names.count_in(node)) is not None}
        main = {node for node in counts if names.main_kind(names.operation(node))}
        return main, max(counts.values(), default=None)

    return outline(sides[0]) != outline(sides[1])


def _aliases(base: set[str], new: set[str]) -> dict[str, str]:
    """The base's names for nodes that only gained or lost words, as conv1 and quant_conv1 do."""
    namesakes: defaultdict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, own in enumerate((base - new, new - base)):
        for node in own:
            key = names.operation(node), tuple(re.findall(r"\d+", node))
            namesakes[key][side].append(node)
    found: dict[str, str] = {}
    for ours, theirs in namesakes.values():
        if max(len(ours), len(theirs)) > _MOST_NAMESAKES:
            continue
        words = {node: set(re.findall(r"[^\W\d_]+", node.lower())) for node in (*ours, *theirs)}
        fits = [(a, b) for a in ours for b in theirs if words[a] <= words[b] or words[a] > words[b]]
        claims = Counter(itertools.chain(*fits))
        found |= {b: a for a, b in fits if claims[a] == claims[b] == 1}
    return found


def _longest_rising(pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most pairs that lie in the same order on both sides."""
    ends: list[int] = []
    lengths = []
    for _, index in (ordered := sorted(pairs)):
        lengths.append(place := bisect.bisect_left(ends, index))
        ends[place : place + 1] = [index]
    kept: list[tuple[int, int]] = []
    for pair, place in zip(ordered[::-1], lengths[::-1], strict=True):
        if place == len(ends) - len(kept) - 1:
            kept.append(pair)
    return kept[::-1]


class _Matcher:
    """Layers are joined into groups. Each step works on those that are still alone."""

    def __init__(self, base: Sequence[Layer], new: Sequence[Layer]) -> None:
        self._sides = base, new
        self._leader = {(s, i): (s, i) for s in (0, 1) for i in range(len(self._sides[s]))}

    def _layer(self, member: _Member) -> Layer:
        return self._sides[member[0]][member[1]]

    def _find(self, member: _Member) -> _Member:
        while self._leader[member] != member:
            self._leader[member] = self._leader[self._leader[member]]
            member = self._leader[member]
        return member

    def matches(self) -> list[Match]:
        found: defaultdict[_Member, Match] = defaultdict(lambda: Match([], []))
        for member in self._leader:
            found[self._find(member)][member[0]].append(member[1])
        return list(found.values())

    def _alone(self) -> list[_Member]:
        lone = (each for each in self.matches() if not (each.base and each.new))
        return [(0, each.base[0]) if each.base else (1, each.new[0]) for each in lone]

    def _join(self, keys: Callable[[_Member], Iterable[object]]) -> None:
        """Those that share a key become one group, if both sides are among them."""
        holders: defaultdict[object, list[_Member]] = defaultdict(list)
        for member in self._alone():
            for key in keys(member):
                holders[key].append(member)
        for sharing in holders.values():
            if len({side for side, _ in sharing}) == 2:
                for member in sharing[1:]:
                    self._leader[self._find(member)] = self._find(sharing[0])

    def _pair_off(self, key: Callable[[_Member], object], equal_counts: bool) -> None:
        """The first layer with some key on one side goes with the first on the other, and so on."""
        counts = Counter((member[0], key(member)) for member in self._alone())
        seen: Counter[object] = Counter()

        def numbered(member: _Member) -> list[object]:
            seen[member[0], own := key(member)] += 1
            usable = own and (not equal_counts or counts[0, own] == counts[1, own])
            return [(own, seen[member[0], own])] if usable else []

        self._join(numbered)

    def by_names(self) -> None:
        self._recounted = _were_recounted(self._sides)
        moved = renumbered(self._sides)
        nodes = {
            (side, index): [moved[side].get(n, n) for n in names.nodes(x) if self._trusts(n)]
            for side, layers in enumerate(self._sides)
            for index, x in enumerate(layers)
        }
        known = ({n for (s, _), own in nodes.items() if s == side for n in own} for side in (0, 1))
        aliases = _aliases(*known)
        nodes = {member: [aliases.get(n, n) for n in own] for member, own in nodes.items()}
        # Exact twins go first, or one node that many layers mention would chain them all together.
        self._pair_off(lambda member: frozenset(nodes[member]), equal_counts=True)
        self._join(nodes.__getitem__)
        self._pair_off(self._own_name, equal_counts=True)

    def _trusts(self, name: str) -> bool:
        words = (name, *name.split())
        return not self._recounted or all(names.count_in(word) is None for word in words)

    def _own_name(self, member: _Member) -> str | None:
        """For a layer that TensorRT has named, and that lists no nodes."""
        layer = self._layer(member)
        usable = self._trusts(layer.name) and (layer.reformat or not names.nodes(layer))
        return names.steady_name(layer.name) if usable else None

    def by_order(self) -> None:
        """Only between the same two matches, so what has moved far is removed and added."""
        anchors = _longest_rising(
            [(m.base[0], m.new[0]) for m in self.matches() if m.base and m.new]
        )
        places = [[anchor[side] for anchor in anchors] for side in (0, 1)]
        gaps: defaultdict[int, Match] = defaultdict(lambda: Match([], []))
        for side, index in self._alone():
            gaps[bisect.bisect(places[side], index)][side].append(index)
        base, new = self._sides
        for gap in gaps.values():
            for i, j in align([base[i] for i in gap.base], [new[j] for j in gap.new]):
                self._leader[1, gap.new[j]] = 0, gap.base[i]

    def leftovers(self) -> None:
        self._pair_off(self._own_name, equal_counts=False)
