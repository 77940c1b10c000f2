"""The files behind TensorRT's timing cache and TensorRT-RTX's runtime cache."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

from trtbench.errors import TrtbenchError
from trtbench.files.disk import cache_folder, prune, write_bytes
from trtbench.spec.warnings import Warn

_FOLDER_LIMIT = 2 << 30
_LOCK_WAIT_S = 30
_DIGEST_BYTES = 32


class CacheFile:
    """A cache that many processes may share. It never fails a run: at worst it is not used.

    A file that the user names holds TensorRT's bytes alone, so that other programs can share it,
    and TensorRT judges whether it is valid. One of our own is named after all that it is valid
    for (`key`), and ends in a checksum.
    """

    def __init__(self, kind: str, named: str | None, key: Sequence[object], warn: Warn, prefix: str = "") -> None:
        self._kind = kind
        self._warn = warn
        self._is_ours = named is None
        digest = hashlib.sha256(repr(list(key)).encode()).hexdigest()[:24]
        self.path = Path(named) if named else cache_folder() / f"{prefix}{digest}.{kind}"
        self._loaded: bytes | None = None
        self._rejected = False

    def _read(self) -> bytes | None:
        """Its data, which is empty if there is none yet, and None if it is damaged."""
        try:
            data = self.path.read_bytes()
        except OSError:
            return b""
        if not self._is_ours:
            return data
        data, digest = data[:-_DIGEST_BYTES], data[-_DIGEST_BYTES:]
        return data if hashlib.sha256(data).digest() == digest else None

    def load(self, accept: Callable[[bytes], bool]) -> bool:
        """Give its data to `accept`, and say whether there was any that this took."""
        data = self._read()
        if data == b"":
            return False
        if data is not None and accept(data):
            self._loaded = data
            with contextlib.suppress(OSError):
                self.path.touch()  # so that pruning spares it
            return True
        self._rejected = True
        kept = "" if self._is_ours else f" The old file is kept as {self.path.name}.old."
        self._warn(
            "cache-rebuilt",
            f"The {self._kind} cache {self.path} is damaged, or is for another TensorRT, CUDA or "
            f"GPU, so it is being rebuilt.{kept}",
        )
        return False

    def save(self, data: bytes, merge: Callable[[bytes], bytes] | None = None) -> None:
        """Write it. `merge` adds in what another process has saved in the meantime."""
        if data == self._loaded:
            return
        import filelock

        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock = self.path.parent / ("cache.lock" if self._is_ours else f"{self.path.name}.lock")
            with filelock.FileLock(lock, timeout=_LOCK_WAIT_S):
                self._replace(data, merge)
        except (OSError, TrtbenchError) as error:
            reason = getattr(error, "strerror", None) or getattr(error, "message", error)
            self._warn(
                "cache-not-saved",
                f"The {self._kind} cache {self.path} was not saved, so the next start will be as "
                f"slow ({reason}). Give --{self._kind}-cache a path that can be written.",
            )

    def _replace(self, data: bytes, merge: Callable[[bytes], bytes] | None) -> None:
        if self._rejected:
            old = self.path.with_name(f"{self.path.name}.old")
            if not self._is_ours and self.path.exists():
                self.path.replace(old)
        elif merge:
            theirs = self._read()
            if theirs and theirs != self._loaded:
                data = merge(theirs)
        checksum = hashlib.sha256(data).digest() if self._is_ours else b""
        write_bytes(self.path, data + checksum)
        self._loaded = data
        self._rejected = False
        if self._is_ours:
            prune(self.path.parent.glob(f"*.{self._kind}"), _FOLDER_LIMIT, spared=self.path)
