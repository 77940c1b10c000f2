"""The samples in the input JSON of Polygraphy and of perf_analyzer. Their tensors stay as JSON."""

import functools
import os
import re
from pathlib import Path
from typing import Any

from trtbench.errors import InputError

from . import disk
from .json_text import parse_json

JsonSample = dict[str, Any]  # by the input's name

_SIZE_LIMIT = 2 << 30
_START = re.compile(rb'\s*(?:\[\s*)?\{\s*"[^"]*"\s*:\s*[\[{]')
_FORMATS = "Give what Polygraphy's --save-inputs writes, or perf_analyzer's --input-data reads."


def is_input_json(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    with disk.open_input(path) as file:
        return path.suffix.lower() == ".json" or bool(_START.match(file.read(1024)))


def json_samples(path: Path) -> list[JsonSample]:
    """The file's samples, of which there is at least one."""
    status = path.stat()
    return _parsed(path.absolute(), str(path), (status.st_size, status.st_mtime_ns))


@functools.lru_cache(maxsize=8)  # each of a file's samples asks for it
def _parsed(path: Path, shown: str, version: tuple[int, int]) -> list[JsonSample]:
    """Read the file. `version` is only there so that a changed file misses the cache."""
    text = disk.read_text(path, _SIZE_LIMIT)
    try:
        return _samples_in(parse_json(text))
    except InputError as error:
        raise InputError(f"Cannot read {shown}: {error.message}", error.remedy) from None


def _samples_in(document: Any) -> list[JsonSample]:
    if isinstance(document, dict) and polygraphy_class(document) == "RunResults":
        raise InputError("it holds Polygraphy's outputs.", "Give the file from --save-inputs.")
    if isinstance(document, dict) and isinstance(document.get("data"), list):
        samples = _steps(document["data"])
    else:
        samples = document if isinstance(document, list) else [document]
        if not all(map(_is_feed_dict, samples)):
            raise InputError("it is JSON, but not a file of inputs.", _FORMATS)
    if not samples or not all(samples):
        raise InputError("it has no sample, or one with no input.", _FORMATS)
    return samples


def _is_feed_dict(sample: Any) -> bool:
    return isinstance(sample, dict) and all(map(polygraphy_class, sample.values()))


def _steps(data: list[Any]) -> list[JsonSample]:
    """The steps of perf_analyzer's data, which lists either steps or streams of steps."""
    steps = []
    for entry in data:
        stream = entry if isinstance(entry, list) else [entry]
        for step in stream:
            if not isinstance(step, dict):
                raise InputError("its data holds a step that names no inputs.", _FORMATS)
            if isinstance(step.get("model"), str):  # which perf_analyzer allows beside the inputs
                del step["model"]
            steps.append(step)
    return steps


def polygraphy_class(value: Any) -> str | None:
    """The type that Polygraphy encoded. Its early releases put that in a key's name."""
    if not isinstance(value, dict):
        return None
    for key, item in value.items():
        if key == "polygraphy_class":
            return str(item)
        if item == "polygraphy_serialized_json_type":
            return str(key).removeprefix("__polygraphy_encoded_")
    return None
