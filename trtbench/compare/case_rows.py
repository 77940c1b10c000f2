"""One case's verdicts: a row for each figure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtbench.errors import InputError
from trtbench.measure import figure_warnings
from trtbench.spec import gate
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.result import Comparison, Verdict
from trtbench.spec.warnings import Notice, notice
from trtbench.stats import verdict

from . import history
from .evidence import Weighed, weigh
from .measures import Measure, overloads
from .pairing import Pair

Rows = dict[Comparison, Weighed]

_RISK = 0.05  # of a wrong interval anywhere among the gated rows
# The verdict and the advice, by whether the base and the new side were overloaded.
_OVERLOADS: dict[tuple[bool, bool], tuple[Verdict, str | None]] = {
    (False, True): ("regressed", None),
    (True, False): ("improved", None),
    (True, True): ("inconclusive", "Both sides are overloaded. Lower --rate."),
}


def rows_of(pair: Pair, measures: Sequence[Measure], settings: CompareSettings, cases: int) -> Rows:
    """A pair's rows, each with how it was weighed.

    The risk is shared among this many `cases`, and then among the gated rows (Bonferroni).
    """
    confidence = 1 - _RISK / cases / max(sum(measure.gated for measure in measures), 1)
    rows = _rows(pair, measures, settings, confidence)
    if _has_regressed(rows) or pair.live or not rows:
        return rows
    # A job that was disturbed where the new side was not cannot show that there is no slowdown.
    excused = history.disturbances(pair.new[-1])
    sound_jobs = pair.base
    if not settings.force:
        sound_jobs = [job for job in pair.base if history.disturbances(job) <= excused]
    if len(pair.base) > 1:
        # Past jobs that disagree are no excuse for being slower than every one of them.
        against_jobs = []
        for job in sound_jobs or pair.base:
            job_rows = _rows(replace(pair, base=[job]), measures, settings, confidence)
            if not _has_regressed(job_rows):
                break
            against_jobs.append(job_rows)
        else:
            return min(against_jobs, key=_largest_gated_change)
    if not sound_jobs:
        raise _disturbed_base(pair, excused)
    if not settings.force and all("shared" in history.disturbances(job) for job in sound_jobs):
        return {_in_doubt(row, settings): weighed for row, weighed in rows.items()}
    return rows


def _in_doubt(row: Comparison, settings: CompareSettings) -> Comparison:
    """Both sides had a neighbour on the GPU, but the base's may have been the busier."""
    if not row.gated:
        return row
    advice = "The base shared its GPU, which can hide a slowdown. Compare live, or add --force."
    failed = row.failed or gate.fails("inconclusive", settings.fail_on)
    return replace(row, verdict="inconclusive", advice=advice, failed=failed)


def _has_regressed(rows: Rows) -> bool:
    return any(row.gated and row.verdict == "regressed" for row in rows)


def _largest_gated_change(rows: Rows) -> float:
    return max(abs(row.ratio - 1) for row in rows if row.gated)


def _disturbed_base(pair: Pair, excused: set[str]) -> InputError:
    causes = set.union(*map(history.disturbances, pair.base)) - excused
    return InputError(
        f"The base of '{pair.name}' was measured on a GPU that was "
        f"{' and '.join(sorted(causes))}, and the new side was not. That can hide a slowdown.",
        "Measure the base again, or add --force to compare them all the same.",
    )


def _rows(pair: Pair, measures: Sequence[Measure], settings: CompareSettings, confidence: float) -> Rows:
    """A row for each measure that is shown, and for a guard or a hidden one that has regressed."""
    by_figure = {}
    guards = []
    for measure in measures:
        if measure.shown:
            row_confidence = confidence if measure.gated else 1 - _RISK
            by_figure[measure.figure] = _row(pair, measure, settings, row_confidence)
        if measure.fails_past and not measure.gated:
            guards.append(replace(measure, gated=True, threshold=measure.fails_past))
    hidden = [measure for measure in measures if not measure.shown]
    for measure in guards + hidden:
        if not _has_regressed(dict(by_figure.values())) and _may_have_regressed(pair, measure):
            row, weighed = _row(pair, measure, settings, confidence)
            if row.verdict == "regressed":
                by_figure[measure.figure] = row, weighed
    return dict(by_figure.values())


def _may_have_regressed(pair: Pair, measure: Measure) -> bool:
    """A quick look, which spares most cases the statistics."""
    figure = measure.figure
    values = [figure.of(run) for run in (*pair.base, *pair.new)]
    values += [run.saved.accepted.get(figure.name) for run in pair.base if run.saved]
    known = [value for value in values if value]
    return pair.live or max(known) > (1 + measure.threshold) * min(known)


def _row(pair: Pair, measure: Measure, settings: CompareSettings, confidence: float) -> tuple[Comparison, Weighed]:
    figure = measure.figure
    threshold = measure.threshold
    weighed = weigh(pair, figure, settings, confidence, threshold)
    estimate = weighed.estimate
    low, high = (round(bound, 7) for bound in estimate.interval)
    outcome = verdict.judge((low, high), threshold, figure.metric.better == "higher")
    advice = verdict.advice(estimate, threshold) if outcome == "inconclusive" else None
    failed = gate.fails(outcome, settings.fail_on)
    base_overloaded, new_overloaded = overloads(pair) if figure.metric.of_requests else (False, False)
    if base_overloaded or new_overloaded:
        # The latency of a queue that keeps growing has no level, so its interval means nothing.
        outcome, advice = _OVERLOADS[base_overloaded, new_overloaded]
        failed = new_overloaded and gate.fails("regressed", settings.fail_on)
    row = Comparison(
        name=pair.name,
        metric=figure.key,
        statistic=figure.statistic,
        base=float(f"{estimate.base:.9g}"),
        new=float(f"{estimate.new:.9g}"),
        ratio=round(estimate.ratio, 7),
        interval=(low, high),
        verdict=outcome,
        threshold=threshold,
        confidence=round(confidence, 9),
        evidence=estimate.evidence,
        count=estimate.count,
        gated=measure.gated,
        failed=measure.gated and failed,
        advice=advice,
        fails_past=measure.fails_past,
    )
    return row, weighed


def hidden_regressions(pair: Pair, rows: Sequence[Comparison]) -> Iterator[Notice]:
    """A warning for each regression that the GPU's time, or the total of memory, does not show."""
    outcomes = {row.metric: row.verdict for row in rows if row.statistic in (None, "median", "mean")}
    held = outcomes.get("gpu_ms", "regressed") != "regressed"
    if held and outcomes.get("latency_ms") == "regressed":
        bound = any(map(figure_warnings.is_launch_bound, pair.new))
        cause = "It is launch-bound, so look for added launches" if bound else "Look at its copies"
        yield notice("latency-regressed", f"The latency of '{pair.name}' got worse while its GPU time held. {cause}.")
    waits = [row for row in rows if row.metric == "request_ms" and not row.gated]
    waited_longer = any(row.verdict == "regressed" for row in waits)
    if waited_longer and not any(row.failed for row in rows):
        yield notice(
            "latency-regressed",
            f"The requests of '{pair.name}' waited longer, but not so as to fail. --gate latency,p99 fails on this.",
        )
    held = outcomes.get("memory_bytes", "regressed") != "regressed"
    if held and outcomes.get("engine_memory_bytes") == "regressed":
        yield notice(
            "engine-memory-regressed",
            f"The engine's own memory grew in '{pair.name}', but CUDA's overhead "
            "hides that in the total. --gate engine-memory fails on this.",
        )
