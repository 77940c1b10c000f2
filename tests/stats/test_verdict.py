"""The error rates of verdicts, on recordings from real GPUs and on simulated noise."""

import itertools
import json
import statistics
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtbench.compare.comparison import PairToJudge, compare_cases
from trtbench.compare.pairing import Pair
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.result import Process, Result, Run, Summary
from trtbench.stats import student, verdict

RECORDED = json.loads((Path(__file__).parent / "recordings" / "processes.json").read_text())
SLOWDOWN = "chain100 vs chain101"
UNCHANGED = [name for name in RECORDED["pairs"] if name != SLOWDOWN]


def run(*medians):
    processes = [Process(metrics={"gpu_ms": Summary(median=float(median))}) for median in medians]
    whole = {"gpu_ms": Summary(median=float(statistics.median(medians)))}
    return Run(name="net", metrics=whole, processes=processes)


def judged(*pairs, **settings):
    cases = [PairToJudge(pair, CompareSettings(**settings)) for pair in pairs]
    return compare_cases(cases, Result(runs=[]))


def live(rounds, name="net"):
    base, new = zip(*rounds, strict=True)
    return Pair(name, [run(*base)], [run(*new)], live=True)


def stored(base, new):
    return Pair("net", list(map(run, base)), list(map(run, new)))


def test_the_true_slowdown_of_one_percent_is_found():
    (row,) = judged(live(RECORDED["pairs"][SLOWDOWN]), threshold=0).comparisons
    assert (row.verdict, row.count) == ("regressed", 16)
    assert row.interval[0] < 1.01 < row.interval[1]


@pytest.mark.parametrize("name", UNCHANGED)
def test_an_engine_against_itself_is_the_same(name):
    rng = np.random.default_rng(0)
    pairs = np.array(RECORDED["pairs"][name])
    rows = [judged(live(rng.permutation(pairs)[:10])).comparisons[0] for _ in range(200)]
    assert {row.verdict for row in rows} == {"same"}


@pytest.mark.parametrize("name", UNCHANGED)
def test_intervals_cover_under_recorded_noise(name):
    """Swapping sides at random makes the true change zero, and keeps the noise as it was."""
    rng = np.random.default_rng(0)
    pairs = np.array(RECORDED["pairs"][name])
    draws = (rng.permuted(rng.choice(pairs, 10), axis=1).T for _ in range(2000))
    intervals = [verdict.paired(base, new, 0.95).interval for base, new in draws]
    assert np.mean([low <= 1 <= high for low, high in intervals]) > 0.935


@pytest.mark.parametrize("rounds", [2, 5, 10, 30])
def test_paired_intervals_cover_under_drift(rounds):
    rng = np.random.default_rng(rounds)
    covered = []
    for _ in range(3000):
        drift = rng.lognormal(0, 0.05, rounds)
        base, new = drift * rng.lognormal(0, 0.004, (2, rounds))
        low, high = verdict.paired(base, 1.02 * new, 0.95).interval
        covered.append(low <= 1.02 <= high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.013)


@pytest.mark.parametrize("past, fresh", [(4, 1), (20, 1), (3, 3)])
def test_intervals_between_jobs_cover(past, fresh):
    rng = np.random.default_rng(past)
    covered = []
    for _ in range(2000):
        pair = stored(rng.lognormal(0, 0.01, past), 1.05 * rng.lognormal(0, 0.01, fresh))
        (row,) = judged(pair).comparisons
        covered.append(row.interval[0] <= 1.05 <= row.interval[1])
    assert row.evidence == "jobs"
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)


def test_many_rows_at_the_threshold_raise_no_more_false_alarms_than_one():
    rng = np.random.default_rng(0)

    def job():
        cases = rng.lognormal(0, 0.004, (12, 5, 2)) * [1, 1.02]
        return judged(*(live(rounds, str(i)) for i, rounds in enumerate(cases))).exit_code

    assert np.mean([job() for _ in range(400)]) < 0.05


def test_between_single_results_ten_percent_fails_and_another_card_does_not():
    first, second = RECORDED["cards"].values()
    for model in first.keys() & second.keys():
        for on_first, on_second in itertools.product(first[model][:8], second[model][:8]):
            for base, new in ((on_first, on_second), (on_second, on_first)):
                assert judged(stored([base], [new])).exit_code == 0
                assert judged(stored([base], [1.1 * new])).exit_code == 1
    result = judged(stored([1], [1.016]))
    assert result.comparisons[0].verdict == "inconclusive"
    assert "1.7% is assumed" in result.warnings[0].message
    assert judged(stored([1], [1.016]), fail_on="inconclusive").exit_code == 1


@pytest.mark.parametrize(
    "interval, expected",
    [
        ((1.021, 1.2), "regressed"),
        ((1.019, 1.2), "inconclusive"),
        ((0.9804, 1.02), "same"),
        ((0.9, 1.0), "inconclusive"),
        ((0.9, 0.979), "improved"),
    ],
)
def test_the_whole_interval_decides(interval, expected):
    assert verdict.judge(interval, 0.02) == expected
    flipped = {"regressed": "improved", "improved": "regressed"}.get(expected, expected)
    assert verdict.judge(interval, 0.02, higher_is_better=True) == flipped


def test_the_advised_rounds_would_settle_it():
    rounds = [(1, 1.03 * noise) for noise in (0.985, 1.015, 0.99, 1.01)]
    (row,) = judged(live(rounds)).comparisons
    count = int(row.advice.split()[2])
    assert row.verdict == "inconclusive"
    assert judged(live((rounds * count)[:count])).comparisons[0].verdict == "regressed"


@given(st.floats(0.5, 0.9999), st.integers(1, 300))
def test_student_s_t_agrees_with_scipy(confidence, degrees):
    expected = pytest.importorskip("scipy.stats").t.ppf((1 + confidence) / 2, degrees)
    assert student.critical(confidence, degrees) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("jobs, noise", [(4, 0.005), (4, 0.02), (12, 0.05)])
def test_looking_for_steps_in_a_history_keeps_false_alarms_rare(jobs, noise):
    figures = np.random.default_rng(jobs).lognormal(0, noise, (1500, jobs + 1))
    rows = [judged(stored(history[1:], history[:1])).comparisons[0] for history in figures]
    assert np.mean([row.interval[0] <= 1 <= row.interval[1] for row in rows]) > 0.93


def test_an_interval_whose_lower_bound_is_stored_as_0_is_still_said():
    result = judged(live([(1, 0.05), (1, 0.9)]))
    assert result.comparisons[0].interval[0] == 0
    assert "or more)" in result.conclusion
