"""How long to warm up and to measure, and in blocks of what size."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from trtbench.spec.backends import is_on_cpu
from trtbench.spec.instruments import ENERGY_NEEDS_S
from trtbench.spec.metrics import SAMPLES_NEEDED
from trtbench.spec.protocol import Schedule
from trtbench.spec.trial import Trial
from trtbench.stats import student

# The least seconds of warm-up and of measuring in one process. A CPU is less steady than a GPU.
_ON_GPU, _ON_CPU, _IN_A_ROUND = (0.06, 0.2), (0.15, 0.5), (0.06, 0.2)
_JUDGED_S = 0.07  # the least that a round gives to a pass that is judged
_GLANCE_S = 0.02  # a round's time for all that is not judged
# GPU times from one place in memory agree closely, so a round takes a few from each of several.
_PLACEMENTS, _PLACED_SAMPLES, _PLACED_BLOCK_S, _PLACED_S = 8, 6, 0.001, 0.1
_LARGEST_BLOCK = 20_000
_SHORTEST_BLOCK_S, _LONGEST_BLOCK_S = 0.01, 0.1  # a shorter one would be mostly its lead-in
_TAIL_WAIT_S = 1.5  # how long a pass may go on to collect the samples that p99 needs

_WARM_UP_MOST_S = 2.0
_SETTLED = 0.01


@dataclass
class PassProgress:
    """What a pass has done so far. `figures` has one median, or one period, for each block."""

    pace_s: float
    count: int = 0
    seconds: float = 0.0
    figures: list[float] = field(default_factory=list)

    def add(self, count: int, seconds: float, figure: float, lead_in: int) -> None:
        self.count += count
        self.seconds += seconds
        self.pace_s = seconds / (count + lead_in)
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
    """A pass that is not `judged` gets one short block, unless its length was asked for."""

    def __init__(self, trial: Trial, passes: Sequence[Schedule], has_energy: bool = False) -> None:
        self.settings, self._needs_tail = trial.settings, set(trial.needs_tail)
        if trial.settings.load.serves:  # the length that was asked for is the traffic's
            self.settings = dataclasses.replace(trial.settings, duration_s=None, iterations=None)
        self._meters = trial.meters_energy and has_energy
        self._in_round = trial.kind == "round"
        alone = _ON_CPU if is_on_cpu(trial.settings.provider) else _ON_GPU
        self._warm_up_s, self._least_s = _IN_A_ROUND if self._in_round else alone
        self._shares = sum(each.share for each in passes)

    def seconds(self, rule: Schedule) -> float:
        duration = self.settings.duration_s
        if duration is None:
            duration = 0.0 if self.settings.iterations else self._least_s
            if self._meters and duration and not rule.metrics:
                return ENERGY_NEEDS_S
        return duration * rule.share / self._shares

    def next_block(self, rule: Schedule, progress: PassProgress, judged: bool) -> int:
        """How many inferences to time next. None are needed once the pass is done."""
        settings, least_s = self.settings, self.seconds(rule)
        in_round = self._in_round and settings.duration_s is None and not settings.iterations
        if in_round:
            least_s = max(least_s, _JUDGED_S)
        block_s = max(least_s / 6, min(least_s, _SHORTEST_BLOCK_S))
        size = progress.block_size(block_s or _LONGEST_BLOCK_S)
        if in_round and not judged:
            size = max(progress.block_size(_GLANCE_S * rule.share / self._shares), rule.fewest)
            least_s = 0
        elif in_round and rule.settles:
            size = min(size, max(progress.block_size(_PLACED_BLOCK_S), _PLACED_SAMPLES))
            least_s = _PLACED_S if len(progress.figures) < _PLACEMENTS else 0
        if progress.seconds < least_s:
            return size
        tails = {key: rule.turns(SAMPLES_NEEDED["p99"], key) for key in rule.metrics}
        fewest = max((tails[key] for key in self._needs_tail.intersection(tails)), default=1)
        if settings.iterations:
            return min(size, max(max(rule.turns(settings.iterations), fewest) - progress.count, 0))
        if progress.count < fewest:
            return size
        if settings.duration_s is not None:
            return 0
        if progress.count < rule.fewest:
            return size
        if self._in_round or rule.precision is None:
            return 0
        if progress.count < min(tails.values(), default=0) and progress.seconds < _TAIL_WAIT_S:
            return size
        return (
            0
            if progress.is_within(rule.precision) or progress.seconds > least_s * rule.stretch
            else size
        )

    def next_placement(self, rule: Schedule, progress: PassProgress) -> int | None:
        """Where a judged pass runs its next block, or None if it stays where it was loaded."""
        return len(progress.figures) % _PLACEMENTS if self._in_round and rule.settles else None

    def next_warm_up_block(self, rule: Schedule, progress: PassProgress, workers: int) -> int:
        """The `workers` of a wave warm one GPU, so they share the time that two would take."""
        if (asked := self.settings.warmup_s) is not None:
            return progress.block_size(asked - progress.seconds) if progress.seconds < asked else 0
        part = min(2 / workers, 1)
        least_s = self._warm_up_s * part
        # Host times may never settle to 1%, so only the GPU's are waited for at length.
        most_s = _WARM_UP_MOST_S * part if rule.settles else 3 * least_s
        done = progress.seconds >= most_s or (
            progress.seconds >= least_s and progress.has_settled()
        )
        return 0 if done else progress.block_size(least_s / 5)

    def fraction_done(self, rule: Schedule, progress: PassProgress) -> float:
        parts = [progress.seconds / seconds] if (seconds := self.seconds(rule)) else []
        if self.settings.iterations:
            parts.append(progress.count / rule.turns(self.settings.iterations))
        return min([1.0, *parts])
