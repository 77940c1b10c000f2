"""The work that an engine does not tell, from the ONNX nodes that its layers came from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from trtbench.layers import names as layer_names
from trtbench.layers import work
from trtbench.layers.kinds import MAY_MULTIPLY
from trtbench.spec.model_work import ModelWork, NodeWork
from trtbench.spec.result import Layer, LayerTensor

_FLOATS = ("fp32", "fp16", "bf16")


def completed(layers: Sequence[Layer], model: ModelWork) -> list[Layer]:
    """A node that several layers share is given to none, since its split is not known."""
    names = Counter(node.name for node in model.nodes)
    nodes = {node.name: node for node in model.nodes if names[node.name] == 1}
    each = [dict.fromkeys(layer_names.named_nodes(layer)) for layer in layers]
    users = Counter(name for own in each for name in own)
    multipliers = Counter(
        name for layer, own in zip(layers, each, strict=True) for name in own
        if layer.kind in MAY_MULTIPLY
    )  # fmt: skip
    readers = Counter(tensor.name for node in model.nodes for tensor in node.inputs)
    found = []
    for layer, named in zip(layers, each, strict=True):
        own = [nodes[name] for name in named if name in nodes]
        working = [node for node in own if node.flops != 0]
        is_known = all(node.flops and multipliers[node.name] == 1 for node in working)
        is_whole = own and len(own) == len(named)
        if layer.flops is None and is_known and (working or (is_whole and layer.kind is None)):
            layer = replace(layer, flops=sum(node.flops or 0 for node in working))
        if layer.bytes is None and is_whole and all(users[name] == 1 for name in named):
            layer = replace(layer, bytes=_bytes(layer, own, readers))
        found.append(layer)
    return found


def _bytes(layer: Layer, nodes: Sequence[NodeWork], readers: Counter[str | None]) -> int | None:
    """Of the tensors that enter and leave the nodes, with floats in the type that it ran in."""
    if layer.precision not in _FLOATS or layer.flops is None:
        return None

    def as_run(tensors: Sequence[LayerTensor]) -> list[LayerTensor]:
        own = {tensor.name: tensor for tensor in tensors}.values()
        return [replace(x, dtype=layer.precision) if x.dtype in _FLOATS else x for x in own]

    read = [tensor for node in nodes for tensor in node.inputs]
    written = {tensor.name: tensor for node in nodes for tensor in node.outputs}
    inside = Counter(tensor.name for tensor in read)
    fused = replace(
        layer,
        inputs=as_run([tensor for tensor in read if tensor.name not in written]),
        constants=as_run([tensor for node in nodes for tensor in node.constants]),
        outputs=as_run([x for name, x in written.items() if not 0 < inside[name] == readers[name]]),
    )
    return work.moved_bytes(fused, work.Product(layer.flops))
