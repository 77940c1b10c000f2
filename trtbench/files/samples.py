"""Many samples, in a folder or a JSON file. Each stands for some plain `--input` values."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trtbench.errors import InputError
from trtbench.files.input_json import is_input_json, json_samples
from trtbench.text import natural
from trtbench.units import format_bytes

MOST_SAMPLES, _MOST_BYTES = 10_000, 2 << 30


class Sample(NamedTuple):
    """Of a JSON file with several samples, it is the one at its `position`."""

    name: str
    inputs: tuple[str, ...]
    position: int = 0


def split_input(text: str) -> tuple[str | None, str]:
    """`NAME=VALUE`, or a value alone."""
    name, equals, value = text.partition("=")
    if not equals or os.path.exists(text):
        return None, text.strip()
    return name.strip().strip("'\""), value.strip()


def folder_of(text: str) -> Path | None:
    """A number is a constant, even where a folder has that name."""
    value = split_input(text)[1]
    is_value = re.fullmatch(r"[\d.]*\d|zeros|ones|true|false|", value)
    return Path(path) if os.path.isdir(path := os.path.expanduser(value)) and not is_value else None


def _count_in_json(text: str) -> int:
    """It is 0 for anything but a JSON file."""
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
    """By name without the extension, in order. Other files, such as labels, are passed over.

    A folder with no NumPy files may have Polygraphy's, which are numbered.
    """
    try:
        paths = [x for x in folder.iterdir() if x.suffix.lower() in (".npy", ".npz")]
        paths = paths or [x for x in folder.iterdir() if re.fullmatch(r"\d+\.json", x.name)]
        paths = sorted((x for x in paths if x.name[0] != "."), key=lambda x: natural(x.name))
        _check_count(folder, len(paths))
        size = sum(path.stat().st_size for path in paths)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not paths:
        raise InputError(
            f"{folder} holds no .npz or .npy files.", "Save each sample with numpy.savez."
        )
    check_size(folder, size)
    found: dict[str, Path] = {}
    for path in paths:
        if found.setdefault(path.stem, path) != path:
            raise InputError(f"{found[path.stem]} and {path} are two samples with one name.")
    return found


def check_size(what: object, size: int) -> None:
    if size > _MOST_BYTES:
        raise InputError(
            f"There are over {format_bytes(_MOST_BYTES)} of samples in {what}.",
            "Use fewer, since they are all kept in memory.",
        )


def each_sample(inputs: Sequence[str]) -> list[Sample]:
    """With no folder there is one, with no name. The files of several folders pair off by name."""
    folders = {text: files_in(folder) for text in inputs if (folder := folder_of(text))}
    counts = {text: count for text in inputs if (count := _count_in_json(text)) > 1}
    if counts:
        return _json_samples(inputs, counts, list(folders))
    names = list(next(iter(folders.values()), [""]))
    for text, files in folders.items():
        if odd := sorted(files.keys() ^ set(names)):
            raise InputError(
                f"The sample '{odd[0]}' is in only one of {folder_of(next(iter(folders)))} and "
                f"{folder_of(text)}.",
                "Give each folder a file of that name.",
            )

    def plain(text: str, name: str) -> str:
        if text not in folders:
            return text
        key = split_input(text)[0]
        return f"{key}=" * (key is not None) + str(folders[text][name])

    samples = [Sample(name, tuple(plain(text, name) for text in inputs)) for name in names]
    for files in folders.values():
        for path in files.values():
            if path.suffix == ".json" and len(json_samples(path)) > 1:
                raise InputError(f"{path} has several samples.", "Give that file alone.")
    return samples


def _json_samples(
    inputs: Sequence[str], counts: dict[str, int], folders: list[str]
) -> list[Sample]:
    """They are named by their positions, by which those of several files pair off."""
    first, count = next(iter(counts.items()))
    for other in [*folders, *counts]:
        if counts.get(other) != count:
            raise InputError(
                f"The {count:,} samples of {first} cannot be paired with those of {other}.",
                "Put all the inputs in one file, or in files with as many samples.",
            )
    return [Sample(str(position), tuple(inputs), position) for position in range(count)]
