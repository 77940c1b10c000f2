"""Which batch limit, delay and streams to try at which rate. Every answer comes from a probe."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trtbench.spec.metrics import Figure
from trtbench.spec.result import Summary
from trtbench.spec.traffic import Served

FINALISTS = 3
CONFIRM_S = 4.0  # the least that a confirming run takes
_GAIN = 1.03  # a setting that is larger must be this much better
CLOSE = 1.02  # a rate is known well enough once one this much higher has failed
ROUGHLY = 1.1  # the same, once a search has no time left
HEAVY = 50_000  # requests a second, from which chance moves a long probe's answer by under 1%
_STEEPNESS = 20  # about how many percent of latency one of rate adds, near saturation
_MOST_SPARED = 0.03  # of the ceiling, where only a very long run would show the queue
_FIRST_TRIES = (0.9, 0.7, 0.4, 0.15, 0.04)  # shares of the ceiling
_CURVE = (0.25, 0.5, 0.75)  # shares of the highest rate
_DELAYS = (0.15, 0.4)  # of the time that the limit leaves over a full batch's service
_SHORT_S = 0.3  # of traffic in a usual probe
_LONG_S = 1.5  # in one of the winner's
_SLOWEST_S = 30.0  # the most that a probe at a low rate may take
_CURVE_S = 0.1  # in one that is only for the picture
_RUNNERS_UP = (1, 0.85, 0.6)  # shares of the best rate, which place a setting that is no better
_WANTED = 500  # requests in a probe, if they take no more than twice the long one's time


class Setting(NamedTuple):
    """One way to set the batcher. Of two that are as good, the one that sorts first is simpler."""

    streams: int  # how many batches may be in service at once
    max_delay_s: float  # how long a request may wait for its batch to fill
    max_batch: int  # the most requests in a batch


# A setting, the rate or None for full batches back to back, and the least requests and seconds.
Probe = Callable[[Setting, float | None, int, float], Served]


@dataclass(frozen=True)
class Try:
    rate: float  # the requests a second that were offered
    served: Served  # what came of them
    passed: bool  # it kept the limits, and was not overloaded


@dataclass(frozen=True)
class Space:
    """The settings that a search may try."""

    pairs: Sequence[tuple[int, int]]  # of a batch limit and streams, in rising order
    delays: Sequence[float] | None = None  # those that were given, or None to choose some
    longest_delay_s: float = math.inf  # that may be chosen
    prunes: bool = True  # whether a pair is left out if a smaller one is as fast
    mix: int = 0  # how many requests make a fair mix, if they differ in cost
    overlaps: bool = False  # whether several queues share a GPU
    trace_rate: float = 0.0  # as it was recorded, if the traffic is a trace
    seconds: float = math.inf  # of traffic, after which it makes only the probes that it must
    has_graph: bool = False  # whether a batch takes the host only one launch
    confirm_s: float = CONFIRM_S  # how long a confirming run is


def latency_of(metrics: Mapping[str, Summary]) -> float:
    """What tells settings of equal capacity apart."""
    return metrics["request_ms"].p99 or metrics["request_ms"].median or math.inf


def round_down(rate: float) -> float:
    """To three digits."""
    unit = 10.0 ** (math.floor(math.log10(rate)) - 2)
    return float(f"{math.floor(rate / unit + 1e-9) * unit:.3g}")


def _usable_share(limit_s: float, space: Space) -> float:
    """How much of a measured ceiling a search may claim."""
    unseen = limit_s / _LONG_S  # an overload whose queue stays within the limit for a long probe
    if unseen > _MOST_SPARED:
        return 1 - _MOST_SPARED
    # Queues that share a GPU do more with a delay than their ceiling, which is measured with none.
    return ROUGHLY if space.overlaps else 1 - unseen


class Search:
    """A search of one space, which starts by measuring each pair's ceiling.

    `bounds` are on the metrics of requests, and need the `fewest` requests to be judged.
    """

    def __init__(self, probe: Probe, space: Space, bounds: Sequence[tuple[Figure, float]], fewest: int) -> None:
        self._probe = probe
        self.space = space
        self._bounds = bounds
        self._fewest = fewest
        on_service = [bound for figure, bound in bounds if figure.key != "queue_ms"]
        self._budget_s = min(on_service, default=math.inf) / 1e3
        self._usable = _usable_share(self._budget_s, space)
        self.tries: defaultdict[Setting, list[Try]] = defaultdict(list)
        self.ceilings: dict[tuple[int, int], float] = {}
        self._service_s: dict[tuple[int, int], float] = {}
        self.spent_s = 0.0  # of traffic so far
        self._slowest_s = min(_SLOWEST_S, space.seconds / 3)
        self._survey()

    @property
    def _left_s(self) -> float:
        return self.space.seconds - self.spent_s

    def _survey(self) -> None:
        """Measure the ceilings in a closed loop. Rule out what is larger and no faster."""
        batches: defaultdict[int, list[int]] = defaultdict(list)
        for batch, streams in self.space.pairs:
            batches[streams].append(batch)
        gain = 1 if self.space.overlaps else _GAIN  # their ceiling understates what they hold
        for streams in batches:
            known = len(self.ceilings)
            without_gain = 0
            for batch in batches[streams]:
                count = batch * max(4 * streams, self.space.mix // batch)
                served = self._probe(Setting(streams, 0.0, batch), None, count, 0.06)
                load = served.load
                rate = (not self.space.mix and load.ceiling_per_s) or load.achieved_per_s
                self.spent_s += load.requests / load.achieved_per_s
                if self.space.overlaps:
                    # Queues that all start full run dry one by one, and the last runs alone.
                    paced = self._probe(Setting(streams, 0.0, batch), 1.2 * rate, count, 0).load
                    rate = max(rate, paced.achieved_per_s if paced.requests >= count else 0)
                service_s = (served.metrics["service_ms"].median or 0) / 1e3
                if rate > gain * self._best_within(batch, streams) or not self.space.prunes:
                    self.ceilings[batch, streams] = rate
                    self._service_s[batch, streams] = service_s
                    without_gain = 0
                else:
                    without_gain += 1
                # The first that is too slow when full stays, since its batches need not fill.
                if self.space.prunes and (without_gain == 2 or service_s > self._budget_s):
                    break
            if len(self.ceilings) == known:
                break

    def _best_within(self, max_batch: int, max_streams: int) -> float:
        """The highest ceiling of the pairs that are no larger."""
        rates = [
            rate for (batch, streams), rate in self.ceilings.items() if batch <= max_batch and streams <= max_streams
        ]
        return max(rates, default=0)

    def ceiling(self, setting: Setting) -> float:
        return self.ceilings[setting.max_batch, setting.streams]

    def _settings(self, batch: int, streams: int) -> list[Setting]:
        """The pair with each delay that is worth a try."""
        delays = self.space.delays
        if delays is None:
            spare_s = max(self._budget_s - self._service_s[batch, streams], self._budget_s / 3)
            longest_s = self.space.longest_delay_s
            delays = [0.0]
            if batch > 1 and min(spare_s, longest_s) < math.inf:
                delays += [min(float(f"{share * spare_s:.0e}"), longest_s) for share in _DELAYS]
        return [Setting(streams, delay, batch) for delay in dict.fromkeys(delays)]

    def _try(self, setting: Setting, rate: float, seconds: float = _SHORT_S) -> Try:
        return self._try_exactly(setting, round_down(rate), seconds)

    def _try_exactly(self, setting: Setting, rate: float, seconds: float = 2 * _SHORT_S) -> Try:
        """Probe a rate. A failure far from saturation may be one stall, and is tried once more."""
        tried = self.try_once(setting, rate, seconds)
        typical_s = (tried.served.metrics["request_ms"].p90 or math.inf) / 1e3
        if tried.passed or tried.served.load.overloaded or typical_s > self._budget_s / 2:
            return tried
        return self.try_once(setting, rate, seconds)

    def try_once(self, setting: Setting, rate: float, seconds: float) -> Try:
        if self._bounds and seconds > _CURVE_S:
            seconds = max(seconds, min(30 * self._budget_s, _LONG_S))
        count = max(round(min(_WANTED, rate * 2 * _LONG_S)), self._fewest, 20)
        served = self._probe(setting, rate, count, seconds)
        self.spent_s += served.load.requests / served.load.achieved_per_s
        passed = not served.load.overloaded and all(
            figure.metric.keeps(bound, self._value(figure, served)) for figure, bound in self._bounds
        )
        tried = Try(rate, served, passed)
        self.tries[setting] = [other for other in self.tries[setting] if other.rate != rate]
        self.tries[setting].append(tried)
        return tried

    @staticmethod
    def _value(figure: Figure, served: Served) -> float:
        value = getattr(served.metrics[figure.key], figure.statistic or "median")
        return math.inf if value is None else float(value)

    def _highest(self, setting: Setting, passing: float = 0.0, failing: float = 0.0, is_fine: bool = False) -> float:
        """The highest rate that passes, or 0. It is known to pass and to fail at these."""
        failing = failing or self._usable * self.ceiling(setting) * CLOSE
        if not passing:
            for share in _FIRST_TRIES:
                rate = share * self.ceiling(setting)
                if self.tries[setting] and self._fewest / rate > self._slowest_s:
                    break
                tried = self._try(setting, rate)
                if tried.passed:
                    passing = tried.rate
                    break
                failing = rate
        step, seconds = (1.016, _LONG_S) if is_fine else (CLOSE * 1.01, _SHORT_S)
        while passing and failing > passing * (step if self._left_s > 0 else ROUGHLY):
            tried = self._try(setting, math.sqrt(passing * failing), seconds)
            if tried.passed:
                passing = tried.rate
            else:
                failing = tried.rate
        return passing

    def _holds_at_all(self, setting: Setting) -> bool:
        """One probe, in place of the many that a hopeless setting would take."""
        rate = max(_FIRST_TRIES[-1] * self.ceiling(setting), self._fewest / self._slowest_s)
        return self._try(setting, rate).passed

    def highest_rates(self) -> list[tuple[Setting, float]]:
        """The best few settings with the rates that they keep the limits at, best first."""
        if min(self._service_s.values()) > self._budget_s:
            return []
        rates = self._searched_rates()
        ranked = [setting for setting in rates if rates[setting]]
        ranked.sort(key=lambda setting: (-rates[setting], setting))
        if not ranked:
            return self._in_light_traffic()
        equals = [setting for setting in ranked if rates[setting] * CLOSE >= rates[ranked[0]]]
        latencies = {}
        for setting in equals:  # near saturation, a slightly lower rate flatters the latency
            handicap = (rates[ranked[0]] / rates[setting]) ** _STEEPNESS
            latencies[setting] = handicap * self._latency_at(setting, rates[setting])
        lowest = min(latencies.values())
        best = min(setting for setting in equals if latencies[setting] <= _GAIN * lowest)
        others = [(setting, rates[setting]) for setting in ranked if setting != best]
        return [(best, self._settled(best, rates[best])), *others][:FINALISTS]

    def _latency_at(self, setting: Setting, rate: float) -> float:
        served = next(tried.served for tried in self.tries[setting] if tried.rate == rate)
        return latency_of(served.metrics)

    def _searched_rates(self) -> dict[Setting, float]:
        """The highest rate of each setting that beats all before it, and roughly of a few more."""
        rates: dict[Setting, float] = {}
        for pair in sorted(self.ceilings, key=self.ceilings.__getitem__, reverse=True):
            for setting in self._settings(*pair):
                if rates and self._left_s <= 0:
                    return rates
                best = max(rates.values(), default=0)
                most = self._usable * self.ceilings[pair]
                is_new_pair = not any((other.max_batch, other.streams) == pair for other in rates)
                own = 0 if is_new_pair else self._near_trace_rate(setting)
                if own > 2 * best and (tried := self._try(setting, own)).passed:
                    rates[setting] = self._highest(setting, tried.rate)
                elif not best:
                    if is_new_pair:
                        is_hopeless = bool(rates) and not self._holds_at_all(setting)
                        rates[setting] = 0.0 if is_hopeless else self._highest(setting)
                elif best * _GAIN < most and (tried := self._try(setting, best * _GAIN)).passed:
                    if not 0 < own < best or self._try(setting, own).passed:
                        rates[setting] = self._highest(setting, tried.rate)
                elif is_new_pair:
                    is_wanted = sum(rate > 0 for rate in rates.values()) < FINALISTS
                    if is_wanted or best <= most * CLOSE < best * _GAIN * CLOSE:  # it may tie
                        rates[setting] = self._roughly(setting, min(best, most))
        return rates

    def _near_trace_rate(self, setting: Setting) -> float:
        """Where a delay shows whether it gathers a trace's bursts, which other rates stretch or squeeze."""
        quick = max(self.space.trace_rate, self._fewest / (2 * _LONG_S))
        return self.space.trace_rate and min(quick, 0.7 * self.ceiling(setting))

    def _roughly(self, setting: Setting, most: float) -> float:
        """A rate that passes and is not far below the `most`, or 0."""
        for share in _RUNNERS_UP:
            if self._left_s > 0 and (tried := self._try(setting, most * share)).passed:
                return tried.rate
        return 0.0

    def _in_light_traffic(self) -> list[tuple[Setting, float]]:
        """A limit close to one request's own time holds only while requests seldom meet."""
        quickest = min(self._service_s, key=self._service_s.__getitem__)
        setting = self._settings(*quickest)[0]
        rate = _FIRST_TRIES[-1] * self.ceiling(setting) / 4
        while self._fewest / rate <= self._slowest_s and self._left_s > 0:
            tried = self._try(setting, rate)
            if tried.passed:
                return [(setting, self._highest(setting, tried.rate, failing=4 * rate))]
            rate /= 4
        return []

    def _settled(self, setting: Setting, rate: float) -> float:
        """The rate that holds in longer probes. A short one flatters a nearly saturated queue."""
        settled, failing = rate, min(_GAIN * rate, self._usable * self.ceiling(setting))
        for share in (1, 0.975, 0.95, 0.9):
            if self._left_s <= 0:
                break
            tried = self._try(setting, rate * share, _LONG_S)
            settled = tried.rate
            if tried.passed:
                return self._highest(setting, settled, failing, is_fine=True) if settled > HEAVY else settled
            failing = settled
        return settled

    def lowest_latencies(self, rate: float) -> list[tuple[Setting, float]]:
        """The best few settings that keep the limits at this rate, best first."""
        figure = self._bounds[0][0] if self._bounds else Figure("request_ms", "p99")
        tries: dict[Setting, Try] = {}
        spared_s = self.space.seconds / 2  # to find the highest rate, should none hold this one

        def latency(setting: Setting) -> float:
            return self._value(figure, tries[setting].served)

        for batch, streams in self.ceilings:
            never_full = any(
                setting.streams == streams and 4 * tried.served.load.mean_batch < setting.max_batch
                for setting, tried in tries.items()
            )
            has_time = self._left_s >= spared_s or not tries
            if rate < self._usable * self.ceilings[batch, streams] and has_time and not never_full:
                first = self._settings(batch, streams)[0]
                tries[first] = self._try_exactly(first, rate)
        for leader in sorted(tries, key=latency)[:2]:
            for setting in self._settings(leader.max_batch, leader.streams)[1:]:
                if self._left_s >= spared_s:
                    tries[setting] = self._try_exactly(setting, rate)
        ranked = sorted((setting for setting in tries if tries[setting].passed), key=latency)
        if not ranked:
            return []
        best = min(setting for setting in ranked if latency(setting) <= _GAIN * latency(ranked[0]))
        return [(setting, rate) for setting in dict.fromkeys([best, *ranked])][:FINALISTS]

    def fill_curve(self, setting: Setting, top: float) -> None:
        """Measure lower rates too, for the picture, where that is quick."""
        for share in _CURVE:
            rate = share * top
            near = any(abs(tried.rate / rate - 1) < 0.1 for tried in self.tries[setting])
            if not near and self._fewest / rate < min(2 * _LONG_S, self._left_s):
                self._try(setting, rate, _CURVE_S)
