"""How well the change in any set of matched layers is known.

The unit is a round, a build, a job or a process, as for the whole. Each gives one time for each
match, so the interval of a module or of all the rest comes from sums of the same units.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from trtbench.layers.matching import match
from trtbench.spec.result import Interval, Layer, Run, Verdict
from trtbench.stats import student, verdict

_RISK = 0.05  # of a wrong interval anywhere among a case's layers
# A change in any layer is worth a row from a tenth of the whole's threshold, or 0.2% of the whole.
_OF_THRESHOLD, _OF_WHOLE = 0.1, 0.002
# The step of each method's clock. Times that agree to the last digit are known no better than that.
_TICK_MS = {"cupti": 32e-6, "profiler": 5e-4, "onnxruntime": 1e-3}

_Unit = list[float]  # the time of each match


@dataclass(frozen=True)
class Change:
    base_ms: float
    new_ms: float
    interval: Interval | None = None
    verdict: Verdict | None = None

    @property
    def ms(self) -> float:
        return self.new_ms - self.base_ms


def timed_layers(run: Run) -> list[Layer]:
    return [layer for layer in run.layers if layer.ms is not None]


def _names(layers: Sequence[Layer]) -> list[str]:
    return [layer.name for layer in layers]


def _all_layers(runs: Sequence[Run]) -> list[Layer]:
    """The newest run's, and in their places those that only other builds have, as reformats."""
    distinct = {tuple(_names(own)): own for own in map(timed_layers, runs)}
    every = distinct.pop(tuple(_names(timed_layers(runs[-1]))))
    for own in distinct.values():
        matches = match(every, own)
        places = {index: each.base[0] for each in matches if each.base for index in each.new}
        ordered, place = [*enumerate(every)], -1
        for index, layer in enumerate(own):
            place = places.get(index, place)
            ordered += [(place, layer)] * (index not in places)
        every = [layer for _, layer in sorted(ordered, key=lambda each: each[0])]
    return every


class LayerEvidence:
    """`matches` are between the `layers` of each side, which are those that any of its runs has.

    Processes of two stored jobs differ by the jobs' `noise` too, as a fraction of each time.
    """

    def __init__(
        self,
        base_runs: Sequence[Run],
        new_runs: Sequence[Run],
        *,
        live: bool,
        threshold: float,
        noise: float,
    ) -> None:
        sides = base_runs, new_runs
        self.layers = base, new = [_all_layers(side) for side in sides]
        self.matches = match(base, new)
        self._threshold, self._noise = threshold, 0.0
        profile = new_runs[-1].layer_profile
        self._least_variance = _TICK_MS[profile.method] ** 2 / 12 if profile else 0.0
        runs = [[self._units(side, run) for run in own] for side, own in enumerate(sides)]
        self._sides = [[whole for whole, _ in side] for side in runs]
        processes = [[unit for _, own in side for unit in own] for side in runs]
        degrees = len(base_runs) + len(new_runs) - 2
        self._paired, self.has_intervals = False, True
        if degrees < (1 if live else verdict.FEWEST_DEGREES):
            if live:
                both = [units for units in zip(*processes, strict=False) if all(units)]
                processes = [[units[side] for units in both] for side in (0, 1)]
            processes = [list(filter(None, side)) for side in processes]
            self.has_intervals = min(map(len, processes)) > 1
            if self.has_intervals:
                self._sides, self._paired = processes, live
                self._noise = 0.0 if live else noise
        self._whole_ms = statistics.fmean(map(sum, self._sides[0]))

    def _units(self, side: int, run: Run) -> tuple[_Unit, list[_Unit]]:
        """Of the run, and of each of its processes. One that timed no layers has an empty unit."""
        own, every = timed_layers(run), self.layers[side]
        places = {index: m for m, each in enumerate(self.matches) for index in each[side]}
        if _names(own) != _names(every):
            found = (each for each in match(every, own) if each.base)
            places = {index: places[each.base[0]] for each in found for index in each.new}

        def unit(times: Sequence[float]) -> _Unit:
            totals = [0.0] * len(self.matches)
            for index, place in places.items():
                totals[place] += times[index]
            return totals

        each = (process.layer_ms or () for process in run.processes)
        whole = unit([layer.ms or 0.0 for layer in own])
        return whole, [unit(times) if len(times) == len(own) else [] for times in each]

    def change(self, matches: Sequence[int]) -> Change:
        """In the sum of these matches."""
        base, new = ([sum(unit[m] for m in matches) for unit in side] for side in self._sides)
        if not self.has_intervals:
            return Change(statistics.median(base), statistics.median(new))
        before, after = statistics.fmean(base), statistics.fmean(new)
        half = max(self._half_width(base, new), self._noise * min(before, after))
        low, high = interval = after - before - half, after - before + half
        outcome: Verdict = "inconclusive"
        notable = self._whole_ms * min(self._threshold * _OF_THRESHOLD, _OF_WHOLE)
        if low > min(before * self._threshold, notable):
            outcome = "regressed"
        elif -high > min(before - before / (1 + self._threshold), notable):
            outcome = "improved"
        elif max(-low, high) <= self._whole_ms * self._threshold:
            outcome = "same"
        return Change(before, after, interval, outcome)

    def _half_width(self, base: list[float], new: list[float]) -> float:
        """The risk is shared among the matches (Bonferroni)."""
        if self._paired:
            variance, degrees = student.pooled_variance([[*map(float.__sub__, new, base)]])
            error = max(variance, 2 * self._least_variance) / len(base)
        elif min(len(base), len(new)) == 1:
            variance, degrees = student.pooled_variance([base, new])
            error = max(variance, self._least_variance) * (1 / len(base) + 1 / len(new))
        else:  # a layer that has changed may scatter in a new way
            error, degrees = student.welch([base, new], self._least_variance)
        return student.critical(1 - _RISK / len(self.matches), degrees) * math.sqrt(error)
