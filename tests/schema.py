"""The JSON Schema of a result, made from its dataclasses. `python -m tests.schema` writes it."""

import ast
import dataclasses
import functools
import inspect
import itertools
import json
import re
import types
import typing
from pathlib import Path
from typing import Any, Literal

from trtbench import codec
from trtbench.spec import metrics, result

PATH = Path(codec.__file__).with_name("result.schema.json")

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}
# The known keys of the maps that have any. Others stay valid.
KEYS = {
    "Metrics": {
        key: f"{metric.label}: {metric.meaning or metric.detail}"
        for key, metric in metrics.METRICS.items()
        if not metric.read
    },
    "Memory": {
        "weights": "What loading the engine allocates",
        "activations": "The scratch memory of all contexts",
        "activations_for_shapes": "What one context needs for these shapes",
        "activations_for_profile": "What one context needs for its profile",
        "io": "Input and output buffers",
        "cache": "A generation's cache",
        "context": "What else the contexts hold",
        "other": "The rest of the total",
        "total": "NVML's figure for the process",
        "temporary": "An inference's own peak, on top of the total",
        "each_stream": "What each more stream takes",
        "host_peak": "The worker's peak resident memory on the host",
    },
    "ColdStart": {
        "deserialize": "Loading the plan",
        "context": "Creating an execution context",
        "session": "Creating an ONNX Runtime session",
        "first_inference": "The first inference",
        "new_shapes": "The extra time of meeting each shape for the first time",
    },
}
MAPS = dict.fromkeys(("metrics", "median_ms", "samples", "by_process"), "Metrics")
MAPS |= {"memory_bytes": "Memory", "cold_start_ms": "ColdStart"}


def schema():
    definitions = {}
    for name, keys in KEYS.items():
        properties = {key: {"description": text} for key, text in keys.items()}
        definitions[name] = {"properties": properties}
    root = _object(result.Result, definitions)
    root["properties"]["schema"] = {"const": result.SCHEMA}
    root["required"].insert(0, "schema")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": result.SCHEMA,
        "$comment": "Units are in the keys. An unmeasured figure is absent. Ignore unknown keys.",
        **root,
        "$defs": dict(sorted(definitions.items())),
    }


def _object(cls, definitions):
    """The schema of a dataclass. The classes that it refers to are added to `definitions`."""
    fields = [field for field in dataclasses.fields(cls) if field.name in cls.__annotations__]
    comments = _field_comments(cls)
    properties = {}
    for field in fields:
        properties[field.name] = _of(codec.hints(cls)[field.name], definitions, field.name)
        if comments[field.name]:
            properties[field.name]["description"] = comments[field.name]
    definition = {"description": " ".join(inspect.getdoc(cls).split())}
    definition |= {"type": "object"} if cls.__base__ is object else _of(cls.__base__, definitions)
    definition["properties"] = properties
    if required := [field.name for field in fields if codec.is_required(field)]:
        definition["required"] = required
    return definition


@functools.cache
def _field_comments(cls):
    """For each field, its `#:` comments: on its own line, and on those since the field before."""
    source = inspect.getsource(cls)
    lines = source.splitlines()
    body = ast.parse(source).body[0].body
    comments = {}
    for previous, statement in itertools.pairwise(body):
        if isinstance(statement, ast.AnnAssign):
            text = "\n".join(lines[previous.end_lineno : statement.end_lineno])
            comments[statement.target.id] = " ".join(re.findall(r"#: (.*)", text))
    return comments


def _of(hint, definitions, key=None):
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if hint is Any:
        return {}
    if hint in _SCALARS:
        return {"type": _SCALARS[hint]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (typing.Union, types.UnionType):
        (present,) = set(arguments) - {type(None)}  # None is written by leaving the key out
        return _of(present, definitions)
    if origin is list or arguments[-1:] == (...,):
        return {"type": "array", "items": _of(arguments[0], definitions, key)}
    if origin is tuple:
        (item,) = set(arguments)
        size = dict.fromkeys(("minItems", "maxItems"), len(arguments))
        return _of(list[item], definitions) | size
    if origin is dict:
        known = {"$ref": f"#/$defs/{MAPS[key]}"} if key in MAPS else {}
        return {"type": "object", **known, "additionalProperties": _of(arguments[1], definitions)}
    definitions[hint.__name__] = _object(hint, definitions)
    return {"$ref": f"#/$defs/{hint.__name__}"}


def text():
    return _laid_out(schema()) + "\n"


def _laid_out(value, key=None):
    """JSON with one line for each definition, and one for each of its properties."""
    if not isinstance(value, dict):
        return json.dumps(value, separators=(",", ":"))
    start = {"$defs": "\n", "properties": "\n "}.get(key, "")
    members = [f'{start}"{name}":{_laid_out(member, name)}' for name, member in value.items()]
    return "{" + ",".join(members) + "}"


if __name__ == "__main__":
    PATH.write_text(text(), encoding="utf-8")
