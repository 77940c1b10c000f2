"""Opening and writing files, with errors that name the file and the cause."""

import codecs
import hashlib
import io
import json
import math
import os
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from trtbench.errors import InputError, MachineError, TrtbenchError, expected, nearest
from trtbench.units import format_bytes

_DISK_FULL = (28, 122)  # ENOSPC, EDQUOT


PathLike = str | os.PathLike[str]


def as_path(given: PathLike) -> Path:
    return Path(expected(given, (str, os.PathLike), "path"))


def as_paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [as_path(given)]
    paths = [as_path(path) for path in given]
    if not paths:
        raise InputError("No file was named.")
    return paths


def open_input(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.", _near_miss(path)) from None
    except (OSError, ValueError) as error:
        reason = "it is a folder" if os.path.isdir(path) else getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path}: {reason}.") from None


def _near_miss(path: Path) -> str | None:
    """Suggest a file with a similar stem. A shared extension would make any two look alike."""
    try:
        stems = [entry.stem for entry in path.parent.iterdir() if entry.suffix == path.suffix]
    except OSError:
        return None
    stem = nearest(path.stem, stems)
    return None if stem is None else f"Did you mean '{stem}{path.suffix}'?"


def cache_folder() -> Path:
    import platformdirs

    return Path(platformdirs.user_cache_dir("trtbench", appauthor=False))


def prune(files: Iterable[Path], most_bytes: int, spared: Path | None = None, most_s: float = math.inf) -> None:
    """Remove a cache's files that are older than `most_s`, and the oldest until the rest fit."""
    statuses = {}
    for path in files:
        with suppress(FileNotFoundError):  # another command may be pruning too
            statuses[path] = path.stat()
    total_bytes = statuses.pop(spared).st_size if spared in statuses else 0
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime_ns, reverse=True):
        total_bytes += statuses[path].st_size
        age_s = time.time() - statuses[path].st_mtime
        if total_bytes > most_bytes or age_s > most_s:
            path.unlink(missing_ok=True)


def utf8_path(path: Path | str) -> str:
    """The path for a C++ binding, which encodes it as UTF-8 whatever the locale."""
    try:
        return os.fsencode(path).decode("utf-8")
    except UnicodeError:
        raise InputError(f"The path {path} is not valid UTF-8.", "Rename it.") from None


def read_text(path: Path, limit: int) -> str:
    """A text file in UTF-8 or UTF-16, with or without a byte-order mark, its lines ending in LF."""
    with open_input(path) as file:
        too_large = os.fstat(file.fileno()).st_size > limit
        data = b"" if too_large else _read_up_to(file, limit + 1)
    if too_large or len(data) > limit:
        raise InputError(f"{path} is larger than {format_bytes(limit)}, the most that is read.")
    return decode_text(data)


def _read_up_to(file: BinaryIO, limit: int) -> bytes:
    status = os.fstat(file.fileno())
    return file.read() if stat.S_ISREG(status.st_mode) else file.read(limit)


def _as_cp1252(error: Any) -> tuple[str, int]:
    """Bytes that are not UTF-8 are taken for Windows's usual code page."""
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("cp1252", _as_cp1252)


def as_text(file: BinaryIO, head: bytes) -> io.TextIOWrapper:
    """A file that starts with `head`, as text whose lines end in LF."""
    head = head.replace(b"\0\0", b"  ")  # a log that was rotated in place starts with NULs
    return io.TextIOWrapper(file, json.detect_encoding(head), "cp1252")


def decode_text(data: bytes) -> str:
    return as_text(io.BytesIO(data), data).read()


def digest(path: Path, start: int = 0, size: int | None = None) -> str:
    """The SHA-256 of a file, or of `size` bytes of it."""
    sha256 = hashlib.sha256()
    bytes_left = math.inf if size is None else size
    with open_input(path) as file:
        file.seek(start)
        while data := file.read(int(min(bytes_left, 1 << 20))):
            sha256.update(data)
            bytes_left -= len(data)
    return sha256.hexdigest()


def _is_device(path: Path) -> bool:
    """/dev/stdout or a pipe: written in place, since a rename would replace it."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _temporary_path_in(folder: Path) -> Path:
    return folder / f".trtbench-{os.urandom(6).hex()}.part"


def check_writable(path: Path, inputs: Iterable[Path | str] = ()) -> None:
    """Fail now, before any time goes into what `path` is to hold. Leaves nothing behind."""
    if os.path.realpath(path) in map(os.path.realpath, inputs):
        raise InputError(f"Cannot write {path}: it is also an input.", "Choose another path.")
    if os.path.isdir(path):
        raise InputError(f"Cannot write {path}: it is a folder.", "Name a file.")
    if _is_device(path):
        return
    try:
        with suppress(FileNotFoundError):
            path.stat()  # catches a name that is too long, or a file in a folder's place
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        probe = _temporary_path_in(folder)  # tempfile would retry for hours where Windows denies access
        probe.open("xb").close()
        probe.unlink()
    except OSError as error:
        raise _write_error(path, error) from None


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` only once it is whole. Missing folders are made."""
    try:
        if _is_device(path):
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = _temporary_path_in(target.parent)
        try:
            with temporary.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with suppress(OSError):
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise _write_error(path, error) from None


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with atomic_write(path) as file:
        file.write(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def _write_error(path: Path, error: OSError) -> TrtbenchError:
    message = f"Cannot write {path}: {error.strerror or error}."
    if error.errno in _DISK_FULL:
        return MachineError(message, "Free some space, or write somewhere else.")
    return InputError(message, "Choose a path in a folder that you can write to.")
