"""JSON from outside, with errors that say what is wrong with it."""

import json
from typing import Any

from trtbench.errors import InputError

_DEEPEST = 64


def parse_json(text: str, **options: Any) -> Any:
    try:
        document = json.loads(text, **options)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            raise InputError(
                f"more text follows its JSON, at line {error.lineno}.",
                "Keep one JSON document in a file, and nothing else.",
            ) from None
        if not text.rstrip().endswith(("]", "}")) or error.pos >= len(text.rstrip()):
            raise InputError("its JSON is cut off.", "Use the whole file.") from None
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"its JSON is damaged at {place}: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise InputError("its JSON has a number too long or nesting too deep to read.") from None
    _check_depth(document)
    return document


def _check_depth(document: Any) -> None:
    """Refuse deep nesting: what the parser only just took would overflow the next code's stack."""
    level = [document]
    for _ in range(_DEEPEST):
        children: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                children += value.values()
            elif isinstance(value, list):
                children += value
        level = children
    if level:
        raise InputError(f"its JSON is too deep: it nests more than {_DEEPEST} levels.")
