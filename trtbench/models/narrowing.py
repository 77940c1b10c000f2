"""Where one command has several models, each takes the flags that name something of its own."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from trtbench.errors import InputError, suggest
from trtbench.files.input_json import is_input_json, json_samples
from trtbench.files.samples import files_in, folder_of, split_input
from trtbench.models.sizing import dimension_names
from trtbench.spec.declaration import changed
from trtbench.spec.description import Tensor
from trtbench.spec.dimensions import names_in
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import matches

T = TypeVar("T")

_RANGES = ("build.min_shapes", "build.opt_shapes", "build.max_shapes")


def names_something(settings: RunSettings) -> bool:
    return bool(_named(settings))


def _named(settings: RunSettings) -> set[tuple[str, str]]:
    """What its flags name, and what kind of thing each is."""
    ranges = (shapes for each in settings.build.shape_lists for shapes in each)
    inputs = {name for shapes in (settings.shapes, *ranges) for name in shapes}
    inputs |= {split_input(text)[0] or "*" for text in settings.inputs} | settings.roles.keys()
    return {
        *(("an input", name) for name in inputs - {"*"}),
        *(("a dimension", name) for name in settings.dims),
        *(("an input or output", name) for name in (*settings.resident, *settings.feed)),
    }


class Narrowing:
    """Ask it for each model's share, and then `check` that nothing was left over."""

    def __init__(self, settings: RunSettings, noun: str) -> None:
        self._settings, self._noun = settings, noun
        self._left, self._known = _named(settings), dict[str, list[str]]()

    def values_for(
        self, tensors: Sequence[Tensor], prefix: str = "", takes_unnamed: bool = True
    ) -> dict[str, Any]:
        """By the settings' paths. A name may start with the `prefix`, to mean this model alone."""
        settings, values = self._settings, changed(self._settings)
        inputs = [tensor.name for tensor in tensors if tensor.mode == "input"]
        every = [tensor.name for tensor in tensors]

        def own(given: Mapping[str, T], kind: str, names: Sequence[str]) -> dict[str, T]:
            self._known.setdefault(kind, []).extend(names)
            found = {}
            for key, value in sorted(given.items(), key=lambda item: item[0].startswith(prefix)):
                name = key if matches(key, names) else key.removeprefix(prefix)
                if matches(name, names) and (key != "*" or takes_unnamed or names is every):
                    found[name] = value
                    self._left.discard((kind, key))
            return found

        values["shapes"] = shapes = own(settings.shapes, "an input", inputs)
        typed = names_in(x for shape in shapes.values() for x in shape if isinstance(x, str))
        values["dims"] = own(settings.dims, "a dimension", [*dimension_names(tensors), *typed])
        values["resident"] = list(
            own(dict.fromkeys(settings.resident), "an input or output", every)
        )
        values["feed"] = own(settings.feed, "an input or output", every)
        values["roles"] = own(settings.roles, "an input", inputs)
        values["inputs"] = [
            f"{name}={value}" if given else value
            for given, value in map(split_input, settings.inputs)
            for name in own({given or "*": None}, "an input", inputs)
        ]
        for path in set(_RANGES) & values.keys():
            ranges = [own(shapes, "an input", inputs) for shapes in values[path]]
            values[path] = ranges if any(ranges) else []
        return {path: value for path, value in values.items() if value not in ([], {})}

    def check(self) -> None:
        for kind, name in sorted(self._left):
            known = self._known.get(kind)
            raise InputError(
                f"No {self._noun} has {kind} named '{name}'.",
                suggest(name, known) if known else None,
            )


def with_names(inputs: Sequence[str]) -> list[str]:
    """Each whole .npz or JSON file, or folder of them, as one `NAME=PATH` for every array in it."""
    found = []
    for text in inputs:
        name, value = split_input(text)
        folder = folder_of(text)
        names: object = None
        path = next(iter(files_in(folder).values())) if folder else Path(os.path.expanduser(value))
        if name is None and path.suffix.lower() == ".npz":
            from trtbench.files.arrays import find_arrays  # late, since it needs NumPy

            names = find_arrays(path)
        elif name is None and is_input_json(path):
            names = json_samples(path)[0]
        found += [f"{own}={value}" for own in names] if isinstance(names, dict) else [text]
    return found
