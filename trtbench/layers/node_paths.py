"""Giving layers the modules of their ONNX nodes, where the nodes' names do not tell those."""

import contextlib
from dataclasses import replace

from trtbench.build import built_from
from trtbench.errors import TrtbenchError
from trtbench.models.engine.wrappers.protobuf import WireError
from trtbench.models.onnx.node_scopes import node_paths
from trtbench.spec.result import Run

from .names import named_nodes


def with_node_paths(run: Run) -> Run:
    nodes_by_layer = [named_nodes(layer) for layer in run.layers]
    if not any(node.startswith("node_") for nodes in nodes_by_layer for node in nodes):
        return run
    paths = {}
    with contextlib.suppress(TrtbenchError, WireError):
        model = built_from.model_of(run.engine)
        paths = node_paths(model) if model else {}
    layers = []
    for layer, nodes in zip(run.layers, nodes_by_layer, strict=True):
        # ONNX Runtime adds to the name of a node that it has fused.
        names = [node.partition("/")[0] for node in nodes]
        known = [paths[name] for name in names if name in paths]
        layers.append(replace(layer, node_paths=known or None))
    return replace(run, layers=layers)
