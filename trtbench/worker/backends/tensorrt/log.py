"""TensorRT's log: passed on to the user when asked for, and kept to explain failures."""

import re
from collections import deque
from collections.abc import Callable
from typing import Any

from trtbench.errors import GpuMemoryError, TrtbenchError, unexplained
from trtbench.spec.plan import Plan
from trtbench.spec.settings import LogLevel
from trtbench.spec.warnings import Warn
from trtbench.worker.cuda.driver import MEMORY_REMEDY

from . import multi_device

_LEVELS: tuple[LogLevel, ...] = ("error", "error", "warning", "info", "verbose")  # by severity
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|OUT_OF_MEMORY|allocation fail", re.IGNORECASE)
# These are addressed to the calling code, and no user can act on them. Every buffer is given its
# tensor's own type, a plan is read from a mapped file, and an empty tensor has no data.
_NEEDLESS = re.compile(r"has Int64 binding|user-owned deserialization memory|Empty initializer")
_MOST_WARNINGS = 5


class Log:
    """What TensorRT has logged. `errors` are those that nothing has yet explained or cleared."""

    def __init__(self, level: LogLevel | None, emit: Callable[[str], None], warn: Warn) -> None:
        self.errors: deque[str] = deque(maxlen=50)
        self.warn = warn
        self.level = level
        self.allocation_failure: TrtbenchError | None = None
        self.plans: list[Plan] = []  # those that it may be speaking of
        self.ranks: int | None = None
        self._emit = emit
        self._warned: set[str] = set()

    def make_logger(self, api: Any) -> Any:
        record = self._record

        class Logger(api.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                record(_LEVELS[int(severity)], message.strip())

        return Logger()

    def _record(self, level: LogLevel, message: str) -> None:
        if self.level and _LEVELS.index(level) <= _LEVELS.index(self.level):
            self._emit(f"[TensorRT {level}] {message}")
        if level == "error":
            self.errors.append(message)
        elif level == "warning" and not _NEEDLESS.search(message) and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(message)
            self.warn("tensorrt", f"TensorRT says: {message}")

    def words(self) -> str:
        """The errors logged since the last call, with TensorRT's error codes."""
        lines = list(dict.fromkeys(self.errors))[:4]
        self.errors.clear()
        return "".join(f"\n  TensorRT says: {line}" for line in lines)

    def failure(self, message: str, kind: type[TrtbenchError], remedy: str | None = None) -> TrtbenchError:
        """An error in TensorRT's own words. A lack of memory or of ranks overrides `kind`."""
        words = self.words()
        if self.allocation_failure:
            failure = self.allocation_failure
            self.allocation_failure = None
            return type(failure)(failure.message + words, failure.remedy)
        if _OUT_OF_MEMORY.search(words):
            return GpuMemoryError(f"The GPU is out of memory. {message}{words}", MEMORY_REMEDY)
        if remedy:
            return kind(message + words, remedy)
        if lack_of_ranks := multi_device.explain(self.plans, self.ranks, words):
            return lack_of_ranks
        return unexplained(kind(message + words, "--log-level verbose shows more."))
