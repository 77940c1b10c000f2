"""The candidates of `tune`, by time and accuracy."""

from collections.abc import Sequence

from trtbench.spec.tuning import Candidate, Tuning

from .chart import Chart, axis

_COLOURS = {"chosen": "c2", "slower": "c0", "inaccurate": "bad"}


def tuning_chart(tuning: Tuning, candidates: Sequence[Candidate]) -> Chart | None:
    points = {}
    for candidate in candidates:
        if candidate.ratio is not None and candidate.accuracy is not None:
            points[candidate] = (candidate.ratio * 100, candidate.accuracy)
    if not points:
        return None
    times, scores = zip(*points.values(), strict=True)
    bounds = [] if tuning.bound is None else [tuning.bound]
    x = axis(f"time, % of {tuning.start}", [*times, 95, 105], log=True)
    y = axis(tuning.metric, [*scores, *bounds, min(scores) - 1e-4], pad=0.12)
    chart = Chart("Time against accuracy", x, y, 300)
    chart.note = "On the tuning samples, unless it failed on the held-out ones. Best is at the upper left."
    for bound in bounds:
        chart.line((x.low, bound), (x.high, bound), "bad rule p99")
        chart.legend["bad rule p99"] = "the bound"
    # Many lie close together, so each is numbered, and the winner is drawn last.
    for number, (candidate, point) in reversed(list(enumerate(points.items(), 1))):
        style = f"{_COLOURS.get(candidate.outcome, 'c4')} dot"
        chart.dot(point, style, f"{candidate.name}: {candidate.reason}", 5)
        chart.label(point, str(number), dy=-6 if number % 2 else 14)
        chart.legend[style] = candidate.outcome if candidate.outcome in _COLOURS else "not judged"
    chart.key = {str(number): candidate.name for number, candidate in enumerate(points, 1)}
    return chart
