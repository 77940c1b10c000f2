"""Which batch limit, delay and streams to try at which rate. Every answer comes from a probe."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trtbench.spec.metrics import Figure
from trtbench.spec.traffic import Served

FINALISTS = 3
_GAIN = 1.03  # a setting that is larger must be this much better
_CLOSE = 1.02  # a rate is known well enough once one this much higher has failed
_HIGHEST = 0.97  # of the ceiling; above it, only a very long run would show the queue
_FIRST_TRIES = (0.9, 0.7, 0.4, 0.15, 0.04)
_CURVE = (0.25, 0.5, 0.75)
_DELAYS = (0.15, 0.4)  # of the time that the limit leaves over a full batch's service
_SHORT_S, _LONG_S, _SLOWEST_S = 0.3, 1.5, 30.0
_WANTED = 500  # requests in a probe, if they take no more than twice the long one's time


class Setting(NamedTuple):
    """Of two that are as good, the one that sorts first is simpler."""

    streams: int
    max_delay_s: float
    max_batch: int


# A setting, the rate or None for full batches back to back, and the least requests and seconds.
Probe = Callable[[Setting, float | None, int, float], Served]


@dataclass(frozen=True)
class Try:
    rate: float
    served: Served
    passed: bool


@dataclass(frozen=True)
class Space:
    """The (batch, streams) `pairs` to search, in rising order, and any given `delays`."""

    pairs: Sequence[tuple[int, int]]
    delays: Sequence[float] | None = None
    longest_delay_s: float = math.inf
    prunes: bool = True


def round_down(rate: float) -> float:
    """To three digits."""
    unit = 10.0 ** (math.floor(math.log10(rate)) - 2)
    return float(f"{math.floor(rate / unit + 1e-9) * unit:.3g}")


class Search:
    """`bounds` are on the metrics of requests, and need the `fewest` requests to be judged."""

    def __init__(
        self, probe: Probe, space: Space, bounds: Sequence[tuple[Figure, float]], fewest: int
    ) -> None:
        self._probe, self._space, self._bounds, self._fewest = probe, space, bounds, fewest
        own = [bound for figure, bound in bounds if figure.key != "queue_ms"]
        self._budget_s = min(own, default=math.inf) / 1e3
        self.tries: defaultdict[Setting, list[Try]] = defaultdict(list)
        self.ceilings: dict[tuple[int, int], float] = {}
        self._service_s: dict[tuple[int, int], float] = {}
        self._survey()

    def _survey(self) -> None:
        """Closed-loop times rule out whatever is larger than another and no faster."""
        for streams in dict.fromkeys(streams for _, streams in self._space.pairs):
            idle, before = 0, len(self.ceilings)
            for batch in (batch for batch, own in self._space.pairs if own == streams):
                served = self._probe(Setting(streams, 0.0, batch), None, 4 * batch * streams, 0.06)
                rate = served.load.ceiling_per_s or served.load.achieved_per_s
                service_s = (served.metrics["service_ms"].median or 0) / 1e3
                smaller = [r for (b, s), r in self.ceilings.items() if b <= batch and s <= streams]
                gains = rate > _GAIN * max(smaller, default=0) or not self._space.prunes
                if gains:
                    self.ceilings[batch, streams], self._service_s[batch, streams] = rate, service_s
                idle = 0 if gains else idle + 1
                # The first that is too slow when full stays, since its batches need not fill.
                if self._space.prunes and (idle == 2 or service_s > self._budget_s):
                    break
            if len(self.ceilings) == before:
                break

    def _ceiling(self, setting: Setting) -> float:
        return self.ceilings[setting.max_batch, setting.streams]

    def _settings(self, batch: int, streams: int) -> Iterator[Setting]:
        delays = self._space.delays
        if delays is None:
            spare_s = max(self._budget_s - self._service_s[batch, streams], self._budget_s / 3)
            longest_s = self._space.longest_delay_s
            shares = _DELAYS if batch > 1 and min(spare_s, longest_s) < math.inf else ()
            delays = [0.0, *(min(float(f"{x * spare_s:.0e}"), longest_s) for x in shares)]
        return (Setting(streams, delay, batch) for delay in dict.fromkeys(delays))

    def _try(self, setting: Setting, rate: float, seconds: float = _SHORT_S) -> Try:
        return self._at(setting, round_down(rate), seconds)

    def _at(self, setting: Setting, rate: float, seconds: float = 2 * _SHORT_S) -> Try:
        """A failure far from saturation may be one stall of the host, and is tried once more."""
        seconds = max(seconds, min(30 * self._budget_s, _LONG_S) if self._bounds else 0)
        count = max(round(min(_WANTED, rate * 2 * _LONG_S)), self._fewest, 20)
        for _ in range(2):
            served = self._probe(setting, rate, count, seconds)
            held = [
                figure.metric.keeps(x, self._value(figure, served)) for figure, x in self._bounds
            ]
            passed = all(held) and not served.load.overloaded
            typical_s = (served.metrics["request_ms"].p90 or math.inf) / 1e3
            if passed or served.load.overloaded or typical_s > self._budget_s / 2:
                break
        self.tries[setting] = [each for each in self.tries[setting] if each.rate != rate]
        self.tries[setting].append(found := Try(rate, served, passed))
        return found

    @staticmethod
    def _value(figure: Figure, served: Served) -> float:
        value = getattr(served.metrics[figure.key], figure.statistic or "median")
        return math.inf if value is None else float(value)

    def _highest(self, setting: Setting, passing: float = 0.0, failing: float = 0.0) -> float:
        """The highest rate that passes, or 0. It is known to pass and to fail at these."""
        failing = failing or _HIGHEST * self._ceiling(setting) * _CLOSE
        for share in () if passing else _FIRST_TRIES:
            rate = share * self._ceiling(setting)
            if self.tries[setting] and self._fewest / rate > _SLOWEST_S:
                break
            if (found := self._try(setting, rate)).passed:
                passing = found.rate
                break
            failing = rate
        while passing and failing > passing * _CLOSE * 1.01:
            if (found := self._try(setting, math.sqrt(passing * failing))).passed:
                passing = found.rate
            else:
                failing = found.rate
        return passing

    def _holds_at_all(self, setting: Setting) -> bool:
        """One probe, in place of the many that a hopeless setting would take."""
        rate = max(_FIRST_TRIES[-1] * self._ceiling(setting), self._fewest / _SLOWEST_S)
        return self._try(setting, rate).passed

    def highest_rates(self) -> list[tuple[Setting, float]]:
        """The best few settings with the rates that they keep the limits at, best first."""
        if min(self._service_s.values()) > self._budget_s:
            return []
        rates: dict[Setting, float] = {}
        for pair in sorted(self.ceilings, key=self.ceilings.__getitem__, reverse=True):
            for setting in self._settings(*pair):
                to_beat = max(rates.values(), default=0) * _GAIN
                first = not any((each.max_batch, each.streams) == pair for each in rates)
                if first and sum(map(bool, rates.values())) < FINALISTS:
                    doubtful = not all(rates.values()) and not self._holds_at_all(setting)
                    rates[setting] = 0.0 if doubtful else self._highest(setting)
                elif 0 < to_beat < _HIGHEST * self.ceilings[pair]:
                    found = self._try(setting, to_beat)
                    rates |= {setting: self._highest(setting, found.rate)} if found.passed else {}
        ranked = sorted(filter(rates.__getitem__, rates), key=lambda own: (-rates[own], own))
        if not ranked:
            return self._in_light_traffic()
        best = min(own for own in ranked if rates[own] * _CLOSE >= rates[ranked[0]])
        others = [(own, rates[own]) for own in ranked if own != best]
        return [(best, self._settled(best, rates[best])), *others][:FINALISTS]

    def _in_light_traffic(self) -> list[tuple[Setting, float]]:
        """A limit close to one request's own time holds only while requests seldom meet."""
        setting = next(self._settings(*min(self._service_s, key=self._service_s.__getitem__)))
        rate = _FIRST_TRIES[-1] * self._ceiling(setting)
        while self._fewest / (rate := rate / 4) <= _SLOWEST_S:
            if (found := self._try(setting, rate)).passed:
                return [(setting, self._highest(setting, found.rate, failing=4 * rate))]
        return []

    def _settled(self, setting: Setting, rate: float) -> float:
        """A short probe flatters a nearly saturated queue, so the winner gets longer ones."""
        for share in (1, 0.975, 0.95, 0.9):
            if (found := self._try(setting, rate * share, _LONG_S)).passed:
                break
        return found.rate

    def lowest_latencies(self, rate: float) -> list[tuple[Setting, float]]:
        """The best few settings that keep the limits at this rate, best first."""
        figure = self._bounds[0][0] if self._bounds else Figure("request_ms", "p99")
        found: dict[Setting, Try] = {}

        def latency(setting: Setting) -> float:
            return self._value(figure, found[setting].served)

        for batch, streams in self.ceilings:
            never_full = any(
                own.streams == streams and 4 * tried.served.load.mean_batch < own.max_batch
                for own, tried in found.items()
            )
            if rate < _HIGHEST * self.ceilings[batch, streams] and not never_full:
                first = next(self._settings(batch, streams))
                found[first] = self._at(first, rate)
        for own in sorted(found, key=latency)[:2]:
            for setting in list(self._settings(own.max_batch, own.streams))[1:]:
                found[setting] = self._at(setting, rate)
        if not (ranked := sorted((own for own in found if found[own].passed), key=latency)):
            return []
        best = min(own for own in ranked if latency(own) <= _GAIN * latency(ranked[0]))
        return [(own, rate) for own in dict.fromkeys([best, *ranked])][:FINALISTS]

    def fill_curve(self, setting: Setting, top: float) -> None:
        """Measure lower rates too, for the picture, where that is quick."""
        for rate in (share * top for share in _CURVE):
            near = any(abs(each.rate / rate - 1) < 0.1 for each in self.tries[setting])
            if not near and self._fewest / rate < 2 * _LONG_S:
                self._try(setting, rate)
