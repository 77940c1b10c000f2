"""Pairing layers whose names tell nothing, by their order, kinds and tensor shapes."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from trtbench.layers import names
from trtbench.spec.result import Layer, LayerTensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

MOST_CELLS = 10_000 * 10_000  # of layers on one side times layers on the other


def shapes(tensors: Sequence[LayerTensor]) -> tuple[tuple[int, ...], ...]:
    return tuple(sorted(tuple(tensor.shape) for tensor in tensors))


def differs_in_shape(base: Layer, new: Layer) -> bool:
    both = ((base.inputs, new.inputs), (base.constants, new.constants), (base.outputs, new.outputs))
    # One more tensor is a sign of another fusion, and a constant's shape may be the kernel's own.
    return any(len(a) == len(b) and shapes(a) != shapes(b) for a, b in both)


def _place(layer: Layer) -> tuple[str, ...]:
    """The numbers of the modules that it lies in, which outlast a renaming."""
    scope = names.modules(names.main_node(layer) or "")[-1:]
    return tuple(re.findall(r"\d+", "".join(scope)))


# What two layers of one kind score for each thing that they share. What is unknown scores nothing.
_LIKENESSES: list[tuple[float, Callable[[Layer], object]]] = [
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
_FOR_ANY, _FOR_MAIN = 1.0, 4.0


def align(base: Sequence[Layer], new: Sequence[Layer]) -> list[tuple[int, int]]:
    """The indices of the pairs that score most in all, with no two pairs crossing."""
    if not 0 < len(base) * len(new) <= MOST_CELLS:
        return []
    import numpy as np  # late, since a comparison of stored results seldom needs it

    layers, split = [*base, *new], len(base)
    numbers: defaultdict[object, int] = defaultdict(lambda: len(numbers))

    def coded(values: Sequence[object]) -> "NDArray[Any]":
        """Equal values get equal numbers, and each that is unknown gets its own."""
        return np.array([numbers[value] if value else -1 - i for i, value in enumerate(values)])

    by_nodes, by_type = map(coded, zip(*map(names.kinds, layers), strict=True))
    features = [(worth, coded([*map(read, layers)])) for worth, read in _LIKENESSES]
    tensors = coded(
        [x.outputs and not x.reformat and (x.type, shapes(x.inputs), shapes(x.outputs))
         for x in layers]
    )  # fmt: skip
    times = np.array([math.log((layer.ms or 0) + 1e-6) for layer in layers])
    best = np.zeros(len(new) + 1)
    paired, skipped = (np.zeros((len(base), len(new)), bool) for _ in range(2))
    for i, layer in enumerate(base):
        alike = tensors[split:] == tensors[i]
        for ours in (by_nodes[i], by_type[i]):
            alike |= (by_nodes[split:] == ours) | (by_type[split:] == ours)
        is_main = not names.MAIN_KINDS.keys().isdisjoint(names.kinds(layer))
        score = _FOR_TIME / (1 + abs(times[split:] - times[i]))
        score += _FOR_MAIN if is_main else _FOR_ANY
        for worth, codes in features:
            score += worth * (codes[split:] == codes[i])
        with_pair = np.where(alike, best[:-1] + score, -1)
        row = np.maximum.accumulate(np.maximum(with_pair, best[1:]))
        skipped[i] = best[1:] >= row
        paired[i] = with_pair >= row
        best[1:] = row
    pairs, i, j = [], len(base) - 1, len(new) - 1
    while i >= 0 and j >= 0:
        if skipped[i, j]:
            i -= 1
            continue
        if paired[i, j]:
            pairs.append((i, j))
            i -= 1
        j -= 1
    return pairs[::-1]
