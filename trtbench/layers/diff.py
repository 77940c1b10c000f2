"""Each matched layer's change between two engines, and what about the layer has changed."""

from collections.abc import Callable, Sequence
from typing import Literal

from trtbench.spec.result import Aspect, Layer, LayerChange

from . import names
from .alignment import differs_in_shape
from .evidence import Change


def row(name: str, base: Sequence[Layer], new: Sequence[Layer], change: Change) -> LayerChange:
    status: Literal["matched", "fused-differently", "added", "removed"] = "matched"
    if not base or not new:
        status = "added" if new else "removed"
    elif len(base) + len(new) > 2:
        status = "fused-differently"
    low, high = change.interval or (0, 0)
    nodes = []
    for layer in (*new, *base):
        nodes += layer.onnx_nodes
    return LayerChange(
        name=name,
        base_layers=[layer.name for layer in base],
        new_layers=[layer.name for layer in new],
        onnx_nodes=list(dict.fromkeys(nodes)),
        base_ms=round(change.base_ms, 7) if base else None,
        new_ms=round(change.new_ms, 7) if new else None,
        change_ms=round(change.ms, 7),
        interval_ms=change.interval and (round(low, 7), round(high, 7)),
        verdict=change.verdict,
        status=status,
        base_precision=_precision(base),
        new_precision=_precision(new),
        changed=_changed(base, new) if base and new else [],
    )


def _precision(layers: Sequence[Layer]) -> str | None:
    return "+".join(sorted({layer.precision for layer in layers if layer.precision})) or None


def _gathered(layers: Sequence[Layer], read: Callable[[Layer], list[str]]) -> set[str]:
    return set().union(*map(read, layers))


def _is_renamed(base: Sequence[Layer], new: Sequence[Layer]) -> bool:
    """Whether they share no node, or no name if a side lists no nodes."""
    ours, theirs = _gathered(base, names.nodes), _gathered(new, names.nodes)
    if not ours or not theirs:
        ours = {names.steady_name(layer.name) for layer in base}
        theirs = {names.steady_name(layer.name) for layer in new}
    return ours.isdisjoint(theirs)


def _changed(base: Sequence[Layer], new: Sequence[Layer]) -> list[Aspect]:
    """The aspects that differ. What only one side tells is not known to have changed."""

    def differ(ours: object, theirs: object) -> bool:
        return bool(ours and theirs and ours != theirs)

    def kernels(layers: Sequence[Layer]) -> set[str]:
        return _gathered(layers, lambda layer: layer.kernels)

    single = len(base) == len(new) == 1
    aspects: dict[Aspect, bool] = {
        "precision": differ(_precision(base), _precision(new)),
        "shape": single and differs_in_shape(base[0], new[0]),
        "fusion": not single or differ(names.operations(base[0]), names.operations(new[0])),
        "kernel": differ(kernels(base), kernels(new)),
        "name": _is_renamed(base, new),
    }
    return [aspect for aspect, changed in aspects.items() if changed]
