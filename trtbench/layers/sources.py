"""The work that an engine does not tell, from the ONNX nodes that its layers came from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from trtbench.spec.model_work import ModelWork, NodeWork
from trtbench.spec.result import Layer, LayerTensor

from . import work
from .kinds import MAY_MULTIPLY
from .names import named_nodes

_FLOATS = ("fp32", "fp16", "bf16")


def completed(layers: Sequence[Layer], model: ModelWork) -> list[Layer]:
    """The layers, with the FLOPs and bytes that they lack taken from their nodes.

    A node that several layers share is given to none, since its split is not known.
    """
    namesakes = Counter(node.name for node in model.nodes)
    by_name = {node.name: node for node in model.nodes if namesakes[node.name] == 1}
    node_names = [list(dict.fromkeys(named_nodes(layer))) for layer in layers]
    users: Counter[str] = Counter()  # how many layers have each node
    multipliers: Counter[str] = Counter()  # and how many of those may multiply
    for layer, names in zip(layers, node_names, strict=True):
        users.update(names)
        if layer.kind in MAY_MULTIPLY:
            multipliers.update(names)
    readers = Counter(tensor.name for tensor in _inputs(model.nodes))

    filled = []
    for layer, names in zip(layers, node_names, strict=True):
        nodes = [by_name[name] for name in names if name in by_name]
        working = [node for node in nodes if node.flops != 0]
        is_known = all(node.flops and multipliers[node.name] == 1 for node in working)
        is_whole = nodes and len(nodes) == len(names)
        if layer.flops is None and is_known and (working or (is_whole and layer.kind is None)):
            layer = replace(layer, flops=sum(node.flops or 0 for node in working))
        if layer.bytes is None and is_whole and all(users[name] == 1 for name in names):
            layer = replace(layer, bytes=_bytes(layer, nodes, readers))
        filled.append(layer)
    return filled


def _inputs(nodes: Sequence[NodeWork]) -> list[LayerTensor]:
    tensors: list[LayerTensor] = []
    for node in nodes:
        tensors += node.inputs
    return tensors


def _bytes(layer: Layer, nodes: Sequence[NodeWork], readers: Counter[str | None]) -> int | None:
    """The bytes that enter and leave the nodes, with floats in the type that the layer ran in."""
    if layer.precision not in _FLOATS or layer.flops is None:
        return None

    def as_run(tensors: Sequence[LayerTensor]) -> list[LayerTensor]:
        by_name = {}
        for tensor in tensors:
            if tensor.dtype in _FLOATS:
                tensor = replace(tensor, dtype=layer.precision)
            by_name[tensor.name] = tensor
        return list(by_name.values())

    inputs = _inputs(nodes)
    constants: list[LayerTensor] = []
    outputs: list[LayerTensor] = []
    for node in nodes:
        constants += node.constants
        outputs += node.outputs
    written = {tensor.name for tensor in outputs}
    reads = Counter(tensor.name for tensor in inputs)
    stays_inside = {name for name, count in reads.items() if count == readers[name]}
    fused = replace(
        layer,
        inputs=as_run([tensor for tensor in inputs if tensor.name not in written]),
        constants=as_run(constants),
        outputs=as_run([tensor for tensor in outputs if tensor.name not in stays_inside]),
    )
    return work.moved_bytes(fused, work.Product(layer.flops))
