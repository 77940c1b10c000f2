"""Reading and writing .npy and .npz files. Nothing is ever unpickled."""

import contextlib
import functools
import math
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from trtbench.errors import InputError
from trtbench.units import format_bytes

from .disk import atomic_write, open_input
from .dtypes import Array, Arrays

LARGEST_ARRAY = 16 << 30


@dataclass(frozen=True)
class SavedArray:
    """An array in an .npy or .npz file. Nothing of it is read until it is asked for."""

    path: Path  # the file that holds it
    member: str | None = None  # its name in an .npz

    def __str__(self) -> str:
        return str(self.path) if self.member is None else f"'{self.member}' in {self.path}"

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], int]]:
        """A stream of its .npy bytes, and their number."""
        with open_input(self.path) as file, reporting_damage(self.path):
            if self.member is None:
                yield file, self.path.stat().st_size
                return
            with zipfile.ZipFile(file) as archive, archive.open(f"{self.member}.npy") as stream:
                yield stream, archive.getinfo(f"{self.member}.npy").file_size

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        with self._opened() as (file, size):
            return _checked_shape(self, file, size)

    def read(self) -> Array:
        """Its values, in native byte order and row-major."""
        with self._opened() as (file, size):
            return _read(self, file, size)


def _checked_shape(saved: SavedArray, file: IO[bytes], size: int) -> tuple[int, ...]:
    """The shape in the header, which is checked since NumPy would allocate whatever it claims."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    needed = math.prod(shape) * dtype.itemsize
    present = size - file.tell()
    if dtype.kind not in "biufV" or dtype.hasobject or dtype.names:
        raise InputError(f"{saved} holds {dtype} values, not numbers.")
    if needed > present:
        raise InputError(f"{saved} is cut short by {needed - present:,} bytes.")
    if needed > LARGEST_ARRAY:
        raise InputError(f"{saved} is larger than {format_bytes(LARGEST_ARRAY)}.")
    return tuple(shape)


def _read(saved: SavedArray, file: IO[bytes], size: int) -> Array:
    shape = _checked_shape(saved, file, size)
    file.seek(0)
    array = np.lib.format.read_array(file, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False).reshape(shape)


@contextlib.contextmanager
def reporting_damage(what: object) -> Iterator[None]:
    """Turn an error in decoding into an InputError that names `what`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # NumPy and zipfile raise a dozen kinds for a damaged file
        raise InputError(f"{what} is damaged: {error}.", "Save it again.") from None


def find_arrays(path: Path) -> dict[str, SavedArray] | SavedArray | None:
    """An .npz's arrays or an .npy's array. None for any other file."""
    with open_input(path) as file, reporting_damage(path):
        magic = file.read(6)
        if magic == b"\x93NUMPY":
            return SavedArray(path)
        if magic[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
            with zipfile.ZipFile(file) as archive:
                return _members(path, archive.namelist())
    if path.suffix.lower() in (".npy", ".npz"):
        raise InputError(f"{path} is not a NumPy file.", "Write it with numpy.save or numpy.savez.")
    return None


def _members(path: Path, names: list[str]) -> dict[str, SavedArray]:
    other = next((name for name in names if not name.endswith(".npy")), None)
    if other:
        raise InputError(f"{path} holds '{other}', which is not an array.", "Write it with numpy.savez.")
    if not names:
        raise InputError(f"{path} holds no arrays.")
    return {name[:-4]: SavedArray(path, name[:-4]) for name in names}


def take_npz(path: Path) -> Arrays:
    """The arrays that a worker saved, whose file is not needed after that."""
    arrays = read_npz(path)
    path.unlink()
    return arrays


def read_npz(path: Path) -> Arrays:
    """Every array, from one opening of the archive, since each reads the list of its members."""
    members = find_arrays(path)
    if not isinstance(members, dict):
        raise InputError(f"{path} is not an .npz file.")
    arrays = {}
    with open_input(path) as file, reporting_damage(path), zipfile.ZipFile(file) as archive:
        for name, saved in members.items():
            member = archive.getinfo(f"{name}.npy")
            with archive.open(member) as stream:
                arrays[name] = _read(saved, stream, member.file_size)
    return arrays


def npz_comment(path: Path) -> str:
    with open_input(path) as file, reporting_damage(path), zipfile.ZipFile(file) as archive:
        return archive.comment.decode(errors="replace")


def write_npy(path: Path, array: Array) -> None:
    with atomic_write(path) as file:
        np.save(file, array, allow_pickle=False)


def write_npz(path: Path, arrays: Mapping[str, Array], comment: str = "") -> None:
    """Save as numpy.savez does. That takes names as keywords, so it fails on one like `file`."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment.encode()
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
