"""The `debug` command that follows from another command's failed check or build."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trtbench import codec
from trtbench.errors import GpuMemoryError, InputError, TrtbenchError
from trtbench.units import format_shapes

from . import flags
from .declaration import Flag, changed
from .settings import RunSettings

_ALSO = ("--accuracy", "--labels", "--atol", "--rtol", "--min-cosine", "--seed", "--runtime")
_TAKEN = (*flags.FOR_BUILD, *(flags.BY_NAME[name] for name in (*_ALSO, "--device", "--plugin")))
_FAILED = re.compile(r" could not build | cannot read the ONNX model | crashed \(| was stopped after ")


def is_failed_build(error: TrtbenchError) -> bool:
    """Whether TensorRT failed on the model itself, and not for a flag or a lack of memory."""
    return not isinstance(error, GpuMemoryError) and bool(_FAILED.search(error.message))


def debug_command(model: str, settings: RunSettings | Mapping[str, Any]) -> str:
    """It has the flags that shape the engine, its samples and their check."""
    try:
        values = changed(codec.decode(RunSettings, settings))
    except InputError:  # a later release may have stored them
        values = {}
    if {"fp16", "best"}.intersection(values.pop("build.precision", ())):
        values["build.precision"] = ("fp16",)  # any other type is the model's own
    return shlex.join(["trtbench", "debug", model, *flag_words(values, _TAKEN)])


def flag_words(values: Mapping[str, Any], taken: Iterable[Flag]) -> list[str]:
    """The words of a command line that give these values, as far as it has the flags."""
    words = []
    for flag in dict.fromkeys(taken):
        if flag.field not in values or flag.name == "--no-check":
            continue
        if flag.metavar is None:
            words.append(flag.name)
            continue
        for text in _texts(flag, values[flag.field]):
            words += [f"{flag.name}={text}"] if text.startswith("-") else [flag.name, text]
    return words


def _texts(flag: Flag, value: Any) -> Iterator[str]:
    """What follows each use of the flag, to give it this value."""
    if flag.name == "--precision":
        yield ",".join(value)
    elif flag.name == "--shapes":
        yield format_shapes(value)
    elif flag.name.endswith("-shapes"):
        yield from map(format_shapes, value)
    elif "NAME:" in (flag.metavar or ""):
        yield ",".join(f"{name}:{item}" for name, item in value.items())
    elif isinstance(value, Mapping):
        yield from (f"{name}={flag.show(item)}" for name, item in value.items())
    elif isinstance(value, tuple):
        yield from value
    else:
        yield f"{value}B" if flag.field.endswith("_bytes") else str(value)
