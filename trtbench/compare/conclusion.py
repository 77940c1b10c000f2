"""A comparison or a suite in one plain sentence."""

import math
from collections.abc import Iterator, Sequence

from trtbench.accuracy import wording
from trtbench.layers.findings import headline
from trtbench.spec import metrics
from trtbench.spec.result import Comparison, LayerFinding, Result, Run
from trtbench.units import format_change, format_number, plural

from .pairing import by_case
from .stage_changes import whole_of

_OFFSET = 0.15  # of a culprit's change: if as much went the other way, that is worth saying
_AS_A_FACTOR = 1.5001  # past this, "63% faster" would hide that it is 2.7 times the speed
_FACTORS = {"faster": "as fast", "slower": "as slow", "longer": "as long", "larger": "as large"}
_FACTORS |= {"higher": "as high"}
_OVERLOADS = {  # by whether the base and the new side were overloaded
    (False, True): "new is overloaded at a rate that base holds",
    (True, False): "new holds a rate at which base is overloaded",
    (True, True): "both sides are overloaded, so their latencies cannot be compared",
}


def conclude(result: Result) -> str | None:
    """The verdict, then what went wrong, then what else a reader should not miss."""
    sentence = _verdict(result)
    faults = _faults(result)
    are_judged = result.runs and all(run.has_output_verdict for run in result.runs)
    if sentence and not faults and are_judged:
        sentence += f"; {_agreement(result.runs)}"
        if any(run.warns_of("ids-not-covered") for run in result.runs):
            sentence += ", but only ids of 0 and 1 were tried"
    clauses = [clause for clause in (sentence, *faults, *_remarks(result)) if clause]
    return "; ".join(clauses) + "." if clauses else None


def _agreement(runs: Sequence[Run]) -> str:
    """What is said of outputs that all passed."""
    results = [result for run in runs for result in run.accuracy]
    if not results:
        return "the outputs agree"
    clause = "the accuracy holds"
    if len(results) == 1 and results[0].value is not None:
        clause += f" ({results[0].metric} {wording.figures(results[0])[0]})"
    if any(run.warns_of("accuracy-on-noise") for run in runs):
        return f"{clause} on generated inputs"
    if any(result.is_close_call and result.value != result.bound for result in results):
        return f"{clause}, as a close call"
    return clause


def _verdict(result: Result) -> str | None:
    gated = [row for row in result.comparisons if row.gated]
    if len({row.name for row in gated}) == 1 and len({run.name for run in result.runs}) == 1:
        return _one_case(gated, result)
    if gated:
        return _several_cases(gated, result)
    if result.layer_changes:
        labelled = [finding for finding in result.layer_findings if finding.label]
        first = max(labelled, key=lambda finding: abs(finding.change_ms), default=None)
        sentence = f"{_called(first)} changed most" if first else "no layer stands out"
        return f"{sentence}; layer times alone give no verdict"
    return _without_baseline(result) if result.is_suite else None


def _faults(result: Result) -> list[str]:
    """A clause for each kind of thing that went wrong, with its count."""
    unjudged = len(result.unjudged)
    if result.layer_changes and not any(row.gated for row in result.comparisons):
        unjudged = 0  # the verdict has said so
    failed_to = "run"
    if result.is_suite:
        failed_to = "run or compared"
    elif result.base_runs:
        failed_to = "compared"
    unmeasured = sum(map(result.lacks_a_figure, result.runs))
    broken = sum(map(result.breaks_limits, result.runs)) - unmeasured
    failed_checks, failed_metrics = [], []
    for run in result.runs:
        failed_checks += [check for check in run.output_checks if not check.passed]
        failed_metrics += [metric for metric in run.accuracy if not metric.passed]
    unchecked = sum(bool(check.not_checked) for check in failed_checks)
    inexact = sum(bool(check.only_tolerance) for check in failed_checks)
    unscored = sum(bool(metric.problem) for metric in failed_metrics)
    tolerance = "the elementwise tolerance"
    if not any(run.accuracy for run in result.runs):
        tolerance += " (--accuracy judges by the task instead)"
    counts = (
        (len(result.failures), ("case",), f"could not be {failed_to}"),
        (unjudged, ("case was", "cases were"), "not judged"),
        (len(failed_checks) - unchecked - inexact, ("output is", "outputs are"), "wrong"),
        (inexact, ("output misses", "outputs miss"), tolerance),
        (len(failed_metrics) - unscored, ("accuracy is", "accuracies are"), "under the bound"),
        (unscored, ("accuracy", "accuracies"), "could not be scored, which fails"),
        (unchecked, ("output",), "could not be checked"),
        (broken, ("run",), "broke a limit"),
        (unmeasured, ("run",), "had a limit that could not be measured"),
    )
    return [f"{plural(count, *nouns)} {what}" for count, nouns, what in counts if count]


