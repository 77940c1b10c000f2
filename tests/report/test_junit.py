from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import results
from trtbench.report.formats.junit import render
from trtbench.spec.result import Failure, OutputCheck, Result, Run, Sweep


def parsed(result):
    return ElementTree.fromstring(render(result).encode("ascii"))


def cases(result):
    """By name: the outcome and its text."""
    by_name = {}
    for case in parsed(result).iter("testcase"):
        assert case.get("name") not in by_name
        child = case.find("*")
        passed = child is None or child.tag == "system-out"
        by_name[case.get("name")] = ("passed" if passed else child.tag, case.findtext("*"))
    return by_name


def check_totals(result):
    root = parsed(result)
    outcomes = [outcome for outcome, _ in cases(result).values()]
    for element in (root, root.find("testsuite")):
        assert element.get("tests") == str(len(outcomes))
        assert element.get("failures") == str(outcomes.count("failure"))
        assert element.get("errors") == str(outcomes.count("error"))
    assert root.find("testsuite").get("skipped") == str(outcomes.count("skipped"))
    assert ("failure" in outcomes or "error" in outcomes) == (result.exit_code != 0)


@pytest.mark.parametrize("example", results.EXAMPLES)
def test_totals(example):
    check_totals(example())


def test_a_plain_run_passes_with_its_figures():
    outcome, text = cases(results.plain())["resnet18"]
    assert outcome == "passed"
    assert {"gpu_ms median: 2.000 ms", "throughput: 400.0/s"} <= set(text.splitlines())


def test_comparisons():
    assert cases(results.comparison()) == {
        "resnet18: gpu_ms median": (
            "failure",
            "regressed: gpu_ms median went from 2.000 ms to 2.200 ms (+10.00%).\n"
            "The 95% interval is +8.00% to +12.00%, and the threshold is 2%.",
        ),
        "bert: gpu_ms median": (
            "skipped",
            "inconclusive: gpu_ms median went from 2.000 ms to 2.020 ms (+1.00%). Run more rounds."
            "\nThe 95% interval is -3.00% to +5.00%, and the threshold is 2%.",
        ),
    }


def test_a_suite():
    by_name = cases(results.suite())
    assert {name: outcome for name, (outcome, _) in by_name.items()} == {
        "good: limit on gpu_ms p99": "passed",
        "good: output y": "passed",
        "slow: limit on throughput_per_s": "failure",
        "wrong: output y": "failure",
        "gone": "failure",
        "huge": "error",
    }
    assert by_name["slow: limit on throughput_per_s"][1].endswith("must be at least 500.0/s.")
    assert by_name["good: limit on gpu_ms p99"][1].endswith("must be at most 3.000 ms.")
    assert parsed(results.suite()).find(".//error").get("message") == "Out of memory."


def test_a_sweep_fails_only_when_no_run_keeps_the_limits():
    result = results.sweep()
    assert [outcome for outcome, _ in cases(result).values()] == ["passed", "passed", "skipped"]
    result = replace(result, sweeps=[replace(result.sweeps[0], best=None)], runs=result.runs[2:])
    assert [outcome for outcome, _ in cases(result).values()] == ["failure"]


def test_a_repeated_name_cannot_hide_a_failure():
    runs = [Run(name="a", limits=[results.p99_limit(value)]) for value in (1.0, None)]
    assert cases(Result(runs=runs))["a: limit on gpu_ms p99 #2"] == (
        "error",
        "gpu_ms p99 was not measured; it must be at most 3.000 ms.",
    )


def test_hostile_names_stay_text():
    names = cases(results.hostile_comparison()).keys()
    assert {"<script>alert(1)</script>", "\\x00\\x1b[31m\\t\\r\\n\\uffff", "lone\\udc80"} <= names
    assert "模型 é" in names


def test_text_cannot_ask_for_an_attachment():
    assert "[[ATTACHMENT|" not in render(Result(runs=[], conclusion="[[ATTACHMENT|file]]"))


NAMES = st.sampled_from("ab")
RUNS = st.builds(
    Run,
    name=NAMES,
    limits=st.lists(st.sampled_from([1.0, 9.0, None]).map(results.p99_limit), max_size=2),
    output_checks=st.lists(st.builds(OutputCheck, name=st.text(max_size=4)), max_size=1),
)
ROWS = st.builds(
    results.row,
    NAMES,
    verdict=st.sampled_from(["regressed", "same", "inconclusive"]),
    gated=st.booleans(),
    failed=st.booleans(),
)
SWEEPS = st.builds(Sweep, name=NAMES, runs=st.lists(NAMES), best=st.none() | NAMES)


@settings(max_examples=300)
@given(
    st.builds(
        Result,
        runs=st.lists(RUNS, max_size=2),
        comparisons=st.lists(ROWS, max_size=1),
        sweeps=st.lists(SWEEPS, max_size=1),
        failures=st.lists(st.builds(Failure, name=NAMES, exit_code=st.integers(0, 3)), max_size=1),
    )
)
def test_it_fails_exactly_when_the_command_does(result):
    check_totals(result)
