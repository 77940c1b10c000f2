"""Commands take turns on a GPU, by a lock that each of their workers holds until it ends.

The workers of one command must share the GPU, so the lock is a shared one, and its file names the
command. Only a worker that finds the lock free may write another name.
"""

import contextlib
import functools
import os
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path

_POLL_S, _SAY_EVERY_S = 0.02, 0.25


@functools.cache
def command() -> str:
    """The worker's parent, which its forks then keep. Containers may have like process IDs."""
    with contextlib.suppress(OSError):
        return f"{os.getppid()} {os.readlink('/proc/self/ns/pid')}"
    return f"{os.getppid()} "


def _open(path: Path) -> int:
    """For every user. In a folder such as /tmp, Linux refuses O_CREAT on another user's file."""
    flags = os.O_RDWR | os.O_NOFOLLOW
    with contextlib.suppress(FileExistsError):
        os.fchmod(descriptor := os.open(path, flags | os.O_CREAT | os.O_EXCL), 0o666)
        return descriptor
    return os.open(path, flags)


def take(uuid: str, waiting: Callable[[str], None]) -> None:
    """`waiting` is called again and again with the ID of the process whose turn it is."""
    if sys.platform == "win32":
        return
    import fcntl

    lock = _open(Path(os.environ.get("TRTBENCH_LOCK_DIR") or "/tmp", f"trtbench-GPU-{uuid}.lock"))
    ours, said_at = command().ljust(64).encode(), 0.0
    while True:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.pwrite(lock, ours, 0)
        fcntl.flock(lock, fcntl.LOCK_SH)  # another command may come between these two
        if (owner := os.pread(lock, len(ours), 0)) == ours:
            return
        fcntl.flock(lock, fcntl.LOCK_UN)
        if time.monotonic() - said_at > _SAY_EVERY_S:
            waiting(owner.decode(errors="replace").partition(" ")[0])
            said_at = time.monotonic()
        time.sleep(_POLL_S * random.uniform(0.5, 1.5))
