"""A path with wildcards, which stands for several models."""

import glob
import os
import re
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files.flag_tables import beside
from trtbench.text import natural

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
    """It is 0 for a value that is no pattern."""
    if isinstance(value, str) and _is_pattern(folder, value):
        return len(_glob(folder, value)[1])
    return 0


def matches(folder: Path, pattern: str) -> dict[str, Path] | None:
    """None if it is a plain path. Each is named by its path from the first part with a wildcard.

    So a name does not change when other files come or go.
    """
    if not _is_pattern(folder, pattern):
        return None
    root, paths = _glob(folder, pattern)
    found: dict[str, Path] = {}
    for each in sorted(paths, key=natural):
        path = root / each
        name = (Path(each) if path.is_dir() else Path(each).with_suffix("")).as_posix()
        if found.setdefault(name, path) != path:
            raise InputError(
                f"{found[name]} and {path} would both be named '{name}'.",
                "End the pattern with an extension, as in *.engine.",
            )
    if not found:
        raise InputError(f"no file matches {beside(folder, pattern)}.")
    return found
