"""The digests of files that a command asks for again and again."""

import functools
import os
import time
from pathlib import Path

from . import disk

_COARSEST_CLOCK_S = 2  # of a file system's time stamps


def file_digest(path: Path) -> str:
    """The SHA-256 of the file as it is now. One that has not changed is read only once."""
    with disk.open_input(path) as file:
        status = os.fstat(file.fileno())
    if time.time() - status.st_ctime < _COARSEST_CLOCK_S:
        return disk.digest(path)  # it could change again and keep its time stamps
    version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _digest_of_version(path, version)


@functools.lru_cache(maxsize=1 << 16)
def _digest_of_version(path: Path, version: tuple[int, ...]) -> str:
    return disk.digest(path)
