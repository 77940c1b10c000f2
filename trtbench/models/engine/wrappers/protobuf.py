"""The protobuf wire format, walked by seeking so that a large field costs nothing to pass."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

VARINT, BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Field(NamedTuple):
    number: int  # as in the .proto file
    kind: int  # its wire type, such as VARINT or BYTES
    offset: int  # where its bytes start in the file, or where a varint ends
    value: int  # the number itself for a varint, and else the size of the bytes


class WireError(Exception):
    """Bytes that are no protobuf message. `overrun` is a field that runs past its end."""

    def __init__(self, overrun: Field | None = None) -> None:
        super().__init__()
        self.overrun = overrun


def fields(file: BinaryIO, offset: int, size: int) -> Iterator[Field]:
    """The fields of the message at `offset`. The caller may move in `file` between them."""
    end = offset + size
    while offset < end:
        file.seek(offset)
        data = file.read(min(20, end - offset))
        key, used = _varint(data, 0)
        number, kind = key >> 3, key & 7
        if number and kind in (VARINT, BYTES):
            value, used = _varint(data, used)
        elif number and kind in _FIXED_SIZES:
            value = _FIXED_SIZES[kind]
        else:
            raise WireError
        field = Field(number, kind, offset + used, value)
        offset = field.offset + (0 if kind == VARINT else value)
        if offset > end:
            raise WireError(field)
        yield field


def content(file: BinaryIO, field: Field, limit: int) -> bytes:
    """The first `limit` bytes of a string or a message."""
    if field.kind != BYTES:
        raise WireError
    file.seek(field.offset)
    return file.read(min(field.value, limit))


def children(file: BinaryIO, field: Field) -> Iterator[Field]:
    if field.kind != BYTES:
        raise WireError
    return fields(file, field.offset, field.value)


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise WireError
