"""Samples counted into bins."""

from collections.abc import Sequence


def histogram(samples: Sequence[float], bins: int) -> tuple[list[int], float, float]:
    """The counts, and the range that they cover.

    The range ends at the 99th percentile, or one outlier would squeeze all the rest into one bin.
    The last bin holds whatever lies beyond.
    """
    ordered = sorted(samples)
    low, high = ordered[0], ordered[len(ordered) * 99 // 100]
    counts = [0] * bins
    for sample in ordered:
        index = int((sample - low) / (high - low) * bins) if high > low else 0
        counts[min(index, bins - 1)] += 1
    return counts, low, high
