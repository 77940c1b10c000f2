"""`capacity`: search in one worker for the best way to serve a model, and confirm it in another."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from trtbench import codec
from trtbench.capacity import sentence
from trtbench.capacity.progress import TrafficCount
from trtbench.capacity.search import FINALISTS, Search, Setting, Space, round_down
from trtbench.capacity.space import Choices, spaces
from trtbench.errors import GpuMemoryError, InputError, expected
from trtbench.files.checkout import checkout
from trtbench.files.disk import PathLike, as_path
from trtbench.measure.backend_settings import settings_for
from trtbench.measure.case import Case
from trtbench.measure.case_checks import check_models
from trtbench.measure.case_names import model_names
from trtbench.measure.harness import Harness
from trtbench.measure.serving import Serving
from trtbench.measure.traffic_budget import requests_for_tails, trace_of, traffic_of
from trtbench.models.source import model_source
from trtbench.run.case_run import run_case
from trtbench.spec import metrics
from trtbench.spec.result import LoadPoint, Result, Run, Sweep
from trtbench.spec.settings import RunSettings
from trtbench.spec.traffic import Served
from trtbench.stats import limits
from trtbench.stats.arrivals import busiest_start
from trtbench.units import format_delay, format_rate
from trtbench.version import __version__

_CONFIRM_S, _CONFIRM_REQUESTS, _CONFIRM_MOST_S = 4.0, 2000, 20.0
# Of the rate that the search found. The first leaves room for another process and other arrivals.
_SHARES = (0.98, 0.95, 0.9, 0.8, 0.5)
_HOLDERS_CONFIRMED = 2
_MOST_IN_A_PROBE = 200_000
_TRACE_TIMES = 3  # how much longer a trace is replayed than other traffic


def capacity(
    model: PathLike,
    settings: RunSettings | None = None,
    *,
    max_batch: int | Sequence[int] = (),
    max_delay_s: float | Sequence[float] = (),
    streams: int | Sequence[int] = (),
) -> Result:
    """The highest rate that keeps the settings' limits, as `runs[0].load.capacity_per_s`.

    With a rate in the settings, it finds the lowest latency at that rate, and `load.gpus_needed`.
    The keywords are the command's flags: several values are those to try, and one batch or delay
    is the most to try. To keep to one stream, give `streams=1` here: it is the settings' default.
    """
    settings = expected(settings or RunSettings(), RunSettings, "RunSettings")
    given: list[Any] = [
        each if isinstance(each, Iterable) else [each] for each in (max_batch, max_delay_s, streams)
    ]
    choices = Choices(*given).resolved(settings)
    with Harness() as harness:
        return find_capacity(harness, as_path(model), settings, choices)


def find_capacity(harness: Harness, model: Path, settings: RunSettings, choices: Choices) -> Result:
    wanted = settings.load.rate_per_s
    if not isinstance(wanted, float | None) or settings.load.together:
        raise InputError("`capacity` is for one model, so its --rate takes no name.")
    if settings.devices:
        raise InputError("`capacity` measures one GPU.", "Choose it with --device.")
    if settings.batch or settings.opt_profile == "all":
        raise InputError(
            "`capacity` searches the batches and the profiles itself.",
            "--max-batch bounds the batch, and --opt-profile N keeps to one profile.",
        )
    load = dataclasses.replace(settings.load, rate_per_s=wanted or 1000.0, max_batch=None)
    settings = dataclasses.replace(settings, load=load)
    check_models([model], settings)
    settings = settings_for(model_source(model, settings.provider), settings)
    _check_delays(choices.max_delay_s, settings)
    searched = _Capacity(harness, model, settings, wanted)
    return searched.result(list(spaces(harness, model, settings, choices)))


def _check_delays(delays: Sequence[float], settings: RunSettings) -> None:
    """Heavy traffic fills every batch in time, which would hide this until the traffic fell."""
    for figure, bound_ms in settings.limits.bounds(under_load=True) if delays[1:] else ():
        if figure.key in ("request_ms", "queue_ms") and max(delays) * 1e3 >= bound_ms:
            raise InputError(
                f"With --max-delay {format_delay(max(delays))}, light traffic would break the "
                f"limit of {bound_ms:g} ms.",
                "List shorter delays.",
            )


@dataclasses.dataclass(frozen=True, eq=False)
class _Finalist:
    """`loaded` are the settings of the worker that searched."""

    setting: Setting
    rate: float
    search: Search
    loaded: RunSettings

    @property
    def served(self) -> Served:
        return next(x.served for x in self.search.tries[self.setting] if x.rate == self.rate)

    def settings(self, rate: float) -> RunSettings:
        return _set(self.loaded, self.setting, rate)


def _set(settings: RunSettings, setting: Setting, rate: float | None) -> RunSettings:
    load = dataclasses.replace(
        settings.load,
        rate_per_s=rate or settings.load.rate_per_s,
        max_batch=setting.max_batch,
        max_delay_s=setting.max_delay_s,
    )
    return dataclasses.replace(settings, streams=setting.streams, load=load)


class _Capacity:
    def __init__(
        self, harness: Harness, model: Path, settings: RunSettings, wanted: float | None
    ) -> None:
        self._harness, self._model, self._wanted = harness, model, wanted
        (self._name,) = model_names([model], settings.name)
        every = settings.limits.bounds(under_load=True)
        self._bounds = [each for each in every if each[0].metric.of_requests]
        self._other_bounds = [each for each in every if each not in self._bounds]
        judged = [figure for figure, _ in self._bounds] or [metrics.Figure("request_ms", "p99")]
        self._fewest = requests_for_tails(metrics.needing_tails(judged))
        self._may_hold, self._confirmations = bool(wanted), 0
        self._holding: list[_Finalist] = []  # those that keep the limits at the wanted rate
        self._highest: list[_Finalist] = []
        self._simplest: list[_Finalist] = []  # to show how far off it is, if none keeps them

    def result(self, each: Sequence[tuple[RunSettings, Space]]) -> Result:
        here = checkout()
        self._search_all(each)
        if not (held := self._confirmed_holder()) and self._holding:
            self._holding, self._may_hold = [], False
            self._search_all(each)
        best, finalists = held or self._confirmed_highest()
        rate = best.load.offered_per_s if best.load and limits.all_kept(best) else None
        highest = None if held else rate
        gpus = math.ceil(round(self._wanted / rate, 5)) if self._wanted and rate else None
        runs = [_with_curve(best, finalists[0], highest, gpus)]
        for other in finalists[1:FINALISTS] if rate else ():
            run = self._probed(other, best)
            runs.append(_with_curve(run, other, highest and min(other.rate, highest), None))
        names = [run.name for run in runs]
        return Result(
            trtbench_version=__version__,
            conclusion=sentence.conclude(runs[0], self._wanted),
            sweeps=[Sweep(name=self._name, runs=names, best=best.name if rate else None)],
            runs=here.stamped(runs),
        )

    def _search_all(self, each: Sequence[tuple[RunSettings, Space]]) -> None:
        refusals = []
        probes = len(each) * (15 if self._may_hold else 30)  # as most searches take
        self._count = TrafficCount(self._harness.progress, probes, _CONFIRM_S)
        for settings, space in each:
            try:
                self._search(settings, space)
            except InputError as error:  # the given shapes may fit another profile
                refusals.append(error)
        if not self._simplest:
            raise refusals[0]

    def _search(self, settings: RunSettings, space: Space) -> None:
        """The worker holds the largest batch on the most streams, or less if that does not load."""
        pairs = list(space.pairs)
        while True:
            batch, streams = (max(own) for own in zip(*pairs, strict=True))
            loaded = _set(settings, Setting(streams, 0.0, batch), None)
            try:
                own = dataclasses.replace(space, pairs=self._admitted(loaded, pairs))
                case = Case(self._model.stem, self._model, loaded)
                with self._harness.serving(case, f"Searching {self._name}") as serving:
                    return self._search_with(serving, loaded, own)
            except (GpuMemoryError, InputError) as error:
                fewer = [pair for pair in pairs if pair[1] < streams]
                smaller = [pair for pair in pairs if pair[0] < batch]
                full = isinstance(error, GpuMemoryError)
                if not (pairs := fewer or smaller * full):
                    raise

    def _admitted(
        self, loaded: RunSettings, pairs: Sequence[tuple[int, int]]
    ) -> Sequence[tuple[int, int]]:
        """A limit on memory or on a closed-loop figure takes a short run of each pair.

        If none keeps them, the nearest stands for all.
        """
        if not self._other_bounds:
            return pairs

        def excess(batch: int, streams: int) -> float:
            settings = _set(loaded, Setting(streams, 0.0, batch), None)
            run = self._fresh(dataclasses.replace(settings, duration_s=0.0, rounds=None), loaded)
            return max(map(limits.excess, limits.check(run, self._other_bounds)))

        found = {pair: excess(*pair) for pair in pairs}
        return [pair for pair in pairs if not found[pair]] or [min(found, key=found.__getitem__)]

    def _search_with(self, serving: Serving, loaded: RunSettings, space: Space) -> None:
        def probe(setting: Setting, rate: float | None, count: int, seconds: float) -> Served:
            own = _set(loaded, setting, rate)
            if rate and own.load.trace:
                seconds *= _TRACE_TIMES
            count = min(max(count, round((rate or 0) * seconds)), _MOST_IN_A_PROBE)
            own = dataclasses.replace(own, iterations=count, duration_s=None)
            traffic = traffic_of(own, setting.max_batch, fewest=self._fewest)
            if not rate:
                traffic = dataclasses.replace(
                    traffic, rate_per_s=None, seconds=seconds, count=count
                )
            elif trace := trace_of(own):
                use = rate / search.ceilings[setting.max_batch, setting.streams]
                first = busiest_start(trace.seconds, use, traffic.count)
                traffic = dataclasses.replace(traffic, first=first, speed=rate / trace.rate_per_s)
            if rate:
                self._count.probing(traffic.count / rate)
            return serving.probe(traffic)

        search = Search(probe, space, self._bounds, self._fewest)
        holding = search.lowest_latencies(self._wanted) if self._wanted and self._may_hold else []
        found = holding or ([] if self._holding else search.highest_rates())
        for setting, rate in found:
            search.fill_curve(setting, rate)
            kind = self._holding if holding else self._highest
            kind.append(_Finalist(setting, rate, search, loaded))
        (batch, streams), ceiling = next(iter(search.ceilings.items()))
        light = max(ceiling / batch / 20, min(self._fewest / _CONFIRM_MOST_S, ceiling / 4))
        tried = (each.rate for own in search.tries.values() for each in own)
        light = round_down(min(self._wanted or math.inf, light, *tried))
        self._simplest.append(_Finalist(Setting(streams, 0.0, batch), light, search, loaded))

    def _confirmed_holder(self) -> tuple[Run, list[_Finalist]] | None:
        """A fresh run that holds the wanted rate; and the finalists, with its own first."""
        finalists = _ranked(self._holding)
        for best in finalists[:_HOLDERS_CONFIRMED]:
            if _holds(run := self._confirm(best, best.rate)):
                return run, finalists[finalists.index(best) :]
        return None

    def _confirmed_highest(self) -> tuple[Run, list[_Finalist]]:
        """The same for the best claim, which is lowered if it fails."""
        if not (finalists := _ranked(self._highest)):
            simplest = self._simplest[0]
            return self._confirm(simplest, simplest.rate), [simplest]
        failures = dict.fromkeys(finalists, 0)
        for attempt in range(2 * len(_SHARES) - 1):
            # What has let one down twice is likely to let the others down too.
            claims = {
                each: min(each.rate, self._wanted or math.inf) * _SHARES[max(count, attempt // 2)]
                for each, count in failures.items()
                if count < len(_SHARES)
            }
            if not claims:
                break
            best = max(claims, key=claims.__getitem__) if attempt else finalists[0]
            if _holds(run := self._confirm(best, round_down(claims[best]))):
                break
            failures[best] = max(failures[best], attempt // 2) + 1
        return run, list(dict.fromkeys([best, *finalists]))

    def _confirm(self, finalist: _Finalist, rate: float) -> Run:
        """A trace is replayed whole."""
        settings = finalist.settings(rate)
        if settings.duration_s is None and not settings.iterations and not settings.load.trace:
            seconds = min(max(_CONFIRM_S, _CONFIRM_REQUESTS / rate), _CONFIRM_MOST_S)
            settings = dataclasses.replace(settings, duration_s=round(seconds, 3))
        self._confirmations += 1
        self._count.confirming(settings.duration_s or _CONFIRM_S)
        settings = dataclasses.replace(settings, seed=(settings.seed + self._confirmations) % 2**63)
        return self._fresh(settings, finalist.loaded, f"Confirming {format_rate(rate)} for")

    def _fresh(self, settings: RunSettings, loaded: RunSettings, doing: str = "Measuring") -> Run:
        self._harness.models.share(self._model, settings, like=loaded)
        case = Case(self._called(settings), self._model, settings)
        return run_case(self._harness, case, f"{doing} {case.name}")

    def _called(self, settings: RunSettings) -> str:
        load, profile = (
            settings.load,
            f" profile={settings.opt_profile}" * bool(settings.opt_profile),
        )
        return (
            f"{self._name}{profile} max-batch={load.max_batch} "
            f"delay={format_delay(load.max_delay_s)} streams={settings.streams}"
        )

    def _probed(self, finalist: _Finalist, best: Run) -> Run:
        """A runner-up has only the figures of its probe."""
        settings, served = finalist.settings(finalist.rate), finalist.served
        profile = finalist.loaded.opt_profile
        run = Run(
            name=self._called(settings),
            created=best.created,
            engine=best.engine,
            environment=best.environment,
            settings=codec.encode(settings),
            method=dataclasses.replace(
                best.method,
                streams=settings.streams,
                opt_profile=profile if isinstance(profile, int) else best.method.opt_profile,
            ),
            metrics=served.metrics,
            load=served.load,
        )
        return dataclasses.replace(run, limits=limits.check(run, self._bounds))


def _ranked(finalists: list[_Finalist]) -> list[_Finalist]:
    """Those of one search are in its order already."""
    if len({id(each.search) for each in finalists}) < 2:
        return finalists
    return sorted(
        finalists, key=lambda x: (-x.rate, x.served.metrics["request_ms"].p99 or math.inf)
    )


def _holds(run: Run) -> bool:
    broken = (metrics.metric(limit.metric) for limit in run.limits if not limit.passed)
    return not run.overloaded and not any(metric.of_requests for metric in broken)


def _with_curve(run: Run, finalist: _Finalist, highest: float | None, gpus: int | None) -> Run:
    assert run.load
    curve = [
        LoadPoint(
            offered_per_s=each.rate,
            requests=each.served.load.requests,
            median_ms=each.served.metrics["request_ms"].median or 0.0,
            p99_ms=each.served.metrics["request_ms"].p99,
            overloaded=each.served.load.overloaded,
            passed=each.passed,
        )
        for each in sorted(finalist.search.tries[finalist.setting], key=lambda each: each.rate)
    ]
    load = dataclasses.replace(run.load, capacity_per_s=highest, gpus_needed=gpus, curve=curve)
    return dataclasses.replace(run, load=load)
