"""ONNX Runtime's EPContext models: ONNX graphs whose nodes hold a plan, or a path to one."""

import os
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from trtbench.errors import InputError
from trtbench.files.disk import open_input

from .extent import COPY_AGAIN, Candidate, Extent, cut_short, printable, untimed_note
from .protobuf import BYTES, VARINT, Field, WireError, children, content, fields

# Field numbers, from onnx.proto.
_MODEL_IR_VERSION, _MODEL_GRAPH = 1, 7
_MODEL_KINDS = {1: VARINT, 5: VARINT} | dict.fromkeys((2, 3, 4, 6, 7, 8, 14, 20, 25), BYTES)
_GRAPH_NODE = 1
_NODE_NAME, _NODE_OP_TYPE, _NODE_ATTRIBUTE, _NODE_DOMAIN = 3, 4, 5, 7
_ATTRIBUTE_NAME, _ATTRIBUTE_INT, _ATTRIBUTE_STRING = 1, 3, 4

_MOST_MODEL_FIELDS = 100_000
_LONGEST_TEXT = 4096
_DESCRIPTIVE = ("source", "hardware_architecture", "onnx_model_filename", "ep_sdk_version")


@dataclass(frozen=True)
class ContextNode:
    name: str  # the node's
    embedded: bool  # whether the plan lies in the model itself
    cache: Extent | None  # the plan where it is embedded, and else a path to it
    metadata: dict[str, str]  # its descriptive attributes


@dataclass(frozen=True)
class OnnxOutline:
    """The little of an ONNX graph that is needed to find its plans."""

    contexts: list[ContextNode]  # its EPContext nodes
    nodes: int  # how many it has of every kind


def read_model(file: Extent) -> OnnxOutline | None:
    """The top-level graph of an ONNX model, or None where the file is something else."""
    with open_input(file.path) as stream:
        graph = _graph(stream, file)
        if graph is None:
            return None
        contexts = []
        nodes = 0
        try:
            for field in children(stream, graph):
                if field.number != _GRAPH_NODE:
                    continue
                nodes += 1
                if context := _context(stream, file, field):
                    contexts.append(context)
        except WireError:
            raise InputError(f"{file.path} is a damaged ONNX model.", COPY_AGAIN) from None
    return OnnxOutline(contexts, nodes)


def find(path: Path, model: OnnxOutline) -> list[Candidate]:
    plans = []
    for context in model.contexts:
        if context.cache and "tensorrt" in context.metadata.get("source", "tensorrt").lower():
            plan = context.cache if context.embedded else _beside(path, context.cache)
            metadata = {"name": context.name, "embedded": context.embedded, **context.metadata}
            plans.append(Candidate(name=context.name, content=plan, metadata=metadata))
    if not plans:
        sources = sorted({context.metadata.get("source", "") for context in model.contexts} - {""})
        made_for = f" for {', '.join(sources)}" if sources else ""
        raise InputError(
            f"{path} is an EPContext model{made_for} that holds no TensorRT plan.",
            "Give the original ONNX model instead.",
        )
    note = untimed_note("model", len(plans), model.nodes - len(plans))
    return [replace(plan, metadata=plan.metadata | note) for plan in plans]


def _graph(stream: BinaryIO, file: Extent) -> Field | None:
    """A model's graph, or None. Protobuf has no magic, so it is known by its fields' types."""
    seen: dict[int, Field] = {}
    try:
        for field in islice(fields(stream, 0, file.size), _MOST_MODEL_FIELDS):
            if field.number not in _MODEL_KINDS:
                if not seen:  # only later fields may be unknown
                    return None
            elif field.kind != _MODEL_KINDS[field.number]:
                return None
            seen[field.number] = field
    except WireError as error:
        overrun = error.overrun
        if _MODEL_IR_VERSION not in seen:
            return None
        if overrun and overrun.kind == BYTES and _MODEL_GRAPH in (*seen, overrun.number):
            missing = overrun.offset + overrun.value - file.size
            raise cut_short(f"{file.path}, an ONNX model,", missing, exact=False) from None
        return None
    return seen.get(_MODEL_GRAPH)


def _context(stream: BinaryIO, file: Extent, node: Field) -> ContextNode | None:
    if node.value <= _LONGEST_TEXT and b"EPContext" not in content(stream, node, _LONGEST_TEXT):
        return None  # spares parsing every node of a large ordinary model
    parts = list(children(stream, node))
    texts = {
        part.number: _text(stream, part) for part in parts if part.number in (_NODE_NAME, _NODE_OP_TYPE, _NODE_DOMAIN)
    }
    if (texts.get(_NODE_OP_TYPE), texts.get(_NODE_DOMAIN)) != ("EPContext", "com.microsoft"):
        return None
    embedded = True
    cache = None
    metadata = {}
    attributes = [part for part in parts if part.number == _NODE_ATTRIBUTE]
    for attribute in attributes:
        values = {value.number: value for value in children(stream, attribute)}
        name = _text(stream, values[_ATTRIBUTE_NAME]) if _ATTRIBUTE_NAME in values else ""
        string = values.get(_ATTRIBUTE_STRING)
        if name == "embed_mode":
            embedded = _ATTRIBUTE_INT in values and values[_ATTRIBUTE_INT].value != 0
        elif string and string.kind == BYTES and string.value:
            if name == "ep_cache_context":
                cache = file.part(string.offset, string.value)
            elif name in _DESCRIPTIVE:
                metadata[name] = _text(stream, string)
    return ContextNode(texts.get(_NODE_NAME) or "EPContext", embedded, cache, metadata)


def _text(stream: BinaryIO, field: Field) -> str:
    return printable(content(stream, field, _LONGEST_TEXT))


def _beside(model: Path, cache: Extent) -> Path:
    """The file that a node names, which must lie in the model's folder."""
    name = os.fsdecode(printable(cache.read(0, _LONGEST_TEXT)).encode())
    relative = PureWindowsPath(name)  # reads both kinds of separator, and drive letters
    path = model.parent.joinpath(*relative.parts)
    # A download cache links the model and its plan into one store, so that counts as its folder.
    folders = (model.parent.resolve(), model.resolve().parent)
    if (
        relative.anchor
        or ".." in relative.parts
        or not any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in folders)
    ):
        raise InputError(
            f"{model} names a plan outside its own folder: {name}.", "If you trust that file, give its path instead."
        )
    return path