def _remarks(result: Result) -> Iterator[str]:
    """What no verdict says, and a reader should not miss."""
    has_several = len({run.name for run in result.runs}) > 1
    waits: list[Comparison] = []
    others = []  # the memory, a tail or a rate
    for rows in by_case(result.comparisons).values():
        if not any(row.gated and row.verdict == "regressed" for row in rows):
            waits += _longer_waits(rows)
            others += [row for row in rows if row.verdict == "regressed" and not _is_wait(row)]
    if waits:
        row = max(waits, key=lambda row: row.interval[0])
        of = f" of {row.name}" if has_several else ""
        certainty = "is" if row.interval[0] > 1 else "may be"
        yield f"the wait{of} {certainty} {_change(row, 'longer')}"
    if others:
        row = max(others, key=lambda row: abs(math.log(row.ratio)))
        yield f"{row.name if has_several else 'new'} is {_change(row)}, which does not fail"

    nouns = {"names": "tensors' names", "outputs": "outputs"}
    if any(row.failed for row in result.comparisons):
        del nouns["outputs"]  # beside a slowdown, the first lines are enough for those
    if has_several:
        for kind, noun in nouns.items():
            if cases := {change.name for change in result.model_changes if change.kind == kind}:
                yield f"the {noun} changed in {plural(len(cases), 'case')}"
    else:
        yield from (change.message for change in result.model_changes if change.kind in nouns)
    if result.base_runs and any(map(_guessed_a_size, result.runs)):
        yield "a length or a size was only guessed, as 1"


def _guessed_a_size(run: Run) -> bool:
    return any(warning.flag for warning in run.warnings)


def _is_wait(row: Comparison) -> bool:
    return row.metric in metrics.WAITS and row.statistic in ("median", "mean")


def _longer_waits(rows: Sequence[Comparison]) -> Iterator[Comparison]:
    """One case's waits that grew for certain, or seem to have grown by much."""
    threshold = min(row.threshold for row in rows)
    gated = [row for row in rows if row.gated]
    in_verdict = gravest(gated) if gated else None
    for row in filter(_is_wait, rows):
        is_longer = row.interval[0] > 1 + threshold or row.ratio > 1 + (row.fails_past or math.inf)
        if is_longer and not (row is in_verdict and row.verdict == "inconclusive"):
            yield row


def _without_baseline(result: Result) -> str:
    passed = []
    for run in result.runs:
        passed += [limit.passed for limit in run.limits]
    kept = f" and kept {sum(passed):,} of {plural(len(passed), 'limit')}" if passed else ""
    return f"{plural(len(result.runs), 'case')} ran{kept}; nothing was compared with a baseline"


def gravest(rows: Sequence[Comparison]) -> Comparison:
    """The row with the worst verdict, and of those the largest change."""
    order = ("regressed", "inconclusive", "improved", "same")
    return min(rows, key=lambda row: (order.index(row.verdict), -abs(row.ratio - 1)))


def _one_case(rows: Sequence[Comparison], result: Result) -> str:
    row = gravest(rows)
    threshold = f"{row.threshold * 100:g}%"
    base_overloaded = bool(result.base_runs) and result.base_runs[-1].overloaded
    new_overloaded = result.runs[-1].overloaded
    if row.metric == "request_ms" and (base_overloaded or new_overloaded):
        return _OVERLOADS[base_overloaded, new_overloaded]
    if row.verdict == "same":
        _, low, high = format_change(row.ratio, row.interval)
        slower = [change.stage for change in result.stage_changes if change.verdict == "regressed"]
        but = f", though the stage {slower[0]} is slower" if slower else ""
        return f"new is the same as base, within {threshold} ({low} to {high}%){but}"
    if row.verdict == "inconclusive":
        doubt = f"which is inconclusive against {threshold}"
        return f"new may be {_change(row)}, {doubt}{_culprit(row, result)}"
    return f"new is {_change(row)}{_culprit(row, result)}"


def _several_cases(rows: Sequence[Comparison], result: Result) -> str:
    cases = [gravest(case_rows) for case_rows in by_case(rows).values()]
    some_have_no_base = len(by_case(result.runs)) > len(cases) + len(result.unjudged)
    total = plural(len(cases), "compared case" if some_have_no_base else "case")
    worst = gravest(cases)
    count = sum(row.verdict == worst.verdict for row in cases)
    if worst.verdict == "regressed":
        culprit = _culprit(worst, result, ", and ")
        return f"{count:,} of {total} regressed: {worst.name} is {_change(worst)}{culprit}"
    if worst.verdict == "inconclusive":
        return f"nothing regressed for certain, but {count:,} of {total} could not be settled"
    if worst.verdict == "improved":
        return f"nothing regressed, and {count:,} of {total} improved"
    if any(change.kind != "same-file" for change in result.model_changes):
        return f"no gated figure changed in {total}"
    return f"nothing changed in {total}"


def _called(finding: LayerFinding) -> str:
    label = finding.label or ""
    if len(label) > 80:
        label = f"{label[:38]}..{label[-40:]}"
    return f"{label} ({finding.status})" if finding.status in ("added", "removed") else label


