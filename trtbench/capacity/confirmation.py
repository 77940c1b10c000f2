"""Confirming a search's best claim in a fresh worker, on arrivals that the search did not see."""

import math
from dataclasses import replace
from typing import NamedTuple

from trtbench.measure.harness import Harness
from trtbench.measure.traffic_budget import with_laps
from trtbench.spec import metrics
from trtbench.spec.result import Run
from trtbench.units import format_rate

from .finalists import CONFIRM_MOST_S, Finalist, Finalists
from .goal import Goal
from .search import CLOSE, CONFIRM_S, FINALISTS, HEAVY, latency_of, round_down

_REQUESTS = 2000  # that a confirming run should have
# Of the rate that the search found. The first leaves room for another process and other arrivals.
_SHARES = (0.98, 0.95, 0.9, 0.8, 0.5, 0.25)
_HOLDERS_CONFIRMED = 2
_HURRIED_RUNS = 4
_HURRIED_S = 8.0  # the most that each of those takes, if that gives requests enough
_FAR_SHORT = 0.75  # of the rate that the search found
_CLEARLY = 0.8  # of the winner's latency, below which a rival is worth a run


class Confirmed(NamedTuple):
    """The last confirming run, which may have failed, and the finalists that go with it."""

    run: Run
    finalists: list[Finalist]  # the run's own, and then the runners-up
    holds_wanted_rate: bool = False
    missed_rate: float | None = None  # the search's own, if later runs fell far short of it


class Confirmer:
    """What gives the finalists fresh runs, each with a seed of its own."""

    def __init__(self, harness: Harness, goal: Goal, finalists: Finalists) -> None:
        self._harness = harness
        self._goal = goal
        self._finalists = finalists
        self._runs_made = 0

    def confirm_holder(self) -> Confirmed | None:
        """A run that holds the wanted rate, if one of the best few finalists does so."""
        ranked = _ranked(self._finalists.holding)
        for index, finalist in enumerate(ranked[:_HOLDERS_CONFIRMED]):
            run = self._run(finalist, finalist.rate)
            if holds_traffic(run):
                return Confirmed(run, ranked[index:], holds_wanted_rate=True)
        return None

    def confirm_highest(self) -> Confirmed:
        """A run at the highest rate that is claimed. A claim is lowered each time that it fails."""
        ranked = _ranked(self._finalists.highest)
        if not ranked:
            simplest = self._finalists.simplest[0]
            return Confirmed(self._run(simplest, simplest.rate), [simplest])
        lowerings = dict.fromkeys(ranked, 0)
        is_hurried = self._goal.is_hurried
        shares = (0.99, *_SHARES) if ranked[0].rate > HEAVY else _SHARES
        attempts = len(shares) - 1 - self._runs_made // 2 if is_hurried else 2 * len(shares) - 1
        wanted = self._goal.wanted_rate or math.inf
        found = min(max(ranked[0].rate, self._finalists.found), wanted)
        for attempt in range(attempts):
            # What has let one down twice is likely to let the others down too.
            least_lowerings = attempt + 1 if is_hurried and attempt else attempt // 2
            claims = {}
            for finalist, count in lowerings.items():
                if count < len(shares):
                    rate = min(finalist.rate, wanted)
                    claims[finalist] = rate * shares[max(count, least_lowerings)]
            if not claims:
                break
            best = max(claims, key=claims.__getitem__) if attempt else ranked[0]
            is_one_enough = not attempt and wanted <= shares[0] * best.rate
            run = self._run(best, wanted if is_one_enough else round_down(claims[best]))
            if holds_traffic(run):
                if is_one_enough:
                    return Confirmed(run, [best], holds_wanted_rate=True)
                others = [finalist for finalist in ranked if finalist is not best and not lowerings[finalist]]
                confirmed = self._quickest(run, best, others[: FINALISTS - 1])
                is_far = claims[best] < _FAR_SHORT * found
                return confirmed._replace(missed_rate=found if is_far else None)
            lowerings[best] = max(lowerings[best], least_lowerings) + 1
        return Confirmed(run, [best], missed_rate=found)

    def _quickest(self, run: Run, best: Finalist, others: list[Finalist]) -> Confirmed:
        """Of those that hold the confirmed rate, the one with the lowest latency.

        One that claims that rate with a lower latency is run too. If that is wrong, it is left out.
        """
        assert run.load and run.load.offered_per_s
        rate = run.load.offered_per_s
        runners_up = []
        for rival in others:
            is_quicker = latency_of(rival.served.metrics) < _CLEARLY * latency_of(run.metrics)
            if rival.rate < rate or not is_quicker:
                runners_up.append(rival)
            elif not self._goal.is_hurried or self._runs_made < _HURRIED_RUNS:
                fresh = self._run(rival, rate)
                if holds_traffic(fresh) and latency_of(fresh.metrics) < latency_of(run.metrics):
                    run, best = fresh, rival
        return Confirmed(run, [best, *runners_up])

    def _run(self, finalist: Finalist, rate: float) -> Run:
        most_s = _HURRIED_S if self._goal.is_hurried else CONFIRM_MOST_S
        seconds = finalist.loaded.duration_s or min(max(CONFIRM_S, _REQUESTS / rate), most_s)
        settings = with_laps(finalist.settings(rate), rate * seconds)
        # A trace is replayed whole.
        if settings.duration_s is None and not settings.iterations and not settings.load.trace:
            settings = replace(settings, duration_s=round(seconds, 3))
        self._runs_made += 1
        self._finalists.traffic_count.confirming(settings.duration_s or CONFIRM_S)
        settings = replace(settings, seed=(settings.seed + self._runs_made) % 2**63)
        doing = f"Confirming {format_rate(rate)} for"
        return self._goal.measure(self._harness, settings, finalist.loaded, doing)


def _ranked(finalists: list[Finalist]) -> list[Finalist]:
    """The best first. Those of one search are in that order already."""
    if len({id(finalist.search) for finalist in finalists}) < 2:
        return finalists
    top = max(finalist.rate for finalist in finalists)

    def rank(finalist: Finalist) -> tuple[float, float]:
        rate = top if finalist.rate * CLOSE >= top else finalist.rate
        return -rate, latency_of(finalist.served.metrics)

    return sorted(finalists, key=rank)


def holds_traffic(run: Run) -> bool:
    """Whether it kept up with its traffic, within the limits on requests."""
    broken = (metrics.metric(limit.metric) for limit in run.limits if not limit.passed)
    return not run.overloaded and not any(metric.of_requests for metric in broken)
