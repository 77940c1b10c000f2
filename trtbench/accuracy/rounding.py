"""Telling the rounding noise of FP16 from a fault.

A deep network amplifies rounding, and most of all at a few positions, so that single values of a
healthy engine can be far off. What is judged is therefore the error of the whole output, and of
each of its rows and channels.
"""

import math

import numpy as np

from trtbench.files.dtypes import Array
from trtbench.spec.check_settings import Tolerance
from trtbench.units import format_shape

from . import outputs

_PER_PRODUCT = 0.004  # the allowance for one product; those of several add up as noise does
_MOST = 0.05
_FOR_PROBABILITIES = 0.03  # their relative error is the absolute error of their scores
_LOCAL = 10  # how many times the whole output's allowance a row, a channel or a value has
_FEWEST = 16  # values that make a reliable scale


def allowance(products: int, is_probability: bool = False) -> float:
    """The share of an output's size that its error may be, in a model of this many products."""
    share = min(_PER_PRODUCT * math.sqrt(max(products, 1)), _MOST)
    return max(share, _FOR_PROBABILITIES) if is_probability else share


def fault(actual: Array, expected: Array, share: float, with_margin: bool = False) -> str | None:
    """What is wrong with `actual`, if anything. Where `expected` is NaN, any value will do.

    To pass `with_margin`, it must be within half of its allowance.
    """
    if actual.shape != expected.shape:
        return f"its shape is {format_shape(actual.shape)}, not {format_shape(expected.shape)}"
    if expected.dtype.kind != "f":
        differing = np.count_nonzero(actual != expected)
        return f"{differing:,} of {actual.size:,} values differ" if differing else None
    if broken := count_broken(actual, expected):
        return f"{broken:,} of {actual.size:,} values are NaN, or infinite on one side"
    judged = np.isfinite(expected) & ~_masked(actual, expected)
    actual = np.where(judged, actual, 0).astype(np.float64)
    expected = np.where(judged, expected, 0).astype(np.float64)
    if rounded := _count_rounded_ids(actual, expected):
        return f"{rounded:,} of {actual.size:,} values are other whole numbers than they should be"
    if with_margin:
        return _beyond_noise(np.abs(actual - expected), expected, share / 2)
    problem = _beyond_noise(np.abs(actual - expected), expected, share)
    if share < _PER_PRODUCT:  # which is stricter than FP16 can be, or than the default tolerance is
        return problem
    if problem and outputs.check({"": actual}, {"": expected}, Tolerance())[0].passed:
        return None
    return problem


def count_broken(actual: Array, expected: Array) -> int:
    """The values that are NaN or infinite where the others are not."""
    finite = np.isfinite(actual) & np.isfinite(expected)
    return int(np.count_nonzero(~finite & ~np.isnan(expected) & (actual != expected)))


def _masked(actual: Array, expected: Array) -> Array:
    """Where both hold a mask's value, which must not set the scale for the other values."""
    least = float(expected.min(initial=0, where=np.isfinite(expected)))
    if least > -1000:
        return np.zeros(expected.shape, bool)
    masked: Array = (expected <= 0.99 * least) & (actual <= 0.98 * max(least, -1e4))
    return masked if np.count_nonzero(masked) > 1 else np.zeros(expected.shape, bool)


def _count_rounded_ids(actual: Array, expected: Array) -> int:
    """How many ids are wrong. Values past what FP16 can count to are ids, if all are whole."""
    large = np.abs(expected) > 2048
    ids = expected[large]
    are_ids = np.abs(ids).max(initial=0) < 1 << 20 and (ids == np.round(ids)).all()
    return int(np.count_nonzero(np.abs(actual[large] - ids) >= 0.5)) if are_ids else 0


def _size(values: Array, axes: tuple[int, ...] | None = None) -> Array:
    """The root of the mean square."""
    size: Array = np.sqrt(np.mean(np.square(values), axes))
    return size


def _beyond_noise(error: Array, expected: Array, share: float) -> str | None:
    if not error.any():
        return None
    scale = float(_size(expected))
    peak = float(np.abs(expected).max())
    problem = f"it is off by up to {error.max():.3g}, where the original's values reach {peak:.3g}"
    if error.size < _FEWEST and error.max() <= min(0.005, 0.2 * scale):
        return None  # a lone score can lie near zero by chance
    if _size(error) > share * scale or error.max() > _LOCAL * share * peak:
        return problem
    for axis, length in enumerate(error.shape):
        if error.size // length < _FEWEST:
            continue
        others = tuple(other for other in range(error.ndim) if other != axis)
        sizes = _size(expected, others)
        # A channel that is nearly off, as behind a ReLU, has the others' rounding error.
        sizes = np.where(np.mean(expected == 0, others) > 0.5, np.maximum(sizes, scale), sizes)
        least = min(share * float(np.median(sizes)), 0.02)
        off = _size(error, others) > np.maximum(_LOCAL * share * sizes, least)
        if off.any():
            return f"{problem}, and is wrong at index {off.argmax()} of axis {axis}"
    return None
