"""The modules of an ONNX model's nodes, where PyTorch's exporter left them in the metadata."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import BinaryIO

from trtbench.files import disk
from trtbench.models.engine.wrappers import protobuf
from trtbench.models.engine.wrappers.protobuf import Field

# Field numbers from onnx.proto.
_GRAPH = 7  # of a model
_NODE = 1  # of a graph
_NAME, _OPERATION, _METADATA = 3, 4, 9  # of a node
_KEY, _VALUE = 1, 2  # of an entry of metadata
_SCOPES = "pkg.torch.onnx.name_scopes"  # as in "['', 'layer', 'layer.0.fc', 'linear_2']"


def node_paths(model: Path) -> dict[str, str]:
    """By each node's name, what the older exporter would have called it: /layer.0/fc/MatMul."""
    paths: dict[str, str] = {}
    uses: Counter[str] = Counter()
    with disk.open_input(model) as file:
        top = protobuf.fields(file, 0, os.fstat(file.fileno()).st_size)
        for graph in [field for field in top if field.number == _GRAPH]:
            for node in _parts(file, graph, _NODE):
                if (module := _module(file, node)) is None:
                    continue
                path = f"{module}/{_text(file, node, _OPERATION)}"
                paths[_text(file, node, _NAME)] = f"{path}_{uses[path]}" if uses[path] else path
                uses[path] += 1
    return paths


def _module(file: BinaryIO, node: Field) -> str | None:
    for entry in _parts(file, node, _METADATA):
        if _text(file, entry, _KEY) == _SCOPES:
            # The last is the node's own, and the one before it the innermost module's whole name.
            scopes = ["", "", *re.findall(r"'([^']*)'", _text(file, entry, _VALUE))]
            return re.sub(r"^(?=.)|\.(?!\d)", "/", scopes[-2])
    return None


def _parts(file: BinaryIO, message: Field, number: int) -> list[Field]:
    return [field for field in protobuf.children(file, message) if field.number == number]


def _text(file: BinaryIO, message: Field, number: int) -> str:
    parts = _parts(file, message, number)
    return protobuf.content(file, parts[0], 1 << 16).decode(errors="replace") if parts else ""
