"""A run's layers summed by their kind and by their module, with repeated modules folded."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from trtbench.layers import names, work
from trtbench.layers.kinds import ARITHMETIC, plain_kind
from trtbench.spec.result import Layer

Path = tuple[str, ...]

_NUMBERED = re.compile(r"([/.]?)(.*?)([._]?)\d+", re.DOTALL)
_DEEPEST, _MANY = 12, 4
_EXPLAINED = 0.35  # a module with more of the time is shown by its parts


@dataclass(frozen=True)
class Group:
    """It stands for this many `repeats` of one thing."""

    name: str
    layers: Sequence[Layer]
    repeats: int = 1

    @property
    def ms(self) -> float:
        return sum(layer.ms or 0 for layer in self.layers)

    @property
    def label(self) -> str:
        return self.name + f" \N{MULTIPLICATION SIGN}{self.repeats}" * (self.repeats > 1)


def _longest_first(groups: Iterable[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: -group.ms)


def _split(indices: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    members: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index in indices:
        members[key(index)].append(index)
    return list(members.values())


def by_kind(layers: Sequence[Layer]) -> list[Group]:
    kinds = list(map(plain_kind, layers))
    return _longest_first(
        Group(kinds[own[0]] or "(unknown)", [layers[i] for i in own])
        for own in _split(range(len(layers)), kinds.__getitem__)
    )


class Folding:
    """Modules are repeats if their names differ by a number, and they do like arithmetic."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._paths = [tuple(names.module_path(layer)[:_DEEPEST]) for layer in layers]
        patterns = _patterns(layers, self._paths)
        self._folded = [
            tuple(patterns.get(path[: i + 1], part) for i, part in enumerate(path))
            for path in self._paths
        ]

    def modules(self) -> list[Group]:
        """Down to a depth at which no module hides most of the time."""
        total, found = sum(layer.ms or 0 for layer in self._layers), list[Group]()

        def visit(own: list[int], depth: int, is_rest: bool = False) -> None:
            name = "".join(self._folded[own[0]][:depth])
            name += " (the rest)" * bool(name and is_rest)
            repeats = len({self._paths[i][:depth] for i in own})
            group = Group(name or "(other)", [self._layers[i] for i in own], repeats)
            has_parts = any(self._folded[i][depth:] for i in own)
            if not has_parts or (depth and group.ms <= _EXPLAINED * total):
                found.append(group)
                return
            for part in _split(own, lambda i: self._folded[i][depth : depth + 1]):
                is_deeper = len(self._folded[part[0]]) > depth
                visit(part, depth + is_deeper, not is_deeper)

        if any(self._paths):
            visit(list(range(len(self._layers))), 0)
        return _longest_first(found)

    def rows(self) -> list[Group]:
        """Each layer, together with those that have its place in its module's repeats."""
        seen, keys = Counter[object](), list[Hashable]()
        for layer, path, folded in zip(self._layers, self._paths, self._folded, strict=True):
            shapes = repr([tensor.shape for tensor in layer.outputs])
            what = (plain_kind(layer), layer.reformat, layer.precision, layer.flops)
            if path or names.nodes(layer):
                seen[path, what] += 1
                keys.append((folded, what, seen[path, what]))
            else:
                keys.append((names.steady_name(layer.name), what, shapes))
        split = _split(range(len(keys)), keys.__getitem__)
        shared = Counter((self._folded[i], plain_kind(self._layers[i])) for i, *_ in split)

        def name(own: list[int]) -> str:
            layer, folded = self._layers[own[0]], self._folded[own[0]]
            node = names.main_node(layer) or names.steady_name(layer.name)
            if not own[1:]:
                return node if names.nodes(layer) else layer.name
            leaf = re.sub(r"_\d+$", "", re.findall(r"[/.]?[^/.]*", node)[-2:][0])
            is_shared = shared[folded, plain_kind(layer)] > 1
            return "".join(folded) + leaf * is_shared if folded else node

        return _longest_first(Group(name(x), [self._layers[i] for i in x], len(x)) for x in split)


def _patterns(layers: Sequence[Layer], paths: Sequence[Path]) -> dict[Path, str]:
    """For each module that has repeats, what stands for the last part of its name."""
    sums: defaultdict[Path, set[object]] = defaultdict(set)
    sized = set[Path]()
    for layer, path in zip(layers, paths, strict=True):
        if plain_kind(layer) in ARITHMETIC:  # like blocks may be fused differently around these
            weights = max(map(work.size, layer.constants), default=None)
            for module in (path[: depth + 1] for depth in range(len(path))):
                sums[module].add((layer.flops, weights))
                sized |= {module} if layer.outputs else set()
    parents, alike = {path[:-1] for path in sums}, defaultdict[object, list[Path]](list)
    for path, own_sums in sums.items():
        if pattern := _pattern(path):
            alike[path[:-1], pattern, frozenset(own_sums)].append(path)

    def are_repeats(own: list[Path]) -> bool:
        """`fc1` and `fc2` are two things, and so are `layer1` and `layer2` unless sizes tell."""
        is_listed = str(_pattern(own[0])).endswith((".*", "/*"))
        return len(own) >= (2 if is_listed or own[0] in parents else _MANY) and (
            is_listed or own[0] in sized
        )

    classes = list(filter(are_repeats, alike.values()))
    rivals = Counter((own[0][:-1], _pattern(own[0])) for own in classes)
    found: dict[Path, str] = {}
    for own in classes:
        pattern = str(_pattern(own[0]))
        if rivals[own[0][:-1], pattern] > 1:
            first, last = (re.findall(r"\d+", own[end][-1])[-1] for end in (0, -1))
            pattern = f"{pattern[:-1]}[{first}-{last}]"
        found |= dict.fromkeys(own, pattern)
    return found


def _pattern(path: Path) -> str | None:
    if not (match := _NUMBERED.fullmatch(path[-1])):
        return None
    start, stem, mark = match.groups()
    is_in_list = not stem or "".join(path[-2:-1]).lstrip("/.") == stem
    return f"{start}*" if is_in_list else f"{start}{stem}{mark}*"
