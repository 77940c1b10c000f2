"""The search's time, and work that is stopped at a deadline."""

import contextlib
import threading
from collections.abc import Iterator
from time import monotonic

from trtbench.measure.harness import Harness
from trtbench.measure.progress import Progress

_WAIT_TOLD_EVERY_S = 0.3  # by a worker that waits for the GPU


class OutOfTime(Exception):
    """A deadline has passed, and its workers have been ended."""


class Clock(Progress):
    """The seconds that a search has used. As for --timeout, another command's turn is not counted.

    It is also the progress of the search's steps, which it passes on as details of the stage.
    """

    def __init__(self, harness: Harness) -> None:
        self.cancelled = threading.Event()  # Ctrl-C, for the other threads
        self._harness = harness
        self._began = self._last_wait = monotonic()

    @property
    def now(self) -> float:
        return monotonic() - self._began

    def waiting(self) -> None:
        last, self._last_wait = self._last_wait, monotonic()
        self._began += min(self._last_wait - last, _WAIT_TOLD_EVERY_S)

    def update(self, text: str, fraction: float | None = None) -> None:
        self._harness.progress.update(text)

    def log(self, line: str) -> None:
        self._harness.progress.log(line)

    @contextlib.contextmanager
    def until(self, deadline: float) -> Iterator[Harness]:
        """A harness for this thread alone, which raises OutOfTime at the `deadline`."""
        stop = _Stop(self, deadline)
        try:
            if stop.is_set():
                raise KeyboardInterrupt
            with self._harness.branch(self, None, (), stop) as harness:
                yield harness
        except KeyboardInterrupt:  # which is how a wait for a worker ends
            if not stop.has_expired:
                raise
            raise OutOfTime from None


class _Stop(threading.Event):
    """An event that sets itself at a deadline. Those who wait for a worker poll it."""

    def __init__(self, clock: Clock, deadline: float) -> None:
        super().__init__()
        self._clock = clock
        self._deadline = deadline
        self.has_expired = False  # it stays so, though a wait can set the clock back

    def is_set(self) -> bool:
        self.has_expired |= self._clock.now >= self._deadline
        return self.has_expired or self._clock.cancelled.is_set()
