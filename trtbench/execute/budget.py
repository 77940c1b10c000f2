"""How long to warm up and to measure, and in blocks of what size."""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from trtbench.analysis import student
from trtbench.analysis.summary import SAMPLES_NEEDED
from trtbench.execute.protocol import Schedule
from trtbench.spec.settings import RunSettings

RUN_S = 0.5  # the least measuring time of a process; a comparison has many, so gives each less
ROUND_S = 0.2
_LARGEST_BLOCK = 20_000
_LONGEST_BLOCK_S = 0.1
_TAIL_WAIT_S = 1.5  # how long a pass may go on to collect the samples that p99 needs

WARM_UP_MOST_S = 2.0
_SETTLED = 0.01


@dataclass
class Tally:
    """What a pass has done so far. `figures` has one median, or one period, for each block."""

    pace_s: float
    count: int = 0
    seconds: float = 0.0
    figures: list[float] = field(default_factory=list)

    def add(self, count: int, seconds: float, figure: float) -> None:
        self.count += count
        self.seconds += seconds
        self.pace_s = seconds / count
        self.figures.append(figure)

    def block_size(
        self, seconds: float, longest_s: float = _LONGEST_BLOCK_S, largest: int = _LARGEST_BLOCK
    ) -> int:
        wanted = min(seconds, longest_s) / max(self.pace_s, 1e-7)
        return min(max(math.ceil(wanted), 1), largest)

    def is_within(self, precision: float) -> bool:
        """Samples in a block are not independent, so the blocks are the evidence."""
        if len(self.figures) < 3:
            return False
        return student.half_width(self.figures, 0.95) <= precision * statistics.fmean(self.figures)

    def has_settled(self) -> bool:
        last = self.figures[-3:]
        return len(last) == 3 and max(last) <= min(last) * (1 + _SETTLED)


class Budget:
    """The pass of a metric that `needs_tail` goes on until it supports p99."""

    def __init__(
        self,
        settings: RunSettings,
        passes: Sequence[Schedule],
        least_s: float,
        needs_tail: Collection[str],
    ) -> None:
        self._settings, self._least_s, self._needs_tail = settings, least_s, set(needs_tail)
        self._shares = sum(each.share for each in passes)

    def seconds(self, rule: Schedule) -> float:
        duration = self._settings.duration_s
        if duration is None:
            duration = 0.0 if self._settings.iterations else self._least_s
        return duration * rule.share / self._shares

    def next_block(self, rule: Schedule, tally: Tally) -> int:
        """How many inferences to time next. None are needed once the pass is done."""
        settings, least_s = self._settings, self.seconds(rule)
        size = tally.block_size(least_s / 6 or _LONGEST_BLOCK_S)
        if tally.seconds < least_s:
            return size
        tail = SAMPLES_NEEDED["p99"]
        fewest = 1 if self._needs_tail.isdisjoint(rule.metrics) else tail
        if settings.iterations:
            return min(size, max(max(settings.iterations, fewest) - tally.count, 0))
        if tally.count < fewest:
            return size
        if settings.duration_s is not None:
            return 0
        if tally.count < rule.fewest:
            return size
        if self._least_s < RUN_S or rule.precision is None:
            return 0
        if rule.metrics and tally.count < tail and tally.seconds < _TAIL_WAIT_S:
            return size
        return (
            0 if tally.is_within(rule.precision) or tally.seconds > least_s * rule.stretch else size
        )

    def next_warm_up_block(self, rule: Schedule, tally: Tally) -> int:
        least_s, asked = self._least_s * 0.3, self._settings.warmup_s
        if asked is not None:
            return tally.block_size(asked - tally.seconds) if tally.seconds < asked else 0
        # Host times may never settle to 1%, so only the GPU's are waited for at length.
        most_s = WARM_UP_MOST_S if rule.settles else 3 * least_s
        done = tally.seconds >= most_s or (tally.seconds >= least_s and tally.has_settled())
        return 0 if done else tally.block_size(least_s / 5)

    def fraction_done(self, rule: Schedule, tally: Tally) -> float:
        parts = [tally.seconds / seconds] if (seconds := self.seconds(rule)) else []
        if self._settings.iterations:
            parts.append(tally.count / self._settings.iterations)
        return min([1.0, *parts])
