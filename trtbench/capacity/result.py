"""The result of `capacity`: the confirmed run and the runners-up, each with its curve."""

import math
from dataclasses import replace

from trtbench import codec
from trtbench.files.samples import as_typed
from trtbench.spec.price import priced
from trtbench.spec.result import LoadPoint, Result, Run, Sweep
from trtbench.stats import limits
from trtbench.version import __version__

from . import sentence
from .confirmation import Confirmed
from .finalists import Finalist
from .goal import Goal
from .search import FINALISTS


def result_of(goal: Goal, confirmed: Confirmed) -> Result:
    # The conclusion says if it was overloaded, and that warning's advice is for `run`.
    warnings = [notice for notice in confirmed.run.warnings if notice.code != "overloaded"]
    best = replace(confirmed.run, warnings=warnings)
    winner, *others = confirmed.finalists
    # A run's name does not tell its buckets, so only those with the winner's are listed.
    alike = [other for other in others if other.loaded.buckets == winner.loaded.buckets]
    runners_up = alike[: FINALISTS - 1]
    rate = best.load.offered_per_s if best.load and limits.all_kept(best) else None
    capacity = None if confirmed.holds_wanted_rate else rate
    gpus = None
    if goal.wanted_rate and rate:
        gpus = math.ceil(round(goal.wanted_rate / rate, 5))
    price = winner.loaded.load.price
    runs = [_with_curve(best, winner, capacity, gpus)]
    if gpus:
        runs[0] = priced(runs[0], price, gpus, goal.wanted_rate)
    if rate:
        for finalist in runners_up:
            run = _probed_run(goal, finalist, best)
            its_capacity = min(finalist.rate, capacity) if capacity else None
            run = _with_curve(run, finalist, its_capacity, None)
            if goal.wanted_rate:
                its_gpus = math.ceil(round(goal.wanted_rate / min(finalist.rate, rate), 5))
                runs.append(priced(run, price, its_gpus, goal.wanted_rate))
            else:
                runs.append(priced(run, price, rate=its_capacity))
    names = [run.name for run in runs]
    return Result(
        trtbench_version=__version__,
        conclusion=sentence.conclude(runs[0], goal.wanted_rate, confirmed.missed_rate),
        sweeps=[Sweep(name=goal.name, runs=names, best=best.name if rate else None)],
        runs=runs,
    )


def _probed_run(goal: Goal, finalist: Finalist, best: Run) -> Run:
    """The run of a runner-up, which has only the figures of its probe."""
    settings = finalist.settings(finalist.rate)
    profile = finalist.loaded.opt_profile
    if not isinstance(profile, int):
        profile = best.method.opt_profile
    run = Run(
        name=goal.run_name(settings),
        created=best.created,
        engine=best.engine,
        environment=best.environment,
        settings=codec.encode(as_typed(settings)),
        method=replace(best.method, streams=settings.streams, opt_profile=profile),
        metrics=finalist.served.metrics,
        load=finalist.served.load,
        generation=best.generation,
    )
    return replace(run, limits=limits.check(run, goal.request_bounds))


def _with_curve(run: Run, finalist: Finalist, capacity: float | None, gpus: int | None) -> Run:
    assert run.load
    curve = [
        LoadPoint(
            offered_per_s=tried.rate,
            requests=tried.served.load.requests,
            median_ms=tried.served.metrics["request_ms"].median or 0.0,
            p99_ms=tried.served.metrics["request_ms"].p99,
            overloaded=tried.served.load.overloaded,
            passed=tried.passed,
        )
        for tried in sorted(finalist.tries, key=lambda tried: tried.rate)
    ]
    load = replace(run.load, capacity_per_s=capacity, gpus_needed=gpus, curve=curve)
    return replace(run, load=load)
