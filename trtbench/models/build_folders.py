"""A side of a comparison that is a folder of several builds of one model."""

import os
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files import disk

from .engine.header import MAGICS

_SUFFIXES = (".engine", ".plan", ".trt")


def is_plan_file(path: Path) -> bool:
    """Whether it is a file that starts like a plan, or is named like one."""
    if not os.path.isfile(path):
        return False
    with disk.open_input(path) as file:
        return file.read(4) in MAGICS or path.suffix.lower() in _SUFFIXES


def builds_in(path: Path) -> list[Path]:
    """The engines directly in a folder. Any other path, a Triton folder too, is one model."""
    if not os.path.isdir(path):
        return [path]
    try:
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not entries:
        raise InputError(f"{path} is an empty folder.", "Put results or engines in it.")
    return list(filter(is_plan_file, entries)) or [path]
