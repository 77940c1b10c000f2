"""One figure of one case: what evidence the two sides hold, and the estimate that it supports."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from trtbench.compare import noise
from trtbench.compare.pairing import Pair
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Run
from trtbench.spec.warnings import Notice, notice
from trtbench.stats import levels, student, verdict
from trtbench.stats.verdict import Estimate

_MOST_CONTENTION = 1.5


@dataclass(frozen=True)
class Weighed:
    """An estimate, and what a reader should know of how it was reached.

    Of a history, only the runs of its `level` were the base. `noise` was assumed between jobs.
    """

    estimate: Estimate
    notices: list[Notice] = field(default_factory=list)
    level: Sequence[Run] = ()
    noise: float = 0.0


def weigh(
    pair: Pair,
    figure: Figure,
    settings: CompareSettings,
    confidence: float,
    threshold: float | None = None,
) -> Weighed:
    """A `threshold` takes the place of the settings' own."""
    if threshold not in (None, settings.threshold):
        settings = dataclasses.replace(settings, threshold=threshold)
    assumed = noise.between(figure, pair.base, pair.new)
    if settings.noise is not None:
        assumed = dataclasses.replace(assumed, fraction=settings.noise)
    evidence = _Evidence(pair, figure, settings, confidence, assumed)
    before, after = (_by_process(figure, side[-1]) for side in (pair.base, pair.new))
    if pair.live and len(pair.base) + len(pair.new) > 2:
        return Weighed(evidence.of_builds())
    if pair.live and len(before) == len(after) > 1:
        return Weighed(evidence.of_rounds(before, after))
    return evidence.of_jobs()


class _Evidence:
    def __init__(
        self,
        pair: Pair,
        figure: Figure,
        settings: CompareSettings,
        confidence: float,
        assumed: noise.Noise,
    ) -> None:
        self._pair, self._figure, self._settings = pair, figure, settings
        self._confidence, self._assumed = confidence, assumed
        self._base = [figure.of(run) or 0.0 for run in pair.base]
        self._new = [figure.of(run) or 0.0 for run in pair.new]
        self._worse = -1 if figure.metric.better == "higher" else 1

    def of_builds(self) -> Estimate:
        def estimate(new: list[float]) -> Estimate:
            return verdict.unpaired(self._base, new, self._confidence, "builds")

        return self._steadied(estimate, self._new, len(self._base) > verdict.FEWEST_DEGREES)

    def of_rounds(self, before: list[float], after: list[float]) -> Estimate:
        pair, confidence = self._pair, self._confidence
        luck = _launch_luck(pair.base[-1], pair.new[-1]) if self._figure.key == "gpu_ms" else []

        def estimate(new: list[float]) -> Estimate:
            if luck:
                return verdict.paired_by_luck(before, new, luck, confidence, pair.sequential)
            return verdict.paired(before, new, confidence, pair.sequential)

        # A few rounds can all fall on one side by chance.
        are_enough = 0.5 ** len(after) <= (1 - confidence) / 2
        return self._steadied(estimate, after, are_enough, before)

    def of_jobs(self) -> Weighed:
        name, figure, threshold = self._pair.name, self._figure, self._settings.threshold
        past = levels.levels(self._base, self._assumed.fraction, threshold)
        notices = _history_notices(name, figure, self._base, past)
        current, *earlier = ([self._base[i] for i in own] for own in (past.current, *past.earlier))
        degrees = sum(len(group) - 1 for group in (*earlier, current))
        trend = self._trend(current)
        if trend and self._worsens(trend):
            notices.append(_creep_notice(name, figure, trend.first, trend.latest))

        def estimate(new: list[float]) -> Estimate:
            if trend:
                end = trend.first if self._worsens(trend) else trend.latest
                found = verdict.along(trend, end, new, self._confidence)
            elif degrees + len(new) - 1 >= verdict.FEWEST_DEGREES:
                found = verdict.unpaired(current, new, self._confidence, "jobs", earlier)
            else:
                found = self._with_assumed_noise(current, new, has_outliers=bool(past.odd))
            return _at_least(found, math.log1p(self._settings.noise or 0))

        found = self._steadied(estimate, self._new, degrees >= verdict.FEWEST_DEGREES)
        crept = dataclasses.replace(found, base=self._accepted() or found.base)
        if self._has_regressed(crept) and not self._has_regressed(found):
            found = crept
            notices.append(_creep_notice(name, figure, crept.base, self._base[-1]))
        if found.evidence == "assumed-noise" and self._assumed.fraction:
            message = (
                f"There are too few results to measure the noise of {self._assumed.kind}, so "
                f"{self._assumed.fraction * 100:g}% is assumed. Set it with --noise, or give a "
                "folder of four or more past results that agree."
            )
            notices.append(notice("assumed-noise", message))
        level = [self._pair.base[i] for i in past.current]
        return Weighed(found, notices, level, self._assumed.fraction)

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

    def _with_assumed_noise(
        self, base: list[float], new: list[float], has_outliers: bool
    ) -> Estimate:
        found, last = verdict.assumed(base, new, self._assumed.fraction), self._pair.new[-1]
        if self._assumed in (noise.CPU, noise.SAME_FILE_ON_CPU):
            found = dataclasses.replace(found, half=found.half + self._contention())
        if len(before := _by_process(self._figure, self._pair.base[-1])) > 2 and last.processes:
            # Two jobs differ by at least as much as the processes within them.
            own = student.half_width([math.log(value) for value in before], self._confidence)
            found = _at_least(found, own * math.sqrt(1 + len(before) / len(last.processes)))
        if has_outliers and len(base) > 2:  # the jobs that are left may agree only by chance
            found = _at_least(found, verdict.unpaired(base, new, self._confidence, "jobs").half)
        return found

    def _contention(self) -> float:
        """Unlike a slower model, a busy host slows the typical sample more than the fastest."""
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
        found = estimate(new)
        is_past = self._has_regressed(dataclasses.replace(found, half=0))
        if len(new) < 2 or not is_past or self._has_regressed(found):
            return found
        usual, floor = paired_with or [1.0] * len(new), 0 if knows_noise else self._assumed.fraction
        least = verdict.least_change(estimate, new, usual, self._worse, floor)
        steady = dataclasses.replace(found, half=max(self._worse * found.centre - least, 0))
        return steady if self._has_regressed(steady) else found


