"""Launching several times, since an engine with a race is right in some launches."""

import time
from collections.abc import Callable

import numpy as np

from trtbench.accuracy.difference import disagreement, largest_error
from trtbench.files.dtypes import Arrays

LAUNCHES = 32  # in a check
_CHECK_S = 2.0  # after which it makes no more
_VOTES = 15


def least_alike(first: Arrays, launch: Callable[[], Arrays], fewest: int, most: int, end: float) -> Arrays | None:
    """Of some more launches, the one least like the first. After the time `end`, the `fewest` will do."""
    other, farthest = None, 0.0
    for done in range(most):
        if done >= fewest and time.monotonic() > end:
            break
        outputs = launch()
        if not all(np.array_equal(outputs[name], first[name]) for name in first):
            distance = max(largest_error(outputs, first), largest_error(first, outputs))
            if distance > farthest:
                other, farthest = outputs, distance
    return other


def to_judge(launch: Callable[[], Arrays], count: int) -> tuple[Arrays, bool]:
    """The first launch, or an unusual one if they disagree, and whether they do."""
    end = time.monotonic() + _CHECK_S
    first = launch()
    other = least_alike(first, launch, 0, count - 1, end)
    if other is None or _agree(first, other):
        return first, False
    is_usual = 2 * sum(_agree(launch(), other) for _ in range(_VOTES)) > _VOTES
    return first if is_usual else other, True


def _agree(first: Arrays, other: Arrays) -> bool:
    return not any(disagreement(first[name], other[name]) for name in first)
