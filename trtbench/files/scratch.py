"""Temporary folders that a later command removes, should their own command be killed.

The owner holds a lock in the folder, which the system lets go however the process ends.
"""

import contextlib
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from trtbench.errors import MachineError

_PREFIX = "trtbench-"
_LOCK = ".lock"


def _mark(folder: Path) -> Path:
    """The file that says which host locked it, since others may not see a lock on a shared disk."""
    return folder / f".locked-on-{socket.gethostname()}"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    import filelock  # late, since it takes long to import

    with contextlib.ExitStack() as stack:
        try:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            stack.enter_context(filelock.FileLock(folder / _LOCK))
            _mark(folder).touch()  # only now, or the folder would look abandoned for a moment
        except OSError as error:
            raise MachineError(
                f"Cannot make a temporary folder: {error.strerror}.", "Point TMPDIR at a folder that you can write to."
            ) from None
        yield folder


def remove_abandoned() -> None:
    """Remove this user's scratch folders whose lock no process holds."""
    with contextlib.suppress(OSError):  # there may be no temporary folder at all
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError):  # its lock is held, or it has just been removed
                if _is_ours(folder) and _mark(folder).exists():
                    _remove_if_unlocked(folder)


def _is_ours(folder: Path) -> bool:
    """Whether this user owns it. On Windows, each user has a temporary folder of their own."""
    return not folder.is_symlink() and (os.name == "nt" or folder.lstat().st_uid == os.geteuid())


def _remove_if_unlocked(folder: Path) -> None:
    import filelock

    lock = filelock.FileLock(folder / _LOCK)
    lock.acquire(blocking=False)  # raises an OSError if a process holds it
    lock.release()
    shutil.rmtree(folder)
