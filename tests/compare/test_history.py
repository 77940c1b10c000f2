"""A new job against past ones that spike, step and creep."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from tests.stats.test_verdict import judged, stored
from trtbench.spec.result import Engine


def verdict(past, new):
    return judged(stored(past, [new])).comparisons[0].verdict


def warned(past, new):
    return {notice.code: notice.message for notice in judged(stored(past, [new])).warnings}


@pytest.mark.parametrize(
    "past, new, expected",
    [
        ([1, 1, 2, 1], 2, "regressed"),
        ([1, 1, 1.2, 1], 1.3, "regressed"),
        ([1.004, 0.997, 1.2, 1.001], 1.1, "regressed"),
        ([1, 1.02, 1.2, 0.99], 1.3, "regressed"),
        ([1, 1.015, 1.2, 0.99], 1.2, "regressed"),
        ([1, 1.016, 1.15, 1], 1.15, "regressed"),
        ([1, 1.02, 0.99, 1.2], 1.25, "regressed"),
        ([1, 1, 1.04, 1], 1.06, "regressed"),
        ([2, 1, 1, 1], 2, "regressed"),
        ([1, 2, 1], 2, "regressed"),
        ([1, 1, 2, 1, 2], 2, "regressed"),
        ([1, 1, 2, 1], 1, "same"),
        ([1, 1, 1, 1, 2], 2, "regressed"),
        ([1, 1, 1, 1, 2], 1, "same"),
        ([1, 1, 1, 1, 0.5], 1, "same"),
        ([1, 1, 1, 1, 2, 3], 3, "regressed"),
        ([1, 1, 1, 2, 2], 2, "same"),
        ([1, 1, 1, 0.5, 0.5], 1, "regressed"),
        ([1, 1, 1, 0.5, 0.5, 3, 0.5], 0.6, "regressed"),
        ([1, 2], 2, "inconclusive"),
    ],
)
def test_a_level_rules_until_two_jobs_agree_on_another(past, new, expected):
    assert verdict(past, new) == expected


@pytest.mark.parametrize(
    "last, engines, expected",
    [(0.5, "aaaaba", "regressed"), (0.5, "abcdef", "regressed"), (0.5, "aaaaab", "same"),
     (0.5, "aaaabb", "same"), (2, "aaaaba", "same")],
)  # fmt: skip
def test_a_gain_that_came_with_a_new_engine_is_kept_at_once(last, engines, expected):
    pair = stored([1, 1, 1, 1, last], [1])
    both = zip([*pair.base, *pair.new], engines, strict=True)
    *base, new = (replace(run, engine=Engine(sha256=name)) for run, name in both)
    assert judged(replace(pair, base=base, new=[new])).comparisons[0].verdict == expected


def test_what_is_left_out_is_named():
    assert "leaves them out: 2.000 ms." in warned([1, 1, 2, 1], 1)["history-outlier"]
    assert "The newest is among them" in warned([1, 1, 1, 1, 2], 1)["history-outlier"]
    assert warned([1, 1.01, 1, 0.99], 1) == {}


def test_a_creep_fails_from_its_start_and_an_improvement_hides_no_step():
    up = 1.005 ** np.arange(21)
    assert verdict(up[:-1], up[-1]) == "regressed"
    assert verdict(up[:-1], up[0]) == "same"
    assert "crept by +9.9%" in warned(up[:-1], up[-1])["history-creep"]
    assert "To accept it" in warned(up[:-1], up[-1])["history-creep"]
    down = up[::-1]
    assert verdict(down, 1.04 * down[-1]) == "regressed"
    assert "history-creep" not in warned(down, down[-1])


@pytest.mark.parametrize("steady", [0, 5, 40])
@pytest.mark.parametrize(
    "step, repeats, threshold, most",
    [(0.015, 1, 0.02, 0.1), (0.005, 1, 0.02, 0.07), (0.04, 2, 0.05, 0.22), (0.03, 5, 0.05, 0.2)],
)
def test_small_steps_cannot_add_up(steady, step, repeats, threshold, most):
    """Each job that passes joins the history."""
    rng = np.random.default_rng(steady)
    for _ in range(20):
        past = [*rng.lognormal(0, 0.003, 1 + steady)]
        for job in range(1000):
            true = (1 + step) ** (1 + job // repeats)
            new = true * rng.lognormal(0, 0.003)
            if judged(stored(past, [new]), threshold=threshold).exit_code:
                break
            past.append(new)
        assert true < 1 + most


def histories(kind, jobs, noise, count=600):
    """Each is its past jobs and then one more, in which nothing has changed."""
    rng = np.random.default_rng(jobs)
    figures = rng.lognormal(0, noise, (count, jobs + 1))
    for each in figures:
        if kind == "outliers":
            places = rng.choice(range(rng.integers(2), jobs, 2), 1 + jobs // 10, replace=False)
            each[places] *= rng.choice([0.5, 0.8, 1.2, 2], len(places))
        elif kind == "step":
            each[rng.integers(2, jobs - 1) :] *= rng.choice([0.7, 0.9, 1.1, 1.5])
        elif kind == "drift":
            each *= 0.995 ** np.arange(jobs + 1)
    return figures


@functools.cache
def intervals(kind, jobs, noise):
    each = (judged(stored(one[:-1], one[-1:])) for one in histories(kind, jobs, noise))
    return [(found.comparisons[0].interval, found.warnings) for found in each]


def false_alarms(kind, jobs, noise):
    return np.mean([low > 1.02 for (low, _), _ in intervals(kind, jobs, noise)])


@pytest.mark.parametrize("kind", ["steady", "outliers", "step", "drift"])
@pytest.mark.parametrize("jobs", [4, 8, 20])
def test_false_alarms_and_misses(kind, jobs):
    assert false_alarms(kind, jobs, 0.005) <= 0.01
    misses = [verdict(one[:-1], 1.1 * one[-1]) != "regressed" for one in histories(kind, jobs, 0.005)]
    assert np.mean(misses) <= (0.1 if jobs == 4 else 0.01)


@pytest.mark.parametrize("kind", ["steady", "outliers", "step", "drift"])
@pytest.mark.parametrize("jobs", [4, 8, 20])
def test_false_alarms_stay_rare_on_a_noisy_machine(kind, jobs):
    """The laws fail a job that is 3.7% slower than each past one. Among a few, that is not rare."""
    assert false_alarms(kind, jobs, 0.05 if jobs == 20 else 0.03) <= 0.05
    if (kind, jobs) == ("steady", 4):
        by_law = [one[-1] > 1.02 * 1.017 * max(one[:-1]) for one in histories(kind, jobs, 0.05)]
        assert 0.05 < np.mean(by_law) <= false_alarms(kind, jobs, 0.05) <= 0.07


@pytest.mark.parametrize("kind", ["steady", "outliers", "step", "drift"])
@pytest.mark.parametrize("jobs", [4, 8])
def test_a_slowdown_that_is_missed_is_never_called_the_same(kind, jobs):
    assert min(1.1 * high for (_, high), _ in intervals(kind, jobs, 0.015)) > 1.02


@pytest.mark.parametrize("kind", ["steady", "drift"])
def test_a_creep_is_seldom_reported_where_nothing_got_worse(kind):
    seen = [any(n.code == "history-creep" for n in own) for _, own in intervals(kind, 20, 0.005)]
    assert np.mean(seen) <= 0.01
