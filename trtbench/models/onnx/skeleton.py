"""An ONNX model without the data of its weights, which are passed over and never read.

Nothing here needs the onnx package.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.models.engine.wrappers import protobuf

_SMALL = 2048  # bytes. A field of up to this size is kept whole, as it may hold a shape.
# Field numbers from onnx.proto: the messages that may hold tensors, and what is bulk in each.
_INSIDE: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_BULK = {"model": (14, 20), "node": (6, 9), "attribute": (4,), "tensor": (4, 5, 6, 7, 9, 10, 11)}


def skeleton(model: Path) -> bytes:
    """The model's bytes without its large tensors' data. A skeleton is its own skeleton."""
    with disk.open_input(model) as file:
        try:
            top = protobuf.fields(file, 0, os.fstat(file.fileno()).st_size)
            return _stripped(file, top, 0, "model")
        except (protobuf.WireError, RecursionError):
            raise InputError(f"{model} is not a whole ONNX model.") from None


def operations_among(data: bytes, pattern: str) -> list[str]:
    """The operators in a skeleton whose names match. Each is a node's op_type, after its length."""
    names = []
    for match in re.finditer(rb"\x22(.)(?=%b)" % pattern.encode(), data, re.DOTALL):
        name = data[match.end() : match.end() + match[1][0]].decode(errors="replace")
        if re.fullmatch(pattern, name):
            names.append(name)
    return list(dict.fromkeys(names))


def _stripped(file: BinaryIO, fields: Iterable[protobuf.Field], start: int, kind: str) -> bytes:
    """A message of this `kind` without its bulk. Its `fields` begin at `start` in the file."""
    kept = bytearray()
    for field in fields:
        end = field.offset + (0 if field.kind == protobuf.VARINT else field.value)
        is_large = end - field.offset > _SMALL
        if is_large and (inner := _INSIDE[kind].get(field.number)):
            data = _stripped(file, protobuf.children(file, field), field.offset, inner)
            kept += _varint(field.number << 3 | protobuf.BYTES) + _varint(len(data)) + data
        elif not (is_large and field.number in _BULK.get(kind, ())):
            file.seek(start)
            kept += file.read(end - start)
        start = end
    return bytes(kept)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
