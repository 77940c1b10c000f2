"""The members of a zip archive and of the zips inside it, within a bound on what is unpacked."""

import os
import shutil
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files.disk import atomic_write
from trtbench.units import format_bytes

from .extent import COPY_AGAIN, Extent, ExtentReader, printable

MAGIC = b"PK\x03\x04"
_DEEPEST = 3
_GREATEST_RATIO = 20
_LEAST_BOUND = 64 << 20
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # magic, then the lengths of the name and the extras
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    NotImplementedError,
    OSError,
    OverflowError,
    ValueError,
)


class Archive:
    """A zip archive. Stored members are read in place; compressed ones go into `scratch`."""

    def __init__(self, file: Extent, scratch: Path) -> None:
        self.path = file.path
        self._file = file
        self._scratch = scratch
        self._bound = max(_LEAST_BOUND, _GREATEST_RATIO * file.size)
        self._unpacked_bytes = 0

    def names(self) -> list[str]:
        try:
            with zipfile.ZipFile(ExtentReader(self._file)) as archive:
                return archive.namelist()
        except _DAMAGE:
            raise self._damaged() from None

    def members(self, wanted: Callable[[str], bool]) -> Iterator[tuple[str, Extent]]:
        """Each wanted member with its name. One that is a zip gives its own members instead."""
        try:
            yield from self._members(self._file, wanted, "", 1)
        except _DAMAGE:
            raise self._damaged() from None

    def _members(
        self, file: Extent, wanted: Callable[[str], bool], prefix: str, depth: int
    ) -> Iterator[tuple[str, Extent]]:
        if depth > _DEEPEST:
            raise InputError(f"{self.path} holds zip archives nested more than {_DEEPEST} deep.")
        with zipfile.ZipFile(ExtentReader(file)) as archive:
            for info in archive.infolist():
                if not wanted(info.filename):
                    continue
                name = prefix + printable(info.filename.encode())
                member = self._open(archive, file, info)
                if member.read(0, len(MAGIC)) == MAGIC:
                    yield from self._members(member, wanted, f"{name}/", depth + 1)
                else:
                    yield name, member

    def _open(self, archive: zipfile.ZipFile, file: Extent, info: zipfile.ZipInfo) -> Extent:
        # Stored members count too, since a crafted archive can list the same bytes many times.
        self._unpacked_bytes += info.file_size
        if self._unpacked_bytes > self._bound:
            raise InputError(
                f"{self.path} unpacks to more than {format_bytes(self._bound)}, "
                "the most that is read from an archive of its size.",
                "If you trust it, pack it again without compression (zip -0).",
            )
        # Only deflate is unpacked a piece at a time; zipfile expands bzip2 and LZMA unbounded.
        if info.flag_bits & 1 or info.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise InputError(
                f"{self.path} is encrypted, or compressed by a method other than deflate.",
                "Pack it again without compression (zip -0).",
            )
        if info.compress_type == zipfile.ZIP_DEFLATED:
            target = self._scratch / os.urandom(8).hex()
            with archive.open(info) as source, atomic_write(target) as sink:
                shutil.copyfileobj(source, sink, 1 << 20)
            return Extent.of_file(target)
        if info.header_offset < 0:
            raise self._damaged()
        magic, *lengths = _LOCAL_HEADER.unpack(file.read(info.header_offset, _LOCAL_HEADER.size))
        member = file.part(info.header_offset + _LOCAL_HEADER.size + sum(lengths), info.file_size)
        if magic != MAGIC or member.size != info.file_size:
            raise self._damaged()
        return member

    def _damaged(self) -> InputError:
        return InputError(f"{self.path} is a zip archive that is cut short or damaged.", COPY_AGAIN)
