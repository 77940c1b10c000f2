"""JUnit XML, which holds a failure or an error exactly when the exit code is not zero."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from trtbench.accuracy import wording
from trtbench.spec import metrics
from trtbench.spec.result import Accuracy, Comparison, Failure, Limit, OutputCheck, Result, Run
from trtbench.text import unique_names, visible, visible_lines

_Outcome = Literal["passed", "failure", "error", "skipped"]


@dataclass(frozen=True)
class _Test:
    kind: str  # ends its class name: comparison, limit, output or run
    name: str  # CI tracks it by this, so it holds no figure
    outcome: _Outcome  # the tag of its child, unless it passed
    lines: list[str]  # its text, of which the first line sums it up


def render(result: Result) -> str:
    tests = list(_tests(result))
    counts = Counter(test.outcome for test in tests)
    totals = {
        "name": "trtbench",
        "tests": str(len(tests)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "time": "0",
    }
    root = ElementTree.Element("testsuites", totals)
    # Jenkins's schema allows `skipped` on a suite, and not on the root.
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=str(counts["skipped"]))
    # GitLab keeps only the first test of a name, which could hide a failure.
    suite.extend(map(_element, tests, unique_names(test.name for test in tests)))
    notes = [result.conclusion or "", *(notice.message for notice in result.warnings)]
    _add_output(suite, "\n".join(filter(None, notes)))
    ElementTree.indent(root)
    # Character references keep the declaration true whatever encoding stdout has.
    body = ElementTree.tostring(root, encoding="us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _element(test: _Test, name: str) -> ElementTree.Element:
    # Jenkins splits a class name at its dots, so no name of the user's goes there.
    element = ElementTree.Element("testcase", classname=f"trtbench.{test.kind}", name=name, time="0")
    text = "\n".join(filter(None, test.lines))
    if test.outcome == "passed":
        _add_output(element, text)
    else:
        # GitLab shows the element's text, and Jenkins leads with its message.
        message = visible(test.lines[0].partition("\n")[0])
        ElementTree.SubElement(element, test.outcome, message=message).text = visible_lines(text)
    return element


def _add_output(element: ElementTree.Element, text: str) -> None:
    if text:
        # In output, [[ATTACHMENT|path]] tells GitLab to attach that file.
        text = visible_lines(text).replace("[[ATTACHMENT|", "[[ATTACHMENT |")
        ElementTree.SubElement(element, "system-out").text = text


def _tests(result: Result) -> Iterator[_Test]:
    rows = [row for row in result.comparisons if row.gated or row.failed]
    yield from map(_comparison, rows)
    for case in result.unjudged:
        outcome: _Outcome = "failure" if case.failed else "skipped"
        yield _Test("comparison", case.name, outcome, [case.message])
    compared = {row.name for row in rows} | {case.name for case in result.unjudged}
    for run in result.runs:
        yield from (_limit(result, run, limit) for limit in run.limits)
        yield from (_output(run, check) for check in run.output_checks)
        yield from (_accuracy(run, metric) for metric in run.accuracy)
        if not (run.name in compared or run.limits or run.has_output_verdict):
            yield _plain_run(run)
    yield from map(_failure, result.failures)
    if diagnosis := result.diagnosis:
        outcome = "failure" if result.exit_code else "passed"
        yield _Test("output", diagnosis.model, outcome, [result.conclusion or "", *diagnosis.nodes])
    if tuning := result.tuning:
        lines = [result.conclusion or "", *tuning.caveats]
        lines += [f"{row.name}: {row.outcome}, {row.reason}" for row in result.candidates]
        outcome = "error" if tuning.interrupted else "passed"
        if not result.failures:
            yield _Test("run", f"{tuning.model}: tuning", outcome, lines)


def _figure(metric: str, statistic: str | None) -> str:
    return f"{metric} {statistic}" if statistic else metric


def _comparison(row: Comparison) -> _Test:
    figure = _figure(row.metric, row.statistic)
    base, new = map(metrics.metric(row.metric).format, (row.base, row.new))
    low, high = (f"{end - 1:+.2%}" for end in row.interval)
    change = f"{row.verdict}: {figure} went from {base} to {new} ({row.ratio - 1:+.2%})."
    interval = (
        f"The {row.confidence * 100:g}% interval is {low} to {high}, and the threshold is {row.threshold * 100:g}%."
    )
    advice = row.advice or ""
    name = f"{row.name}: {figure}"
    if row.failed:
        return _Test("comparison", name, "failure", [change, interval, advice])
    if row.verdict in ("inconclusive", "regressed"):
        return _Test("comparison", name, "skipped", [f"{change} {advice}".strip(), interval])
    return _Test("comparison", name, "passed", [change, interval, advice])


def _limit(result: Result, run: Run, limit: Limit) -> _Test:
    metric = metrics.metric(limit.metric)
    figure = _figure(limit.metric, limit.statistic)
    side = "at least" if metric.better == "higher" else "at most"
    value = "not measured" if limit.value is None else metric.format(limit.value)
    lines = [f"{figure} was {value}; it must be {side} {metric.format(limit.bound)}."]
    if run.overloaded:
        lines.insert(0, "The model is overloaded at this rate, which breaks every limit.")
    outcome: _Outcome
    if limit.passed:
        outcome = "passed"
    elif not result.breaks_limits(run):
        outcome = "skipped"
        lines.append("Another run of the sweep keeps the limits.")
    elif limit.value is None and not run.overloaded:
        outcome = "error"
    else:
        outcome = "failure"
    return _Test("limit", f"{run.name}: limit on {figure}", outcome, lines)


def _output(run: Run, check: OutputCheck) -> _Test:
    figures = {"Largest absolute error": check.max_abs_error, "Cosine similarity": check.cosine}
    lines = [
        check.problem or f"It {'matches' if check.passed else 'does not match'} its reference.",
        *(f"{label}: {value:.6g}" for label, value in figures.items() if value is not None),
    ]
    if check.only_tolerance and not run.accuracy:
        lines.append("It misses only the elementwise tolerance: --accuracy judges by the task.")
    name = f"{run.name}: output {check.name}"
    return _Test("output", name, "passed" if check.passed else "failure", lines)


def _accuracy(run: Run, metric: Accuracy) -> _Test:
    lines = [f"{wording.verdict(metric)}.", *wording.remarks(metric)]
    name = f"{run.name}: accuracy {metric.label}"
    return _Test("accuracy", name, "passed" if metric.passed else "failure", lines)


def _plain_run(run: Run) -> _Test:
    figures = {f"{metric} median": (metric, run.median(metric)) for metric in run.metrics}
    figures["throughput"] = ("throughput_per_s", run.throughput_per_s)
    figures["tokens"] = ("tokens_per_s", run.tokens_per_s)
    lines = [
        f"{label}: {metrics.metric(metric).format(value)}"
        for label, (metric, value) in figures.items()
        if value is not None
    ]
    return _Test("run", run.name, "passed", [*lines, *(notice.message for notice in run.warnings)])


def _failure(failure: Failure) -> _Test:
    outcome: _Outcome = "skipped"
    if failure.exit_code == 1:
        outcome = "failure"
    elif failure.exit_code > 1:
        outcome = "error"
    return _Test("run", failure.name, outcome, [failure.message])
