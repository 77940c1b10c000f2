"""One figure of one case: what evidence the two sides hold, and the estimate that it supports."""

import dataclasses
import math
from dataclasses import dataclass, field

from trtbench.analysis import levels, limits, noise, verdict
from trtbench.analysis.pairing import Pair
from trtbench.spec.result import Notice, Process, Run
from trtbench.spec.settings import CompareSettings
from trtbench.units import format_value


@dataclass(frozen=True)
class Measure:
    metric: str
    statistic: str | None = None

    @property
    def higher_is_better(self) -> bool:
        return self.metric == "throughput_per_s"

    def of(self, source: Run | Process) -> float | None:
        if self.statistic:
            figure: float | None = getattr(source.metrics.get(self.metric), self.statistic, None)
            return figure
        if self.metric == "throughput_per_s":
            return source.throughput_per_s
        own = self.metric == "engine_memory_bytes"
        if isinstance(source, Process):
            return source.engine_memory_bytes if own else source.total_memory_bytes
        return limits.engine_memory(source) if own else limits.memory_figure(source)

    def by_process(self, run: Run) -> list[float]:
        figures = [self.of(process) or 0.0 for process in run.processes]
        return figures if all(figures) else []


@dataclass(frozen=True)
class Weighed:
    """An estimate, and what a reader should know of how it was reached."""

    estimate: verdict.Estimate
    notices: list[Notice] = field(default_factory=list)


def weigh(pair: Pair, measure: Measure, settings: CompareSettings, confidence: float) -> Weighed:
    base, new = ([measure.of(run) or 0.0 for run in side] for side in (pair.base, pair.new))
    if pair.live and len(base) + len(new) > 2:
        return Weighed(verdict.unpaired(base, new, confidence, "builds"))
    before, after = (measure.by_process(side[-1]) for side in (pair.base, pair.new))
    if pair.live and len(before) == len(after) > 1:
        return Weighed(verdict.paired(before, after, confidence))

    assumed = noise.assumed(measure.metric, measure.statistic, [*pair.base, *pair.new])
    if settings.noise is not None:
        assumed = dataclasses.replace(assumed, fraction=settings.noise)
    past = levels.levels(base, assumed.fraction)
    notices = _history_notices(pair.name, measure, base, past)
    current, *earlier = ([base[i] for i in group] for group in (past.current, *past.earlier))
    trend = levels.creep(current, settings.threshold)
    if crept := trend or levels.creep([*current, *new], settings.threshold):
        notices += _creep_notices(pair.name, measure, crept, len(current) + len(new) * (not trend))

    if trend:
        estimate = verdict.along(trend, len(current), new, confidence)
    elif sum(len(group) - 1 for group in (*earlier, current, new)) >= verdict.FEWEST_DEGREES:
        estimate = verdict.unpaired(current, new, confidence, "jobs", earlier)
    else:
        estimate = verdict.assumed(current, new, assumed.fraction)
        if before and after and len(before) + len(after) - 2 >= verdict.FEWEST_DEGREES:
            # Two jobs differ by at least as much as the processes within them.
            within = verdict.unpaired(before, after, confidence, "rounds")
            estimate = dataclasses.replace(estimate, half=max(estimate.half, within.half))
        if assumed.fraction:
            message = (
                f"There are too few results to measure the noise of {assumed.kind}, so "
                f"{assumed.fraction * 100:g}% is assumed. Set it with --noise, or give a folder of "
                "four or more past results that agree."
            )
            notices.append(Notice(code="assumed-noise", message=message))
    half = max(estimate.half, math.log1p(settings.noise or 0))
    return Weighed(dataclasses.replace(estimate, half=half), notices)


def _history_notices(
    name: str, measure: Measure, figures: list[float], past: levels.Levels
) -> list[Notice]:
    found = []
    if past.earlier:
        message = (
            f"The past results of '{name}' jumped to a new level, so the base is the newest "
            f"{len(past.current)} of {len(figures)}. The others count only towards the noise."
        )
        found.append(Notice(code="history-stepped", message=message))
    if past.odd:
        values = ", ".join(format_value(measure.metric, figures[i]) for i in past.odd[-3:])
        message = (
            f"{len(past.odd)} of the {len(figures)} past results of '{name}' stood alone, and the "
            f"base leaves them out: {values}."
        )
        if past.odd[-1] == len(figures) - 1:
            message += " The newest is among them. If the next job agrees, they are the new level."
        found.append(Notice(code="history-outlier", message=message))
    return found


def _creep_notices(name: str, measure: Measure, trend: levels.Creep, jobs: int) -> list[Notice]:
    if (trend.ratio > 1) == measure.higher_is_better:
        return []
    message = (
        f"{measure.metric} of '{name}' has crept by {trend.ratio - 1:+.1%} over {jobs} jobs, in "
        "steps too small to fail. To gate on that, compare with the oldest of them."
    )
    return [Notice(code="history-creep", message=message)]
