"""A task metric's value over the samples, its interval, and the samples that would narrow it."""

import math
from collections.abc import Sequence

import numpy as np

from trtbench.files.dtypes import Array
from trtbench.spec.result import Interval
from trtbench.stats import student

from .scorer import Score, Scorer

_CONFIDENCE = 0.95
_NORMAL = 1.959964  # the same, in standard deviations
_MOST_DEGREES = 1000  # past this, Student's t hardly changes
_MOST_NEEDED = 1_000_000


def mean_of(scores: Sequence[Score]) -> float | None:
    """None if the items have no weight."""
    weight = math.fsum(score.weight for score in scores)
    return math.fsum(score.points for score in scores) / weight if weight else None


def _influences(scores: Sequence[Score]) -> Array:
    """How far each item moves the mean. The sum of their squares is the mean's variance."""
    points, weights = np.array(scores, np.float64).T
    influences: Array = (points - points.sum() / weights.sum() * weights) / weights.sum()
    return influences


class Estimate:
    """The mean of the scores, or its ratio to that of the `reference` on the same items.

    The item is the unit of evidence, since its tokens or boxes are not independent.
    """

    def __init__(self, scorer: Scorer, scores: Sequence[Score], reference: Sequence[Score] = ()) -> None:
        self._scorer = scorer
        self._is_ratio = bool(reference)
        self._items = len(scores)
        self._count = sum(score.weight > 0 for score in scores)  # of the items that tell anything
        self._weight = sum(score.weight for score in scores)
        self.value = mean_of(scores) or 0.0
        influences = _influences(scores) if self._count else np.zeros(len(scores))
        unseen_variance = 0.0
        if reference_mean := mean_of(reference):
            self.value /= reference_mean
            influences = (influences - self.value * _influences(reference)) / reference_mean
            if scorer.is_share:  # as if one more item had changed each way, since none may have
                unseen_variance = 2 / (reference_mean * max(self._count, 1)) ** 2
        self._variance = float(np.square(influences).sum())
        self._unseen_variance = unseen_variance

    def interval(self, growth: float = 1.0) -> Interval | None:
        """The 95% interval, as it would be with `growth` times as many items like these."""
        if self._count < 2:
            return None
        count = self._count * growth
        critical = student.critical(_CONFIDENCE, min(round(count) - 1, _MOST_DEGREES))
        variance = self._variance * self._count / (self._count - 1) / growth
        if self._scorer.is_share and not self._is_ratio:
            if self._weight == self._count:
                return _wilson(self.value, count, _NORMAL)
            spread = self.value * (1 - self.value)
            trials = min(spread / variance, self._weight * growth) if variance > 1e-20 else count
            return _wilson(self.value, trials, critical)
        half = critical * math.sqrt(variance + self._unseen_variance / growth**2)
        least, most = self._scorer.limits
        if self._is_ratio:
            most = math.inf
        return max(self.value - half, least), min(self.value + half, most)

    def more_items_to_settle(self, bound: float) -> int | None:
        """How many more would put the bound outside the interval, if the value stayed."""

        def is_settled(items: int) -> bool:
            low, high = self.interval(items / self._items) or (bound, bound)
            return not low < bound <= high

        too_few, enough = self._items, _MOST_NEEDED
        if too_few >= enough or is_settled(too_few) or not is_settled(enough):
            return None
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            if is_settled(middle):
                enough = middle
            else:
                too_few = middle
        return enough - self._items


def _wilson(share: float, trials: float, critical: float) -> Interval:
    """Wilson's interval, which has a width even where every trial agrees."""
    pull = critical**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(round(centre - half, 12), 0.0), min(round(centre + half, 12), 1.0)
