"""A model's outputs against their reference."""

import math
from collections.abc import Mapping

import numpy as np

from trtbench.analysis.summary import rounded
from trtbench.files.dtypes import Array
from trtbench.spec.check_settings import Tolerance
from trtbench.spec.result import OutputCheck
from trtbench.spec.warnings import Warn
from trtbench.units import format_shape, listed

Arrays = Mapping[str, Array]

_SHARE_OF_PEAK = 0.04  # FP16 moves a trained ResNet-50's softmax by up to 3% of its peak


def warn_of_non_finite(outputs: Arrays, warn: Warn) -> None:
    bad = [name for name, array in outputs.items() if not np.isfinite(array).all()]
    if bad:
        warn(
            "non-finite-outputs",
            f"NaN or infinity is in {listed(bad)}. "
            "Random inputs can cause that: give real ones with --input.",
        )


def check(outputs: Arrays, reference: Arrays, tolerance: Tolerance) -> list[OutputCheck]:
    """One check for each reference. With no name in common, as many of each pair off in order."""
    if len(outputs) == len(reference) and not outputs.keys() & reference.keys():
        reference = dict(zip(outputs, reference.values(), strict=True))
    return [
        _check(name, outputs[name], expected, tolerance)
        if name in outputs
        else OutputCheck(name=name, passed=False, problem="the output is missing")
        for name, expected in reference.items()
    ]


def _check(name: str, found: Array, expected: Array, tolerance: Tolerance) -> OutputCheck:
    if found.shape != expected.shape:
        problem = f"expected {format_shape(expected.shape)}, found {format_shape(found.shape)}"
        return OutputCheck(name=name, passed=False, problem=problem)
    ours, theirs = found.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    finite = np.isfinite(ours) & np.isfinite(theirs)
    # Equal infinities agree, as in a mask. NaN agrees with nothing: it proves nothing.
    unmatched = int(np.count_nonzero(ours[~finite] != theirs[~finite]))
    ours, theirs = ours[finite], theirs[finite]
    error, cosine = np.abs(ours - theirs), _cosine(ours, theirs)
    if found.dtype.kind in "biu" and expected.dtype.kind in "biu":
        wrong, fault = np.count_nonzero(found != expected), "differ"  # an index is right or wrong
    else:
        wrong = np.count_nonzero(error > _allowed(np.abs(theirs), error, tolerance))
        fault = "are outside --atol and --rtol"
        if tolerance.scaled:
            fault = "are outside the tolerance for this output's scale, which --atol overrides"
    least, why = tolerance.min_cosine, None
    if unmatched:
        why = f"{unmatched:,} of {found.size:,} values are NaN, or infinite on one side"
    elif wrong:
        why = f"{wrong:,} of {found.size:,} values {fault}"
    elif least is not None and cosine < least:
        why = f"the cosine similarity is below {least:g}"
    largest = float(error.max(initial=0))
    return OutputCheck(
        name=name,
        passed=why is None,
        max_abs_error=rounded(largest) if math.isfinite(largest) else None,
        cosine=cosine,
        problem=why,
    )


def _allowed(size: Array, error: Array, tolerance: Tolerance) -> Array:
    """How far each value may be from a reference of this `size`."""
    relative: Array = tolerance.rtol * size
    if not tolerance.scaled:
        return tolerance.atol + relative
    peak = float(size.max(initial=0))
    allowed: Array = min(tolerance.atol, _SHARE_OF_PEAK * peak) + relative
    if tolerance.rtol != Tolerance().rtol or not error.any():
        return allowed
    # In an output of large values, those near zero have the rounding error of the rest. Its scale
    # is taken from the low end, or coordinates and masks would excuse the scores beside them.
    low_end = float(np.quantile(size[error > 0], 0.1, method="lower"))
    return allowed.clip(min=min(0.1 * low_end, tolerance.rtol * peak))


def _cosine(first: Array, second: Array) -> float:
    """Two tensors of zeros are alike, and one alone is like nothing."""
    scales = np.abs(first).max(initial=0), np.abs(second).max(initial=0)
    if not all(scales):
        return float(not any(scales))
    first, second = first / scales[0], second / scales[1]
    return round(float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second))), 9)
