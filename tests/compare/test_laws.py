"""The gate's laws, as docs/comparing.md states them, on simulated results."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests import results
from tests.stats.test_verdict import judged, live, stored
from trtbench import CompareSettings, InputError
from trtbench.compare.comparison import PairToJudge, compare_cases
from trtbench.compare.pairing import Pair
from trtbench.report.formats import registry
from trtbench.spec.result import Method, Result
from trtbench.spec.warnings import Notice

many = settings(max_examples=400)
TIMES = st.one_of(st.floats(0.98, 1.02), st.floats(0.8, 1.3), st.floats(0.2, 5))
FACTORS = st.one_of(st.floats(1, 1.05), st.floats(1, 30))
SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "threshold": st.sampled_from([0, 0.02, 0.1]),
        "fail_on": st.sampled_from(["regressed", "inconclusive", "never"]),
        "gate": st.sampled_from([("gpu",), ("throughput",), ("gpu", "latency", "p99", "memory")]),
    },
)


@st.composite
def jobs(draw, name="net"):
    run = results.run(name, draw(TIMES))
    latency = results.summary(run.median("latency_ms") * draw(st.sampled_from([1, 1, 1.08, 3])))
    warnings = draw(st.sampled_from([[], [], [], [Notice(code="shared-gpu")]]))
    return replace(run, metrics=run.metrics | {"latency_ms": latency}, warnings=warnings)


def slowed(run, factor, keys=("gpu_ms", "latency_ms")):
    metrics = run.metrics | {key: results.summary(run.median(key) * factor) for key in keys}
    return replace(run, metrics=metrics, throughput_per_s=run.throughput_per_s / factor)


def passes(base, new, **rules):
    try:
        return not judged(Pair("net", base, new), **rules).exit_code
    except InputError:
        return False


@many
@given(st.lists(jobs(), min_size=1, max_size=9), jobs(), FACTORS, st.booleans(), st.booleans())
def test_a_worse_job_never_turns_a_failure_into_a_pass(past, new, factor, whole, on_cpu):
    if on_cpu:
        *past, new = (replace(run, method=Method(provider="cpu")) for run in (*past, new))
    worse = slowed(new, factor) if whole else slowed(new, factor, ["latency_ms"])
    assert passes(past, [new]) or not passes(past, [worse])


@many
@given(st.lists(TIMES, min_size=1, max_size=8), st.lists(TIMES, min_size=2, max_size=4), FACTORS)
def test_nor_does_one_worse_job_among_several(past, new, factor):
    new = [1.5 * time for time in new]
    assume(judged(stored(past, new), threshold=0.04).exit_code)  # past the assumed noise
    assert judged(stored(past, [new[0] * factor, *new[1:]])).exit_code


@many
@given(st.integers(0, 999), st.integers(6, 20), st.floats(1.02, 1.2), st.lists(FACTORS, max_size=6))
def test_nor_do_some_worse_rounds(seed, count, change, factors):
    base, new = np.random.default_rng(seed).lognormal(0, 0.01, (2, count)) * [[1], [change]]
    assume(judged(live(zip(base, new, strict=True))).exit_code)
    new[: len(factors)] *= factors
    assert judged(live(zip(base, new, strict=True))).exit_code


@pytest.mark.parametrize("rounds", [2, 3, 6, 10, 20])
def test_capping_the_worst_rounds_keeps_false_alarms_rare(rounds):
    """The worst case: the true change is exactly the threshold, in noise that is far wider."""
    noise = np.random.default_rng(rounds).lognormal(0, 0.01, (1500, rounds, 2))
    assert np.mean([judged(live(each), threshold=0).exit_code for each in noise]) <= 0.05


@many
@given(st.lists(jobs(), min_size=2, max_size=9), jobs(), st.floats(1, 6))
def test_what_fails_against_every_past_job_fails_against_the_history(past, new, factor):
    new = [slowed(new, factor)]
    assert any(passes([job], new) for job in past) or not passes(past, new)


def test_a_job_on_a_shared_gpu_is_no_excuse_for_being_as_slow():
    def job(time, wait, warnings=()):
        run = slowed(results.run("net", time), wait, ["latency_ms"])
        return replace(run, warnings=list(warnings))

    past = [job(1.0, 3, [Notice(code="shared-gpu")]), job(1.008, 1.08), job(2.4, 1.08)]
    assert judged(Pair("net", past, [job(0.991, 3)])).exit_code == 1


@pytest.mark.parametrize("threshold", [0.01, 0.02, 0.04])
def test_a_stricter_threshold_does_not_keep_a_spike_in_the_base(threshold):
    past = [0.984, 0.984, 0.984, 0.875, 0.953, 2.0]
    assert judged(stored(past, [1.5, 1.5]), threshold=threshold).exit_code == 1


def suite_of(cases):
    pairs = [
        PairToJudge(Pair(name, past, [new]), CompareSettings(**rules)) for name, (past, new, rules) in cases.items()
    ]
    return compare_cases(pairs, Result(runs=[], is_suite=True), keep_going=True)


CASES = st.tuples(st.lists(jobs(), min_size=1, max_size=6), jobs(), SETTINGS)


@given(CASES, CASES, SETTINGS)
def test_order_and_another_case_s_settings_change_no_outcome(ours, theirs, other_rules):
    def outcome(result):
        return [x for x in (*result.comparisons, *result.failures) if x.name == "ours"]

    first = suite_of({"ours": ours, "theirs": theirs})
    assert outcome(first) == outcome(suite_of({"theirs": (*theirs[:2], other_rules), "ours": ours}))


@many
@given(st.lists(jobs(), min_size=1, max_size=6), jobs(), st.integers(1, 4))
def test_a_failed_job_fails_again_even_if_its_result_joins_the_history(past, new, tries):
    new = slowed(new, 2)
    assume(not passes(past, [new], force=True))
    history = list(past)
    for _ in range(tries):
        result = judged(Pair("net", history, [new]), force=True)
        assert result.exit_code == 1
        history += result.runs


@given(st.lists(CASES, min_size=1, max_size=3))
def test_the_conclusion_the_first_line_and_the_exit_code_agree(cases):
    result = suite_of(dict(zip("abc", cases, strict=False)))
    first_line = registry.render(result, "markdown").partition("\n")[0]
    verdicts = {row.verdict for row in result.comparisons if row.gated}
    word = first_line.rpartition(": ")[2]
    assert (word in ("failed", "error")) == bool(result.exit_code)
    assert word.startswith("passed") == (not result.exit_code and verdicts <= {"same", "improved"})
    says_worse = "nothing regressed" not in result.conclusion and "regressed:" in result.conclusion
    if len(cases) > 1:
        assert says_worse == ("regressed" in verdicts)
    junit = ElementTree.fromstring(registry.render(result, "junit"))
    assert (junit.get("failures") != "0" or junit.get("errors") != "0") == bool(result.exit_code)
