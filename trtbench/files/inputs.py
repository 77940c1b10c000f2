"""What `--input` names: files, constants and ranges."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtbench.errors import InputError
from trtbench.spec.description import Tensor
from trtbench.spec.shapes import Shapes, by_name

from . import dtypes
from .arrays import SavedArray, find_arrays
from .dtypes import Array
from .input_json import is_input_json, json_samples
from .json_arrays import JsonTensor
from .samples import LOADER_NOTE, Sample, loader_of, split_input

_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d{1,3})?"
_RANGE = re.compile(rf"\[?\s*({_NUMBER})\s*(?:(?:\.\.|:)\s*({_NUMBER}))?\s*\]?")
_LIST = re.compile(rf"[\[(]?\s*{_NUMBER}(?:\s*,\s*{_NUMBER})+\s*[\])]?")
_WORDS = {"zeros": "0", "ones": "1", "false": "0", "true": "1"}


@dataclass(frozen=True)
class Values:
    """A range from which values are drawn uniformly. Equal bounds make a constant."""

    low: float  # the least value, included
    high: float  # the greatest value, included

    @property
    def is_constant(self) -> bool:
        return self.low == self.high


@dataclass(frozen=True)
class Raw:
    """A file of bytes, already in the tensor's type and layout."""

    path: Path  # with any ~ expanded


@dataclass(frozen=True)
class LoaderArray(SavedArray):
    """An array from a data loader. As in Polygraphy, it is cast to its input's type."""

    dtype: str = "fp32"  # that type

    def __str__(self) -> str:
        return f"'{self.member}' from {self.path.parent.name}"

    def read(self) -> Array:
        array = super().read()
        if dtypes.is_extended(self.dtype):  # which is made from float32 or int8 later
            return array if dtypes.is_integer(self.dtype) else array.astype(np.float32)
        with np.errstate(all="ignore"):
            cast = array.astype(dtypes.numpy_dtype(self.dtype), copy=False)
        if dtypes.is_integer(self.dtype):
            is_lost = cast != array
        else:
            is_lost = np.isfinite(cast) != np.isfinite(array)
        if is_lost.any():
            raise InputError(f"{self} has {array[is_lost].flat[0]}, which is no {self.dtype}.")
        return cast


Source = Values | SavedArray | Raw


def parse_values(text: str) -> Values | None:
    """The constant or range that the text spells. None for anything else, such as a path."""
    if _LIST.fullmatch(text):
        raise InputError(
            f"The input {text} could be a list, a range or a decimal.",
            "Write a range as 0..5 and a decimal as 0.5. Put a list of values in an .npy file or, "
            "for a shape tensor, in --shapes.",
        )
    match = _RANGE.fullmatch(_WORDS.get(text.lower(), text))
    if not match:
        return None
    low = _number(match[1])
    high = _number(match[2] or match[1])
    if low > high:
        raise InputError(f"The range {text} runs backwards.", "Write LOW..HIGH.")
    return Values(low, high)


def _number(text: str) -> float:
    """An int if the text is whole, since a float cannot hold every int64."""
    return int(text) if text.lstrip("+-").isdigit() and len(text) < 30 else float(text)


def sources_for(inputs: Sequence[Tensor], sample: Sample, shapes: Shapes) -> dict[str, Source]:
    """The source of each input that the sample gives. `shapes` are those of --shapes."""
    tensors = {tensor.name: tensor for tensor in inputs}
    given_shapes = by_name(shapes, list(tensors))
    by_pattern = read_sources(sample.inputs, sample.position)
    if tensors.keys() <= by_pattern.keys():  # or else an unknown name may be a mistyped one
        for name, source in list(by_pattern.items()):
            if name not in tensors and _is_from_loader(source):
                del by_pattern[name]
    sources: dict[str, Source] = {}
    for name, source in by_name(by_pattern, list(tensors)).items():
        if isinstance(source, JsonTensor):
            sources[name] = source.array_for(tensors[name], given_shapes.get(name))
        elif isinstance(source, SavedArray) and _is_from_loader(source):
            sources[name] = LoaderArray(source.path, source.member, tensors[name].dtype)
        else:
            sources[name] = source
    return sources


def _is_from_loader(source: object) -> bool:
    return isinstance(source, SavedArray) and os.path.exists(source.path.with_name(LOADER_NOTE))


def read_sources(inputs: Iterable[str], position: int = 0) -> dict[str, Source | JsonTensor]:
    """Each name or pattern's source. A later `--input` overrides the member of a whole .npz."""
    sources: dict[str, Source | JsonTensor] = {}
    first_values: dict[str, str] = {}
    for text in inputs:
        name, value = split_input(text)
        if not value or name == "":
            raise InputError(
                f"Cannot read the input '{text}'.", "Write NAME=file.npy, NAME=1.5, NAME=0..100, or all.npz."
            )
        new_sources = _read_source(name, value, position)
        if name is None and "*" in new_sources:
            name = "*"
        if name and first_values.setdefault(name, value) != value:
            raise InputError(
                f"The input '{name}' is given twice, as {first_values[name]} and as {value}.",
                "Give each a run, or a case of a suite, of its own.",
            )
        sources |= new_sources
    return sources


def _read_source(name: str | None, value: str, position: int) -> dict[str, Source | JsonTensor]:
    if values := parse_values(value):
        return {name or "*": values}
    if loader_of(value):  # the Harness has replaced any that the user named
        raise InputError(
            f"The data loader {value} is not run from here.",
            "Name it with --input, or in a suite. A pipeline's file cannot run Python.",
        )
    path = Path(os.path.expanduser(value))
    arrays: Mapping[str, SavedArray | JsonTensor] | SavedArray | None
    arrays = _json_tensors(path, position) if is_input_json(path) else find_arrays(path)
    if arrays is None:
        return {name or "*": Raw(path)}
    if not isinstance(arrays, Mapping):
        return {name or "*": arrays}
    if name is None:
        return dict(arrays)
    if name in arrays:
        return {name: arrays[name]}
    if len(arrays) > 1:
        raise InputError(f"{path} has no array named '{name}'.", f"It has {', '.join(arrays)}.")
    (only_array,) = arrays.values()
    return {name: only_array}


def _json_tensors(path: Path, position: int) -> dict[str, JsonTensor]:
    """The tensors of the sample at `position`. A file's only sample serves every position."""
    samples = json_samples(path)
    index = position if len(samples) > 1 else 0
    return {name: JsonTensor(path, name, index, value) for name, value in samples[index].items()}


def as_stored(inputs: Iterable[str]) -> tuple[str, ...]:
    """What a stored run's inputs meant: 0.1.0 read `0,5` as a range, and let a repeat override."""
    texts = {}
    for text in inputs:
        name, value = split_input(text)
        if _LIST.fullmatch(value):
            text = text.removesuffix(value) + value.replace(",", "..")
        texts[name or text] = text
    return tuple(texts.values())