def _moves_with(row: Comparison, whole: Comparison) -> bool:
    """Whether it is a time or a rate that changed in the same way as the whole's time."""
    metric = metrics.metric(row.metric)
    slower = (row.ratio > 1) != (metric.better == "higher")
    return metric.unit != "bytes" and slower == (whole.ratio > 1)


def _stage_behind(row: Comparison, result: Result, joint: str) -> str:
    """The clause that names the stage behind a row's change, if there is one."""
    whole = whole_of([other for other in result.comparisons if other.name == row.name])
    moved = []
    for stage in result.stage_changes:
        is_certain = not stage.interval or stage.interval[0] > 1 or stage.interval[1] < 1
        if stage.name == row.name and is_certain and (stage.share or 0) > 0:
            moved.append(stage)
    if not whole or not moved or not _moves_with(row, whole):
        return ""
    first = max(moved, key=lambda stage: stage.share or 0)
    amount = "all" if (first.share or 0) >= 0.995 else f"{first.share:.0%}"
    of = "it" if row is whole else f"the change in {metrics.metric(whole.metric).noun}"
    return f"{joint}the stage {first.stage} accounts for {amount} of {of}"


def _culprit(row: Comparison, result: Result, joint: str = ": ") -> str:
    """The layer or module behind a row's change, if its case's time changed in the same way."""
    findings = [finding for finding in result.layer_findings if finding.name == row.name]
    if not findings:
        return _stage_behind(row, result, joint)
    whole = headline([other for other in result.comparisons if other.name == row.name])
    if not whole or findings[0].share is None or not _moves_with(row, whole):
        return ""
    moved = [finding for finding in findings if finding.verdict in ("regressed", "improved", None)]
    suspects = [finding for finding in moved if finding.label and (finding.share or 0) > 0]
    if not suspects:
        return f"{joint}no layer accounts for it with certainty"
    first = suspects[0]
    if first.verdict is None:
        return f"{joint}{_called(first)} changed most, but the layers have no intervals"
    share = first.share or 0
    against = -sum(min(finding.share or 0, 0) for finding in moved if finding.verdict)
    if share > 1 and against > _OFFSET * share:
        offset = f"other changes offset {min(against / share, 1 - 1 / share, 0.99):.0%} of that"
        return f"{joint}{_called(first)} changed most, and {offset}"
    amount = _amount(share)
    if row is not whole:
        amount += f" of the change in {metrics.metric(whole.metric).noun}"
    elif amount == "all":
        amount += " of it"
    if share < 0.5:
        amount += ", the most of any layer that moved for certain"
    return f"{joint}{_called(first)} accounts for {amount}"


def _amount(share: float) -> str:
    if share >= 0.995:
        return "all"
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def _direction(row: Comparison) -> str:
    """As in `slower`, or `larger in memory`."""
    metric = metrics.metric(row.metric)
    rose = row.ratio >= 1
    speed = "slower" if rose else "faster"
    if metric.key in metrics.TOKENS:
        return f"{speed} to the {metric.noun}"
    if metric.key == "request_ms" or (metric.key in metrics.LATENCIES and row.gated and row.fails_past):
        return f"{speed} for its callers"
    if metric.key in (*metrics.MAIN, *metrics.LATENCIES):
        return speed
    up, down = ("larger", "smaller") if metric.unit == "bytes" else ("higher", "lower")
    return f"{up if rose else down} in {metric.noun}"


def _change(row: Comparison, direction: str | None = None) -> str:
    """As in `4.8% slower (4.5 to 5.1%)`, or `2.70 times as fast (2.65 to 2.75)`.

    The bounds count in the direction of the change.
    """
    direction = direction or _direction(row)
    where = ""
    if row.statistic == "mean":
        where = " on average"
    elif row.statistic and row.statistic != "median":
        where = f" at {row.statistic}"
    sign = 1 if row.ratio >= 1 else -1
    comparative, _, rest = direction.partition(" ")
    is_large = max(row.ratio, 1 / row.ratio) > _AS_A_FACTOR
    is_wide = sign < 0 and row.interval[1] >= 2  # as a percentage, its bound would pass -100
    if comparative in _FACTORS and (is_large or is_wide):
        near, far = row.interval[::sign]
        factor, least = (format_number(ratio**sign, 3) for ratio in (row.ratio, near))
        # The lower bound of a very wide interval is stored as 0.
        span = f"{least} to {format_number(far**sign, 3)}" if far else f"{least} or more"
        how = f"{_FACTORS[comparative]} {rest}".rstrip()
        return f"{factor} times {how}{where} ({span})"
    near, far = sorted(1 + sign * (bound - 1) for bound in row.interval)
    percents = format_change(1 + abs(row.ratio - 1), (near, far))
    size, low, high = (percent.lstrip("+") for percent in percents)
    return f"{size}% {direction}{where} ({low} to {high}%)"
