"""Many samples, in a folder or a JSON file. Each stands for some plain `--input` values."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trtbench.errors import InputError
from trtbench.spec.settings import RunSettings
from trtbench.text import natural
from trtbench.units import format_bytes

from .input_json import is_input_json, json_samples
from .user_code import file_of

MOST_SAMPLES = 10_000
LOADER_NOTE = ".trtbench-loader"  # in a folder that a data loader filled, the file that names it
EXAMPLES = ".trtbench-examples.npz"  # a scratch file with the example inputs of a PyTorch module
_MOST_BYTES = 2 << 30


class Sample(NamedTuple):
    """One set of a model's inputs."""

    name: str  # its file's stem, or its position. Empty unless a folder or a file has samples.
    inputs: tuple[str, ...]  # the `--input` values that give it, of which none is a folder
    position: int = 0  # in a JSON file with several samples


def split_input(text: str) -> tuple[str | None, str]:
    """`NAME=VALUE`, or a value alone."""
    name, equals, value = text.partition("=")
    if not equals or os.path.exists(text):
        return None, text.strip()
    return name.strip().strip("'\""), value.strip()


def join_input(name: str | None, value: str) -> str:
    """The reverse of `split_input`."""
    return value if name is None else f"{name}={value}"


def folder_of(text: str) -> Path | None:
    """The folder that an `--input` names. A number is a constant, even if a folder is so named."""
    _, value = split_input(text)
    if re.fullmatch(r"[\d.]*\d|zeros|ones|true|false|", value):
        return None
    path = os.path.expanduser(value)
    return Path(path) if os.path.isdir(path) else None


def loader_of(text: str) -> str | None:
    """The `FILE.py[:FUNCTION]` that an `--input` names, if it names a data loader."""
    _, value = split_input(text)
    path = file_of(value)
    return value if path.suffix == ".py" and not os.path.isdir(path) else None


def as_typed(settings: RunSettings) -> RunSettings:
    """The settings with each data loader back in place of the scratch folder of its samples.

    That folder's path differs with every command, so results and keys must not hold it.
    """
    inputs = []
    for text in settings.inputs:
        if text.endswith(EXAMPLES):
            continue
        name, value = split_input(text)
        with contextlib.suppress(OSError, ValueError):
            text = join_input(name, os.fsdecode(Path(value, LOADER_NOTE).read_bytes()))
        inputs.append(text)
    if tuple(inputs) == settings.inputs:
        return settings
    return replace(settings, inputs=tuple(inputs))


def _count_in_json(text: str) -> int:
    """How many samples an `--input` has in a JSON file. It is 0 for anything else."""
    path = Path(os.path.expanduser(split_input(text)[1]))
    count = len(json_samples(path)) if is_input_json(path) else 0
    _check_count(path, count)
    return count


def _check_count(holder: Path, count: int) -> None:
    if count > MOST_SAMPLES:
        raise InputError(f"{holder} has {count:,} samples, and the most is {MOST_SAMPLES:,}.")


def has_samples(inputs: Sequence[str]) -> bool:
    return any(folder_of(text) or _count_in_json(text) > 1 for text in inputs)


def files_in(folder: Path) -> dict[str, Path]:
    """A folder's samples by their stems, in order. Other files, such as labels, are passed over.

    A folder with no NumPy files may have Polygraphy's, which are numbered.
    """
    try:
        paths = [path for path in folder.iterdir() if path.suffix.lower() in (".npy", ".npz")]
        if not paths:
            paths = [path for path in folder.iterdir() if re.fullmatch(r"\d+\.json", path.name)]
        paths = [path for path in paths if not path.name.startswith(".")]
        paths.sort(key=lambda path: natural(path.name))
        _check_count(folder, len(paths))
        size = sum(path.stat().st_size for path in paths)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not paths:
        raise InputError(f"{folder} holds no .npz or .npy files.", "Save each sample with numpy.savez.")
    check_size(folder, size)
    by_stem: dict[str, Path] = {}
    for path in paths:
        if by_stem.setdefault(path.stem, path) != path:
            raise InputError(f"{by_stem[path.stem]} and {path} are two samples with one name.")
    return by_stem


def check_size(what: object, size: int) -> None:
    if size > _MOST_BYTES:
        raise InputError(
            f"There are over {format_bytes(_MOST_BYTES)} of samples in {what}.",
            "Use fewer, since they are all kept in memory.",
        )


def list_samples(inputs: Sequence[str]) -> list[Sample]:
    """The samples that the `--input` values give. Plain values give one, with no name."""
    folders = {}
    for text in inputs:
        if folder := folder_of(text):
            folders[text] = files_in(folder)
    counts = {}
    for text in inputs:
        count = _count_in_json(text)
        if count > 1:
            counts[text] = count
    if counts:
        return _json_samples(inputs, counts, list(folders))
    if folders:
        return _folder_samples(inputs, folders)
    return [Sample("", tuple(inputs))]


def _folder_samples(inputs: Sequence[str], folders: dict[str, dict[str, Path]]) -> list[Sample]:
    """A sample for each stem, by which the files of several folders pair off."""
    first, first_files = next(iter(folders.items()))
    for text, files in folders.items():
        if unpaired := files.keys() ^ first_files.keys():
            raise InputError(
                f"The sample '{min(unpaired)}' is in only one of {folder_of(first)} and {folder_of(text)}.",
                "Give each folder a file of that name.",
            )
    for files in folders.values():
        for path in files.values():
            if path.suffix == ".json" and len(json_samples(path)) > 1:
                raise InputError(f"{path} has several samples.", "Give that file alone.")

    def with_file(text: str, stem: str) -> str:
        if text not in folders:
            return text
        name, _ = split_input(text)
        return join_input(name, str(folders[text][stem]))

    samples = []
    for stem in first_files:
        samples.append(Sample(stem, tuple(with_file(text, stem) for text in inputs)))
    return samples


def _json_samples(inputs: Sequence[str], counts: dict[str, int], folders: list[str]) -> list[Sample]:
    """A sample for each position, by which those of several JSON files pair off."""
    first, count = next(iter(counts.items()))
    for other in [*folders, *counts]:
        if counts.get(other) != count:
            raise InputError(
                f"The {count:,} samples of {first} cannot be paired with those of {other}.",
                "Put all the inputs in one file, or in files with as many samples.",
            )
    return [Sample(str(position), tuple(inputs), position) for position in range(count)]
