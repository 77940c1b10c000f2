"""A node's cache of the files that it has been sent, by their SHA-256."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.units import parse_bytes

_LEFT_BEHIND_S = 7 * 86400


class Store:
    """A node's cached files, and the folders in which its jobs run.

    A job gets hard links, so a file that is dropped meanwhile stays until the job ends.
    """

    def __init__(self) -> None:
        self.folder = disk.cache_folder() / "node"
        self._most_bytes = parse_bytes(os.environ.get("TRTBENCH_NODE_CACHE") or "20GiB")
        for name in ("files", "jobs", "locks"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)

    @contextmanager
    def job_folder(self) -> Iterator[Path]:
        try:
            with tempfile.TemporaryDirectory(dir=self.folder / "jobs") as folder:
                yield Path(folder).resolve()
        finally:
            self._prune()

    def lock(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self.folder / "locks" / name)

    def place(self, digest: str, path: Path, chunks: Iterable[bytes]) -> bool:
        """Put a file at `path`, and say whether it was new here. If not, `chunks` is never read."""
        cached = self.folder / "files" / digest
        path.parent.mkdir(parents=True, exist_ok=True)
        with self.lock(digest[:2]):
            with suppress(FileNotFoundError):
                with suppress(FileExistsError):  # it was named in two ways
                    os.link(cached, path)
                os.utime(path)
                return False
            with disk.atomic_write(path) as file:
                file.writelines(chunks)
            if disk.digest(path) != digest:
                raise InputError(f"{path.name} changed while it was being sent.")
            os.link(path, cached)
        return True

    def _prune(self) -> None:
        disk.prune((self.folder / "files").iterdir(), self._most_bytes)
        for path in (self.folder / "jobs").iterdir():
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _LEFT_BEHIND_S:
                    shutil.rmtree(path, ignore_errors=True)
