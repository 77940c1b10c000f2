import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from trtbench.accuracy import outputs
from trtbench.measure.budget import Budget, PassProgress
from trtbench.spec.check_settings import Tolerance
from trtbench.spec.protocol import Schedule
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import Trial
from trtbench.stats import summary
from trtbench.trtexec.write_log import rank_percentile
from trtbench.worker.passes import LATENCY


@given(st.lists(st.floats(1e-4, 1e4), min_size=1, max_size=200))
def test_statistics_are_in_order_and_only_supported_ones_are_given(samples):
    result = summary.summarize(samples)
    figures = [result.min, result.median, result.p90, result.p95, result.p99, result.max]
    present = [figure for figure in figures if figure is not None]
    assert present == sorted(present)
    assert len(present) == 3 + sum(len(samples) >= needed for needed in (10, 20, 100))


def test_a_long_series_is_bounded_and_keeps_its_extremes():
    values = np.random.default_rng(0).lognormal(0, 0.1, 5_000_001)
    values[1_234_567] = 50
    series = summary.Series()
    for block in np.array_split(values, 333):
        series.add(block)
    thin = summary.Series.summary([series])
    exact = summary.summarize(values)
    np.testing.assert_array_equal(series.kept, values[::8])
    assert (thin.count, thin.min, thin.max, thin.mean) == (5_000_001, exact.min, 50, exact.mean)
    assert (thin.p99, thin.cv_percent) == pytest.approx((exact.p99, exact.cv_percent), rel=2e-3)


def test_records_pool_their_samples_in_bounded_room():
    values = np.random.default_rng(0).lognormal(0, 0.1, (2, 300_000))
    pools = []
    for samples in values:
        series = summary.Series()
        series.add(samples)
        pools.append(series.pool())
    pooled = summary.Series.summary([summary.Series.of_pool(pool) for pool in pools])
    exact = summary.summarize(values)
    assert [len(pool.samples) for pool in pools] == [75_000] * 2
    assert (pooled.count, pooled.max, pooled.mean) == (600_000, exact.max, exact.mean)
    assert pooled.p99 == pytest.approx(exact.p99, rel=2e-3)


def test_trtexec_s_percentiles():
    ordered = np.arange(1.0, 101)
    assert [rank_percentile(ordered, p) for p in (0, 50, 99, 100)] == [1, 50, 100, 100]


def spent(pace_s, noise, name="gpu", needs_tail=False, **settings):
    gpu = Schedule(
        name="gpu", doing="", order=1, metrics=("gpu_ms",), share=0.35, fewest=10, precision=0.002, stretch=8
    )
    schedule = gpu if name == "gpu" else LATENCY
    tails = ("latency_ms",) if needs_tail else ()
    trial = Trial(model="", settings=RunSettings(**settings), needs_tail=tails)
    budget = Budget(trial, [gpu, LATENCY])
    progress = PassProgress(pace_s)
    rng = np.random.default_rng(0)
    while count := budget.next_block(schedule, progress, judged=True):
        progress.add(count, count * pace_s, rng.normal(1, noise), 0)
    return progress


def test_measuring_ends_when_the_median_is_known_or_the_bound_is_reached():
    quiet, noisy = spent(1e-4, 1e-4), spent(1e-4, 0.05)
    assert quiet.seconds < 0.16
    assert 0.9 < noisy.seconds < 1


def test_a_slow_model_gets_few_samples_unless_p99_is_judged():
    assert spent(1, 0, "latency").count == 10
    assert spent(1, 0, "latency", needs_tail=True).count == 100


def test_iterations_and_duration_are_both_lower_bounds():
    assert spent(1e-3, 0, iterations=12345).count == 12345
    assert spent(1e-3, 0, iterations=5, duration_s=6).seconds == pytest.approx(3.5, abs=0.11)


@pytest.mark.parametrize(
    "actual, expected, problem",
    [
        ([1.0, -np.inf], [1.005, -np.inf], None),
        ([0.0, 0.0], [0.0, 0.0], None),
        ([], [], None),
        ([1.0, 2.0], [1.0, 2.1], "1 of 2 values are outside"),
        ([np.nan], [np.nan], "NaN"),
        ([np.inf], [1.0], "infinite on one side"),
        ([1000], [1001], "1 of 1 values differ"),
        ([[1.0]], [1.0], "expected 1, found 1x1"),
    ],
)
def test_output_checks(actual, expected, problem):
    (check,) = outputs.check({"y": np.array(actual)}, {"y": np.array(expected)}, Tolerance())
    assert check.passed == (problem is None)
    assert (problem or "") in (check.problem or "")


def test_cosine_catches_what_is_small_but_wrong():
    sides = {"y": np.array([1e-3, 0])}, {"y": np.array([0, 1e-3])}
    (check,) = outputs.check(*sides, Tolerance(min_cosine=0.9))
    assert (check.passed, check.cosine, check.max_abs_error) == (False, 0, 1e-3)


def test_stored_samples_keep_their_order_and_the_slowest():
    values = np.arange(1000.0)
    values[501] = 9999
    assert summary.thinned(values, 4) == [0, 333, 9999, 999]


@given(st.lists(st.floats(1e-3, 1e3), min_size=2, max_size=20))
@example([1.0] * 6 + [1.03] * 4)
def test_a_figure_over_processes_lies_in_its_own_interval(medians):
    figure, (low, high) = summary.over_processes(medians)
    assert low <= figure <= high
