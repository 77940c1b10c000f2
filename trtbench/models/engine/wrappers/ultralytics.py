"""Ultralytics exports: a 32-bit length, that many bytes of JSON, then the plan."""

import json
import math
from typing import Any

from trtbench.errors import InputError

from .extent import Extent, cut_short

_LONGEST_METADATA = 16 << 20
_DEEPEST_METADATA = 32


def matches(head: bytes) -> bool:
    length = int.from_bytes(head[:4], "little")
    return 2 <= length <= _LONGEST_METADATA and head[4:6] in (b'{"', b"{}")


def split(file: Extent) -> tuple[Extent, dict[str, Any]]:
    """The plan and its metadata."""
    length = int.from_bytes(file.read(0, 4), "little")
    if 4 + length > file.size:
        raise cut_short(f"{file.path}, an Ultralytics export,", 4 + length - file.size, exact=False)
    try:
        metadata = _strict(json.loads(file.read(4, length).decode()), _DEEPEST_METADATA)
    except (ValueError, RecursionError):
        raise InputError(
            f"{file.path} begins like an Ultralytics export, but its metadata is damaged.", "Export or copy it again."
        ) from None
    return file.part(4 + length, file.size), metadata


def _strict(value: Any, depth: int) -> Any:
    """`value` without what Python's JSON allows and others' does not: NaN, lone surrogates."""
    if depth < 0:
        raise ValueError("nested too deeply")
    if isinstance(value, dict):
        return {_strict(key, depth): _strict(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item, depth - 1) for item in value]
    if isinstance(value, str):
        return value.encode("utf-8", "replace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value
