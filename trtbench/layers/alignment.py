"""Pairing layers whose names tell nothing, by their order, kinds and tensor shapes."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from trtbench.spec.result import Layer, LayerTensor

from . import names

if TYPE_CHECKING:
    from numpy.typing import NDArray

MOST_CELLS = 10_000 * 10_000  # of layers on one side times layers on the other


def shapes(tensors: Sequence[LayerTensor]) -> tuple[tuple[int, ...], ...]:
    return tuple(sorted(tuple(tensor.shape) for tensor in tensors))


def differs_in_shape(base: Layer, new: Layer) -> bool:
    both = ((base.inputs, new.inputs), (base.constants, new.constants), (base.outputs, new.outputs))
    # One more tensor is a sign of another fusion, and a constant's shape may be the kernel's own.
    return any(len(ours) == len(theirs) and shapes(ours) != shapes(theirs) for ours, theirs in both)


def _place(layer: Layer) -> tuple[str, ...]:
    """The numbers of the modules that it lies in, which outlast a renaming."""
    scope = names.modules(names.main_node(layer) or "")[-1:]
    return tuple(re.findall(r"\d+", "".join(scope)))


# What two layers of one kind score for each thing that they share. What is unknown scores nothing.
_FEATURES: list[tuple[float, Callable[[Layer], object]]] = [
    (1.0, lambda layer: shapes(layer.outputs)),
    (1.0, lambda layer: shapes(layer.inputs)),
    (1.0, lambda layer: shapes(layer.constants)),
    (0.3, lambda layer: tuple(layer.kernels)),
    (0.3, lambda layer: tuple(names.operations(layer))),
    (0.2, lambda layer: layer.type),
    (0.2, lambda layer: re.sub(r"\d+", "", layer.name)),
    (0.05, _place),
    (0.01, lambda layer: layer.name),
]
_FOR_TIME = 0.1  # so that of several layers alike, the one with a new time is the new one
_FOR_ANY, _FOR_MAIN = 1.0, 4.0  # for any pair, and for one of convolutions, products or pools


def _signature(layer: Layer) -> object:
    """Its type and shapes. Layers that share these may be paired, whatever their kinds."""
    if layer.reformat or not layer.outputs:
        return None
    return layer.type, shapes(layer.inputs), shapes(layer.outputs)


def align(base: Sequence[Layer], new: Sequence[Layer]) -> list[tuple[int, int]]:
    """The indices of the pairs that score most in all, with no two pairs crossing.

    It is Needleman-Wunsch with free gaps, where each row of the table is one step in NumPy.
    """
    if not 0 < len(base) * len(new) <= MOST_CELLS:
        return []
    import numpy as np  # late, since a comparison of stored results seldom needs it

    layers = [*base, *new]
    split = len(base)  # in each array over the layers, the new side's start here
    numbers: defaultdict[object, int] = defaultdict(lambda: len(numbers))

    def coded(read: Callable[[Layer], object]) -> "NDArray[Any]":
        """A number for each layer. Equal values get equal ones, and an unknown one its own."""
        codes = []
        for index, layer in enumerate(layers):
            value = read(layer)
            codes.append(numbers[value] if value else -1 - index)
        return np.array(codes)

    kinds = {id(layer): names.kinds(layer) for layer in layers}
    by_nodes = coded(lambda layer: kinds[id(layer)][0])
    by_type = coded(lambda layer: kinds[id(layer)][1])
    signatures = coded(_signature)
    features = [(worth, coded(read)) for worth, read in _FEATURES]
    times = np.array([math.log((layer.ms or 0) + 1e-6) for layer in layers])

    best = np.zeros(len(new) + 1)  # of the base's layers so far, against the first j new ones
    paired = np.zeros((len(base), len(new)), bool)
    skipped = np.zeros((len(base), len(new)), bool)
    for i, layer in enumerate(base):
        may_pair = signatures[split:] == signatures[i]
        for kind in (by_nodes[i], by_type[i]):
            may_pair |= (by_nodes[split:] == kind) | (by_type[split:] == kind)
        is_main = not names.MAIN_KINDS.keys().isdisjoint(kinds[id(layer)])
        score = _FOR_TIME / (1 + abs(times[split:] - times[i]))
        score += _FOR_MAIN if is_main else _FOR_ANY
        for worth, codes in features:
            score += worth * (codes[split:] == codes[i])
        with_pair = np.where(may_pair, best[:-1] + score, -1)
        row = np.maximum.accumulate(np.maximum(with_pair, best[1:]))
        skipped[i] = best[1:] >= row
        paired[i] = with_pair >= row
        best[1:] = row
    return _traced_back(paired, skipped)


def _traced_back(paired: "NDArray[Any]", skipped: "NDArray[Any]") -> list[tuple[int, int]]:
    """The best pairs. Each cell tells whether its best has that pair, or skips its base layer."""
    pairs = []
    i, j = paired.shape[0] - 1, paired.shape[1] - 1
    while i >= 0 and j >= 0:
        if skipped[i, j]:
            i -= 1
            continue
        if paired[i, j]:
            pairs.append((i, j))
            i -= 1
        j -= 1
    return pairs[::-1]
