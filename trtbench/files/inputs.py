"""What `--input` names: files, constants and ranges."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files.arrays import SavedArray, find_arrays
from trtbench.files.input_json import is_input_json, json_samples
from trtbench.files.json_arrays import JsonTensor
from trtbench.files.samples import Sample, split_input
from trtbench.spec.description import Tensor
from trtbench.spec.shapes import Shapes, by_name

_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{1,3})?"
_RANGE = re.compile(rf"\[?\s*({_NUMBER})\s*(?:(?:\.\.|:)\s*({_NUMBER}))?\s*\]?")
_LIST = re.compile(rf"[\[(]?\s*{_NUMBER}(?:\s*,\s*{_NUMBER})+\s*[\])]?")
_WORDS = {"zeros": "0", "ones": "1", "false": "0", "true": "1"}


@dataclass(frozen=True)
class Values:
    """Uniformly random between two bounds, both included. Equal bounds make a constant."""

    low: float
    high: float


@dataclass(frozen=True)
class Raw:
    """A file of bytes, already in the tensor's type and layout."""

    path: Path


Source = Values | SavedArray | Raw


def parse_values(text: str) -> Values | None:
    if _LIST.fullmatch(text):
        raise InputError(
            f"The input {text} could be a list, a range or a decimal.",
            "Write a range as 0..5 and a decimal as 0.5. Put a list of values in an .npy file or, "
            "for a shape tensor, in --shapes.",
        )
    match = _RANGE.fullmatch(_WORDS.get(text.lower(), text))
    if not match:
        return None
    low, high = (_number(bound) for bound in (match[1], match[2] or match[1]))
    if low > high:
        raise InputError(f"The range {text} runs backwards.", "Write LOW..HIGH.")
    return Values(low, high)


def _number(text: str) -> float:
    """Whole numbers stay exact: a float cannot hold every int64."""
    return int(text) if text.lstrip("+-").isdigit() and len(text) < 30 else float(text)


def sources_for(inputs: Sequence[Tensor], sample: Sample, shapes: Shapes) -> dict[str, Source]:
    """The source of each input that the sample gives. `shapes` are those of --shapes."""
    tensors = {tensor.name: tensor for tensor in inputs}
    given = by_name(shapes, list(tensors))
    sources: dict[str, Source] = {}
    for name, source in by_name(
        read_sources(sample.inputs, sample.position), list(tensors)
    ).items():
        if isinstance(source, JsonTensor):
            sources[name] = source.array_for(tensors[name], given.get(name))
        else:
            sources[name] = source
    return sources


def read_sources(inputs: Iterable[str], position: int = 0) -> dict[str, Source | JsonTensor]:
    """Each name or pattern's source. A later `--input` overrides the member of a whole .npz."""
    sources: dict[str, Source | JsonTensor] = {}
    named: dict[str, str] = {}
    for text in inputs:
        name, value = split_input(text)
        if not value or name == "":
            raise InputError(
                f"Cannot read the input '{text}'.",
                "Write NAME=file.npy, NAME=1.5, NAME=0..100, or all.npz.",
            )
        found = _read_source(name, value, position)
        own = name or ("*" if "*" in found else None)
        if own and named.setdefault(own, value) != value:
            raise InputError(
                f"The input '{own}' is given twice, as {named[own]} and as {value}.",
                "Give each a run, or a case of a suite, of its own.",
            )
        sources |= found
    return sources


def _read_source(name: str | None, value: str, position: int) -> dict[str, Source | JsonTensor]:
    if values := parse_values(value):
        return {name or "*": values}
    path = Path(os.path.expanduser(value))
    found: Mapping[str, SavedArray | JsonTensor] | SavedArray | None
    found = _json_tensors(path, position) if is_input_json(path) else find_arrays(path)
    if found is None:
        return {name or "*": Raw(path)}
    if not isinstance(found, Mapping):
        return {name or "*": found}
    if name is None:
        return dict(found)
    if name not in found and len(found) > 1:
        raise InputError(f"{path} has no array named '{name}'.", f"It has {', '.join(found)}.")
    return {name: found.get(name, next(iter(found.values())))}


def _json_tensors(path: Path, position: int) -> dict[str, JsonTensor]:
    """A file with one sample gives it beside each of another's."""
    samples = json_samples(path)
    index = position if samples[1:] else 0
    return {name: JsonTensor(path, name, index, value) for name, value in samples[index].items()}


def as_stored(inputs: Iterable[str]) -> tuple[str, ...]:
    """What a stored run's inputs meant: 0.1.0 read `0,5` as a range, and let a repeat override."""
    found = {}
    for text in inputs:
        name, value = split_input(text)
        if _LIST.fullmatch(value):
            text = text.removesuffix(value) + value.replace(",", "..")
        found[name or text] = text
    return tuple(found.values())
