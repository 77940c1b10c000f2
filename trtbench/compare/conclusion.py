"""A comparison or a suite in one plain sentence."""

import math
from collections.abc import Iterator, Sequence

from trtbench.compare.pairing import by_case
from trtbench.compare.stage_changes import whole_of
from trtbench.layers.findings import headline
from trtbench.spec import metrics
from trtbench.spec.result import Comparison, LayerFinding, Result
from trtbench.units import format_change, format_number, plural

_OFFSET = 0.15  # of a culprit's change: if as much went the other way, that is worth saying
_AS_A_FACTOR = 1.5001  # past this, "63% faster" would hide that it is 2.7 times the speed
_FACTORS = {"faster": "as fast", "slower": "as slow", "longer": "as long", "larger": "as large"}
_FACTORS |= {"higher": "as high"}
_OVERLOADS: dict[tuple[bool, ...], str] = {
    (False, True): "new is overloaded at a rate that base holds",
    (True, False): "new holds a rate at which base is overloaded",
    (True, True): "both sides are overloaded, so their latencies cannot be compared",
}


def conclude(result: Result) -> str | None:
    gated = [row for row in result.comparisons if row.gated]
    cases = {row.name for row in gated}
    sentence = None
    if len(cases) == 1 and len({run.name for run in result.runs}) == 1:
        sentence = _one_case(gated, result)
    elif gated:
        sentence = _several_cases(gated, result)
    elif result.layer_changes:
        found = [each for each in result.layer_findings if each.label]
        first = max(found, key=lambda each: abs(each.change_ms), default=None)
        sentence = f"{_called(first)} changed most" if first else "no layer stands out"
        sentence += "; layer times alone give no verdict"
    elif result.is_suite:
        sentence = _without_baseline(result)
    unjudged = len(result.unjudged) if gated or not result.layer_changes else 0
    unmeasured = sum(map(result.lacks_a_figure, result.runs))
    failed_to = "run or compared" if result.is_suite else "compared" if result.base_runs else "run"
    wrong = [check for run in result.runs for check in run.output_checks if not check.passed]
    unchecked = sum(bool(check.not_checked) for check in wrong)
    faults = [
        f"{plural(count, *nouns)} {what}"
        for count, nouns, what in (
            (len(result.failures), ("case",), f"could not be {failed_to}"),
            (unjudged, ("case was", "cases were"), "not judged"),
            (len(wrong) - unchecked, ("output is", "outputs are"), "wrong"),
            (unchecked, ("output",), "could not be checked"),
            (sum(map(result.breaks_limits, result.runs)) - unmeasured, ("run",), "broke a limit"),
            (unmeasured, ("run",), "had a limit that could not be measured"),
        )
        if count
    ]
    if sentence and not faults and result.runs and all(x.output_checks for x in result.runs):
        sentence += "; the outputs agree"
        if any(run.warns_of("ids-not-covered") for run in result.runs):
            sentence += ", but only ids of 0 and 1 were tried"
    clauses = [clause for clause in (sentence, *faults, *_remarks(result)) if clause]
    return "; ".join(clauses) + "." if clauses else None


def _remarks(result: Result) -> Iterator[str]:
    """What no verdict says, and a reader should not miss."""
    is_named = len({run.name for run in result.runs}) > 1
    if waits := [
        row for rows in by_case(result.comparisons).values() for row in _longer_wait(rows)
    ]:
        row = max(waits, key=lambda row: row.interval[0])
        of = f" of {row.name}" if is_named else ""
        certainty = "is" if row.interval[0] > 1 else "may be"
        yield f"the wait{of} {certainty} {_change(row, 'longer')}"
    if others := [x for rows in by_case(result.comparisons).values() for x in _others_worse(rows)]:
        row = max(others, key=lambda row: abs(math.log(row.ratio)))
        yield f"{row.name if is_named else 'new'} is {_change(row)}, which does not fail"
    # Where the sentence is about a slowdown, the first lines are enough for changed outputs.
    kinds = ("names",) if any(row.failed for row in result.comparisons) else ("names", "outputs")
    changes = [change for change in result.model_changes if change.kind in kinds]
    if not is_named:
        yield from (change.message for change in changes)
    for kind, what in (("names", "tensors' names"), ("outputs", "outputs")) if is_named else ():
        if cases := {change.name for change in changes if change.kind == kind}:
            yield f"the {what} changed in {plural(len(cases), 'case')}"
    if result.base_runs and any(warning.flag for run in result.runs for warning in run.warnings):
        yield "a length or a size was only guessed, as 1"


