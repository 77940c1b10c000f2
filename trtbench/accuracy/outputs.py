"""A model's outputs against their reference."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from trtbench.files.dtypes import Array
from trtbench.spec.check_settings import Tolerance
from trtbench.spec.result import Fingerprint, OutputCheck
from trtbench.spec.warnings import Warn
from trtbench.stats.summary import rounded
from trtbench.units import format_shape, listed

Arrays = Mapping[str, Array]

_SHARE_OF_PEAK = 0.04  # FP16 moves a trained ResNet-50's softmax by up to 3% of its peak
_FEWEST_FOR_A_PEAK = 16


def warn_of_non_finite(
    outputs: Mapping[str, Fingerprint], inputs_are_random: bool, warn: Warn
) -> None:
    bad = [name for name, output in outputs.items() if output.nan or output.infinite]
    cause = "If the engine is FP16, a value may overflow: `trtbench build --input` prevents that."
    if inputs_are_random:
        cause = "Random inputs can cause that: give real ones with --input."
    if bad:
        warn("non-finite-outputs", f"NaN or infinity is in {listed(bad)}. {cause}")


def check(
    outputs: Arrays, reference: Arrays, tolerance: Tolerance, by_sample: bool = False
) -> list[OutputCheck]:
    """One check for each reference. With no name in common, as many of each pair off in order.

    Arrays that are `by_sample` are named SAMPLE/OUTPUT, and each output then has one check.
    """
    if len(outputs) == len(reference) and not outputs.keys() & reference.keys():
        reference = dict(zip(outputs, reference.values(), strict=True))
    checks = [
        _check(name, outputs[name], expected, tolerance)
        if name in outputs
        else OutputCheck(name=name, passed=False, problem="the output is missing")
        for name, expected in reference.items()
    ]
    if not by_sample:
        return checks
    groups: defaultdict[str, list[OutputCheck]] = defaultdict(list)
    for each in checks:
        groups[each.name.partition("/")[2]].append(each)
    return [_over_samples(name, own, outputs, reference) for name, own in groups.items()]


def _over_samples(
    name: str, checks: list[OutputCheck], outputs: Arrays, reference: Arrays
) -> OutputCheck:
    def gravity(each: OutputCheck) -> tuple[bool, float]:
        return not each.passed, math.inf if each.max_abs_error is None else each.max_abs_error

    worst, failed = max(checks, key=gravity), sum(not each.passed for each in checks)
    pairs = [(outputs.get(each.name), reference[each.name]) for each in checks]
    agreement = None
    if all(a is not None and a.shape == b.shape and _are_scores(name, b) for a, b in pairs):
        same = [np.ravel(np.asarray(a).argmax(-1) == b.argmax(-1)) for a, b in pairs]
        agreement = round(float(np.concatenate(same).mean()), 6)
    return dataclasses.replace(
        worst,
        name=name,
        problem=worst.problem and f"{worst.problem}; {failed:,} of {len(checks):,} samples fail",
        samples=len(checks),
        worst_sample=worst.name.partition("/")[0],
        top1_agreement=agreement,
    )


def _are_scores(name: str, array: Array) -> bool:
    """A row for each item, with a score for each class."""
    if array.dtype.kind != "f" or not array.size or array.shape[-1:] < (2,):
        return False
    if re.search(r"logit|score|prob|softmax", name, re.IGNORECASE):
        return True
    return array.ndim <= 2 and not re.search(r"embed|hidden|feat|box|pool|state", name, re.I)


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
        size = np.abs(theirs).reshape(expected.shape if finite.all() else -1)
        wrong = np.count_nonzero(
            error > _allowed(size, error.reshape(size.shape), tolerance).ravel()
        )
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
    has_figures = not unmatched and finite.any()
    return OutputCheck(
        name=name,
        passed=why is None,
        max_abs_error=rounded(largest) if has_figures and math.isfinite(largest) else None,
        cosine=cosine if has_figures else None,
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
    # In an output of large values, those near zero have the rounding error of the rest. That must
    # not let coordinates or masks excuse the scores beside them.
    rounding = np.minimum(_low_end(size[error > 0]), tolerance.rtol * _local_peaks(size))
    return allowed.clip(min=rounding)


def _low_end(sizes: Array) -> float:
    """A tenth of the first decile, or less if values crowd near zero, as another kind would."""
    smallest = np.sort(sizes)[: (sizes.size - 1) // 10 + 1]
    percentiles = smallest / np.arange(1, smallest.size + 1) * sizes.size / 100
    # Each estimates the first percentile of an even spread. The first few are mostly chance.
    return float(min(0.1 * smallest[-1], 2 * percentiles[min(9, sizes.size // 100) :].min()))


def _local_peaks(size: Array) -> Array:
    """For each value, the least of the peaks of its row, column, channel and so on."""
    peaks: Array = np.asarray(size.max())
    for axis, length in enumerate(size.shape):
        if size.size // length >= _FEWEST_FOR_A_PEAK:
            others = tuple(other for other in range(size.ndim) if other != axis)
            peaks = np.minimum(peaks, size.max(axis=others, keepdims=True))
    return peaks


def _cosine(first: Array, second: Array) -> float:
    """Two tensors of zeros are alike, and one alone is like nothing."""
    scales = np.abs(first).max(initial=0), np.abs(second).max(initial=0)
    if not all(scales):
        return float(not any(scales))
    first, second = first / scales[0], second / scales[1]
    return round(float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second))), 9)
