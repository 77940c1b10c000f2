"""A run of bytes in a file, read a little at a time, and a plan that a wrapper found in one."""

import io
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtbench.errors import InputError
from trtbench.files.disk import open_input, read_text
from trtbench.units import plural

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

COPY_AGAIN = "Copy or download it again, and check that the disk is not full."
DOWNLOAD_FAILED = "A download may have failed."
LARGEST_CONFIG = 1 << 20


@dataclass(frozen=True)
class Extent:
    """A run of bytes in a file."""

    path: Path  # the file
    offset: int  # where the bytes start
    size: int  # how many there are

    @classmethod
    def of_file(cls, path: Path) -> "Extent":
        # Opening a pipe would wait for its writer, so look before opening.
        if os.path.exists(path) and not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path} is not a regular file.", "Name a file on a disk.")
        with open_input(path) as file:
            return cls(path, 0, os.fstat(file.fileno()).st_size)

    def part(self, start: int, size: int) -> "Extent":
        """Up to `size` bytes from `start`; never more than this extent holds."""
        start = min(start, self.size)
        return Extent(self.path, self.offset + start, min(size, self.size - start))

    def read(self, start: int, size: int) -> bytes:
        part = self.part(start, size)
        with open_input(self.path) as file:
            file.seek(part.offset)
            return file.read(part.size)


class ExtentReader(io.RawIOBase):
    def __init__(self, extent: Extent) -> None:
        self._extent = extent
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = (0, self._position, self._extent.size)  # SEEK_SET, SEEK_CUR and SEEK_END
        position = offset + origins[whence]
        if position < 0:
            raise OSError("an offset points before the start")
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._extent.read(self._position, len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


@dataclass(frozen=True, kw_only=True)
class Candidate:
    name: str  # what --pick knows it by
    # A path is a file of its own, which is opened only if it is the one picked. For a plan that is
    # not there, this is the error that picking it raises.
    content: Extent | Path | InputError
    base64: bool = False  # whether the content is the plan in base64
    metadata: dict[str, Any] = field(default_factory=dict)  # what the wrapper says of it
    configs: tuple[Path, ...] = ()  # those on the way to it, after the first


def read_config(path: Path) -> str:
    return read_text(path, LARGEST_CONFIG)


def folder_of_config(config: Path) -> Path:
    """Where DeepStream takes a config's relative paths from."""
    return (config.resolve() if config.is_symlink() else config).parent


def cut_short(what: object, missing: int, *, exact: bool = True) -> InputError:
    amount = plural(missing, "byte") if exact else f"at least {plural(missing, 'byte')}"
    return InputError(f"{what} is cut short by {amount}.", f"{DOWNLOAD_FAILED} {COPY_AGAIN}")


def untimed_note(holder: str, plans: int, operations: int) -> dict[str, str]:
    """Metadata that says what else a wrapper runs, so one plan is not taken for the whole."""
    others = [plural(plans - 1, "other plan")] if plans > 1 else []
    if operations:
        others.append(f"{plural(operations, 'operation')} outside TensorRT")
    if not others:
        return {}
    return {"note": f"The {holder} also holds {' and '.join(others)}, which will not be timed."}


def printable(data: bytes) -> str:
    """A name from a file, made fit to print."""
    text = data.decode("utf-8", "replace")
    return "".join(char if char.isprintable() else "?" for char in text)
