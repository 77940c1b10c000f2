"""Where a command has got to, and how long the rest should take at its pace so far."""

import math
from collections import deque
from time import monotonic

from trtbench.measure.progress import Progress


def _span(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Pace(Progress):
    def __init__(self) -> None:
        self.start, self.share, self.done, self.total = monotonic(), 0.0, 0, 1
        self._steps, self._wave, self._end = (0.0, 1.0), 0, 0.0
        # Times with the share by then: only the latest, to forget cases that --resume passed over.
        self._marks = deque([(self.start, 0.0)], 50)

    def stage(self, text: str) -> None:
        if self.total < 2 and not self._steps[0]:  # a build before it says nothing of the pace
            self._marks[0] = monotonic(), 0.0

    def update(self, text: str, fraction: float | None = None) -> None:
        if fraction:  # a stage's own pace is rough, so it is used only until a step has ended
            self.advance(fraction * self._wave, estimates=not (self.done or self._steps[0]))

    def count(self, done: int, total: int) -> None:
        self.done, self.total = done, max(total, 1)
        self.steps(0, 1)
        self._marks.append((monotonic(), self.share))

    def steps(self, done: float, total: float) -> None:
        self._steps = done, total
        self.advance(0)

    def wave(self, rounds: int) -> None:
        self._wave = rounds

    def advance(self, more: float, estimates: bool = True) -> None:
        (done, total), (then, before), now = self._steps, self._marks[0], monotonic()
        self.share = (self.done + (done + more) / total) / self.total
        if estimates and self.share > before and now - then >= 2:
            self._end = now + (now - then) * (1 - self.share) / (self.share - before)

    def summary(self) -> str:
        now = monotonic()
        count = f"{self.done:,} of {self.total:,} done, " * (self.total > 1)
        left = f", about {_span(self._end - now)} left" * (self._end > now)
        return f"{count}{_span(now - self.start)} so far{left}"