def _longer_wait(rows: Sequence[Comparison]) -> Iterator[Comparison]:
    """One that has not failed, though it grew for certain, or seems to have grown by much."""
    if any(row.gated and row.verdict == "regressed" for row in rows):
        return
    threshold, said = min(row.threshold for row in rows), _gravest_gated(rows)
    for row in rows:
        is_wait = row.metric in metrics.WAITS and row.statistic in ("median", "mean")
        is_longer = row.interval[0] > 1 + threshold or row.ratio > 1 + (row.fails_past or math.inf)
        if is_wait and is_longer and not (row is said and row.verdict == "inconclusive"):
            yield row


def _others_worse(rows: Sequence[Comparison]) -> Iterator[Comparison]:
    """The memory, a tail or a rate that has regressed, where no gate has."""
    if not any(row.gated and row.verdict == "regressed" for row in rows):
        for row in rows:
            is_wait = row.metric in metrics.WAITS and row.statistic in ("median", "mean")
            if row.verdict == "regressed" and not is_wait:
                yield row


def _gravest_gated(rows: Sequence[Comparison]) -> Comparison | None:
    gated = [row for row in rows if row.gated]
    return gravest(gated) if gated else None


def _without_baseline(result: Result) -> str:
    limits = [limit.passed for run in result.runs for limit in run.limits]
    kept = f" and kept {sum(limits):,} of {plural(len(limits), 'limit')}" * bool(limits)
    return f"{plural(len(result.runs), 'case')} ran{kept}; nothing was compared with a baseline"


def gravest(rows: Sequence[Comparison]) -> Comparison:
    order = ("regressed", "inconclusive", "improved", "same")
    return min(rows, key=lambda row: (order.index(row.verdict), -abs(row.ratio - 1)))


def _one_case(rows: Sequence[Comparison], result: Result) -> str:
    row = gravest(rows)
    threshold = f"{row.threshold * 100:g}%"
    overloaded = (any(x.overloaded for x in side[-1:]) for side in (result.base_runs, result.runs))
    if (sentence := _OVERLOADS.get(tuple(overloaded))) and row.metric == "request_ms":
        return sentence
    if row.verdict == "same":
        _, low, high = format_change(row.ratio, row.interval)
        slower = [x.stage for x in result.stage_changes if x.verdict == "regressed"]
        but = f", though the stage {slower[0]} is slower" if slower else ""
        return f"new is the same as base, within {threshold} ({low} to {high}%){but}"
    if row.verdict == "inconclusive":
        doubt = f"which is inconclusive against {threshold}"
        return f"new may be {_change(row)}, {doubt}{_culprit(row, result)}"
    return f"new is {_change(row)}{_culprit(row, result)}"


def _several_cases(rows: Sequence[Comparison], result: Result) -> str:
    cases = [gravest(own) for own in by_case(rows).values()]
    plain = len(by_case(result.runs)) > len(cases) + len(result.unjudged)
    worst, total = gravest(cases), plural(len(cases), "compared case" if plain else "case")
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
    label = label if len(label) <= 80 else f"{label[:38]}..{label[-40:]}"
    return f"{label} ({finding.status})" if finding.status in ("added", "removed") else label


