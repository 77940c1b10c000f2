"""A path with wildcards, which stands for several models."""

import glob
import os
import re
from pathlib import Path

from trtbench.errors import InputError
from trtbench.text import natural

from .flag_tables import beside

_WILDCARD = re.compile(r"[*?]|\[.+\]")


def _is_pattern(folder: Path, text: str) -> bool:
    return bool(_WILDCARD.search(text)) and not os.path.exists(beside(folder, text))


def _glob(folder: Path, pattern: str) -> tuple[Path, list[str]]:
    """The folder above the first part with a wildcard, and the paths that match below it."""
    parts = Path(os.path.expanduser(pattern)).parts
    fixed = next((index for index, part in enumerate(parts) if _WILDCARD.search(part)), 0)
    root = Path(folder, *parts[:fixed])
    return root, glob.glob(os.path.join(*parts[fixed:]), root_dir=root, recursive=True)


def count_matches(folder: Path, value: object) -> int:
    """How many paths match the value. It is 0 for one that is no pattern."""
    if isinstance(value, str) and _is_pattern(folder, value):
        return len(_glob(folder, value)[1])
    return 0


def matches(folder: Path, pattern: str) -> dict[str, Path] | None:
    """The paths that match, by name. None if the pattern is a plain path.

    A name is the path from the first part with a wildcard, so other files do not change it.
    """
    if not _is_pattern(folder, pattern):
        return None
    root, paths = _glob(folder, pattern)
    by_name: dict[str, Path] = {}
    for relative in map(Path, sorted(paths, key=natural)):
        path = root / relative
        name = relative.as_posix() if path.is_dir() else relative.with_suffix("").as_posix()
        if by_name.setdefault(name, path) != path:
            raise InputError(
                f"{by_name[name]} and {path} would both be named '{name}'.",
                "End the pattern with an extension, as in *.engine.",
            )
    if not by_name:
        raise InputError(f"no file matches {beside(folder, pattern)}.")
    return by_name
