"""A new job against past ones that spike, step and creep."""

import functools

import numpy as np
import pytest

from tests.analysis.test_verdict import judged, stored
from trtbench import CompareSettings
from trtbench.analysis.evidence import weigh
from trtbench.spec.metrics import Figure

GPU, SETTINGS = Figure("gpu_ms", "median"), CompareSettings()


def verdict(past, new):
    return judged(stored(past, [new])).comparisons[0].verdict


def warned(past, new):
    return {notice.code: notice.message for notice in judged(stored(past, [new])).warnings}


@pytest.mark.parametrize(
    ("past", "new", "expected"),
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


def test_what_is_left_out_is_named():
    assert "leaves them out: 2.000 ms." in warned([1, 1, 2, 1], 1)["history-outlier"]
    assert "The newest is among them" in warned([1, 1, 1, 1, 2], 1)["history-outlier"]
    assert warned([1, 1.01, 1, 0.99], 1) == {}


def test_a_creep_is_warned_of_and_an_improvement_hides_no_step():
    up = 1.005 ** np.arange(21)
    assert verdict(up[:-1], up[-1]) == "same"
    assert "crept by +9.9% over 20 jobs" in warned(up[:-1], up[-1])["history-creep"]
    assert "history-creep" in warned([1, 1.01, 1.02], 1.03)
    down = up[::-1]
    assert verdict(down, 1.04 * down[-1]) == "regressed"
    assert "history-creep" not in warned(down, down[-1])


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
            each *= rng.choice([0.995, 1.005]) ** np.arange(jobs + 1)
    return figures


@functools.cache
def intervals(kind, jobs, noise):
    each = (
        weigh(stored(one[:-1], one[-1:]), GPU, SETTINGS, 0.95)
        for one in histories(kind, jobs, noise)
    )
    return [(found.estimate.interval, found.notices) for found in each]


def rates(kind, jobs, noise):
    """Of false alarms, and of missed slowdowns of 10%, which move the interval by that factor."""
    lows = np.array([low for (low, _), _ in intervals(kind, jobs, noise)])
    return np.mean(lows > 1.02), np.mean(1.1 * lows <= 1.02)


@pytest.mark.parametrize("kind", ["steady", "outliers", "step", "drift"])
@pytest.mark.parametrize("jobs", [4, 8, 20])
def test_false_alarms_and_misses(kind, jobs):
    alarms, misses = rates(kind, jobs, 0.005)
    assert alarms <= 0.01
    assert misses <= (0.1 if jobs == 4 else 0.01)


@pytest.mark.parametrize("kind", ["steady", "outliers", "step", "drift"])
@pytest.mark.parametrize("jobs", [4, 8, 20])
def test_false_alarms_stay_rare_on_a_noisy_machine(kind, jobs):
    assert rates(kind, jobs, 0.05)[0] <= 0.05


@pytest.mark.parametrize("kind", ["steady", "outliers", "step", "drift"])
@pytest.mark.parametrize("jobs", [4, 8])
def test_a_slowdown_that_is_missed_is_never_called_the_same(kind, jobs):
    assert min(1.1 * high for (_, high), _ in intervals(kind, jobs, 0.015)) > 1.02


@pytest.mark.parametrize(("kind", "least", "most"), [("steady", 0, 0.01), ("drift", 0.45, 0.55)])
def test_how_often_a_creep_is_reported(kind, least, most):
    """Half of the drifts are improvements."""
    seen = [any(n.code == "history-creep" for n in own) for _, own in intervals(kind, 20, 0.005)]
    assert least <= np.mean(seen) <= most
