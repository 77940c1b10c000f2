"""Searching each space in a worker of its own, and gathering the best settings of them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from trtbench.errors import GpuMemoryError, InputError
from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.measure.serving import Serving
from trtbench.measure.traffic_budget import trace_of, traffic_of, with_laps
from trtbench.spec.settings import RunSettings
from trtbench.spec.traffic import Served
from trtbench.stats import limits
from trtbench.stats.arrivals import busiest_start

from .goal import Goal, with_setting
from .progress import TrafficCount
from .search import CONFIRM_S, Search, Setting, Space, Try, round_down
from .steadiness import is_steady, steadied

CONFIRM_MOST_S = 20.0
_MOST_IN_A_PROBE = 200_000
_TRACE_TIMES = 3  # how much longer a trace is replayed than other traffic


@dataclass(frozen=True, eq=False)
class Finalist:
    """A setting that a search puts forward."""

    setting: Setting  # its batch limit, delay and streams
    rate: float  # that it is claimed to hold
    search: Search  # the one that found it
    loaded: RunSettings  # those of the worker that searched

    @property
    def tries(self) -> list[Try]:
        return self.search.tries[self.setting]

    @property
    def served(self) -> Served:
        """What its probe at the claimed rate gave."""
        return next(tried.served for tried in self.tries if tried.rate == self.rate)

    def settings(self, rate: float) -> RunSettings:
        return with_setting(self.loaded, self.setting, rate)


def start_search(
    goal: Goal, serving: Serving, loaded: RunSettings, space: Space, counter: TrafficCount | None = None
) -> Search:
    """A search whose probes go to this worker."""
    fewest = goal.fewest_requests
    space = replace(space, has_graph=serving.has_graph, confirm_s=loaded.duration_s or CONFIRM_S)
    if trace := trace_of(loaded):
        space = replace(space, trace_rate=trace.rate_per_s)

    def probe(setting: Setting, rate: float | None, count: int, seconds: float) -> Served:
        settings = with_setting(loaded, setting, rate)
        if rate and trace:
            seconds *= _TRACE_TIMES
        count = min(max(count, round((rate or 0) * seconds)), _MOST_IN_A_PROBE)
        settings = replace(settings, iterations=count, duration_s=None)
        traffic = traffic_of(with_laps(settings, count), setting.max_batch, fewest=fewest)
        if not rate:  # full batches, back to back
            traffic = replace(traffic, rate_per_s=None, seconds=seconds, count=count)
            return serving.probe(traffic)
        if trace:
            utilisation = rate / search.ceiling(setting)
            first = busiest_start(trace.seconds, utilisation, traffic.count)
            traffic = replace(traffic, first=first, speed=rate / trace.rate_per_s)
        if counter:
            counter.probing(traffic.count / rate)
        return serving.probe(traffic)

    search = Search(probe, space, goal.request_bounds, fewest)
    return search


class Finalists:
    """The best settings of all the searches so far. Each space has the settings to load it with."""

    def __init__(self, harness: Harness, goal: Goal, spaces: Sequence[tuple[RunSettings, Space]]) -> None:
        self._harness = harness
        self._goal = goal
        self._spaces = spaces
        self.holding: list[Finalist] = []  # those that keep the limits at the wanted rate
        self.highest: list[Finalist] = []  # each with the highest rate at which it keeps them
        self.simplest: list[Finalist] = []  # to show how far off it is, if none keeps them
        self.found = 0.0  # the highest rate that held at all, steady or not

    def search(self, rate: float | None) -> None:
        """Look for settings that hold this rate. With none, or failing that, find the highest."""
        self.holding = []
        probes = len(self._spaces) * (15 if rate else 22)  # as most searches take
        share = 0.5 if self.simplest else 1  # of its time, which is less for a second search
        most_s = share * sum(space.seconds for _, space in self._spaces)
        self.traffic_count = TrafficCount(self._harness.progress, probes, CONFIRM_S, most_s)
        refusals = []
        for settings, space in self._spaces:
            try:
                timed = replace(space, seconds=share * space.seconds)
                self._search_space(settings, timed, rate)
            except InputError as error:  # the given shapes may fit another profile
                refusals.append(error)
        if not self.simplest:
            raise refusals[0]

    def _search_space(self, settings: RunSettings, space: Space, rate: float | None) -> None:
        """Search in a worker with the largest batch on the most streams that will load."""
        goal = self._goal
        pairs = list(space.pairs)
        while True:
            largest_batch = max(batch for batch, _ in pairs)
            most_streams = max(streams for _, streams in pairs)
            loaded = with_setting(settings, Setting(most_streams, 0.0, largest_batch))
            try:
                admitted = replace(space, pairs=self._admitted(loaded, pairs))
                case = Case(goal.model.stem, goal.model, loaded)
                with self._harness.serving(case, f"Searching {goal.name}") as serving:
                    search = start_search(goal, serving, loaded, admitted, self.traffic_count)
                    self._gather(search, loaded, rate)
                    return
            except (GpuMemoryError, InputError) as error:
                smaller = [(batch, streams) for batch, streams in pairs if streams < most_streams]
                if not smaller and isinstance(error, GpuMemoryError):
                    smaller = [(batch, streams) for batch, streams in pairs if batch < largest_batch]
                if not smaller:
                    raise
                pairs = smaller

    def _admitted(self, loaded: RunSettings, pairs: Sequence[tuple[int, int]]) -> Sequence[tuple[int, int]]:
        """The pairs that keep the limits on memory and on closed-loop figures, in a short run.

        If none keeps them, the nearest stands for all.
        """
        bounds = self._goal.other_bounds
        if not bounds:
            return pairs
        excess = {}
        for batch, streams in pairs:
            settings = with_setting(loaded, Setting(streams, 0.0, batch))
            settings = replace(settings, duration_s=0.0, rounds=None)
            run = self._goal.measure(self._harness, settings, loaded, "Measuring")
            excess[batch, streams] = max(map(limits.excess, limits.check(run, bounds)))
        kept = [pair for pair in pairs if not excess[pair]]
        return kept or [min(excess, key=excess.__getitem__)]

    def _gather(self, search: Search, loaded: RunSettings, rate: float | None) -> None:
        best = search.lowest_latencies(rate) if rate else []
        if best and 2 * best[0][1] > search.ceiling(best[0][0]) and not is_steady(search, *best[0]):
            best = []
        finalists = self.holding
        if not best and not self.holding:
            best = search.highest_rates()
            self.found = max([self.found, *(found for _, found in best)])
            best = steadied(search, best)
            finalists = self.highest
        for setting, claimed_rate in best:
            search.fill_curve(setting, claimed_rate)
            finalists.append(Finalist(setting, claimed_rate, search, loaded))
        self.simplest.append(self._simplest_of(search, loaded))

    def _simplest_of(self, search: Search, loaded: RunSettings) -> Finalist:
        """Its smallest setting, in traffic that is as light as any that was tried."""
        (batch, streams), ceiling = next(iter(search.ceilings.items()))
        enough_to_judge = min(self._goal.fewest_requests / CONFIRM_MOST_S, ceiling / 4)
        rates = [self._goal.wanted_rate or math.inf, max(ceiling / batch / 20, enough_to_judge)]
        for tries in search.tries.values():
            rates += [tried.rate for tried in tries]
        return Finalist(Setting(streams, 0.0, batch), round_down(min(rates)), search, loaded)
