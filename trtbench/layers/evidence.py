"""How well the change in any set of matched layers is known.

The unit is a round, a build, a job or a process, as for the whole. Each gives one time for each
match, so the interval of a module or of all the rest comes from sums of the same units.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from trtbench.spec.result import Interval, Layer, Run, Verdict
from trtbench.stats import student, verdict

from .matching import match

_RISK = 0.05  # of a wrong interval anywhere among a case's layers
# A change in any layer is worth a row from a tenth of the whole's threshold, or 0.2% of the whole.
_OF_THRESHOLD, _OF_WHOLE = 0.1, 0.002
# The step of each method's clock. Times that agree to the last digit are known no better than that.
_TICK_MS = {"cupti": 32e-6, "profiler": 5e-4, "onnxruntime": 1e-3}

_Unit = list[float]  # the time of each match


@dataclass(frozen=True)
class Change:
    """How the time of some matched layers changed."""

    base_ms: float  # their sum in the base
    new_ms: float  # and on the new side
    interval: Interval | None = None  # of the difference, in ms, if there are enough units
    verdict: Verdict | None = None  # only with an interval

    @property
    def ms(self) -> float:
        return self.new_ms - self.base_ms


def timed_layers(run: Run) -> list[Layer]:
    return [layer for layer in run.layers if layer.ms is not None]


def _names(layers: Sequence[Layer]) -> list[str]:
    return [layer.name for layer in layers]


def _all_layers(runs: Sequence[Run]) -> list[Layer]:
    """The newest run's, and in their places those that only other builds have, as reformats."""
    builds = {tuple(_names(layers)): layers for layers in map(timed_layers, runs)}
    merged = builds.pop(tuple(_names(timed_layers(runs[-1]))))
    for layers in builds.values():
        places = _places_among(merged, layers)
        ordered = list(enumerate(merged))
        place = -1
        for index, layer in enumerate(layers):
            if index in places:
                place = places[index]
            else:
                ordered.append((place, layer))
        ordered.sort(key=lambda placed: placed[0])
        merged = [layer for _, layer in ordered]
    return merged


def _places_among(known: Sequence[Layer], layers: Sequence[Layer]) -> dict[int, int]:
    places = {}
    for matched in match(known, layers):
        if matched.base:
            places.update(dict.fromkeys(matched.new, matched.base[0]))
    return places


def _timed_processes(base: list[_Unit], new: list[_Unit], live: bool) -> tuple[list[_Unit], list[_Unit]]:
    """Without the empty units. Where the sides took turns, such a unit's whole round goes."""
    if not live:
        return [unit for unit in base if unit], [unit for unit in new if unit]
    rounds = [(before, after) for before, after in zip(base, new, strict=False) if before and after]
    return [before for before, _ in rounds], [after for _, after in rounds]


def _sums(units: Sequence[_Unit], matches: Sequence[int]) -> list[float]:
    return [sum(map(unit.__getitem__, matches)) for unit in units]


class LayerEvidence:
    """The matched layers of two sides, and their times in each unit.

    `matches` are between the `layers` of each side, which are those that any of its runs has.
    `live` runs took turns, round by round. Processes of two stored jobs differ by the jobs' `noise`
    too, as a fraction of each time.
    """

    def __init__(
        self, base_runs: Sequence[Run], new_runs: Sequence[Run], *, live: bool, threshold: float, noise: float
    ) -> None:
        self.layers = [_all_layers(base_runs), _all_layers(new_runs)]
        self.matches = match(*self.layers)
        self._threshold = threshold
        profile = new_runs[-1].layer_profile
        self._least_variance = _TICK_MS[profile.method] ** 2 / 12 if profile else 0.0
        base_by_run, base_by_process = self._units(0, base_runs)
        new_by_run, new_by_process = self._units(1, new_runs)

        # The units are whole runs if there are enough of those, and otherwise their processes.
        self._sides = base_by_run, new_by_run
        self._paired = False
        self._noise = 0.0
        self.has_intervals = True
        degrees = len(base_runs) + len(new_runs) - 2
        if degrees < (1 if live else verdict.FEWEST_DEGREES):
            base, new = _timed_processes(base_by_process, new_by_process, live)
            self.has_intervals = len(base) > 1 and len(new) > 1
            if self.has_intervals:
                self._sides = base, new
                self._paired = live
                self._noise = 0.0 if live else noise
        self._whole_ms = statistics.fmean(map(sum, self._sides[0]))

    def _units(self, side: int, runs: Sequence[Run]) -> tuple[list[_Unit], list[_Unit]]:
        """A unit for each run, and one for each process, which is empty if it timed no layers."""
        match_of = {}
        for number, matched in enumerate(self.matches):
            match_of.update(dict.fromkeys(matched[side], number))
        by_run = []
        by_process = []
        for run in runs:
            layers = timed_layers(run)
            numbers = match_of
            if _names(layers) != _names(self.layers[side]):
                places = _places_among(self.layers[side], layers)
                numbers = {index: match_of[place] for index, place in places.items()}
            by_run.append(self._unit([layer.ms or 0.0 for layer in layers], numbers))
            for process in run.processes:
                times = process.layer_ms or ()
                by_process.append(self._unit(times, numbers) if len(times) == len(layers) else [])
        return by_run, by_process

    def _unit(self, layer_ms: Sequence[float], match_of: dict[int, int]) -> _Unit:
        totals = [0.0] * len(self.matches)
        for index, number in match_of.items():
            totals[number] += layer_ms[index]
        return totals

    def change(self, matches: Sequence[int]) -> Change:
        base, new = _sums(self._sides[0], matches), _sums(self._sides[1], matches)
        if not self.has_intervals:
            return Change(statistics.median(base), statistics.median(new))
        before, after = statistics.fmean(base), statistics.fmean(new)
        half = max(self._half_width(base, new), self._noise * min(before, after))
        low, high = after - before - half, after - before + half
        outcome: Verdict = "inconclusive"
        notable = self._whole_ms * min(self._threshold * _OF_THRESHOLD, _OF_WHOLE)
        if low > min(before * self._threshold, notable):
            outcome = "regressed"
        elif -high > min(before - before / (1 + self._threshold), notable):
            outcome = "improved"
        elif max(-low, high) <= self._whole_ms * self._threshold:
            outcome = "same"
        return Change(before, after, (low, high), outcome)

    def _half_width(self, base: list[float], new: list[float]) -> float:
        """Half the interval of the change. The risk is shared among the matches (Bonferroni)."""
        if self._paired:
            changes = [after - before for before, after in zip(base, new, strict=True)]
            variance, degrees = student.pooled_variance([changes])
            error = max(variance, 2 * self._least_variance) / len(base)
        elif min(len(base), len(new)) == 1:
            variance, degrees = student.pooled_variance([base, new])
            error = max(variance, self._least_variance) * (1 / len(base) + 1 / len(new))
        else:  # a layer that has changed may scatter in a new way
            error, degrees = student.welch([base, new], self._least_variance)
        return student.critical(1 - _RISK / len(self.matches), degrees) * math.sqrt(error)