def _stage_behind(row: Comparison, result: Result, joint: str) -> str:
    whole = whole_of([each for each in result.comparisons if each.name == row.name])
    moved = [
        each
        for each in result.stage_changes
        if each.name == row.name and each.share and each.share > 0
        if not each.interval or each.interval[0] > 1 or each.interval[1] < 1
    ]
    metric = metrics.metric(row.metric)
    slower = (row.ratio > 1) != (metric.better == "higher")
    if not whole or not moved or metric.unit == "bytes" or slower != (whole.ratio > 1):
        return ""
    first = max(moved, key=lambda each: each.share or 0)
    amount = "all" if (first.share or 0) >= 0.995 else f"{first.share:.0%}"
    of = "it" if row is whole else f"the change in {metrics.metric(whole.metric).noun}"
    return f"{joint}the stage {first.stage} accounts for {amount} of {of}"


def _culprit(row: Comparison, result: Result, joint: str = ": ") -> str:
    """The layer or module behind a row's change, if its case's time changed in the same way."""
    if not any(each.name == row.name for each in result.layer_findings):
        return _stage_behind(row, result, joint)
    whole = headline([each for each in result.comparisons if each.name == row.name])
    findings = [each for each in result.layer_findings if each.name == row.name]
    metric = metrics.metric(row.metric)
    if not whole or not findings or findings[0].share is None or metric.unit == "bytes":
        return ""
    if ((row.ratio > 1) != (metric.better == "higher")) != (whole.ratio > 1):
        return ""
    sure = ("regressed", "improved", None)
    suspects = (f for f in findings if f.label and f.verdict in sure and (f.share or 0) > 0)
    if (first := next(suspects, None)) is None:
        return f"{joint}no layer accounts for it with certainty"
    if first.verdict is None:
        return f"{joint}{_called(first)} changed most, but the layers have no intervals"
    share = first.share or 0
    against = -sum(min(f.share or 0, 0) for f in findings if f.verdict in ("regressed", "improved"))
    if share > 1 and against > _OFFSET * share:
        offset = f"other changes offset {min(against / share, 1 - 1 / share, 0.99):.0%} of that"
        return f"{joint}{_called(first)} changed most, and {offset}"
    amount = "all" if share >= 0.995 else f"{share:.0%}" if share >= 0.01 else "under 1%"
    of = " of it" * (amount == "all")
    if row is not whole:
        of = f" of the change in {metrics.metric(whole.metric).noun}"
    most = ", the most of any layer that moved for certain" * (share < 0.5)
    return f"{joint}{_called(first)} accounts for {amount}{of}{most}"


def _change(row: Comparison, called: str | None = None) -> str:
    """As in `4.8% slower (4.5 to 5.1%)`, or `2.70 times as fast (2.65 to 2.75)`.

    The bounds count in the direction of the change.
    """
    sign = 1 if row.ratio >= 1 else -1
    near, far = sorted(1 + sign * (bound - 1) for bound in row.interval)
    size, low, high = (x.lstrip("+") for x in format_change(1 + abs(row.ratio - 1), (near, far)))
    metric = metrics.metric(row.metric)
    up, down = ("larger", "smaller") if metric.unit == "bytes" else ("higher", "lower")
    word = f"{down if sign < 0 else up} in {metric.noun}"
    if metric.key in (*metrics.MAIN, *metrics.LATENCIES):
        word = "faster" if sign < 0 else "slower"
    if metric.key in metrics.LATENCIES and row.gated and row.fails_past:
        word += " for its callers"
    if metric.key in metrics.TOKENS:
        word = f"{'faster' if sign < 0 else 'slower'} to the {metric.noun}"
    where = {"median": "", "mean": " on average"}.get(
        row.statistic or "median", f" at {row.statistic}"
    )
    comparative, _, rest = (called or word).partition(" ")
    if comparative in _FACTORS and max(row.ratio, 1 / row.ratio) > _AS_A_FACTOR:
        factor, least, most = (
            format_number(x**sign, 3) for x in (row.ratio, *row.interval[::sign])
        )
        how = " ".join(filter(None, [_FACTORS[comparative], rest]))
        return f"{factor} times {how}{where} ({least} to {most})"
    return f"{size}% {called or word}{where} ({low} to {high}%)"
