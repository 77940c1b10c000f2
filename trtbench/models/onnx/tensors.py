"""An ONNX model's inputs and outputs, read without its weights and without the onnx package."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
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
_TO_TYPE = (2, 1, 1)  # type.tensor_type.elem_type
_TO_DIMS = (2, 1, 2, 1)  # type.tensor_type.shape.dim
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
            parts: defaultdict[int, list[Field]] = defaultdict(list)  # by field number
            for graph in graphs:
                for field in protobuf.children(file, graph):
                    parts[field.number].append(field)
            weights = {_text(file, field, _TENSOR_NAME) for field in parts[_INITIALIZER]}
            inputs = [_tensor(file, field, "input") for field in parts[_INPUT]]
            outputs = [_tensor(file, field, "output") for field in parts[_OUTPUT]]
            outputs = _without_false_names(file, parts[_NODE], inputs, outputs)
        except protobuf.WireError:
            raise InputError(f"{model} is not a whole ONNX model.") from None
    inputs = [tensor for tensor in inputs if tensor.name not in weights]
    sizes = genai.sizes(model)
    return [_with_sizes(tensor, sizes) for tensor in inputs + outputs]


def _without_false_names(
    file: BinaryIO, nodes: list[Field], inputs: list[Tensor], outputs: list[Tensor]
) -> list[Tensor]:
    """The outputs, with no `dims` for a cache that grows but keeps the name of its length."""
    caches = [tensor for tensor in inputs if len(tensor.shape) > 2 and any(tensor.dims[1:])]
    forms = {(cache.shape, cache.dims) for cache in caches}
    suspects = {output.name for output in outputs if (output.shape, output.dims) in forms}
    if not suspects:
        return outputs
    input_names = {tensor.name for tensor in inputs}
    grown = set()
    for node in nodes:
        name = _text(file, node, _NODE_OUTPUT)
        is_joined = name in suspects and _text(file, node, _OPERATION) == "Concat"
        if is_joined and _text(file, node, _NODE_INPUT) in input_names:
            grown.add(name)
    corrected = []
    for output in outputs:
        corrected.append(replace(output, dims=()) if output.name in grown else output)
    return corrected


def _below(file: BinaryIO, message: Field, number: int, *deeper: int) -> Iterator[Field]:
    """The fields that this path of field numbers leads to."""
    for child in protobuf.children(file, message):
        if child.number == number and deeper:
            yield from _below(file, child, *deeper)
        elif child.number == number:
            yield child


def _text(file: BinaryIO, message: Field, number: int) -> str:
    field = next(_below(file, message, number), None)
    return protobuf.content(file, field, 1 << 16).decode(errors="replace") if field else ""


def _tensor(file: BinaryIO, value: Field, mode: Literal["input", "output"]) -> Tensor:
    dims = list(_below(file, value, *_TO_DIMS))
    names = [_text(file, dim, _DIM_PARAM) for dim in dims]
    kind = next((field.value for field in _below(file, value, *_TO_TYPE)), 0)
    return Tensor(
        name=_text(file, value, _VALUE_NAME),
        mode=mode,
        dtype=ELEMENT_TYPES.get(kind, f"ONNX type {kind}" if kind else "no tensor"),
        shape=tuple(_size(file, dim) for dim in dims),
        dims=tuple(map(_real_name, names)) if any(names) else (),
    )


def _size(file: BinaryIO, dim: Field) -> int:
    """A dimension's size, or -1 if it has none or a negative one."""
    sizes = (field.value for field in _below(file, dim, _DIM_VALUE))
    return next((size for size in sizes if size < 1 << 63), -1)


def _real_name(name: str) -> str:
    # Some exporters write these for every dimension, without meaning that they are equal.
    return "" if name in ("?", "None", "-1") else name


def _with_sizes(tensor: Tensor, sizes: dict[str, int]) -> Tensor:
    if sizes.keys().isdisjoint(tensor.dims):
        return tensor
    dims = tuple(str(sizes.get(name, name)) for name in tensor.dims)
    return replace(tensor, dims=dims)
