"""From the records of several processes to one run."""

import dataclasses
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from trtbench.measure import figure_warnings
from trtbench.measure.record import tokens_per_s, with_figures
from trtbench.spec import metrics
from trtbench.spec.check_settings import Limits
from trtbench.spec.result import Layer, Load, Process, Rank, Run, Summary
from trtbench.spec.trial import PooledSamples, Record
from trtbench.stats import limits
from trtbench.stats.summary import STORED_SAMPLES, Series, over_processes, rounded, thinned


def _with_pooled_slices(run: Run, records: Sequence[Record]) -> Run:
    def pools(key: str) -> dict[str, list[PooledSamples]]:
        each = [record.slice_pools.get(key, {}) for record in records]
        return {m: [own[m] for own in each] for m in each[0] if all(m in own for own in each)}

    def by_process(key: str) -> list[dict[str, Summary]]:
        own = pools(key)
        return [{m: _pooled([own[m][i]]) for m in own} for i in range(len(records))]

    def figures(key: str) -> dict[str, Summary]:
        each = by_process(key)
        return {m: _voted([own[m] for own in each], _pooled(x)) for m, x in pools(key).items()}

    return with_figures(run, figures, by_process)


def assemble(name: str, records: Sequence[Record], bounds: Limits) -> Run:
    runs, first = [record.run for record in records], records[0].run
    layers = [_in_order_of(first, run) for run in runs]
    timed = [own for own in layers if own]
    processes = [
        dataclasses.replace(
            _within_room(run.processes[0], len(runs)),
            layer_ms=[layer.ms or 0.0 for layer in own] if own and len(timed) > 1 else None,
        )
        for run, own in zip(runs, layers, strict=True)
    ]
    rates = [process.throughput_per_s for process in processes if process.throughput_per_s]
    rate, rate_interval = over_processes(rates) if rates else (None, None)
    energies = [run.energy_per_inference_j for run in runs if run.energy_per_inference_j]
    # The counter is the whole card's, so it says nothing while others use the card.
    shared = any(reading.other_processes for each in processes for reading in each.readings)
    launches = sum(run.graph.launches for run in runs if run.graph)
    streams = zip(*(record.stream_pools for record in records), strict=True)
    run = dataclasses.replace(
        first,
        name=name,
        created=runs[-1].created,
        metrics={
            metric: _summary(records, metric)
            for metric in processes[0].metrics
            if all(metric in process.metrics for process in processes)
        },
        throughput_per_s=rate,
        throughput_interval=rate_interval,
        samples_per_s=rounded(rate * first.batch) if rate and first.batch else None,
        tokens_per_s=tokens_per_s(first, rate),
        energy_per_inference_j=rounded(statistics.median(energies))
        if energies and not shared
        else None,
        stream_latency_ms=list(map(_pooled, streams)) or first.stream_latency_ms,
        graph=first.graph and dataclasses.replace(first.graph, launches=launches),
        layers=_mean_layers(timed) if len(timed) > 1 else first.layers,
        processes=processes,
        load=_mean_load([run.load for run in runs if run.load]) if first.load else None,
        ranks=list(map(_mean_rank, zip(*(run.ranks for run in runs), strict=True))),
    )
    run = _with_pooled_slices(run, records) if records[1:] else run
    notices = [notice for each in runs for notice in each.warnings]
    return dataclasses.replace(
        run,
        limits=limits.check(run, bounds.bounds(under_load=bool(run.load))),
        warnings=list(dict.fromkeys([*notices, *figure_warnings.advise(run)])),
    )


def _within_room(process: Process, processes: int) -> Process:
    """A comparison may come to have more processes than it had when this one was recorded."""
    most = STORED_SAMPLES // processes
    samples = {m: thinned(own, most) if own[most:] else own for m, own in process.samples.items()}
    return dataclasses.replace(process, samples=samples)


def _in_order_of(first: Run, run: Run) -> list[Layer] | None:
    """The layers of `run`, if they are those of `first` and were timed in the same way.

    Layers on several streams can start in another order, so they go by name.
    """
    ours, theirs = first.layer_profile, run.layer_profile
    by_name = {layer.name: layer for layer in run.layers}
    if not ours or not theirs or ours.method != theirs.method:
        return None
    same = by_name.keys() == {layer.name for layer in first.layers}
    return [by_name[layer.name] for layer in first.layers] if same else None


def _mean_layers(timed: Sequence[Sequence[Layer]]) -> list[Layer]:
    """Means over the processes, since those add up as medians do not."""

    def mean(values: Sequence[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return round(statistics.fmean(known), 7) if known else None

    return [
        dataclasses.replace(
            each[0], ms=mean([x.ms for x in each]), mean_ms=mean([x.mean_ms for x in each])
        )
        for each in zip(*timed, strict=True)
    ]


def _mean_load(loads: Sequence[Load]) -> Load:
    """It is overloaded if half of its processes were, since one may have met a slow host."""

    def mean(name: str) -> Any:
        values = [getattr(load, name) for load in loads]
        return None if None in values else rounded(statistics.fmean(values))

    names = ("achieved_per_s", "mean_batch", "busy", "energy_per_request_j", "ceiling_per_s")
    return dataclasses.replace(
        loads[0],
        requests=sum(load.requests for load in loads),
        overloaded=2 * sum(load.overloaded for load in loads) >= len(loads),
        **{name: mean(name) for name in (*names, "late_p99_ms", "late_share")},
    )


def _mean_rank(each: Sequence[Rank]) -> Rank:
    timed = (key for key in each[0].median_ms if all(key in own.median_ms for own in each))
    medians = {key: over_processes([own.median_ms[key] for own in each])[0] for key in timed}
    return dataclasses.replace(each[0], median_ms=medians)


def _pooled(pools: Iterable[PooledSamples], deep: bool = False) -> Summary:
    return Series.summary(list(map(Series.of_pool, pools)), deep)


def _summary(records: Sequence[Record], metric: str) -> Summary:
    """Each process has one vote for the median, however many samples it took."""
    each = [record.run.processes[0].metrics[metric] for record in records]
    if len(each) == 1:
        return each[0]
    pools = (record.pools[metric] for record in records)
    return _voted(each, _pooled(pools, metrics.metric(metric).of_requests))


def _voted(each: Sequence[Summary], pooled: Summary) -> Summary:
    median, interval = over_processes([summary.median or 0.0 for summary in each])
    return dataclasses.replace(pooled, median=median, interval=interval)
