"""Dataclasses to and from plain JSON values, checked against their annotations.

Stored results and the messages between processes both go through here, so nothing is pickled.
"""

import dataclasses
import functools
import math
import os
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from trtbench.errors import InputError, suggest

T = TypeVar("T")

# The scalar types, as a message names them.
_SCALARS = {int: "a whole number", float: "a finite number", str: "text", bool: "true or false"}


@functools.cache
def hints(cls: type) -> dict[str, Any]:
    """The type of each of a class's fields."""
    return typing.get_type_hints(cls)


def is_required(field: "dataclasses.Field[Any]") -> bool:
    return field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING


@functools.cache
def _fields(cls: type) -> list[tuple[str, Any, bool]]:
    """Each one's name and type, and whether it is required."""
    fields = dataclasses.fields(cls)
    return [(field.name, hints(cls)[field.name], is_required(field)) for field in fields]


def encode(value: Any) -> Any:
    """The JSON form of a value. A field that is None is left out."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple):
        # Samples come by the million, so a float saves itself the call.
        return [item if type(item) is float else encode(item) for item in value]
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        fields = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {name: encode(item) for name, item in fields if item is not None}
    return str(value) if isinstance(value, Path) else value


def decode(cls: type[T], value: Any, where: str = "") -> T:
    """Build `cls` from its JSON form, ignoring unknown keys."""
    return typing.cast(T, coerce(cls, value, where))


def coerce(hint: Any, value: Any, where: str) -> Any:
    """`value` as the type `hint`, or an InputError that names the place `where`."""
    if hint is Any:
        return value
    if hint in _SCALARS:
        return _scalar(hint, value, where)
    if hint is Path:
        return Path(_scalar(str, value, where))
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return _union(arguments, value, where)
    if origin is Literal:
        if value not in arguments:
            raise InputError(f"{where} cannot be {_brief(value)}.", suggest(str(value), arguments))
        return value
    if origin in (list, tuple):
        return origin(_items(origin, arguments, value, where))
    if isinstance(value, origin or hint) and dataclasses.is_dataclass(value):
        return value
    if not isinstance(value, Mapping):
        raise _mismatch(where, "a mapping", value)
    if origin is not None:
        item_hint = arguments[1]
        return {str(key): coerce(item_hint, item, f"{where}.{key}") for key, item in value.items()}
    return _dataclass(hint, value, where)


def _scalar(hint: type, value: Any, where: str) -> Any:
    if hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if hint in (int, float) and not isinstance(value, bool):
        if hasattr(value, "__index__") and abs(value) < 1 << 64:
            return hint(value)
        if isinstance(value, float) and math.isfinite(value) and hint(value) == value:
            return hint(value)
    elif hint in (str, bool) and isinstance(value, hint):
        return value
    raise _mismatch(where, _SCALARS[hint], value)


def _union(choices: tuple[Any, ...], value: Any, where: str) -> Any:
    """`value` as the first choice that fits. If none does, the first one's error is raised."""
    if value is None and type(None) in choices:
        return None
    first, *others = (choice for choice in choices if choice is not type(None))
    try:
        return coerce(first, value, where)
    except InputError:
        for choice in others:
            try:
                return coerce(choice, value, where)
            except InputError:
                continue
        raise


def _items(origin: type, arguments: tuple[Any, ...], value: Any, where: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise _mismatch(where, "a list", value)
    if origin is tuple and arguments[-1] is not Ellipsis and len(value) != len(arguments):
        raise _mismatch(where, f"a list of {len(arguments)}", value)
    # Samples come by the million, so they skip the item-by-item check when they can.
    if arguments[0] is float and set(map(type, value)) == {float} and math.isfinite(sum(value)):
        return list(value)
    return [coerce(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(value)]


def _dataclass(cls: Any, value: Mapping[str, Any], where: str) -> Any:
    arguments = {}
    within = f"{where}." if where else ""
    for name, hint, is_needed in _fields(cls):
        if value.get(name) is not None:
            arguments[name] = coerce(hint, value[name], within + name)
        elif is_needed:
            raise InputError(f"{within}{name} is missing.")
    return cls(**arguments)


def _mismatch(where: str, wanted: str, value: Any) -> InputError:
    return InputError(f"{where or 'The value'} must be {wanted}, not {_brief(value)}.")


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 40 else text[:37] + "..."
