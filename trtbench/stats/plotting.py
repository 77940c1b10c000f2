"""Any number of samples, reduced to what a chart can show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Bins:
    """Histograms of several sides, over the same bins."""

    edges: list[float]  # one more than there are bins
    percents: list[list[float]]  # each side's percentage of samples in each bin
    beyond: int  # how many samples lie past the last edge


@dataclass(frozen=True)
class InOrder:
    """Samples in the order that they were taken, at places that run from 0 to 1."""

    columns: list[tuple[float, float, float, float]]  # (place, low, median, high)
    outliers: list[tuple[float, float]]  # (place, value) of the most extreme in each column
    outlier_count: int  # of all of them


def shared_bins(sides: Sequence[Sequence[float]], reach: float) -> Bins:
    """Bins that cover 99% of each side, and `reach`."""
    arrays = [np.asarray(side, dtype=np.float64) for side in sides]
    pooled = np.concatenate(arrays)
    high = max(reach, *(float(np.percentile(side, 99, method="higher")) for side in arrays))
    distinct = np.unique(pooled[pooled <= high])
    # Timers tick. Unless each bin spans the same number of ticks, the bars look like a comb.
    tick = float(np.median(np.diff(distinct))) if distinct.size > 1 else high / 100
    tick = max(tick, 1e-9)
    low = float(distinct[0]) - tick / 2
    wanted = min(max(2 * math.isqrt(pooled.size), 10), 60)
    width = math.ceil((high - low) / wanted / tick) * tick
    edges = low + width * np.arange(int((high - low) / width) + 2)
    percents = [(np.histogram(side, edges)[0] * 100 / side.size).tolist() for side in arrays]
    return Bins(edges.tolist(), percents, int((pooled > edges[-1]).sum()))


def trace(samples: Sequence[float], columns: int) -> InOrder:
    """The samples in order, summarised in at most this many columns.

    An outlier is over three interquartile ranges, and over 1%, outside the quartiles.
    """
    values = np.asarray(samples, dtype=np.float64)
    first, third = np.percentile(values, (25, 75))
    margin = max(3 * (third - first), third / 100)
    floor, ceiling = first - margin, third + margin
    summaries = []
    outliers = []
    # Columns of unequal size would look like a change in the noise.
    size = math.ceil(values.size / columns)
    for start in range(0, values.size, size):
        part = values[start : start + size]
        place = (start + part.size / 2) / values.size
        usual = part[(part >= floor) & (part <= ceiling)]
        if not usual.size:
            usual = part
        summaries.append((place, float(usual.min()), float(np.median(usual)), float(usual.max())))
        for index in sorted({int(part.argmin()), int(part.argmax())}):
            if not floor <= part[index] <= ceiling:
                outliers.append(((start + index + 0.5) / values.size, float(part[index])))
    return InOrder(summaries, outliers, int(((values < floor) | (values > ceiling)).sum()))
