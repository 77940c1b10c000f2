"""Finding few nodes that make a model right once they are kept in FP32."""

import heapq
import itertools
from collections.abc import Callable, Sequence

import onnx_ir as ir

from trtbench.worker.rewrites.dataflow import PRODUCTS

_MOST_TRIALS = 40


def fewest_to_keep(
    nodes: Sequence[ir.Node], passes: Callable[[set[ir.Node]], bool]
) -> set[ir.Node]:
    """Some of `nodes`, with all of which kept it `passes`. So it does with the answer.

    Groups go back to FP16 while that still passes, the costliest first. One that cannot is halved.
    """
    weights = {node: _count_weights(node) for node in nodes}
    least_cost = 1 + sum(weights.values()) / len(nodes) / 4 if nodes else 0
    waiting: list[tuple[float, int, Sequence[ir.Node]]] = []
    order = itertools.count()

    def add(*groups: Sequence[ir.Node]) -> None:
        for group in filter(None, groups):
            cost = sum(weights[node] + least_cost for node in group)
            heapq.heappush(waiting, (-cost, next(order), group))

    heavy = {node for node in nodes if node.op_type in PRODUCTS}
    add([node for node in nodes if node in heavy], [node for node in nodes if node not in heavy])
    kept = set(nodes)
    for _ in range(_MOST_TRIALS):
        if not waiting:
            break
        group = heapq.heappop(waiting)[2]
        if passes(kept.difference(group)):
            kept.difference_update(group)
        elif middle := len(group) // 2:
            add(group[:middle], group[middle:])
    return kept


def _count_weights(node: ir.Node) -> int:
    tensors = (value.const_value for value in node.inputs if value is not None)
    return sum(tensor.size for tensor in tensors if tensor is not None)