def _at_least(estimate: Estimate, half: float) -> Estimate:
    return estimate if estimate.half >= half else dataclasses.replace(estimate, half=half)


def _launch_luck(base: Run, new: Run) -> list[float]:
    """By how much a launch cost more in each round's new process, if all of them measured that."""
    rounds = [
        (a.launch_us, b.launch_us) for a, b in zip(base.processes, new.processes, strict=True)
    ]
    luck = [after - before for before, after in rounds if before and after]
    return luck if len(luck) == len(rounds) else []


def _by_process(figure: Figure, run: Run) -> list[float]:
    values = [figure.of(process) or 0.0 for process in run.processes]
    return values if all(values) else []


def _history_notices(
    name: str, figure: Figure, figures: list[float], past: levels.Levels
) -> list[Notice]:
    found = []
    if past.earlier:
        message = (
            f"The past results of '{name}' jumped to a new level, so the base is the newest "
            f"{len(past.current)} of {len(figures)}. The others count only towards the noise."
        )
        found.append(notice("history-stepped", message))
    if past.odd:
        values = ", ".join(figure.metric.format(figures[i]) for i in past.odd[-3:])
        message = (
            f"{len(past.odd)} of the {len(figures)} past results of '{name}' stood alone, and the "
            f"base leaves them out: {values}."
        )
        if past.odd[-1] == len(figures) - 1:
            message += " The newest is among them. If the next job agrees, they are the new level."
        found.append(notice("history-outlier", message))
    return found


def _creep_notice(name: str, figure: Figure, first: float, latest: float) -> Notice:
    message = (
        f"{figure.label} of '{name}' had crept by {latest / first - 1:+.1%} in small steps, so the "
        "base is where that began. To accept it, start a new history, or save the baseline with no "
        "--baseline."
    )
    return notice("history-creep", message)
