"""Refusing to write over a file that the same command reads."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.paths import files_named
from trtbench.files.samples import files_in
from trtbench.spec.settings import RunSettings

from .build_folders import builds_in, is_plan_file
from .files_read import sources_of

Source = tuple[Path, RunSettings]  # a model, a folder of builds, or any other file


def written_by(settings: RunSettings) -> list[Path]:
    return [Path(path) for path in files_named(settings, "written", "log", "cache")]


def check_writes(written: list[Path], sources: Iterable[Source]) -> None:
    real_paths = list(map(os.path.realpath, written))
    for path in written:
        if real_paths.count(os.path.realpath(path)) > 1:
            raise InputError(f"Two flags would both write {path}.", "Give each its own path.")
        disk.check_writable(path)
    check_not_read(written, sources)


def check_not_read(written: Iterable[Path], sources: Iterable[Source]) -> None:
    """Refuse if one of the paths to be `written` is a file that the sources read."""
    existing = {_identity(path): path for path in written if os.path.isfile(path)}
    if not existing:
        return
    with tempfile.TemporaryDirectory() as folder:
        # Wrappers are opened only if there is an engine to lose.
        scratch = Path(folder) if any(map(is_plan_file, existing.values())) else None
        for file in _files_read(sources, scratch):
            if not os.path.isfile(file):
                continue
            if path := existing.get(_identity(file)):
                raise InputError(f"Cannot write {path}: it is also an input.", "Choose another path.")


def _identity(path: Path) -> tuple[int, int]:
    """What is the same for all the names and links of one file."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _files_read(sources: Iterable[Source], scratch: Path | None) -> Iterator[Path]:
    distinct: dict[tuple[object, ...], Source] = {}  # the cases of a sweep read the same files
    for path, settings in sources:
        distinct[(path, *files_named(settings, "read"))] = (path, settings)
    for path, settings in distinct.values():
        with contextlib.suppress(InputError):  # which is reported where it is really read
            for model in {path, *builds_in(path)}:
                for source in sources_of(model, settings, scratch):
                    if os.path.isdir(source) and source != model:  # a folder of samples
                        yield from files_in(source).values()
                    else:
                        yield source
