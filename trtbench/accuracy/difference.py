"""One number for how far a tensor is from another."""

import math

import numpy as np

from trtbench.accuracy import rounding
from trtbench.files.dtypes import Array

from .scorer import Arrays


def relative_error(actual: Array, expected: Array) -> float:
    """The size of the error over that of `expected`. It is infinite for NaN or another shape."""
    if actual.shape != expected.shape:
        return math.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    if rounding.count_broken(actual, expected):
        return math.inf
    finite = np.isfinite(expected)
    error = float(np.linalg.norm(actual[finite] - expected[finite]))
    size = float(np.linalg.norm(expected[finite]))
    return error / size if size else float(error > 0)


def largest_error(actual: Arrays, expected: Arrays) -> float:
    errors = (relative_error(actual[name], array) for name, array in expected.items())
    return max(errors, default=0.0)


def disagreement(first: Array, other: Array) -> str | None:
    """How two launches of one engine differ, if by more than the order of a sum can explain."""
    share = rounding.allowance(1)
    return rounding.fault(other, first, share) or rounding.fault(first, other, share)
