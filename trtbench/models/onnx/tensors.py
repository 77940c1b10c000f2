"""An ONNX model's inputs and outputs, read without its weights and without the onnx package."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.models import genai
from trtbench.models.engine.wrappers import protobuf
from trtbench.models.engine.wrappers.protobuf import Field
from trtbench.spec.description import Tensor

# Field numbers and element types, from onnx.proto.
_GRAPH, _INITIALIZER, _INPUT, _OUTPUT = 7, 5, 11, 12
_TENSOR_NAME, _VALUE_NAME, _DIM_VALUE, _DIM_PARAM = 8, 1, 1, 2
_NODE, _NODE_INPUT, _NODE_OUTPUT, _OPERATION = 1, 1, 2, 4
_TO_TYPE, _TO_DIMS = (2, 1, 1), (2, 1, 2, 1)  # type, tensor_type, then elem_type or shape and dim
ELEMENT_TYPES = {
    1: "fp32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 8: "string",
    9: "bool", 10: "fp16", 11: "fp64", 12: "uint32", 13: "uint64", 16: "bf16", 17: "fp8",
    21: "uint4", 22: "int4", 23: "fp4", 24: "e8m0",
}  # fmt: skip


def onnx_tensors(model: Path) -> list[Tensor]:
    with disk.open_input(model) as file:
        try:
            top = protobuf.fields(file, 0, os.fstat(file.fileno()).st_size)
            graphs = [field for field in top if field.number == _GRAPH]
            parts = [x for graph in graphs for x in protobuf.children(file, graph)]
            weights = {_text(file, x, _TENSOR_NAME) for x in parts if x.number == _INITIALIZER}
            inputs = [_tensor(file, x, "input") for x in parts if x.number == _INPUT]
            outputs = [_tensor(file, x, "output") for x in parts if x.number == _OUTPUT]
            outputs = _without_false_names(file, parts, inputs, outputs)
        except protobuf.WireError:
            raise InputError(f"{model} is not a whole ONNX model.") from None
    tensors = [*(tensor for tensor in inputs if tensor.name not in weights), *outputs]
    return [_with_sizes(tensor, sizes) for sizes in [genai.sizes(model)] for tensor in tensors]


def _without_false_names(
    file: BinaryIO, parts: list[Field], inputs: list[Tensor], outputs: list[Tensor]
) -> list[Tensor]:
    """An export may give a cache's length one name going in and coming out, though it grows."""
    like = {(x.shape, x.dims) for x in inputs if len(x.shape) > 2 and any(x.dims[1:])}
    if not (suspects := {x.name for x in outputs if (x.shape, x.dims) in like}):
        return outputs
    names = {x.name for x in inputs}
    grown = {
        name
        for node in parts
        if node.number == _NODE and (name := _text(file, node, _NODE_OUTPUT)) in suspects
        if _text(file, node, _OPERATION) == "Concat" and _text(file, node, _NODE_INPUT) in names
    }
    return [dataclasses.replace(x, dims=()) if x.name in grown else x for x in outputs]


def _below(file: BinaryIO, parents: Iterable[Field], number: int, *more: int) -> Iterator[Field]:
    own = (x for parent in parents for x in protobuf.children(file, parent) if x.number == number)
    return _below(file, own, *more) if more else own


def _text(file: BinaryIO, message: Field, number: int) -> str:
    found = (protobuf.content(file, each, 1 << 16) for each in _below(file, [message], number))
    return next(found, b"").decode(errors="replace")


def _tensor(file: BinaryIO, value: Field, mode: Literal["input", "output"]) -> Tensor:
    def size(dim: Field) -> int:
        return next((x.value for x in _below(file, [dim], _DIM_VALUE) if x.value < 1 << 63), -1)

    dims = list(_below(file, [value], *_TO_DIMS))
    names = tuple(_text(file, dim, _DIM_PARAM) for dim in dims)
    kind = next((each.value for each in _below(file, [value], *_TO_TYPE)), 0)
    return Tensor(
        name=_text(file, value, _VALUE_NAME),
        mode=mode,
        dtype=ELEMENT_TYPES.get(kind, f"ONNX type {kind}" if kind else "no tensor"),
        shape=tuple(map(size, dims)),
        # Some exporters write these for every dimension, without meaning that they are equal.
        dims=tuple("" if x in ("?", "None", "-1") else x for x in names) if any(names) else (),
    )


def _with_sizes(tensor: Tensor, sizes: dict[str, int]) -> Tensor:
    if sizes.keys().isdisjoint(tensor.dims):
        return tensor
    dims = tuple(str(sizes.get(name, name)) for name in tensor.dims)
    return dataclasses.replace(tensor, dims=dims)
