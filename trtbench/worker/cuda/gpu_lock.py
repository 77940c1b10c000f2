"""Commands have a GPU one after another, by a lock that each of their workers holds until it ends.

The workers of one command must share the GPU, so the lock is a shared one, and its file names the
command. Only a worker that finds the lock free may write another name.

Commands that are only compiling may hold it together. The file then says so, and says whether the
first has been joined. One that never was can keep the GPU and measure.
"""

import contextlib
import functools
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_POLL_S = 0.02
_SAY_EVERY_S = 0.25
_ENTRY_BYTES = 64
_COMPILING = " compiling"
_JOINED = " with others"


@functools.cache
def command() -> str:
    """The worker's parent, which its forks then keep. Containers may have like process IDs."""
    with contextlib.suppress(OSError):
        return f"{os.getppid()} {os.readlink('/proc/self/ns/pid')}"
    return str(os.getppid())


def _open(path: Path) -> int:
    """For every user. In a folder such as /tmp, Linux refuses O_CREAT on another user's file."""
    flags = os.O_RDWR | os.O_NOFOLLOW
    with contextlib.suppress(FileExistsError):
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o666)
        return descriptor
    return os.open(path, flags)


class GpuLock:
    """One worker's share of the lock on one GPU. Windows has none."""

    def __init__(self, uuid: str) -> None:
        folder = Path(os.environ.get("TRTBENCH_LOCK_DIR") or "/tmp")
        self._lock = _open(folder / f"trtbench-GPU-{uuid}.lock")
        self._guard = _open(folder / f"trtbench-GPU-{uuid}.guard")

    def take(self, waiting: Callable[[str], None], only_to_compile: bool) -> None:
        """Wait for it. `waiting` is called again and again with the ID of its holder."""
        said_at = 0.0
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._write(command() + _COMPILING if only_to_compile else command())
            fcntl.flock(self._lock, fcntl.LOCK_SH)  # another command may come between these two
            with self._holder() as holder:
                if holder == command():
                    return
                if only_to_compile and _COMPILING in holder:
                    if holder != command() + _COMPILING:
                        self._write(holder.removesuffix(_JOINED) + _JOINED)
                    return
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            if time.monotonic() - said_at > _SAY_EVERY_S:
                waiting(holder.partition(" ")[0])
                said_at = time.monotonic()
            time.sleep(_POLL_S * random.uniform(0.5, 1.5))

    def claim(self) -> bool:
        """After compiling, keep every other command out. False if one has come meanwhile."""
        with self._holder() as holder:
            was_alone = holder.removesuffix(_COMPILING) == command()
            if was_alone:
                self._write(command())
            return was_alone

    @contextlib.contextmanager
    def _holder(self) -> Iterator[str]:
        """What the file says. No other worker that holds the lock can change that meanwhile."""
        fcntl.flock(self._guard, fcntl.LOCK_EX)
        try:
            yield os.pread(self._lock, _ENTRY_BYTES, 0).decode(errors="replace").rstrip()
        finally:
            fcntl.flock(self._guard, fcntl.LOCK_UN)

    def _write(self, holder: str) -> None:
        os.pwrite(self._lock, holder.ljust(_ENTRY_BYTES).encode(), 0)
