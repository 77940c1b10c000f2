"""From one figure a process, a build or a job to an interval, and from that to a verdict."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from trtbench.spec.result import Interval, Verdict

from . import resolution, student
from .levels import Creep

Evidence = Literal["rounds", "builds", "jobs", "assumed-noise"]

FEWEST_DEGREES = 3  # with fewer, the scatter between jobs is itself too uncertain to go by
_FEWEST_FOR_A_LINE = 8  # with fewer rounds, fitting it costs more than it saves


@dataclass(frozen=True)
class Estimate:
    """A change from one side to the other, and how well it is known."""

    base: float  # the base's geometric mean
    new: float  # the new side's
    half: float  # half the width of the interval of their ratio's log
    evidence: Evidence  # the unit that the interval comes from
    count: int  # how many such units there were

    @property
    def ratio(self) -> float:
        return self.new / self.base

    @property
    def centre(self) -> float:
        return math.log(self.new) - math.log(self.base)

    @property
    def interval(self) -> Interval:
        half = min(self.half, 100)
        return math.exp(self.centre - half), math.exp(self.centre + half)


def _logs(figures: Sequence[float]) -> list[float]:
    return [math.log(figure) for figure in figures]


def _log_ratios(base: Sequence[float], new: Sequence[float]) -> list[float]:
    return [after - before for before, after in zip(_logs(base), _logs(new), strict=True)]


def typical(figures: Sequence[float]) -> float:
    """The geometric mean, which is the centre of an interval over logs."""
    return figures[0] if len(set(figures)) == 1 else statistics.geometric_mean(figures)


def paired(base: Sequence[float], new: Sequence[float], confidence: float, sequential: bool = False) -> Estimate:
    """The estimate from one log ratio a round, so what the sides shared in a round drops out."""
    ratios = _log_ratios(base, new)
    half = student.half_width(ratios, confidence, resolution.DEGREES if sequential else None)
    return Estimate(typical(base), typical(new), half, "rounds", len(ratios))


def paired_by_luck(
    base: Sequence[float], new: Sequence[float], luck: Sequence[float], confidence: float, sequential: bool = False
) -> Estimate:
    """As `paired`, less what `luck` explains: in each round, how much worse the new process's was.

    A line is fitted to the log ratios, and read where neither side is the luckier. Luck is drawn
    whichever the side, so the estimate is of the same change, with less scatter.
    """
    count = len(luck)
    mean = statistics.fmean(luck)
    spread = sum((value - mean) ** 2 for value in luck)
    if count < _FEWEST_FOR_A_LINE or not spread:
        return paired(base, new, confidence, sequential)
    ratios = _log_ratios(base, new)
    slope, change = statistics.linear_regression(luck, ratios)
    squares = sum((y - change - slope * x) ** 2 for x, y in zip(luck, ratios, strict=True))
    error = math.sqrt(squares / (count - 2) * (1 / count + mean**2 / spread))
    degrees = resolution.DEGREES - 1 if sequential else count - 2
    half = student.critical(confidence, degrees) * error
    correction = math.exp(slope * mean / 2)
    return Estimate(typical(base) * correction, typical(new) / correction, half, "rounds", count)


def unpaired(
    base: Sequence[float],
    new: Sequence[float],
    confidence: float,
    evidence: Evidence,
    earlier: Sequence[Sequence[float]] = (),
) -> Estimate:
    """The estimate from two independent groups of figures.

    They are taken to scatter alike, so a history lends its noise to a single new job. So do its
    `earlier` levels.
    """
    variance, degrees = student.pooled_variance([_logs(group) for group in (base, new, *earlier)])
    error = math.sqrt(variance * (1 / len(base) + 1 / len(new)))
    half = student.critical(confidence, degrees) * error
    return Estimate(typical(base), typical(new), half, evidence, len(base) + len(new))


def along(trend: Creep, end: float, new: Sequence[float], confidence: float) -> Estimate:
    """The estimate against one `end` of a creeping history, and not against its mean."""
    error = math.sqrt(trend.variance * (trend.leverage + 1 / len(new)))
    half = student.critical(confidence, trend.jobs - 2) * error
    return Estimate(end, typical(new), half, "jobs", trend.jobs + len(new))


def least_change(
    estimate: Callable[[list[float]], Estimate], new: Sequence[float], usual: Sequence[float], worse: int, noise: float
) -> float:
    """The largest change for the worse, as a log, that is certain if the worst of `new` are capped.

    One far worse value widens an interval by more than it moves it, and so would hide what the
    others show. Each is taken against its `usual` value. `worse` is 1 for up and -1 for down.
    """
    changes = [worse * math.log(after / before) for before, after in zip(usual, new, strict=True)]

    def certain(cap: float) -> float:
        figures = [before * math.exp(worse * min(change, cap)) for before, change in zip(usual, changes, strict=True)]
        capped = estimate(figures)
        return worse * capped.centre - max(capped.half, math.log1p(noise))

    low, high = min(changes), max(changes)
    while high - low > 1e-5:  # it rises to one peak
        lower, upper = (2 * low + high) / 3, (low + 2 * high) / 3
        if certain(lower) < certain(upper):
            low = lower
        else:
            high = upper
    return certain(low)


def assumed(base: Sequence[float], new: Sequence[float], noise: float) -> Estimate:
    """An estimate with `noise` either way, or more if a side's own jobs are further apart."""
    sides = _logs(base), _logs(new)
    half = max(math.log1p(noise), *(max(side) - min(side) for side in sides))
    return Estimate(typical(base), typical(new), half, "assumed-noise", len(base) + len(new))


def judge(interval: Interval, threshold: float, higher_is_better: bool = False) -> Verdict:
    """The verdict on the interval of a ratio.

    The threshold is a factor either way, so that twice the time is also half the rate.
    """
    low, high = interval
    up = 1 + threshold
    down = 1 / up
    if low > up:
        return "improved" if higher_is_better else "regressed"
    if high < down:
        return "regressed" if higher_is_better else "improved"
    return "same" if low >= down and high <= up else "inconclusive"


def advice(estimate: Estimate, threshold: float) -> str:
    """What would settle an inconclusive verdict, if the change is as it now seems."""
    if estimate.evidence == "assumed-noise":
        return (
            "Compare the engines themselves, or give a folder of four or more past results, so "
            "that the noise is measured."
        )
    gap = abs(abs(estimate.centre) - math.log1p(threshold))
    needed = estimate.count * (estimate.half / gap) ** 2 * 1.2 if gap else math.inf
    if needed > 200:
        if estimate.half > max(threshold, 0.01):
            return "The noise is too large for this threshold. Quieten the machine, or raise it."
        return "The change is too near the threshold to tell. Treat it as that size."
    count = math.ceil(needed)
    if estimate.evidence == "rounds":
        return f"About --rounds {count} would settle it."
    return f"About {count} {estimate.evidence} in all, half on each side, would settle it."
