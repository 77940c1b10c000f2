"""Where a command has got to, and how long the rest should take at its pace so far."""

import math
from collections import deque
from time import monotonic

from trtbench.measure.progress import Progress

Mark = tuple[float, float]  # a time, and the share that was done by then


def _format_span(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


class Pace(Progress):
    """Progress that keeps the share of the work that is done, and estimates the time left."""

    def __init__(self) -> None:
        self.start = monotonic()
        self.share = 0.0
        self.done = 0  # cases
        self.total = 1
        self._steps_done = 0.0  # of the present case
        self._steps_total = 1.0
        self._steps_in_wave = 0
        self._expected_end = 0.0
        self._loaded: Mark | None = None  # when the first timing began
        # Only the latest, to forget cases that --resume passed over.
        self._marks = deque([(self.start, 0.0)], maxlen=50)

    def stage(self, text: str) -> None:
        if self.total < 2 and not self._steps_done:  # a build before it says nothing of the pace
            self._marks[0] = (monotonic(), 0.0)

    def update(self, text: str, fraction: float | None = None) -> None:
        if fraction:  # a stage's own pace is rough, so it is used only until a step has ended
            is_first_step = not self.done and not self._steps_done
            self.advance(fraction * self._steps_in_wave, self._loaded if is_first_step else None)
            self._loaded = self._loaded or (monotonic(), self.share)

    def count(self, done: int, total: int) -> None:
        self.done = done
        self.total = max(total, 1)
        self.steps(0, 1)
        self._marks.append((monotonic(), self.share))

    def steps(self, done: float, total: float) -> None:
        self._steps_done = done
        self._steps_total = total
        self.advance(0, self._marks[0])

    def seconds(self, done: float, left: float) -> None:
        self._steps_done, self._steps_total = done, done + left
        if self.total < 2:
            self._expected_end = monotonic() + left
        self.advance(0, None)

    def wave(self, rounds: int) -> None:
        self._steps_in_wave = rounds

    def advance(self, steps: float, since: Mark | None) -> None:
        """Set the share to this many `steps` past those that have ended, and judge the pace `since` then."""
        share_of_case = (self._steps_done + steps) / self._steps_total
        self.share = (self.done + share_of_case) / self.total
        if not since:
            return
        now = monotonic()
        then, share_then = since
        if self.share > share_then and now - then >= 2:
            self._expected_end = now + (now - then) * (1 - self.share) / (self.share - share_then)

    def summary(self) -> str:
        now = monotonic()
        text = f"{_format_span(now - self.start)} so far"
        if self.total > 1:
            text = f"{self.done:,} of {self.total:,} done, {text}"
        if self._expected_end > now:
            text += f", about {_format_span(self._expected_end - now)} left"
        return text
