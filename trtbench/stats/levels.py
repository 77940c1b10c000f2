"""Where a history's figures stand now, given that jobs spike, step to new levels and creep."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from . import student

_LEAST_JUMP = 0.03  # two cards of one model differ by about half of this
_PLAIN_JUMP = 0.15  # what stands out even among too few jobs to know their scatter
_GROWTH = 1.25  # of a jump that leaves out too many jobs
_SURE = 0.999  # of a jump or a slope, since noise that is taken for one narrows the interval
_MOST_ERRORS = 10  # so that four jobs can show one too
_FEWEST_IN_A_PART = 5
_PLAIN_ERRORS = 7  # for a spike, if it is as far beyond the assumed noise too


@dataclass(frozen=True)
class Levels:
    current: list[int]  # those of the newest level
    earlier: list[list[int]]  # those of each level before it
    odd: list[int]  # spikes, which belong to no level


def levels(figures: Sequence[float], noise: float, threshold: float) -> Levels:
    """Sort jobs, oldest first, into levels. One rules until two jobs in a row agree on another.

    The jump that counts starts small and grows until the scatter within the levels bears it out.
    The assumed `noise` serves where there is too little scatter to go by. A step that the
    `threshold` lets pass is no new level, or such steps could add up without end.
    """
    logs = [math.log(figure) for figure in figures]
    jump = math.log1p(max(_LEAST_JUMP, threshold))
    while True:
        split = _split(logs, jump)
        groups = []
        for jobs in (*split.earlier, split.current):
            if jobs:
                groups.append([logs[i] for i in jobs])
        variance, degrees = student.pooled_variance(groups)
        needed = math.log1p(max(_PLAIN_JUMP, 2 * noise))
        if degrees > 1:
            error = math.sqrt(2 * variance)
            needed = _errors_needed(degrees) * error
            if not split.earlier:
                needed = min(needed, _PLAIN_ERRORS * max(error, math.log1p(noise)))
        if 2 * len(split.odd) >= len(logs):  # spikes are few, so these are partly scatter
            needed = max(needed, _GROWTH * jump)
        if needed <= jump:
            break
        jump = needed
    if len(split.current) < 2:
        return Levels(list(range(len(logs))), [], [])
    return split


def _errors_needed(degrees: int) -> float:
    """How many standard errors make a jump or a slope real."""
    return min(student.critical(_SURE, degrees), _MOST_ERRORS)


def _split(logs: Sequence[float], jump: float) -> Levels:
    """The levels, if a change of more than `jump` counts as one."""
    cuts = [i for i in range(1, len(logs)) if abs(logs[i] - logs[i - 1]) > jump]
    stretches = [range(start, end) for start, end in itertools.pairwise([0, *cuts, len(logs)])]
    lasting = [stretch for stretch in stretches if len(stretch) > 1]
    first_level = logs[lasting[0].start] if lasting else statistics.median_low(logs)
    groups: list[list[int]] = [[]]
    odd: list[int] = []
    for stretch in stretches:
        recent = [logs[i] for i in groups[-1][-3:]]
        level = statistics.median(recent) if recent else first_level
        if abs(statistics.median(logs[i] for i in stretch[:3]) - level) <= jump:
            groups[-1] += stretch
        elif len(stretch) > 1:
            groups.append(list(stretch))
        else:
            odd += stretch
    return Levels(groups[-1], [group for group in groups[:-1] if group], odd)


@dataclass(frozen=True)
class Creep:
    """A straight line through the logs of a level's newest jobs."""

    jobs: int  # how many it goes through
    first: float  # its figure at the oldest of them
    latest: float  # and at the newest
    variance: float  # of one job's log about the line
    leverage: float  # the variance of either end, over that of one job
    gradual: bool  # the line fits better than any one step does


def creeps(figures: Sequence[float], least: float) -> list[Creep]:
    """The trends of all these jobs, and of ever fewer of the newest, since one may start late."""
    counts = [len(figures)]
    while counts[-1] > _FEWEST_IN_A_PART:
        counts.append(max(counts[-1] * 2 // 3, _FEWEST_IN_A_PART))
    trends = [_creep(figures[-count:], least) for count in counts]
    return [trend for trend in trends if trend]


def _creep(figures: Sequence[float], least: float) -> Creep | None:
    """The trend of these jobs, if it is real and adds up to more than the fraction `least`."""
    logs = [math.log(figure) for figure in figures]
    count = len(logs)
    if count < 4:
        return None
    slope, start = statistics.linear_regression(range(count), logs)
    variance = sum((log - start - slope * i) ** 2 for i, log in enumerate(logs)) / (count - 2)
    spread = count * (count**2 - 1) / 12  # the sum of squares of the jobs' places
    doubt = _errors_needed(count - 2) * math.sqrt(variance / spread)
    total = slope * (count - 1)
    if abs(slope) <= doubt or abs(total) <= max(math.log1p(least), 1e-6):
        return None
    leverage = 1 / count + (count - 1) ** 2 / 4 / spread
    gradual = variance * (count - 2) <= _squares_about_a_step(logs)
    return Creep(count, math.exp(start), math.exp(start + total), variance, leverage, gradual)


def _squares_about_a_step(logs: Sequence[float]) -> float:
    """The least that is left if the jobs before some place, and those after, each have a mean."""
    count = len(logs)
    mean = statistics.fmean(logs)
    sums = itertools.accumulate(log - mean for log in logs[:-1])
    explained = max(total**2 * count / i / (count - i) for i, total in enumerate(sums, 1))
    return sum((log - mean) ** 2 for log in logs) - explained
