"""Samples reduced to the figures that are printed and stored."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trtbench.spec.metrics import PERCENTS, SAMPLES_NEEDED
from trtbench.spec.result import Interval, Summary
from trtbench.spec.trial import PooledSamples

from . import student, verdict

Floats = NDArray[np.float64]
CONFIDENCE = 0.95
STORED_SAMPLES = 10_000  # of each metric, over all of a run's processes
_KEPT = 1 << 20  # in memory, of each metric in each process

_POOLED = 1 << 17  # of those, for percentiles over several processes


def rounded(value: float) -> float:
    """Six significant digits, which is finer than any clock here."""
    return float(f"{value:.6g}")


def summarize(samples: ArrayLike, deep: bool = False) -> Summary:
    """The statistics that there are enough samples for. A `deep` summary goes to p99.9."""
    values = np.asarray(samples, dtype=np.float64)
    tails = {}
    for name, value in zip(PERCENTS, np.percentile(values, [*PERCENTS.values()]), strict=True):
        if values.size >= SAMPLES_NEEDED[name]:
            tails[name] = rounded(value)
    mean = float(values.mean())
    spread = None
    if values.size > 1 and mean > 0:
        spread = round(float(values.std(ddof=1)) / mean * 100, 3)
    return Summary(
        count=values.size,
        min=rounded(values.min()),
        median=rounded(float(np.median(values))),
        mean=rounded(mean),
        p90=tails.get("p90"),
        p95=tails.get("p95"),
        p99=tails.get("p99"),
        p999=tails.get("p999") if deep else None,
        max=rounded(values.max()),
        cv_percent=spread,
    )


class Series:
    """One metric's samples, in bounded memory however long the run.

    Past `_KEPT` samples only every second, fourth... one is kept. The count, extremes, mean and
    spread stay exact; the median and percentiles then come from those that were kept.
    """

    def __init__(self) -> None:
        self.count = 0
        self._blocks: list[Floats] = []
        self._stride = 1
        self._least, self._most = math.inf, -math.inf
        self._sum = self._squares = 0.0

    def add(self, samples: ArrayLike) -> None:
        values = np.asarray(samples, dtype=np.float64)
        if not values.size:
            return
        self._blocks.append(values[-self.count % self._stride :: self._stride].copy())
        self.count += values.size
        self._least = min(self._least, values.min())
        self._most = max(self._most, values.max())
        self._sum += values.sum()
        self._squares += np.square(values).sum()
        while self.count > _KEPT * self._stride:
            self._blocks = [self.kept[::2].copy()]
            self._stride *= 2

    @property
    def kept(self) -> Floats:
        return np.concatenate(self._blocks)

    def pool(self) -> PooledSamples:
        step = _pooling_stride(self.kept.size)
        return PooledSamples(
            count=self.count,
            least=float(self._least),
            most=float(self._most),
            total=float(self._sum),
            squares=float(self._squares),
            stride=self._stride * step,
            samples=self.kept[::step].tolist(),
        )

    @classmethod
    def of_pool(cls, pool: PooledSamples) -> "Series":
        series = cls()
        series.count = pool.count
        series._stride = pool.stride
        series._least, series._most = pool.least, pool.most
        series._sum, series._squares = pool.total, pool.squares
        series._blocks = [np.array(pool.samples)]
        return series

    @staticmethod
    def summary(parts: "Sequence[Series]", deep: bool = False) -> Summary:
        stride = max(part._stride for part in parts)
        values = np.concatenate([part.kept[:: stride // part._stride] for part in parts])
        kept = summarize(values, deep)
        if stride == 1:
            return kept
        count = sum(part.count for part in parts)
        mean = float(sum(part._sum for part in parts)) / count
        variance = max(float(sum(part._squares for part in parts)) / count - mean**2, 0)
        return replace(
            kept,
            count=count,
            min=rounded(min(part._least for part in parts)),
            max=rounded(max(part._most for part in parts)),
            mean=rounded(mean),
            cv_percent=round(math.sqrt(variance) / mean * 100, 3) if mean else None,
        )


def _pooling_stride(count: int) -> int:
    """The least power of two that thins this many samples to `_POOLED` or fewer."""
    return 1 << ((count - 1) // _POOLED).bit_length()


def pool_of(values: Floats) -> PooledSamples:
    """One sample at random from each stride, since a fixed one could keep step with the batches."""
    stride = _pooling_stride(values.size)
    places = np.arange(0, values.size - stride + 1, stride)
    places += np.random.default_rng(0).integers(stride, size=places.size)
    return PooledSamples(
        count=values.size,
        least=float(values.min()),
        most=float(values.max()),
        total=float(values.sum()),
        squares=float(values @ values),
        stride=stride,
        samples=values[places].round(7).tolist(),
    )


def thinned(samples: ArrayLike, most: int) -> list[float]:
    """At most `most` samples, evenly spaced and in order, with the slowest among them."""
    values = np.asarray(samples, dtype=np.float64)
    if values.size > most:
        places = np.linspace(0, values.size - 1, most).astype(int)
        slowest = values.argmax()
        places[min(int(np.searchsorted(places, slowest)), most - 1)] = slowest
        values = values[places]
    return [rounded(value) for value in values.tolist()]


def over_processes(figures: Sequence[float]) -> tuple[float, Interval | None]:
    """The typical process's figure and its interval, from one estimator. One process gives none."""
    if len(figures) < 2 or min(figures) <= 0:
        return rounded(sum(figures) / len(figures)), None
    centre = verdict.typical(figures)
    factor = math.exp(student.half_width([math.log(figure) for figure in figures], CONFIDENCE))
    return rounded(centre), (rounded(centre / factor), rounded(centre * factor))
