"""The default tolerance goes by each output's own scale."""

from dataclasses import replace

import numpy as np
import pytest

from trtbench import RunSettings, Tolerance, codec
from trtbench.accuracy import outputs
from trtbench.spec.declaration import changed, from_paths

RNG = np.random.default_rng(0)
LOGITS, OTHER = RNG.normal(0, 0.3, (2, 1, 1000))
ROUNDING = RNG.normal(0, 1e-3, (1, 1000))
BOXES = np.concatenate([RNG.uniform(0, 640, (4, 500)), RNG.uniform(0, 0.5, (1, 500))])
MASKED = np.where(np.arange(1000) < 950, -1e9, LOGITS)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def passes(actual, expected, **tolerance):
    return outputs.check({"y": actual}, {"y": expected}, Tolerance(**tolerance))[0].passed


@pytest.mark.parametrize(
    "actual, expected",
    [
        (softmax(LOGITS), np.zeros((1, 1000))),
        (softmax(LOGITS), softmax(OTHER)),
        (1e-6 * LOGITS, 1e-6 * OTHER),
        (1.1e-3 * LOGITS, 1e-3 * LOGITS),
        (BOXES * [[1.001], [1.001], [1.001], [1.001], [0]], BOXES),
        (np.where(MASKED < -1, MASKED, OTHER), MASKED),
    ],
    ids=["zeros", "unrelated", "tiny", "scaled", "scores beside boxes", "logits beside a mask"],
)
def test_wrong_outputs_fail_at_any_scale(actual, expected):
    assert not passes(actual, expected)
    assert not passes(expected, actual)


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1, 1e3, 1e6])
def test_rounding_passes_at_any_scale(scale):
    assert passes(scale * (LOGITS + 0.3 * ROUNDING), scale * LOGITS)
    assert passes(scale * softmax(LOGITS + 3 * ROUNDING), scale * softmax(LOGITS))


def test_tolerances_that_are_given_keep_their_meaning():
    assert passes(softmax(LOGITS), softmax(OTHER), atol=0.01)
    assert not passes(softmax(LOGITS), softmax(OTHER), rtol=0.02)
    assert not passes(1e3 * LOGITS + ROUNDING * 300, 1e3 * LOGITS, atol=0.01)
    assert not passes(1e3 * LOGITS + ROUNDING * 300, 1e3 * LOGITS, rtol=0.001)


@pytest.mark.parametrize(
    "tolerance, scaled",
    [
        (Tolerance(), True),
        (Tolerance(atol=0.01), False),
        (replace(Tolerance(), rtol=0.1), True),
        (replace(Tolerance(), atol=0.5), False),
    ],
)
def test_a_given_atol_is_told_from_the_default_through_every_copy(tolerance, scaled):
    settings = RunSettings(tolerance=tolerance)
    assert tolerance.scaled == scaled
    assert codec.decode(RunSettings, codec.encode(settings)) == settings
    assert from_paths(RunSettings, changed(settings)) == settings


@pytest.mark.parametrize("rows, coordinates", [(100, 14), (1, 14), (4, 14), (100, 136)])
def test_a_few_scores_are_not_lost_among_many_coordinates(rows, coordinates):
    expected = np.random.default_rng(1).uniform(20, 640, (rows, coordinates + 1))
    expected[:, -1] = np.linspace(0.9, 0.1, rows)
    actual = expected.astype(np.float16)
    assert passes(actual, expected)
    actual[:, -1] = 0
    assert not passes(actual, expected)
