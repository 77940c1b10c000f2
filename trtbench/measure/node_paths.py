"""Giving layers the modules of their ONNX nodes, where the nodes' names do not tell those."""

import contextlib
import dataclasses

from trtbench.build.built_from import recall
from trtbench.errors import TrtbenchError
from trtbench.layers.names import named_nodes
from trtbench.measure.prepared_model import PreparedModel
from trtbench.models.engine.locate import is_onnx_model
from trtbench.models.engine.wrappers.protobuf import WireError
from trtbench.models.onnx.node_scopes import node_paths
from trtbench.spec.result import Layer


def with_node_paths(layers: list[Layer], target: PreparedModel) -> list[Layer]:
    if not any(node.startswith("node_") for layer in layers for node in named_nodes(layer)):
        return layers
    paths = {}
    with contextlib.suppress(TrtbenchError, WireError):
        model = target.path if is_onnx_model(target.path) else recall(target.engine.sha256 or "")
        paths = node_paths(model) if model else {}
    placed = []
    for layer in layers:
        # ONNX Runtime adds to the name of a node that it has fused.
        names = [node.partition("/")[0] for node in named_nodes(layer)]
        known = [paths[name] for name in names if name in paths]
        placed.append(dataclasses.replace(layer, node_paths=known or None))
    return placed
