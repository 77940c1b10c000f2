"""Student's t distribution, without the half second that importing SciPy costs."""

import functools
import math
import statistics
from collections.abc import Sequence


def _central_mass(angle: float, df: int) -> float:
    """P(|T| < t) where t = sqrt(df) * tan(angle). For a whole df this is a finite series."""
    cos2 = math.cos(angle) ** 2
    odd = df % 2
    total = 0.0
    term = math.cos(angle) if odd else 1.0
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
        if _central_mass(middle, df) < confidence:
            low = middle
        else:
            high = middle
    return math.sqrt(df) * math.tan(low)


def half_width(values: Sequence[float], confidence: float, degrees: int | None = None) -> float:
    """Half the confidence interval of the mean of two or more independent values."""
    count = len(values)
    mean = statistics.fmean(values)
    variance = sum((value - mean) ** 2 for value in values) / (count - 1)
    return critical(confidence, degrees or count - 1) * math.sqrt(variance / count)


def pooled_variance(groups: Sequence[Sequence[float]]) -> tuple[float, int]:
    """The variance within groups that scatter alike, and its degrees of freedom."""
    squares = []
    for group in groups:
        mean = statistics.fmean(group)
        squares += [(value - mean) ** 2 for value in group]
    degrees = len(squares) - len(groups)
    if not degrees:
        return 0.0, 0
    return sum(squares) / degrees, degrees


def welch(groups: Sequence[Sequence[float]], least_variance: float) -> tuple[float, int]:
    """The variance of a difference of means, and its degrees of freedom, if they scatter apart."""
    variance = shares = 0.0
    for group in groups:
        within, degrees = pooled_variance([group])
        of_mean = max(within, least_variance, 1e-30) / len(group)
        variance += of_mean
        shares += of_mean**2 / degrees
    return variance, max(int(variance**2 / shares + 1e-9), 1)
