"""Student's t distribution, without the half second that importing SciPy costs."""

import functools
import math
import statistics
from collections.abc import Sequence


def _central_mass(angle: float, df: int) -> float:
    """P(|T| < t) where t = sqrt(df) * tan(angle). For a whole df this is a finite series."""
    cos2, odd = math.cos(angle) ** 2, df % 2
    total, term = 0.0, math.cos(angle) if odd else 1.0
    for k in range(1 + odd, df, 2):
        total += term
        term *= cos2 * k / (k + 1)
    mass = math.sin(angle) * total
    return 2 / math.pi * (angle + mass) if odd else mass


@functools.cache
def critical(confidence: float, df: int) -> float:
    """The t for which a two-sided interval has this confidence."""
    low, high = 0.0, math.pi / 2
    for _ in range(55):
        middle = (low + high) / 2
        low, high = (middle, high) if _central_mass(middle, df) < confidence else (low, middle)
    return math.sqrt(df) * math.tan(low)


def half_width(values: Sequence[float], confidence: float, degrees: int | None = None) -> float:
    """Half the confidence interval of the mean of two or more independent values."""
    count, mean = len(values), statistics.fmean(values)
    variance = sum((value - mean) ** 2 for value in values) / (count - 1)
    return critical(confidence, degrees or count - 1) * math.sqrt(variance / count)


def pooled_variance(groups: Sequence[Sequence[float]]) -> tuple[float, int]:
    """The variance within groups that scatter alike, and its degrees of freedom."""
    means = [statistics.fmean(group) for group in groups]
    squares = sum((x - mean) ** 2 for group, mean in zip(groups, means, strict=True) for x in group)
    degrees = sum(len(group) - 1 for group in groups)
    return squares / degrees if degrees else 0.0, degrees


def welch(groups: Sequence[Sequence[float]], least_variance: float) -> tuple[float, int]:
    """The variance of a difference of means, and its degrees of freedom, if they scatter apart."""
    parts = [max(pooled_variance([g])[0], least_variance, 1e-30) / len(g) for g in groups]
    shares = (part**2 / (len(group) - 1) for part, group in zip(parts, groups, strict=True))
    return sum(parts), max(int(sum(parts) ** 2 / sum(shares) + 1e-9), 1)
