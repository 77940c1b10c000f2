"""trtbench's own result file, and the JSON writing that the other formats share."""

import json
from typing import Any

from trtbench import codec
from trtbench.spec.result import Result

# ASCII only: a name from a file system can hold a lone surrogate, which UTF-8 cannot.
_one_line = json.JSONEncoder(allow_nan=False, ensure_ascii=True).encode


def render(result: Result) -> str:
    return dumps(result)


def dumps(value: Any) -> str:
    """Indented JSON with each list of numbers on one line, and a final line break.

    `value` may hold dataclasses. NaN and infinity raise ValueError.
    """
    return _indented(codec.encode(value), "\n") + "\n"


def _indented(value: Any, margin: str) -> str:
    """The value's JSON. `margin` is a line break and the indent of the line that it starts on."""
    inner = margin + "  "
    if isinstance(value, dict) and value:
        items = (f"{_key(key)}: {_indented(item, inner)}" for key, item in value.items())
        return "{" + inner + f",{inner}".join(items) + margin + "}"
    if isinstance(value, list) and not _all_numbers(value):
        items = (_indented(item, inner) for item in value)
        return "[" + inner + f",{inner}".join(items) + margin + "]"
    return _one_line(value)


def _key(key: object) -> str:
    return _one_line(key if isinstance(key, str) else _one_line(key))


def _all_numbers(values: list[Any]) -> bool:
    return all(issubclass(kind, int | float) for kind in set(map(type, values)))
