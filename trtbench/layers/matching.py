"""Which layers of two engines do the same work, however each was exported and fused."""

import bisect
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from trtbench.spec.result import Layer

from . import names
from .alignment import align, differs_in_shape
from .renumbering import renumbered

_MOST_NAMESAKES = 64

_Member = tuple[int, int]  # a side, and a layer's index on it


class Match(NamedTuple):
    """Layers that do the same work on the two sides. One side may have none."""

    base: list[int]  # indices of the base's layers
    new: list[int]  # and of the new side's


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
    return min(named.matches(), unnamed.matches(), key=lambda matches: _faults(matches, base, new))


def _misfits(matches: Sequence[Match], base: Sequence[Layer], new: Sequence[Layer]) -> int:
    """How many matches of one layer with one differ in their shapes."""
    pairs = [(ours[0], theirs[0]) for ours, theirs in matches if len(ours) == len(theirs) == 1]
    return sum(differs_in_shape(base[i], new[j]) for i, j in pairs)


def _faults(matches: Sequence[Match], base: Sequence[Layer], new: Sequence[Layer]) -> int:
    unmatched = sum(not ours or not theirs for ours, theirs in matches)
    return _misfits(matches, base, new) + unmatched


def _were_recounted(sides: Sequence[Sequence[Layer]]) -> bool:
    """Whether Conv_5 on one side may be another node than Conv_5 on the other."""

    def outline(layers: Sequence[Layer]) -> object:
        counts = {}
        for layer in layers:
            for node in names.nodes(layer):
                if (count := names.count_in(node)) is not None:
                    counts[node] = count
        main = {node for node in counts if names.main_kind(names.operation(node))}
        return main, max(counts.values(), default=None)

    return outline(sides[0]) != outline(sides[1])


def _aliases(base: set[str], new: set[str]) -> dict[str, str]:
    """The base's names for nodes that only gained or lost words, as conv1 and quant_conv1 do."""
    namesakes: defaultdict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, unshared in enumerate((base - new, new - base)):
        for node in unshared:
            key = names.operation(node), tuple(re.findall(r"\d+", node))
            namesakes[key][side].append(node)
    aliases: dict[str, str] = {}
    for ours, theirs in namesakes.values():
        if max(len(ours), len(theirs)) > _MOST_NAMESAKES:
            continue
        words = {node: set(re.findall(r"[^\W\d_]+", node.lower())) for node in (*ours, *theirs)}
        fits = [
            (old, now)
            for old, now in itertools.product(ours, theirs)
            if words[old] <= words[now] or words[old] >= words[now]
        ]
        claims = Counter(itertools.chain(*fits))
        aliases |= {now: old for old, now in fits if claims[old] == claims[now] == 1}
    return aliases


def _longest_rising(pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most pairs that lie in the same order on both sides: a longest increasing subsequence."""
    ordered = sorted(pairs)
    ends: list[int] = []  # the least index at which a subsequence of each length can end
    places = []  # of each pair, in the longest subsequence that ends with it
    for _, index in ordered:
        place = bisect.bisect_left(ends, index)
        places.append(place)
        ends[place : place + 1] = [index]
    kept: list[tuple[int, int]] = []
    for pair, place in zip(ordered[::-1], places[::-1], strict=True):
        if place == len(ends) - len(kept) - 1:
            kept.append(pair)
    return kept[::-1]


class _Matcher:
    """A union-find over the layers of both sides. Each step joins some that are still alone."""

    def __init__(self, base: Sequence[Layer], new: Sequence[Layer]) -> None:
        self._sides = base, new
        members = [(0, index) for index in range(len(base))]
        members += [(1, index) for index in range(len(new))]
        self._leader = {member: member for member in members}

    def _layer(self, member: _Member) -> Layer:
        return self._sides[member[0]][member[1]]

    def _find(self, member: _Member) -> _Member:
        while self._leader[member] != member:
            self._leader[member] = self._leader[self._leader[member]]
            member = self._leader[member]
        return member

    def matches(self) -> list[Match]:
        by_leader: defaultdict[_Member, Match] = defaultdict(lambda: Match([], []))
        for side, index in self._leader:
            by_leader[self._find((side, index))][side].append(index)
        return list(by_leader.values())

    def _alone(self) -> list[_Member]:
        members = []
        for base, new in self.matches():
            if not new:
                members.append((0, base[0]))
            elif not base:
                members.append((1, new[0]))
        return members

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
            value = key(member)
            seen[member[0], value] += 1
            if not value or (equal_counts and counts[0, value] != counts[1, value]):
                return []
            return [(value, seen[member[0], value])]

        self._join(numbered)

    def by_names(self) -> None:
        self._recounted = _were_recounted(self._sides)
        moved = renumbered(self._sides)
        nodes: dict[_Member, list[str]] = {}
        known: tuple[set[str], set[str]] = (set(), set())
        for side, layers in enumerate(self._sides):
            for index, layer in enumerate(layers):
                trusted = filter(self._trusts, names.nodes(layer))
                nodes[side, index] = [moved[side].get(node, node) for node in trusted]
                known[side].update(nodes[side, index])
        aliases = _aliases(*known)
        for member in nodes:
            nodes[member] = [aliases.get(node, node) for node in nodes[member]]
        # Exact twins go first, or one node that many layers mention would chain them all together.
        self._pair_off(lambda member: frozenset(nodes[member]), equal_counts=True)
        self._join(nodes.__getitem__)
        self._pair_off(self._own_name, equal_counts=True)

    def _trusts(self, name: str) -> bool:
        """Whether this name means the same on both sides."""
        words = (name, *name.split())
        return not self._recounted or all(names.count_in(word) is None for word in words)

    def _own_name(self, member: _Member) -> str | None:
        """The name of a layer that TensorRT has named, and that lists no nodes."""
        layer = self._layer(member)
        usable = self._trusts(layer.name) and (layer.reformat or not names.nodes(layer))
        return names.steady_name(layer.name) if usable else None

    def by_order(self) -> None:
        """Align what lies between the same two matches. What moved far is removed and added."""
        firsts = [(ours[0], theirs[0]) for ours, theirs in self.matches() if ours and theirs]
        anchors = _longest_rising(firsts)
        places = [i for i, _ in anchors], [j for _, j in anchors]
        gaps: defaultdict[int, Match] = defaultdict(lambda: Match([], []))
        for side, index in self._alone():
            gaps[bisect.bisect(places[side], index)][side].append(index)
        base, new = self._sides
        for gap in gaps.values():
            for i, j in align([base[i] for i in gap.base], [new[j] for j in gap.new]):
                self._leader[1, gap.new[j]] = 0, gap.base[i]

    def leftovers(self) -> None:
        self._pair_off(self._own_name, equal_counts=False)
