"""Choosing buckets and a largest batch, from the requests' lengths and a few shapes' times."""

import functools
import itertools
import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

MOST_CHOSEN = 8
_RIVALS = 4
# What each of these must gain, as a share of the rate.
_BUCKET = 0.005  # it holds execution contexts and their memory, and is a model to deploy
_SHAPE = 0.00003  # it is warmed at every start, and may hold a graph
_COMPILED_SHAPE = 0.0003  # it also takes TensorRT-RTX a second or so
_FILLING = 1 / 3  # of the latency limit, in which a batch gathers its requests

Buckets = tuple[int, ...]
Cost = Callable[[float, int], float]  # of a bucket, by its share of the requests and its length
Times = Mapping[int, Mapping[int, float]]  # the seconds of a batch, by its length and its size


def cheapest(lengths: Sequence[int], shares: Sequence[float], cost: Cost, most: int) -> list[Buckets]:
    """The cheapest set of one bucket, of two, and so on. Each ends at the last of the `lengths`."""
    below = [0.0, *itertools.accumulate(shares)]

    @functools.cache
    def best(end: int, count: int) -> tuple[float, Buckets]:
        """For the requests of the first `end` lengths."""
        length = lengths[end - 1]
        if count == 1:
            return cost(below[end], length), (length,)
        options = []
        for start in range(count - 1, end):
            total, buckets = best(start, count - 1)
            options.append((total + cost(below[end] - below[start], length), (*buckets, length)))
        return min(options)

    return [best(len(lengths), count)[1] for count in range(1, min(most, len(lengths)) + 1)]


class Plan(NamedTuple):
    """The shapes to serve with: every size up to `batch`, in every bucket."""

    buckets: Buckets  # rising
    batch: int  # the largest


class CostModel:
    """An estimate of what plans can serve. It only chooses: every figure is measured afterwards."""

    def __init__(
        self, lengths: Sequence[int], shares: Sequence[float], times: Times, limit_s: float, compiles: bool
    ) -> None:
        self._lengths = lengths
        self._shares = shares
        self._times = times
        self._filling_s = _FILLING * limit_s
        self._shape = _COMPILED_SHAPE if compiles else _SHAPE

    def _cost(self, batch: int, rate: float, share: float, length: int) -> float:
        """A bucket's seconds for each request of all. A rare one's batches do not fill."""
        size = min(1 + rate * share * self._filling_s, batch)
        by_length = {known: _between(by_size, size) for known, by_size in self._times.items()}
        return share * _between(by_length, length) / size

    def rate(self, plan: Plan) -> float:
        """The higher it is, the fuller the batches are, so it is worked out in a few steps."""
        shares = dict.fromkeys(plan.buckets, 0.0)
        for length, share in zip(self._lengths, self._shares, strict=True):
            shares[plan.buckets[min(bisect_left(plan.buckets, length), len(shares) - 1)]] += share
        rate = math.inf
        for _ in range(4):
            used = [(share, length) for length, share in shares.items() if share]
            rate = 1 / sum(self._cost(plan.batch, rate, *bucket) for bucket in used)
        return rate

    def charge(self, plan: Plan) -> float:
        """The factor that its buckets and shapes cost."""
        return math.exp(len(plan.buckets) * (_BUCKET + self._shape * plan.batch))

    def worth(self, plan: Plan) -> float:
        return self.rate(plan) / self.charge(plan)

    def rivals(self, plan: Plan) -> list[Plan]:
        """Those that pad least, with a few more buckets and then as many. Overlap hides a launch's cost."""
        sets = cheapest(self._lengths, self._shares, operator.mul, MOST_CHOSEN)[len(plan.buckets) - 1 :]
        return [Plan(buckets, plan.batch) for buckets in reversed(sets[:_RIVALS])]

    def best(self, batches: Sequence[int], given: Buckets = ()) -> Plan:
        plans = []
        for batch in batches:
            plan = Plan(given or (self._lengths[-1],), batch)
            for _ in range(0 if given else 2):  # the first buckets give the rate for the second
                cost = functools.cache(functools.partial(self._cost, batch, self.rate(plan)))
                sets = cheapest(self._lengths, self._shares, cost, MOST_CHOSEN)
                plan = max((Plan(buckets, batch) for buckets in sets), key=self.worth)
            plans.append(plan)
        return max(plans, key=self.worth)


def _between(seconds: Mapping[int, float], place: float) -> float:
    """On a line between the two nearest, or in proportion past the last."""
    places = list(seconds)
    inside = float(np.interp(place, places, list(seconds.values())))
    return inside * max(place / places[-1], 1)
