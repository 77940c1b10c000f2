"""The task metrics, on arrays."""

import numpy as np
import pytest

from trtbench import InputError, RunSettings
from trtbench.accuracy.task import judge


def judged(goal, new, reference, **settings):
    """The results for one sample. A lone array is the output `y`."""
    sides = [side if isinstance(side, dict) else {"y": side} for side in (new, reference)]
    return judge(RunSettings(accuracy=[goal], **settings), [("", *sides)])


def one_hot(classes, count=10):
    return np.eye(count, dtype=np.float32)[classes]


def test_top1_has_wilsons_interval_and_the_worst_samples():
    (result,) = judged("top1=0.9", one_hot([0] * 19 + [1]), one_hot([0] * 20))
    assert (result.value, result.passed, result.worst_samples) == (0.95, True, ["[19]"])
    assert result.interval == pytest.approx((0.7639, 0.9911), abs=1e-4)  # Wilson's, for 19 of 20


def test_an_unknown_output_is_refused():
    with pytest.raises(InputError, match="Did you mean 'logits'"):
        judged("top1@logit=0.9", {"logits": one_hot([0])}, {"logits": one_hot([0])})
