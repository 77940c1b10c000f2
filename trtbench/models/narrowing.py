"""Where one command has several models, each takes the flags that name something of its own."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from trtbench.errors import InputError, suggest
from trtbench.files.input_json import is_input_json, json_samples
from trtbench.files.samples import files_in, folder_of, split_input
from trtbench.spec.declaration import changed
from trtbench.spec.description import Tensor
from trtbench.spec.dimensions import names_in
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import matches

from .sizing import dimension_names

T = TypeVar("T")

_RANGES = ("build.min_shapes", "build.opt_shapes", "build.max_shapes")


# The kinds of thing that a flag can name, in the words of an error.
_INPUT = "an input"
_TENSOR = "an input or output"
_DIMENSION = "a dimension"


def names_something(settings: RunSettings) -> bool:
    """Whether a flag names a tensor or a dimension, which not every model need have."""
    return bool(_named(settings))


def _named(settings: RunSettings) -> set[tuple[str, str]]:
    """The kind and the name of each thing that the flags name."""
    inputs = {*settings.shapes, *settings.roles, *settings.pad}
    for profiles in settings.build.shape_lists:
        for shapes in profiles:
            inputs.update(shapes)
    for text in settings.inputs:
        name, _ = split_input(text)
        inputs.add(name or "*")
    named = {(_INPUT, name) for name in inputs - {"*"}}
    named |= {(_DIMENSION, name) for name in settings.dims}
    named |= {(_TENSOR, name) for name in (*settings.resident, *settings.feed)}
    return named


class Narrowing:
    """One command's flags, shared out among its models or stages, which `noun` names.

    Ask it for each one's share, and then `check` that nothing was left over.
    """

    def __init__(self, settings: RunSettings, noun: str) -> None:
        self._settings = settings
        self._noun = noun
        self._unclaimed = _named(settings)
        self._names_by_kind: dict[str, list[str]] = {}  # all that the models have, for suggestions

    def values_for(self, tensors: Sequence[Tensor], prefix: str = "", takes_unnamed: bool = True) -> dict[str, Any]:
        """The settings of the model that has these tensors, by their dotted paths.

        A name may start with the `prefix`, to mean this model alone. Without `takes_unnamed`, it
        does not get what was given for every input.
        """
        settings = self._settings
        input_names = [tensor.name for tensor in tensors if tensor.mode == "input"]
        tensor_names = [tensor.name for tensor in tensors]

        def claim(given: Mapping[str, T], kind: str, names: Sequence[str]) -> dict[str, T]:
            """The entries whose keys match one of these names. A key with the prefix wins."""
            self._names_by_kind.setdefault(kind, []).extend(names)
            claimed = {}
            for key in sorted(given, key=lambda key: key.startswith(prefix)):
                if key == "*" and not takes_unnamed and kind != _TENSOR:
                    continue
                pattern = key if matches(key, names) else key.removeprefix(prefix)
                if matches(pattern, names):
                    claimed[pattern] = given[key]
                    self._unclaimed.discard((kind, key))
            return claimed

        values = changed(settings)
        values["shapes"] = claim(settings.shapes, _INPUT, input_names)
        symbolic_sizes = []
        for shape in values["shapes"].values():
            symbolic_sizes += [size for size in shape if isinstance(size, str)]
        dimensions = [*dimension_names(tensors), *names_in(symbolic_sizes)]
        values["dims"] = claim(settings.dims, _DIMENSION, dimensions)
        values["resident"] = list(claim(dict.fromkeys(settings.resident), _TENSOR, tensor_names))
        values["feed"] = claim(settings.feed, _TENSOR, tensor_names)
        values["pad"] = claim(settings.pad, _INPUT, input_names)
        values["roles"] = claim(settings.roles, _INPUT, input_names)
        values["inputs"] = []
        for name, value in map(split_input, settings.inputs):
            for pattern in claim({name or "*": value}, _INPUT, input_names):
                values["inputs"].append(f"{pattern}={value}" if name else value)
        for path in set(_RANGES) & values.keys():
            profiles = [claim(shapes, _INPUT, input_names) for shapes in values[path]]
            values[path] = profiles if any(profiles) else []
        return {path: value for path, value in values.items() if value not in ([], {})}

    def check(self) -> None:
        """Refuse a name that no model has claimed."""
        if not self._unclaimed:
            return
        kind, name = min(self._unclaimed)
        known = self._names_by_kind.get(kind)
        remedy = suggest(name, known) if known else None
        raise InputError(f"No {self._noun} has {kind} named '{name}'.", remedy)


def with_array_names(inputs: Sequence[str]) -> list[str]:
    """Each whole .npz or JSON file, or folder of them, as one `NAME=PATH` for every array in it."""
    texts = []
    for text in inputs:
        name, value = split_input(text)
        if folder := folder_of(text):
            first_file = next(iter(files_in(folder).values()))
        else:
            first_file = Path(os.path.expanduser(value))
        arrays = _arrays_in(first_file) if name is None else None
        if isinstance(arrays, dict):
            texts += [f"{array_name}={value}" for array_name in arrays]
        else:
            texts.append(text)
    return texts


def _arrays_in(path: Path) -> object:
    """A dict by their names, if the file is of a kind that names its arrays."""
    if path.suffix.lower() == ".npz":
        from trtbench.files.arrays import find_arrays  # late, since it needs NumPy

        return find_arrays(path)
    return json_samples(path)[0] if is_input_json(path) else None
