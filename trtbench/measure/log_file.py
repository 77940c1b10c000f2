"""The file behind `--log-file`."""

import contextlib
import os
import threading
from pathlib import Path

from trtbench.spec.warnings import Notice, notice


class LogFile:
    """A log whose lines are written as they come, so that a run that is killed leaves it.

    A log that cannot be written costs only itself: `notices` then says so.
    """

    def __init__(self, path: Path) -> None:
        self.notices: list[Notice] = []
        self._path = path
        self._lock = threading.Lock()  # each worker's lines come on a thread
        self._file = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("w", encoding="utf-8", errors="backslashreplace", buffering=1)
        except OSError as error:
            self._give_up(error)

    def write(self, line: str) -> None:
        with self._lock:
            try:
                if self._file and not self.notices:
                    self._file.write(f"{line}\n")
            except OSError as error:
                self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        message = f"The log {self._path} is incomplete: {error.strerror}."
        self.notices.append(notice("log-not-saved", message))

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            file = self._file
            self._file = None
            if file:
                file.close()


class LogFiles:
    """A command's open logs. Cases that name one path share one file, from whichever thread."""

    def __init__(self) -> None:
        self._by_path: dict[str, LogFile] = {}
        self._lock = threading.Lock()

    def open(self, path: str) -> LogFile:
        real_path = os.path.realpath(path)
        with self._lock:
            if real_path not in self._by_path:
                self._by_path[real_path] = LogFile(Path(path))
            return self._by_path[real_path]

    def notices(self, path: str | None) -> list[Notice]:
        log = self._by_path.get(os.path.realpath(path)) if path else None
        return log.notices if log else []

    def close(self) -> None:
        for log in self._by_path.values():
            log.close()
