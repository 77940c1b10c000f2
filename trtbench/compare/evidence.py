"""One figure of one case: what evidence the two sides hold, and the estimate that it supports."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Run
from trtbench.spec.warnings import Notice, notice
from trtbench.stats import levels, student, verdict
from trtbench.stats.verdict import Estimate

from . import noise
from .pairing import Pair

_MOST_CONTENTION = 1.5


@dataclass(frozen=True)
class Weighed:
    """An estimate, and what a reader should know of how it was reached."""

    estimate: Estimate  # of the change in one figure
    notices: list[Notice] = field(default_factory=list)  # about the history, and what was assumed
    level: Sequence[Run] = ()  # those of a history's runs that were the base
    noise: float = 0.0  # the fraction that was assumed between jobs


def weigh(
    pair: Pair, figure: Figure, settings: CompareSettings, confidence: float, threshold: float | None = None
) -> Weighed:
    """Estimate a figure's change from the best evidence that the pair has: builds, rounds or jobs.

    A `threshold` takes the place of the settings' own.
    """
    if threshold not in (None, settings.threshold):
        settings = replace(settings, threshold=threshold)
    assumed = noise.between(figure, pair.base, pair.new)
    if settings.noise is not None:
        assumed = replace(assumed, fraction=settings.noise)
    evidence = _Evidence(pair, figure, settings, confidence, assumed)
    before, after = _by_process(figure, pair.base[-1]), _by_process(figure, pair.new[-1])
    if pair.live and len(pair.base) + len(pair.new) > 2:
        return Weighed(evidence.of_builds())
    if pair.live and len(before) == len(after) > 1:
        return Weighed(evidence.of_rounds(before, after))
    return evidence.of_jobs()


class _Evidence:
    """One figure's values on both sides of a pair, and each way to estimate its change."""

    def __init__(
        self, pair: Pair, figure: Figure, settings: CompareSettings, confidence: float, assumed: noise.Noise
    ) -> None:
        self._pair = pair
        self._figure = figure
        self._settings = settings
        self._confidence = confidence
        self._assumed = assumed
        self._base = [figure.of(run) or 0.0 for run in pair.base]
        self._new = [figure.of(run) or 0.0 for run in pair.new]
        self._worse = -1 if figure.metric.better == "higher" else 1

    def of_builds(self) -> Estimate:
        def estimate(new: list[float]) -> Estimate:
            return verdict.unpaired(self._base, new, self._confidence, "builds")

        return self._steadied(estimate, self._new, len(self._base) > verdict.FEWEST_DEGREES)

    def of_rounds(self, before: list[float], after: list[float]) -> Estimate:
        pair = self._pair
        confidence = self._confidence
        luck = _launch_luck(pair.base[-1], pair.new[-1]) if self._figure.key == "gpu_ms" else []

        def estimate(new: list[float]) -> Estimate:
            if luck:
                return verdict.paired_by_luck(before, new, luck, confidence, pair.sequential)
            return verdict.paired(before, new, confidence, pair.sequential)

        # A few rounds can all fall on one side by chance.
        are_enough = 0.5 ** len(after) <= (1 - confidence) / 2
        return self._steadied(estimate, after, are_enough, before)

    def of_jobs(self) -> Weighed:
        name = self._pair.name
        figure = self._figure
        past = levels.levels(self._base, self._assumed.fraction, self._settings.threshold)
        if self._newest_is_a_gain(past):
            past = levels.Levels(past.odd[-1:], [*past.earlier, past.current], past.odd[:-1])
        notices = _history_notices(name, figure, self._base, past)
        current = self._figures_of(past.current)
        earlier = [self._figures_of(jobs) for jobs in past.earlier]
        degrees = sum(len(group) - 1 for group in (*earlier, current))
        trend = self._trend(current)
        if trend and self._worsens(trend):
            notices.append(_creep_notice(name, figure, trend.first, trend.latest))

        def estimate(new: list[float]) -> Estimate:
            if trend:
                end = trend.first if self._worsens(trend) else trend.latest
                change = verdict.along(trend, end, new, self._confidence)
            elif degrees + len(new) - 1 >= verdict.FEWEST_DEGREES:
                change = verdict.unpaired(current, new, self._confidence, "jobs", earlier)
            else:
                change = self._with_assumed_noise(current, new, has_outliers=bool(past.odd))
            return _at_least(change, math.log1p(self._settings.noise or 0))

        change = self._steadied(estimate, self._new, degrees >= verdict.FEWEST_DEGREES)
        crept = replace(change, base=self._accepted() or change.base)
        if self._has_regressed(crept) and not self._has_regressed(change):
            change = crept
            notices.append(_creep_notice(name, figure, crept.base, self._base[-1]))
        if change.evidence == "assumed-noise" and self._assumed.fraction:
            message = (
                f"There are too few results to measure the noise of {self._assumed.kind}, so "
                f"{self._assumed.fraction * 100:g}% is assumed. Set it with --noise, or give a "
                "folder of four or more past results that agree."
            )
            notices.append(notice("assumed-noise", message))
        level = [self._pair.base[i] for i in past.current]
        return Weighed(change, notices, level, self._assumed.fraction)

    def _newest_is_a_gain(self, past: levels.Levels) -> bool:
        """Whether the last job stands alone because its engine was new and better."""
        if len(self._base) - 1 not in past.odd:
            return False
        *older, newest = (run.engine.sha256 for run in self._pair.base)
        is_better = self._worse * (self._base[-1] - self._base[past.current[-1]]) < 0
        return is_better and newest not in (*older, self._pair.new[-1].engine.sha256)

    def _figures_of(self, jobs: list[int]) -> list[float]:
        return [self._base[job] for job in jobs]

    def _worsens(self, trend: levels.Creep) -> bool:
        return trend.gradual and self._worse * (trend.latest - trend.first) > 0

    def _has_regressed(self, estimate: Estimate) -> bool:
        return self._worse * estimate.centre - estimate.half > math.log1p(self._settings.threshold)

    def _trend(self, level: list[float]) -> levels.Creep | None:
        """The longest that is for the worse, or else one of the whole level."""
        trends = levels.creeps(level, self._settings.threshold)
        worsening = list(filter(self._worsens, trends))
        whole = [trend for trend in trends if trend.jobs == len(level)]
        return next(iter(worsening + whole), None)

    def _accepted(self) -> float | None:
        """What a baseline's figure was, before passing jobs replaced it."""
        saved = self._pair.base[-1].saved
        return saved.accepted.get(self._figure.name) if saved and len(self._base) == 1 else None

    def _with_assumed_noise(self, base: list[float], new: list[float], has_outliers: bool) -> Estimate:
        change = verdict.assumed(base, new, self._assumed.fraction)
        if self._assumed in (noise.CPU, noise.SAME_FILE_ON_CPU):
            change = replace(change, half=change.half + self._contention())
        before = _by_process(self._figure, self._pair.base[-1])
        new_processes = len(self._pair.new[-1].processes)
        if len(before) > 2 and new_processes:
            # Two jobs differ by at least as much as the processes within them.
            within = student.half_width([math.log(value) for value in before], self._confidence)
            change = _at_least(change, within * math.sqrt(1 + len(before) / new_processes))
        if has_outliers and len(base) > 2:  # the jobs that are left may agree only by chance
            change = _at_least(change, verdict.unpaired(base, new, self._confidence, "jobs").half)
        return change

    def _contention(self) -> float:
        """How much of the change, as a log, a busy host may explain.

        Unlike a slower model, a busy host slows the typical sample more than the fastest.
        """
        fastest = Figure(self._figure.key, "min")
        before, after = fastest.of(self._pair.base[-1]), fastest.of(self._pair.new[-1])
        if not before or not after:
            return 0
        excess = (self._new[-1] / self._base[-1]) / (after / before)
        return math.log(min(max(excess, 1), _MOST_CONTENTION))

    def _steadied(
        self,
        estimate: Callable[[list[float]], Estimate],
        new: list[float],
        knows_noise: bool,
        paired_with: list[float] | None = None,
    ) -> Estimate:
        """The `estimate` of `new`, unless a few far worse values make it miss a regression."""
        change = estimate(new)
        is_past = self._has_regressed(replace(change, half=0))
        if len(new) < 2 or not is_past or self._has_regressed(change):
            return change
        usual = paired_with or [1.0] * len(new)
        floor = 0 if knows_noise else self._assumed.fraction
        least = verdict.least_change(estimate, new, usual, self._worse, floor)
        steady = replace(change, half=max(self._worse * change.centre - least, 0))
        return steady if self._has_regressed(steady) else change


