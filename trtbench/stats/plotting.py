"""Any number of samples, reduced to what a chart can show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Bins:
    """Each side's percentage of samples in each bin, and how many lie past the last edge."""

    edges: list[float]
    percents: list[list[float]]
    beyond: int


@dataclass(frozen=True)
class InOrder:
    """Samples in order, as (place, low, median, high) and (place, value). Places run from 0 to 1.

    `outliers` holds the most extreme of each column, and `outlier_count` counts them all.
    """

    columns: list[tuple[float, float, float, float]]
    outliers: list[tuple[float, float]]
    outlier_count: int


def shared_bins(sides: Sequence[Sequence[float]], reach: float) -> Bins:
    """Bins that cover 99% of each side, and `reach`."""
    arrays = [np.asarray(side, dtype=np.float64) for side in sides]
    every = np.concatenate(arrays)
    high = max(reach, *(float(np.percentile(side, 99, method="higher")) for side in arrays))
    distinct = np.unique(every[every <= high])
    # Timers tick. Unless each bin spans the same number of ticks, the bars look like a comb.
    tick = float(np.median(np.diff(distinct))) if distinct.size > 1 else high / 100
    tick = max(tick, 1e-9)
    low = float(distinct[0]) - tick / 2
    wanted = min(max(2 * math.isqrt(every.size), 10), 60)
    width = math.ceil((high - low) / wanted / tick) * tick
    edges = low + width * np.arange(int((high - low) / width) + 2)
    percents = [(np.histogram(side, edges)[0] * 100 / side.size).tolist() for side in arrays]
    return Bins(edges.tolist(), percents, int((every > edges[-1]).sum()))


def trace(samples: Sequence[float], columns: int) -> InOrder:
    """An outlier is over three interquartile ranges, and over 1%, outside the quartiles."""
    values = np.asarray(samples, dtype=np.float64)
    first, third = np.percentile(values, (25, 75))
    margin = max(3 * (third - first), third / 100)
    floor, ceiling = first - margin, third + margin
    found, outliers = [], []
    # Columns of unequal size would look like a change in the noise.
    size = math.ceil(values.size / columns)
    for start in range(0, values.size, size):
        part = values[start : start + size]
        place = (start + part.size / 2) / values.size
        usual = part[(part >= floor) & (part <= ceiling)]
        usual = usual if usual.size else part
        found.append((place, float(usual.min()), float(np.median(usual)), float(usual.max())))
        outliers += [
            ((start + index + 0.5) / values.size, float(part[index]))
            for index in sorted({int(part.argmin()), int(part.argmax())})
            if not floor <= part[index] <= ceiling
        ]
    return InOrder(found, outliers, int(((values < floor) | (values > ceiling)).sum()))
