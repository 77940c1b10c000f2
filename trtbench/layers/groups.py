"""A run's layers summed by their kind and by their module, with repeated modules folded."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from trtbench.spec.result import Layer

from . import names, work
from .kinds import ARITHMETIC, plain_kind

Path = tuple[str, ...]  # of a module, as ("/a", "/b")

_NUMBERED = re.compile(r"([/.]?)(.*?)([._]?)\d+", re.DOTALL)
_DEEPEST = 12  # parts of a path
_MANY = 4  # numbered layers that are taken for repeats, though they are in no list
_EXPLAINED = 0.35  # a module with more of the time is shown by its parts


@dataclass(frozen=True)
class Group:
    """Layers that are shown as one row."""

    name: str  # of their kind, their module, or the layer that repeats
    layers: Sequence[Layer]  # in the engine's order
    repeats: int = 1  # of the one thing that it stands for

    @property
    def ms(self) -> float:
        return sum(layer.ms or 0 for layer in self.layers)

    @property
    def label(self) -> str:
        if self.repeats > 1:
            return f"{self.name} \N{MULTIPLICATION SIGN}{self.repeats}"
        return self.name


def _longest_first(groups: Iterable[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: -group.ms)


def _split(indices: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    members: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index in indices:
        members[key(index)].append(index)
    return list(members.values())


def by_kind(layers: Sequence[Layer]) -> list[Group]:
    members: defaultdict[str | None, list[Layer]] = defaultdict(list)
    for layer in layers:
        members[plain_kind(layer)].append(layer)
    return _longest_first(Group(kind or "(unknown)", alike) for kind, alike in members.items())


class Folding:
    """A run's layers, with each module's repeats folded into one, as /blocks/* stands for them.

    Modules are repeats if their names differ by a number, and they do like arithmetic.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._paths = [tuple(names.module_path(layer)[:_DEEPEST]) for layer in layers]
        patterns = _patterns(layers, self._paths)
        self._folded: list[Path] = []
        for path in self._paths:
            parts = [patterns.get(path[: depth + 1], part) for depth, part in enumerate(path)]
            self._folded.append(tuple(parts))

    def modules(self) -> list[Group]:
        """A group for each module, down to a depth at which none hides most of the time."""
        total = sum(layer.ms or 0 for layer in self._layers)
        groups: list[Group] = []

        def visit(members: list[int], depth: int, is_rest: bool = False) -> None:
            name = "".join(self._folded[members[0]][:depth])
            if name and is_rest:
                name += " (the rest)"
            repeats = len({self._paths[i][:depth] for i in members})
            group = Group(name or "(other)", [self._layers[i] for i in members], repeats)
            has_parts = any(self._folded[i][depth:] for i in members)
            if not has_parts or (depth and group.ms <= _EXPLAINED * total):
                groups.append(group)
                return
            for part in _split(members, lambda i: self._folded[i][depth : depth + 1]):
                if len(self._folded[part[0]]) > depth:
                    visit(part, depth + 1)
                else:
                    visit(part, depth, is_rest=True)

        if any(self._paths):
            visit(list(range(len(self._layers))), 0)
        return _longest_first(groups)

    def rows(self) -> list[Group]:
        """Each layer, together with those that have its place in its module's repeats."""
        seen: Counter[object] = Counter()
        keys: list[Hashable] = []
        for layer, path, folded in zip(self._layers, self._paths, self._folded, strict=True):
            what = (plain_kind(layer), layer.reformat, layer.precision, layer.flops)
            if path or names.nodes(layer):
                seen[path, what] += 1
                keys.append((folded, what, seen[path, what]))
            else:
                shapes = repr([tensor.shape for tensor in layer.outputs])
                keys.append((names.steady_name(layer.name), what, shapes))
        rows = _split(range(len(keys)), keys.__getitem__)
        rows_of_kind = Counter((self._folded[i], plain_kind(self._layers[i])) for i, *_ in rows)

        def name(members: list[int]) -> str:
            layer = self._layers[members[0]]
            folded = self._folded[members[0]]
            node = names.main_node(layer) or names.steady_name(layer.name)
            if len(members) == 1:
                return node if names.nodes(layer) else layer.name
            if not folded:
                return node
            if rows_of_kind[folded, plain_kind(layer)] == 1:
                return "".join(folded)
            leaf = re.findall(r"[/.]?[^/.]*", node)[-2:][0]  # the last match is an empty one
            return "".join(folded) + re.sub(r"_\d+$", "", leaf)

        groups = []
        for members in rows:
            groups.append(Group(name(members), [self._layers[i] for i in members], len(members)))
        return _longest_first(groups)


def _patterns(layers: Sequence[Layer], paths: Sequence[Path]) -> dict[Path, str]:
    """For each module that has repeats, what stands for the last part of its name."""
    classes = _repeated_modules(layers, paths)
    rivals = Counter((modules[0][:-1], pattern) for pattern, modules in classes)
    patterns: dict[Path, str] = {}
    for pattern, modules in classes:
        if rivals[modules[0][:-1], pattern] > 1:  # then their numbers must tell them apart
            first = re.findall(r"\d+", modules[0][-1])[-1]
            last = re.findall(r"\d+", modules[-1][-1])[-1]
            pattern = f"{pattern[:-1]}[{first}-{last}]"
        patterns |= dict.fromkeys(modules, pattern)
    return patterns


def _repeated_modules(layers: Sequence[Layer], paths: Sequence[Path]) -> list[tuple[str, list[Path]]]:
    """Each set of modules that repeat one another, after the pattern of their names."""
    arithmetic: defaultdict[Path, set[object]] = defaultdict(set)
    with_shapes: set[Path] = set()
    for layer, path in zip(layers, paths, strict=True):
        if plain_kind(layer) in ARITHMETIC:  # like blocks may be fused differently around these
            weights = max(map(work.size, layer.constants), default=None)
            for depth in range(1, len(path) + 1):
                arithmetic[path[:depth]].add((layer.flops, weights))
                if layer.outputs:
                    with_shapes.add(path[:depth])
    alike: defaultdict[tuple[str, Path, object], list[Path]] = defaultdict(list)
    for module, products in arithmetic.items():
        if pattern := _pattern(module):
            alike[pattern, module[:-1], frozenset(products)].append(module)

    parents = {module[:-1] for module in arithmetic}
    classes = []
    for (pattern, _, _), modules in alike.items():
        # `fc1` and `fc2` are two things, and so are `layer1` and `layer2` unless sizes tell.
        is_listed = pattern.endswith((".*", "/*"))
        fewest = 2 if is_listed or modules[0] in parents else _MANY
        if len(modules) >= fewest and (is_listed or modules[0] in with_shapes):
            classes.append((pattern, modules))
    return classes


def _pattern(path: Path) -> str | None:
    """The last part of a path with a star for its number, if it has one."""
    if not (match := _NUMBERED.fullmatch(path[-1])):
        return None
    start, stem, mark = match.groups()
    is_in_list = not stem or "".join(path[-2:-1]).lstrip("/.") == stem
    return f"{start}*" if is_in_list else f"{start}{stem}{mark}*"
