"""JUnit XML, which holds a failure or an error exactly when the exit code is not zero."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from trtbench.spec import metrics
from trtbench.spec.result import Comparison, Failure, Limit, OutputCheck, Result, Run
from trtbench.text import unique_names, visible, visible_lines

_Outcome = Literal["passed", "failure", "error", "skipped"]


@dataclass(frozen=True)
class _Test:
    """A test. CI tracks it by `name`, so that holds no figure; the first of `lines` sums it up."""

    kind: str
    name: str
    outcome: _Outcome
    lines: list[str]


def render(result: Result) -> str:
    cases = list(_cases(result))
    counts = Counter(case.outcome for case in cases)
    totals = {
        "name": "trtbench",
        "tests": str(len(cases)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "time": "0",
    }
    root = ElementTree.Element("testsuites", totals)
    # Jenkins's schema allows `skipped` on a suite, and not on the root.
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=str(counts["skipped"]))
    # GitLab keeps only the first test of a name, which could hide a failure.
    suite.extend(map(_element, cases, unique_names(case.name for case in cases)))
    notes = [result.conclusion or "", *(notice.message for notice in result.warnings)]
    _add_output(suite, "\n".join(filter(None, notes)))
    ElementTree.indent(root)
    # Character references keep the declaration true whatever encoding stdout has.
    body = ElementTree.tostring(root, encoding="us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _element(case: _Test, name: str) -> ElementTree.Element:
    # Jenkins splits a class name at its dots, so no name of the user's goes there.
    element = ElementTree.Element(
        "testcase", classname=f"trtbench.{case.kind}", name=name, time="0"
    )
    text = "\n".join(filter(None, case.lines))
    if case.outcome == "passed":
        _add_output(element, text)
    else:
        # GitLab shows the element's text, and Jenkins leads with its message.
        message = visible(case.lines[0].partition("\n")[0])
        ElementTree.SubElement(element, case.outcome, message=message).text = visible_lines(text)
    return element


def _add_output(element: ElementTree.Element, text: str) -> None:
    if text:
        # In output, [[ATTACHMENT|path]] tells GitLab to attach that file.
        text = visible_lines(text).replace("[[ATTACHMENT|", "[[ATTACHMENT |")
        ElementTree.SubElement(element, "system-out").text = text


def _cases(result: Result) -> Iterator[_Test]:
    rows = [row for row in result.comparisons if row.gated or row.failed]
    yield from map(_comparison, rows)
    for case in result.unjudged:
        yield _Test(
            "comparison", case.name, "failure" if case.failed else "skipped", [case.message]
        )
    compared = {row.name for row in rows} | {case.name for case in result.unjudged}
    for run in result.runs:
        yield from (_limit(result, run, limit) for limit in run.limits)
        yield from (_output(run, check) for check in run.output_checks)
        if not (run.name in compared or run.limits or run.output_checks):
            yield _plain_run(run)
    yield from map(_failure, result.failures)


def _figure(metric: str, statistic: str | None) -> str:
    return f"{metric} {statistic}" if statistic else metric


def _comparison(row: Comparison) -> _Test:
    figure = _figure(row.metric, row.statistic)
    base, new = (metrics.metric(row.metric).format(value) for value in (row.base, row.new))
    low, high = (f"{end - 1:+.2%}" for end in row.interval)
    lines = [
        f"{row.verdict}: {figure} went from {base} to {new} ({row.ratio - 1:+.2%}).",
        f"The {row.confidence * 100:g}% interval is {low} to {high}, "
        f"and the threshold is {row.threshold * 100:g}%.",
        row.advice or "",
    ]
    name = f"{row.name}: {figure}"
    if row.verdict in ("inconclusive", "regressed") and not row.failed:
        return _Test("comparison", name, "skipped", [f"{lines[0]} {lines[2]}".strip(), lines[1]])
    return _Test("comparison", name, "failure" if row.failed else "passed", lines)


def _limit(result: Result, run: Run, limit: Limit) -> _Test:
    figure = _figure(limit.metric, limit.statistic)
    side = "at least" if metrics.metric(limit.metric).better == "higher" else "at most"
    value = (
        "not measured" if limit.value is None else metrics.metric(limit.metric).format(limit.value)
    )
    bound = metrics.metric(limit.metric).format(limit.bound)
    lines = [f"{figure} was {value}; it must be {side} {bound}."]
    if run.overloaded:
        lines.insert(0, "The model is overloaded at this rate, which breaks every limit.")
    name = f"{run.name}: limit on {figure}"
    if not limit.passed and not result.breaks_limits(run):
        return _Test(
            "limit", name, "skipped", [*lines, "Another run of the sweep keeps the limits."]
        )
    broken: _Outcome = "error" if limit.value is None and not run.overloaded else "failure"
    return _Test("limit", name, "passed" if limit.passed else broken, lines)


def _output(run: Run, check: OutputCheck) -> _Test:
    figures = {"Largest absolute error": check.max_abs_error, "Cosine similarity": check.cosine}
    lines = [
        check.problem or f"It {'matches' if check.passed else 'does not match'} its reference.",
        *(f"{label}: {value:.6g}" for label, value in figures.items() if value is not None),
    ]
    name = f"{run.name}: output {check.name}"
    return _Test("output", name, "passed" if check.passed else "failure", lines)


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
    code = failure.exit_code
    outcome: _Outcome = "error" if code > 1 else "failure" if code == 1 else "skipped"
    return _Test("run", failure.name, outcome, [failure.message])
