"""Splitting samples into a part to tune on, and a part that is held out."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trtbench.spec.settings import RunSettings

from . import disk
from .arrays import SavedArray, write_npz
from .input_json import is_input_json, json_samples
from .inputs import read_sources
from .labels import labels_of
from .samples import LOADER_NOTE, Sample, folder_of, join_input, list_samples, split_input

_MOST_FOR_TUNING = 128  # a build may run them all dozens of times


def split(settings: RunSettings) -> tuple[list[Sample], list[Sample]]:
    """The tuning samples and the held-out ones. Only their names and shapes decide.

    An engine is built for the shapes of the first part, so that has the extremes of every axis.
    """
    samples = list_samples(settings.inputs)
    shuffled = sorted(samples, key=lambda sample: hashlib.sha256(os.fsencode(sample.name)).digest())
    sizes = {sample: sizes_of(sample) for sample in shuffled}
    tuning = {shuffled[0]}
    for axis in sizes[shuffled[0]]:
        along = {sample: sizes[sample].get(axis, 0) for sample in shuffled}
        tuning |= {min(along, key=along.__getitem__), max(along, key=along.__getitem__)}
    for sample in shuffled:
        if len(tuning) < min(len(samples) // 2, _MOST_FOR_TUNING):
            tuning.add(sample)
    held_out = [sample for sample in samples if sample not in tuning]
    return [sample for sample in samples if sample in tuning], held_out


def sizes_of(sample: Sample) -> dict[tuple[str, int], int]:
    """The length of each axis of each of its arrays."""
    sizes: dict[tuple[str, int], int] = {}
    for name, source in read_sources(sample.inputs, sample.position).items():
        shape = source.shape if isinstance(source, SavedArray) else ()
        sizes |= {(name, axis): size for axis, size in enumerate(shape)}
    return sizes


def with_only(settings: RunSettings, samples: Sequence[Sample], scratch: Path) -> RunSettings:
    """The settings for some of their samples, which get folders and labels in a new `scratch`."""
    if not samples[0].name:
        return settings
    inputs = []
    for index, text in enumerate(settings.inputs):
        name, value = split_input(text)
        path, part = Path(os.path.expanduser(value)), scratch / str(index)
        if folder := folder_of(text):
            part.mkdir(parents=True)
            files = [Path(split_input(sample.inputs[index])[1]) for sample in samples]
            for file in (*files, *folder.glob(LOADER_NOTE)):
                _link(file, part / file.name)
        elif is_input_json(path) and json_samples(path)[1:]:
            for sample in samples:
                document = {"data": [json_samples(path)[sample.position]]}
                disk.write_text(part / f"{sample.name}.json", json.dumps(document))
        inputs.append(join_input(name, str(part)) if part.exists() else text)
    settings_of_part = replace(settings, inputs=tuple(inputs))
    if not settings.labels:
        return settings_of_part
    labels = labels_of(settings)
    write_npz(scratch / "labels.npz", {sample.name: labels[sample.name] for sample in samples})
    return replace(settings_of_part, labels=str(scratch / "labels.npz"))


def _link(file: Path, link: Path) -> None:
    try:
        link.symlink_to(file.absolute())
    except OSError:  # Windows allows few users that
        shutil.copyfile(file, link)
