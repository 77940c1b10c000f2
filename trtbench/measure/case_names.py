"""Naming cases by their models, and by the settings that set them apart."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from trtbench.spec import flags
from trtbench.spec.declaration import Flag, value_at
from trtbench.spec.flags import DECLARED
from trtbench.spec.settings import RunSettings
from trtbench.units import format_shapes


def model_names(models: Sequence[Path], given: str | None) -> list[str]:
    """Each file's name without its extension, or its whole path where that is ambiguous."""
    if given and len(models) == 1:
        return [given]
    stems = [_stem(model) for model in models]
    stem_counts = Counter(stems)
    names = [stem if stem_counts[stem] == 1 else str(model) for stem, model in zip(stems, models, strict=True)]
    totals, seen = Counter(names), Counter[str]()
    for index, name in enumerate(names):
        seen[name] += 1
        if totals[name] > 1:  # one file was named twice
            names[index] = f"{name} #{seen[name]}"
    return [f"{given} {name}" for name in names] if given else names


def _stem(model: Path) -> str:
    place = model.parent if model.name == "config.pbtxt" else model
    return Path(os.path.abspath(place)).name if os.path.isdir(place) else place.stem


def case_names(name: str, sweep: Sequence[RunSettings]) -> list[str]:
    given_names = {settings.name for settings in sweep} - {None}
    if len(given_names) == len(sweep) > 1:
        names = [name.replace(str(sweep[0].name), str(settings.name), 1) for settings in sweep]
    else:
        varying = _inputs_that_vary(sweep)
        labels_by_case = [_labels(settings, varying) for settings in sweep]
        shared = set.intersection(*map(set, labels_by_case))
        names = []
        for labels in labels_by_case:
            names.append(" ".join([name, *(label for label in labels if label not in shared)]))
    if len(set(names)) < len(names):
        names = [f"{name} #{number}" for number, name in enumerate(names, 1)]
    return names


def _inputs_that_vary(sweep: Sequence[RunSettings]) -> list[str]:
    inputs: dict[str, None] = {}
    for settings in sweep:
        inputs |= dict.fromkeys(settings.shapes)
    return [name for name in inputs if len({settings.shapes.get(name) for settings in sweep}) > 1]


def _labels(settings: RunSettings, inputs: Sequence[str]) -> list[str]:
    """The flags that choose the shapes come first, then the shapes, and then all other flags."""
    before: list[str] = []
    after: list[str] = []
    for flag in flags.SWEPT:
        chooses_shapes = flag.group == "workload" and not DECLARED[flag.field].default
        (before if chooses_shapes else after).extend(_flag_labels(flag, settings))
    # Inputs that move together have the same shape, and the first of them stands for all.
    input_by_shape: dict[tuple[int | str, ...], str] = {}
    for name in inputs:
        if name in settings.shapes:
            input_by_shape.setdefault(settings.shapes[name], name)
    if input_by_shape:
        before.append(format_shapes({name: shape for shape, name in input_by_shape.items()}))
    return before + after


def _flag_labels(flag: Flag, settings: RunSettings) -> list[str]:
    value = value_at(settings, flag.field)
    if value is None or value == ():
        return []
    by_name = value if isinstance(value, Mapping) else {"*": value}
    labels = []
    for name, item in by_name.items():
        labels.append(f"{flag.sweeps if name == '*' else name}={flag.show(item)}")
    return labels
