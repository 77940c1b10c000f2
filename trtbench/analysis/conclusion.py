"""A comparison in one plain sentence."""

from collections.abc import Sequence

from trtbench.spec import metrics
from trtbench.spec.result import Comparison, Result
from trtbench.units import plural


def conclude(result: Result) -> str | None:
    gated = [row for row in result.comparisons if row.gated]
    cases = {row.name for row in gated}
    sentence = None
    if len(cases) == 1 and len({run.name for run in result.runs}) == 1:
        sentence = _one_case(gated)
    elif gated:
        sentence = _several_cases(gated)
    elif result.layer_changes:
        first = result.layer_changes[0]
        layer = (first.new_layers or first.base_layers)[0][:80]
        sentence = f"{layer} changed most" if first.change_ms else "no layer changed"
        sentence += "; layer times alone give no verdict"
    unjudged = len(result.unjudged) if gated or not result.layer_changes else 0
    unmeasured = sum(map(result.lacks_a_figure, result.runs))
    faults = [
        f"{plural(count, *nouns)} {what}"
        for count, nouns, what in (
            (len(result.failures), ("case",), "could not be compared"),
            (unjudged, ("case was", "cases were"), "not judged"),
            (_wrong_outputs(result), ("output is", "outputs are"), "wrong"),
            (sum(map(result.breaks_limits, result.runs)) - unmeasured, ("run",), "broke a limit"),
            (unmeasured, ("run",), "had a limit that could not be measured"),
        )
        if count
    ]
    return "; ".join(filter(None, [sentence, *faults])) + "." if sentence or faults else None


def _wrong_outputs(result: Result) -> int:
    return sum(not check.passed for run in result.runs for check in run.output_checks)


def _gravest(rows: Sequence[Comparison]) -> Comparison:
    order = ("regressed", "inconclusive", "improved", "same")
    return min(rows, key=lambda row: (order.index(row.verdict), -abs(row.ratio - 1)))


def _one_case(rows: Sequence[Comparison]) -> str:
    row = _gravest(rows)
    threshold = f"{row.threshold * 100:g}%"
    if row.verdict == "same":
        low, high = ((bound - 1) * 100 for bound in row.interval)
        return f"new is the same as base, within {threshold} ({low:+.1f} to {high:+.1f}%)"
    if row.verdict == "inconclusive":
        return f"new may be {_change(row)}, which is inconclusive against {threshold}"
    return f"new is {_change(row)}"


def _several_cases(rows: Sequence[Comparison]) -> str:
    cases = [_gravest([r for r in rows if r.name == name]) for name in {r.name: r for r in rows}]
    worst, total = _gravest(cases), plural(len(cases), "case")
    count = sum(row.verdict == worst.verdict for row in cases)
    if worst.verdict == "regressed":
        return f"{count} of {total} regressed: {worst.name} is {_change(worst)}"
    if worst.verdict == "inconclusive":
        return f"nothing regressed for certain, but {count} of {total} could not be settled"
    if worst.verdict == "improved":
        return f"nothing regressed, and {count} of {total} improved"
    return f"nothing changed in {total}"


def _change(row: Comparison) -> str:
    """As in `4.8% slower (4.5 to 5.1%)`. The bounds count in the direction of the change."""
    sign = 1 if row.ratio >= 1 else -1
    low, high = sorted(sign * (bound - 1) * 100 for bound in row.interval)
    metric = metrics.metric(row.metric)
    up, down = ("larger", "smaller") if metric.unit == "bytes" else ("higher", "lower")
    word = f"{down if sign < 0 else up} in {metric.noun}"
    if metric.key in (*metrics.MAIN, *metrics.LATENCIES):
        word = "faster" if sign < 0 else "slower"
    where = "" if row.statistic in (None, "median") else f" at {row.statistic}"
    return f"{abs(row.ratio - 1) * 100:.1f}% {word}{where} ({low:.1f} to {high:.1f}%)"
