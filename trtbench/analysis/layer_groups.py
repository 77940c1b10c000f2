"""A run's layers summed by their type, and by the part of the model that they came from."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trtbench.spec.result import Layer

_ENOUGH_GROUPS = 4
_DEEPEST = 6


@dataclass(frozen=True)
class Group:
    name: str
    count: int
    ms: float


def _summed(layers: Sequence[Layer], key: Callable[[Layer], str]) -> list[Group]:
    members: defaultdict[str, list[float]] = defaultdict(list)
    for layer in layers:
        members[key(layer)].append(layer.ms or 0.0)
    groups = [Group(name, len(times), sum(times)) for name, times in members.items()]
    return sorted(groups, key=lambda group: -group.ms)


def by_type(layers: Sequence[Layer]) -> list[Group]:
    if not any(layer.type for layer in layers):
        return []
    return _summed(
        layers, lambda layer: "Reformat" if layer.reformat else layer.type or "(unknown)"
    )


def by_prefix(layers: Sequence[Layer]) -> list[Group]:
    """By the start of each layer's first ONNX node, cut just deep enough to tell parts apart."""

    def path(layer: Layer) -> list[str]:
        name = layer.onnx_nodes[0] if layer.onnx_nodes else layer.name.partition(" ")[0]
        return re.findall(r"/?[^/]+" if "/" in name else r"\.?[^.]+", name)[:-1]

    groups: list[Group] = []
    if any(map(path, layers)):
        for depth in range(1, _DEEPEST + 1):
            groups = _summed(layers, lambda layer: "".join(path(layer)[:depth]) or "(other)")  # noqa: B023
            if len(groups) >= _ENOUGH_GROUPS and groups[0].ms < 0.8 * sum(g.ms for g in groups):
                break
    return groups
