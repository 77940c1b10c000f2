"""How long to warm up and to measure, and in blocks of what size."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from trtbench.spec.backends import is_on_cpu
from trtbench.spec.instruments import ENERGY_NEEDS_S
from trtbench.spec.metrics import SAMPLES_NEEDED
from trtbench.spec.protocol import Schedule
from trtbench.spec.trial import Trial
from trtbench.stats import student


class _LeastTimes(NamedTuple):
    """The least seconds that one process spends."""

    warm_up_s: float  # before it measures
    measuring_s: float  # on all its passes together


_ON_GPU = _LeastTimes(0.06, 0.2)
_ON_CPU = _LeastTimes(0.15, 0.5)  # a CPU is less steady than a GPU
_IN_A_ROUND = _LeastTimes(0.06, 0.2)
_JUDGED_S = 0.07  # the least that a round gives to a pass that is judged
_GLANCE_S = 0.02  # a round's time for all that is not judged
# GPU times from one place in memory agree closely, so a round takes a few from each of several.
_SITES = 8
_SITE_SAMPLES = 6  # the fewest in a block from one place
_SITE_BLOCK_S = 0.001  # how long such a block is
_SITES_S = 0.1  # how long a pass may go on to visit every place

_LARGEST_BLOCK = 20_000
_SHORTEST_BLOCK_S = 0.01  # a shorter one would be mostly its lead-in
_LONGEST_BLOCK_S = 0.1
_TAIL_WAIT_S = 1.5  # how long a pass may go on to collect the samples that p99 needs

_WARM_UP_MOST_S = 2.0
_SETTLED = 0.01  # how closely the last three blocks of a warm-up must agree


@dataclass
class PassProgress:
    """What a pass has done so far."""

    pace_s: float  # the time of one inference, by the last block
    count: int = 0  # the inferences that were timed
    seconds: float = 0.0  # the time that its blocks took
    figures: list[float] = field(default_factory=list)  # each block's median, or its period

    def add(self, count: int, seconds: float, figure: float, lead_in: int) -> None:
        self.count += count
        self.seconds += seconds
        self.pace_s = seconds / (count + lead_in)
        self.figures.append(figure)

    def block_size(self, seconds: float, longest_s: float = _LONGEST_BLOCK_S, largest: int = _LARGEST_BLOCK) -> int:
        """How many inferences fill `seconds`, and at least one."""
        wanted = min(seconds, longest_s) / max(self.pace_s, 1e-7)
        return min(max(math.ceil(wanted), 1), largest)

    def is_within(self, precision: float) -> bool:
        """Whether its figure is known so well. Only blocks are independent, so they are counted."""
        if len(self.figures) < 3:
            return False
        return student.half_width(self.figures, 0.95) <= precision * statistics.fmean(self.figures)

    def has_settled(self) -> bool:
        last = self.figures[-3:]
        return len(last) == 3 and max(last) <= min(last) * (1 + _SETTLED)


class Budget:
    """One trial's time, and its division into the blocks of each pass."""

    def __init__(self, trial: Trial, passes: Sequence[Schedule], has_energy: bool = False) -> None:
        self.settings = trial.settings
        if trial.settings.load.serves:  # the length that was asked for is the traffic's
            self.settings = replace(trial.settings, duration_s=None, iterations=None)
        self._needs_tail = set(trial.needs_tail)
        self._meters_energy = trial.meters_energy and has_energy
        self._in_round = trial.kind == "round"
        self._total_share = sum(schedule.share for schedule in passes)
        if self._in_round:
            self._least = _IN_A_ROUND
        elif is_on_cpu(trial.settings.provider):
            self._least = _ON_CPU
        else:
            self._least = _ON_GPU

    def seconds(self, schedule: Schedule) -> float:
        """A pass's share of the measuring time."""
        if self.settings.duration_s is not None:
            return self.settings.duration_s * schedule.share / self._total_share
        if self.settings.iterations:
            return 0.0
        if self._meters_energy and not schedule.metrics:
            return ENERGY_NEEDS_S
        return self._least.measuring_s * schedule.share / self._total_share

    def next_block(self, schedule: Schedule, progress: PassProgress, judged: bool) -> int:
        """How many inferences to time next. None are needed once the pass is done."""
        size, least_s = self._size_and_least_time(schedule, progress, judged)
        if progress.seconds < least_s:
            return size
        for_p99 = {key: schedule.turns(SAMPLES_NEEDED["p99"], key) for key in schedule.metrics}
        fewest = max((for_p99[key] for key in self._needs_tail.intersection(for_p99)), default=1)
        if self.settings.iterations:
            wanted = max(schedule.turns(self.settings.iterations), fewest)
            return min(size, max(wanted - progress.count, 0))
        if progress.count < fewest:
            return size
        if self.settings.duration_s is not None:
            return 0
        if progress.count < schedule.fewest:
            return size
        if self._in_round or schedule.precision is None:
            return 0
        if progress.count < min(for_p99.values(), default=0) and progress.seconds < _TAIL_WAIT_S:
            return size
        if progress.is_within(schedule.precision) or progress.seconds > least_s * schedule.stretch:
            return 0
        return size

    def _size_and_least_time(self, schedule: Schedule, progress: PassProgress, judged: bool) -> tuple[int, float]:
        """The size of a block, and the seconds before which the pass cannot end.

        In a round, a pass that is not `judged` gets one short block, unless a length was asked for.
        """
        has_length = self.settings.duration_s is not None or self.settings.iterations
        is_short_round = self._in_round and not has_length
        if is_short_round and not judged:
            glance_s = _GLANCE_S * schedule.share / self._total_share
            return max(progress.block_size(glance_s), schedule.fewest), 0
        least_s = self.seconds(schedule)
        if is_short_round:
            least_s = max(least_s, _JUDGED_S)
        block_s = max(least_s / 6, min(least_s, _SHORTEST_BLOCK_S))
        size = progress.block_size(block_s or _LONGEST_BLOCK_S)
        if is_short_round and schedule.settles:
            size = min(size, max(progress.block_size(_SITE_BLOCK_S), _SITE_SAMPLES))
            least_s = _SITES_S if len(progress.figures) < _SITES else 0
        return size, least_s

    def next_site(self, schedule: Schedule, progress: PassProgress) -> int | None:
        """Where a judged pass runs its next block, or None if it stays where it was loaded."""
        return len(progress.figures) % _SITES if self._in_round and schedule.settles else None

    def next_warm_up_block(self, schedule: Schedule, progress: PassProgress, workers: int) -> int:
        """How many inferences to warm up with next, or 0 once it is warm."""
        asked_s = self.settings.warmup_s
        if asked_s is not None:
            left_s = asked_s - progress.seconds
            return progress.block_size(left_s) if left_s > 0 else 0
        # The workers of a wave warm one GPU, so they share the time that two would take.
        share = min(2 / workers, 1)
        least_s = self._least.warm_up_s * share
        # Host times may never settle to 1%, so only the GPU's are waited for at length.
        most_s = _WARM_UP_MOST_S * share if schedule.settles else 3 * least_s
        if progress.seconds >= most_s or (progress.seconds >= least_s and progress.has_settled()):
            return 0
        return progress.block_size(least_s / 5)

    def fraction_done(self, schedule: Schedule, progress: PassProgress) -> float:
        fraction = 1.0
        if seconds := self.seconds(schedule):
            fraction = min(fraction, progress.seconds / seconds)
        if self.settings.iterations:
            fraction = min(fraction, progress.count / schedule.turns(self.settings.iterations))
        return fraction
