"""Rounding noise passes, and a fault does not, however small a part of the output it is in."""

import numpy as np
import pytest

from trtbench.accuracy.rounding import allowance, fault

RNG = np.random.default_rng(0)
DEEP = allowance(100)


def noisy(expected, share):
    return expected + RNG.normal(size=expected.shape) * share * np.abs(expected).mean()


def test_a_deeper_model_may_be_further_off_and_a_margin_halves_that():
    expected = RNG.normal(size=(64, 256))
    actual = noisy(expected, 0.04)
    assert fault(actual, expected, DEEP) is None
    assert "off by up to" in fault(actual, expected, allowance(4))
    assert "off by up to" in fault(actual, expected, DEEP, with_margin=True)
    assert allowance(10**6) == 0.05


def test_one_wrong_row_in_thousands_fails():
    expected = RNG.normal(size=(4096, 32))
    actual = noisy(expected, 0.001)
    actual[77] *= 0.4
    assert "index 77 of axis 0" in fault(actual, expected, DEEP)


def test_coordinates_do_not_hide_the_scores_beside_them():
    expected = RNG.random((300, 6)) * [640, 640, 640, 640, 1, 80]
    actual = expected * [1, 1, 1, 1, 0.5, 1]
    assert "index 4 of axis 1" in fault(actual, expected, DEEP)


@pytest.mark.parametrize("mask", [-1e4, -3e38])
def test_a_mask_s_values_do_not_hide_the_others(mask):
    expected = np.where(np.arange(64) < 8, RNG.normal(size=64), mask)
    assert fault(np.maximum(expected, -65504), expected, DEEP) is None
    assert fault(np.where(expected == mask, mask, 0), expected, DEEP)


def test_nan_is_a_fault_only_where_the_original_has_none():
    expected = np.array([np.nan, -np.inf, 1.0])
    assert fault(np.array([5, -np.inf, 1.0]), expected, DEEP) is None
    assert "1 of 3 values are NaN" in fault(np.array([5, -np.inf, np.nan]), expected, DEEP)
    assert "1 of 3 values are NaN" in fault(np.array([5, 0, 1.0]), expected, DEEP)


def test_a_lone_score_near_zero_passes_unless_it_has_vanished():
    assert fault(np.array([0.022]), np.array([0.02]), DEEP) is None
    assert fault(np.array([0.0]), np.array([1e-6]), DEEP)


def test_integers_and_shapes_must_be_equal():
    assert fault(np.array([5000]), np.array([5001]), DEEP) == "1 of 1 values differ"
    assert fault(np.ones(2), np.ones(3), DEEP) == "its shape is 2, not 3"