def _at_least(estimate: Estimate, half: float) -> Estimate:
    return estimate if estimate.half >= half else replace(estimate, half=half)


def _launch_luck(base: Run, new: Run) -> list[float]:
    """By how much a launch cost more in each round's new process, if all of them measured that."""
    luck = []
    for before, after in zip(base.processes, new.processes, strict=True):
        if not before.launch_us or not after.launch_us:
            return []
        luck.append(after.launch_us - before.launch_us)
    return luck


def _by_process(figure: Figure, run: Run) -> list[float]:
    """The figure of each process, or nothing if any lacks it."""
    values = [figure.of(process) or 0.0 for process in run.processes]
    return values if all(values) else []


def _history_notices(name: str, figure: Figure, figures: list[float], past: levels.Levels) -> list[Notice]:
    notices = []
    if past.earlier:
        message = (
            f"The past results of '{name}' jumped to a new level, so the base is the newest "
            f"{len(past.current)} of {len(figures)}. The others count only towards the noise."
        )
        notices.append(notice("history-stepped", message))
    if past.odd:
        values = ", ".join(figure.metric.format(figures[i]) for i in past.odd[-3:])
        message = (
            f"{len(past.odd)} of the {len(figures)} past results of '{name}' stood alone, and the "
            f"base leaves them out: {values}."
        )
        if past.odd[-1] == len(figures) - 1:
            message += " The newest is among them. If the next job agrees, they are the new level."
        notices.append(notice("history-outlier", message))
    return notices


def _creep_notice(name: str, figure: Figure, first: float, latest: float) -> Notice:
    message = (
        f"{figure.label} of '{name}' had crept by {latest / first - 1:+.1%} in small steps, so the "
        "base is where that began. To accept it, start a new history, or save the baseline with no "
        "--baseline."
    )
    return notice("history-creep", message)
