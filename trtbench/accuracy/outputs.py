"""A model's outputs against their reference."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from trtbench.files.dtypes import Array
from trtbench.spec.check_settings import Tolerance
from trtbench.spec.result import Fingerprint, OutputCheck
from trtbench.spec.warnings import Warn
from trtbench.stats.summary import rounded
from trtbench.units import format_shape, listed

from .scorer import Arrays

_SHARE_OF_PEAK = 0.04  # FP16 moves a trained ResNet-50's softmax by up to 3% of its peak
_FEWEST_FOR_A_PEAK = 16


def warn_of_non_finite(outputs: Mapping[str, Fingerprint], inputs_are_random: bool, warn: Warn) -> None:
    bad = [name for name, output in outputs.items() if output.nan or output.infinite]
    cause = "`trtbench debug` looks for the cause. In FP16, `build --input` prevents overflows."
    if inputs_are_random:
        cause = "Random inputs can cause that: give real ones with --input."
    if bad:
        warn("non-finite-outputs", f"NaN or infinity is in {listed(bad)}. {cause}")


def has_nothing_finite(outputs: Arrays) -> bool:
    return all(array.size and not np.isfinite(array).any() for array in outputs.values())


def paired_by_name(outputs: Arrays, reference: Arrays) -> Arrays:
    """The reference. With no name in common, as many of each pair off in order."""
    if len(outputs) == len(reference) and not outputs.keys() & reference.keys():
        return dict(zip(outputs, reference.values(), strict=True))
    return reference


def check(
    outputs: Arrays, reference: Arrays, tolerance: Tolerance, by_sample: bool = False, by_value: bool = True
) -> list[OutputCheck]:
    """One check for each reference.

    Arrays that are `by_sample` are named SAMPLE/OUTPUT, and each output then has one check.
    Unless it is `by_value`, only the least cosine similarity applies of the tolerance.
    """
    reference = paired_by_name(outputs, reference)
    checks = []
    for name, expected in reference.items():
        if name in outputs:
            checks.append(_check(name, outputs[name], expected, tolerance, by_value))
        else:
            checks.append(OutputCheck(name=name, passed=False, problem="the output is missing"))
    if not by_sample:
        return checks
    by_output: defaultdict[str, list[OutputCheck]] = defaultdict(list)
    for sample in checks:
        by_output[sample.name.partition("/")[2]].append(sample)
    return [_over_samples(name, samples, outputs, reference) for name, samples in by_output.items()]


def _over_samples(name: str, samples: list[OutputCheck], outputs: Arrays, reference: Arrays) -> OutputCheck:
    """One check of an output, from those of its samples. It has the worst one's figures."""

    def gravity(sample: OutputCheck) -> tuple[bool, bool, float]:
        error = math.inf if sample.max_abs_error is None else sample.max_abs_error
        return not sample.passed, not sample.only_tolerance, error

    worst = max(samples, key=gravity)
    failed = sum(not sample.passed for sample in samples)
    return replace(
        worst,
        name=name,
        problem=worst.problem and f"{worst.problem}; {failed:,} of {len(samples):,} samples fail",
        samples=len(samples),
        worst_sample=worst.name.partition("/")[0],
        top1_agreement=_top1_agreement(name, samples, outputs, reference),
    )


def _top1_agreement(name: str, samples: list[OutputCheck], outputs: Arrays, reference: Arrays) -> float | None:
    """The share of rows whose largest score is in the same place, if the output holds scores."""
    agrees = []
    for sample in samples:
        actual, expected = outputs.get(sample.name), reference[sample.name]
        if actual is None or actual.shape != expected.shape or not _are_scores(name, expected):
            return None
        agrees.append(np.ravel(actual.argmax(-1) == expected.argmax(-1)))
    return round(float(np.concatenate(agrees).mean()), 6)


def _are_scores(name: str, array: Array) -> bool:
    """Whether it has a row for each item, with a score for each class."""
    if array.dtype.kind != "f" or not array.size or array.shape[-1:] < (2,):
        return False
    if re.search(r"logit|score|prob|softmax", name, re.IGNORECASE):
        return True
    return array.ndim <= 2 and not re.search(r"embed|hidden|feat|box|pool|state", name, re.I)


def _check(name: str, actual: Array, expected: Array, tolerance: Tolerance, by_value: bool) -> OutputCheck:
    if actual.shape != expected.shape:
        shapes = f"expected {format_shape(expected.shape)}, found {format_shape(actual.shape)}"
        return OutputCheck(name=name, passed=False, problem=shapes)
    ours, theirs = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    finite = np.isfinite(ours) & np.isfinite(theirs)
    # Equal infinities agree, as in a mask. NaN agrees with nothing: it proves nothing.
    unmatched = int(np.count_nonzero(ours[~finite] != theirs[~finite]))
    ours, theirs = ours[finite], theirs[finite]
    error = np.abs(ours - theirs)
    cosine = cosine_similarity(ours, theirs)
    are_integers = actual.dtype.kind in "biu" and expected.dtype.kind in "biu"
    if are_integers:
        wrong = np.count_nonzero(actual != expected)  # an index is right or wrong
        fault = "differ"
    else:
        size = np.abs(theirs).reshape(expected.shape if finite.all() else -1)
        allowed = _allowed(size, error.reshape(size.shape), tolerance)
        wrong = np.count_nonzero(error > allowed.ravel())
        fault = "are outside --atol and --rtol"
        if tolerance.scaled:
            fault = "are outside the tolerance for this output's scale, which --atol overrides"
    is_unlike = tolerance.min_cosine is not None and cosine < tolerance.min_cosine
    problem, only_tolerance = None, False
    if unmatched:
        problem = f"{unmatched:,} of {actual.size:,} values are NaN, or infinite on one side"
    elif wrong and by_value:
        problem = f"{wrong:,} of {actual.size:,} values {fault}"
        only_tolerance = not (are_integers or is_unlike)
    elif is_unlike:
        problem = f"the cosine similarity is below {tolerance.min_cosine:g}"
    largest = float(error.max(initial=0))
    has_figures = not unmatched and finite.any()
    return OutputCheck(
        name=name,
        passed=problem is None,
        max_abs_error=rounded(largest) if has_figures and math.isfinite(largest) else None,
        cosine=cosine if has_figures else None,
        problem=problem,
        only_tolerance=only_tolerance or None,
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


def cosine_similarity(first: Array, second: Array) -> float:
    """The cosine similarity. Two tensors of zeros are alike, and one alone is like nothing."""
    scales = np.abs(first).max(initial=0), np.abs(second).max(initial=0)
    if not all(scales):
        return float(not any(scales))
    first, second = first / scales[0], second / scales[1]
    return round(float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second))), 9)
