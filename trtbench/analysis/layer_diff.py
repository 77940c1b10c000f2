"""Matching two engines' layers, however each fused them, to see which account for a change."""

import dataclasses
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from trtbench.analysis.pairing import Pair
from trtbench.errors import InputError
from trtbench.files.layer_info import plain_name
from trtbench.spec.result import Layer, LayerChange, Run

# What TensorRT adds to a name shifts whenever a layer comes or goes before it.
_SERIAL = re.compile(r"_myl\d+_\d+|_0x[0-9a-f]{8,}")

_Member = tuple[int, int]  # a side, and a layer's index on it


def changes(pair: Pair) -> list[LayerChange]:
    """Those that moved most in the direction of the whole come first."""
    sides = [
        _typical_layers(pair.base, "base", pair.name),
        _typical_layers(pair.new, "new", pair.name),
    ]
    rows = [
        _change(pair.name, *([sides[s][i] for s, i in group if s == side] for side in (0, 1)))
        for group in _groups(sides)
    ]
    total = sum(row.change_ms for row in rows)
    rows.sort(key=lambda row: row.change_ms if total < 0 else -row.change_ms)
    if abs(total) < 1e-9:
        return rows
    return [dataclasses.replace(row, share=round(row.change_ms / total, 4)) for row in rows]


def _typical_layers(runs: Sequence[Run], side: str, name: str) -> list[Layer]:
    """The newest run's layers, each with its median over the runs that have the same layers."""
    timed = [layers for run in runs if (layers := [x for x in run.layers if x.ms is not None])]
    if not timed:
        raise InputError(
            f"The {side} side of '{name}' has no layer times.",
            "Measure it with --layers, or give trtexec's --exportProfile file.",
        )
    names = [layer.name for layer in timed[-1]]
    alike = [layers for layers in timed if [layer.name for layer in layers] == names]
    return [
        dataclasses.replace(each[-1], ms=statistics.median(layer.ms or 0.0 for layer in each))
        for each in zip(*alike, strict=True)
    ]


def _groups(sides: Sequence[Sequence[Layer]]) -> list[list[_Member]]:
    """Layers that share an ONNX node are one group. The rest pair off by name, in order."""
    leader = {(s, i): (s, i) for s, layers in enumerate(sides) for i in range(len(layers))}

    def find(member: _Member) -> _Member:
        while leader[member] != member:
            leader[member] = leader[leader[member]]
            member = leader[member]
        return member

    def groups() -> list[list[_Member]]:
        found: defaultdict[_Member, list[_Member]] = defaultdict(list)
        for member in leader:
            found[find(member)].append(member)
        return list(found.values())

    def join_across(
        keys: Callable[[_Member], Iterable[object]], members: Iterable[_Member]
    ) -> None:
        holders: defaultdict[object, list[_Member]] = defaultdict(list)
        for member in members:
            for key in keys(member):
                holders[key].append(member)
        for sharing in holders.values():
            if len({side for side, _ in sharing}) == 2:
                for member in sharing[1:]:
                    leader[find(member)] = find(sharing[0])

    def unmatched() -> list[_Member]:
        return [group[0] for group in groups() if len(group) == 1]

    def in_order(key: Callable[[Layer], object], equal_counts: bool = False) -> None:
        members = unmatched()
        counts = Counter((s, key(sides[s][i])) for s, i in members)
        seen: Counter[object] = Counter()

        def numbered(member: _Member) -> list[object]:
            own = key(sides[member[0]][member[1]])
            seen[member[0], own] += 1
            usable = own and (not equal_counts or counts[0, own] == counts[1, own])
            return [(own, seen[member[0], own])] if usable else []

        join_across(numbered, members)

    # Exact twins go first, or one node that many layers mention would chain them all together.
    in_order(lambda layer: frozenset(layer.onnx_nodes), equal_counts=True)
    join_across(lambda member: _nodes(sides[member[0]][member[1]]), unmatched())
    in_order(lambda layer: plain_name(layer.name))
    in_order(lambda layer: _SERIAL.sub("", plain_name(layer.name)))
    return groups()


def _nodes(layer: Layer) -> list[str]:
    """Without layer details, a fused layer's name is all that lists its nodes: `conv + relu`."""
    if layer.onnx_nodes or layer.reformat:
        return layer.onnx_nodes
    name = plain_name(layer.name)
    return re.split(r" \+ | \|\| ", name) if " + " in name or " || " in name else [name]


def _change(name: str, base: Sequence[Layer], new: Sequence[Layer]) -> LayerChange:
    before, after = (sum(layer.ms or 0.0 for layer in side) for side in (base, new))
    status: Literal["matched", "fused-differently", "added", "removed"] = "matched"
    if not base or not new:
        status = "added" if new else "removed"
    elif len(base) + len(new) > 2:
        status = "fused-differently"
    return LayerChange(
        name=name,
        base_layers=[layer.name for layer in base],
        new_layers=[layer.name for layer in new],
        onnx_nodes=list(
            dict.fromkeys(node for layer in (*new, *base) for node in layer.onnx_nodes)
        ),
        base_ms=round(before, 7) if base else None,
        new_ms=round(after, 7) if new else None,
        change_ms=round(after - before, 7),
        status=status,
        base_precision=_precision(base),
        new_precision=_precision(new),
    )


def _precision(layers: Sequence[Layer]) -> str | None:
    return "+".join(sorted({layer.precision for layer in layers if layer.precision})) or None
