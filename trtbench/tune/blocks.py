"""Which blocks are worth quantising, by their layers' times in one pair of builds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os.path import commonprefix

from trtbench.layers import names
from trtbench.layers.kinds import ARITHMETIC
from trtbench.layers.matching import match
from trtbench.spec.result import Layer, Quantisation, Run
from trtbench.spec.shapes import matches
from trtbench.spec.trial import OutputVerdict

_UNEXPLAINED = 0.25  # of the time, past which the layers are too badly paired to go by

Block = tuple[str, ...]  # the names of products that are quantised together, or not at all


def gains(quantisation: Quantisation, wide: Run, narrow: Run, ratio: float) -> dict[Block, float]:
    """The share of the time that quantising saves in each block, by a run without it and with.

    The `ratio` of their whole times is better known than their layers', so it sets the scale.
    Where the layers cannot tell, every block is taken to gain alike.
    """
    blocks: dict[str, Block] = {node: (node,) for node in quantisation.nodes}
    for members in quantisation.blocks:
        blocks |= {node: tuple(members) for node in members if node in blocks}
    products = [*quantisation.nodes, *quantisation.wide_nodes]
    saved = _saved(blocks, _scaled(wide, products, 1), _scaled(narrow, products, ratio))
    if saved and abs(1 - ratio - sum(saved.values())) <= _UNEXPLAINED:
        return saved
    return dict.fromkeys(blocks.values(), (1 - ratio) / len(set(blocks.values())))


def _saved(blocks: dict[str, Block], wide: list[Layer], narrow: list[Layer]) -> dict[Block, float]:
    """A layer that only `narrow` has, as one that converts, is charged to the next block to run."""
    saved: defaultdict[Block, float] = defaultdict(float)
    owners: dict[int, list[Block]] = {}  # by the index of a narrow layer
    unowned = set(range(len(narrow)))
    for matched in match(wide, narrow):
        before = [wide[index] for index in matched.base]
        after = [narrow[index] for index in matched.new]
        sharing = _blocks_in([*before, *after], blocks)
        for block in sharing:
            saved[block] += (_ms(before) - _ms(after)) / len(sharing)
        if sharing:
            owners |= dict.fromkeys(matched.new, sharing)
        if sharing or before:
            unowned -= set(matched.new)
    for index in unowned if owners else ():
        nearest = owners[min((owner for owner in owners if owner > index), default=max(owners))]
        for block in nearest:
            saved[block] -= (narrow[index].ms or 0) / len(nearest)
    return dict(saved)


def _scaled(run: Run, products: Sequence[str], total: float) -> list[Layer]:
    layers = _with_products(run.layers, products) if run.on_cpu else run.layers
    factor = total / (_ms(layers) or 1)
    return [replace(layer, ms=(layer.ms or 0) * factor) for layer in layers]


def _with_products(listed: Sequence[Layer], products: Sequence[str]) -> list[Layer]:
    """ONNX Runtime renames what it fuses, so a product goes to the layer with the nearest name."""
    layers, unclaimed = list(listed), list(products)
    heavy = [index for index, layer in enumerate(layers) if layer.kind in ARITHMETIC]
    heavy.sort(key=lambda index: not layers[index].name.startswith(tuple(products)))
    for index in heavy[: len(products)]:
        shared = {name: len(commonprefix([layers[index].name, name])) for name in unclaimed}
        product = max(shared, key=shared.__getitem__)
        layers[index] = replace(layers[index], onnx_nodes=[product])
        unclaimed.remove(product)
    return layers


def _ms(layers: Sequence[Layer]) -> float:
    return sum(layer.ms or 0 for layer in layers)


def _blocks_in(layers: Sequence[Layer], blocks: dict[str, Block]) -> list[Block]:
    nodes = {node for layer in layers for node in names.named_nodes(layer)}
    return list(dict.fromkeys(blocks[node] for node in sorted(nodes & blocks.keys())))


def to_keep_wide(
    quantisation: Quantisation, gains: dict[Block, float], verdict: OutputVerdict, worth: float
) -> Iterator[list[Block]]:
    """Each choice of blocks to leave out that is `worth` a build.

    One is of those that lose time. The other is for a build that is near its bound or past it. That
    may fail on the held-out samples, so its runner-up must be made before they are seen.
    """
    losing = [block for block in gains if gains[block] <= 0]
    gaining = [block for block in gains if gains[block] > 0]
    gained, lost = sum(gains[block] for block in gaining), -sum(gains[block] for block in losing)
    if verdict.passed and gained > worth and lost > worth / 2:
        yield losing
    is_near = any(result.is_close_call for result in verdict.accuracy)
    if verdict.passed and not is_near and "check" not in quantisation.wide_nodes.values():
        return
    errors = quantisation.errors  # which add up as noise does
    squares = {block: sum(errors.get(node, 0) ** 2 for node in block) for block in gaining}
    allowed = sum(squares.values()) / 2
    gaining.sort(key=lambda block: squares[block] / gains[block])
    while gaining and sum(squares[block] for block in gaining) >= allowed:
        gaining.pop()
    if sum(gains[block] for block in gaining) > worth:
        yield [block for block in gains if block not in gaining]


def as_patterns(quantisation: Quantisation, wide: Sequence[Block]) -> list[str]:
    """Names for --layer-precisions. One pattern stands for a product of every repeated module."""
    nodes = [node for block in wide for node in block]
    products = [*quantisation.nodes, *quantisation.wide_nodes]
    patterns = []
    for node in nodes:
        module, slash, operation = node.rpartition("/")
        pattern = re.sub(r"\d+", "*", module) + slash + operation
        covered = set(matches(pattern, products))
        patterns.append(pattern if len(covered) > 1 and covered <= set(nodes) else node)
    return [pattern.replace(",", "*") for pattern in dict.fromkeys(patterns)]
