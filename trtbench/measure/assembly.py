"""From the records of several processes to one run."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from trtbench.spec import metrics
from trtbench.spec.check_settings import Limits
from trtbench.spec.price import priced
from trtbench.spec.result import Layer, Load, Process, Rank, Run, Summary
from trtbench.spec.slices import slice_key
from trtbench.spec.trial import PooledSamples, Record
from trtbench.stats import limits
from trtbench.stats.summary import STORED_SAMPLES, Series, over_processes, rounded, thinned

from . import figure_warnings
from .record import samples_per_s, tokens_per_s, with_figures


def assemble(name: str, records: Sequence[Record], bounds: Limits) -> Run:
    """One run from the records of its processes, with its limits checked and its warnings."""
    runs = [record.run for record in records]
    first = runs[0]
    layers_by_run = [_in_order_of(first, run) for run in runs]
    timed = [layers for layers in layers_by_run if layers]
    processes = []
    for run, layers in zip(runs, layers_by_run, strict=True):
        layer_ms = None
        if layers and len(timed) > 1:
            layer_ms = [layer.ms or 0.0 for layer in layers]
        process = _within_room(run.processes[0], len(runs))
        processes.append(replace(process, layer_ms=layer_ms))
    rates = [process.throughput_per_s for process in processes if process.throughput_per_s]
    rate, rate_interval = over_processes(rates) if rates else (None, None)
    launches = sum(run.graph.launches for run in runs if run.graph)
    streams = zip(*(record.stream_pools for record in records), strict=True)
    ranks = zip(*(run.ranks for run in runs), strict=True)
    shared_metrics = _shared_keys([process.metrics for process in processes])
    run = replace(
        first,
        name=name,
        created=runs[-1].created,
        metrics={metric: _summary(records, metric) for metric in shared_metrics},
        throughput_per_s=rate,
        throughput_interval=rate_interval,
        samples_per_s=samples_per_s(first, rate),
        tokens_per_s=tokens_per_s(first, rate),
        energy_per_inference_j=_energy(runs),
        stream_latency_ms=list(map(_pooled, streams)) or first.stream_latency_ms,
        graph=first.graph and replace(first.graph, launches=launches),
        layers=_mean_layers(timed) if len(timed) > 1 else first.layers,
        processes=processes,
        load=_mean_load([run.load for run in runs if run.load]) if first.load else None,
        ranks=list(map(_mean_rank, ranks)),
    )
    if len(records) > 1:
        run = _with_pooled_slices(run, records)
    run = priced(run, first.settings.get("load", {}).get("price"))
    notices = []
    for record in records:
        notices += record.run.warnings
    return replace(
        run,
        limits=limits.check(run, bounds.bounds(under_load=bool(run.load))),
        warnings=list(dict.fromkeys([*notices, *figure_warnings.warnings_of(run)])),
    )


def _shared_keys(mappings: Sequence[Mapping[str, object]]) -> list[str]:
    shared = set(mappings[0]).intersection(*mappings)
    return [key for key in mappings[0] if key in shared]


def _energy(runs: Sequence[Run]) -> float | None:
    """The median. The counter is the whole card's, so it says nothing while others use the card."""
    for run in runs:
        if any(reading.other_processes for reading in run.processes[0].readings):
            return None
    energies = [run.energy_per_inference_j for run in runs if run.energy_per_inference_j]
    return rounded(statistics.median(energies)) if energies else None


def _with_pooled_slices(run: Run, records: Sequence[Record]) -> Run:
    """The run, with the figures of its slices taken over all of its processes."""

    def by_process(key: str) -> list[dict[str, Summary]]:
        pools = [record.slice_pools.get(key, {}) for record in records]
        shared = _shared_keys(pools)
        summaries = []
        for by_metric in pools:
            summaries.append({metric: _pooled([by_metric[metric]]) for metric in shared})
        return summaries

    def figures(key: str) -> dict[str, Summary]:
        processes = by_process(key)
        summaries = {}
        for metric in processes[0]:
            pooled = _pooled(record.slice_pools[key][metric] for record in records)
            summaries[metric] = _voted([process[metric] for process in processes], pooled)
        return summaries

    if run.load and run.load.by_bucket:
        buckets = []
        for bucket in run.load.by_bucket:
            key = slice_key("bucket", bucket.name)
            if all(key in record.slice_pools for record in records):  # a rare one may have had none
                pooled = figures(key)
                count = pooled["request_ms"].count
                buckets.append(replace(bucket, metrics=pooled, samples=count))
        run = replace(run, load=replace(run.load, by_bucket=buckets))
    return with_figures(run, figures, by_process)


def _within_room(process: Process, processes: int) -> Process:
    """Thin its samples again, in case a comparison gained processes after it was recorded."""
    most = STORED_SAMPLES // processes
    samples = {}
    for metric, values in process.samples.items():
        samples[metric] = thinned(values, most) if len(values) > most else values
    return replace(process, samples=samples)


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

    layers = []
    for timings in zip(*timed, strict=True):
        ms = mean([layer.ms for layer in timings])
        mean_ms = mean([layer.mean_ms for layer in timings])
        layers.append(replace(timings[0], ms=ms, mean_ms=mean_ms))
    return layers


def _mean_load(loads: Sequence[Load]) -> Load:
    """The mean traffic. It is overloaded if half of them were, since one may meet a slow host."""

    def mean(name: str) -> Any:
        values = [getattr(load, name) for load in loads]
        return None if None in values else rounded(statistics.fmean(values))

    names = ("achieved_per_s", "mean_batch", "busy", "energy_per_request_j", "ceiling_per_s")
    return replace(
        loads[0],
        requests=sum(load.requests for load in loads),
        overloaded=2 * sum(load.overloaded for load in loads) >= len(loads),
        **{name: mean(name) for name in (*names, "late_p99_ms", "late_share", "padding_share")},
    )


def _mean_rank(ranks: Sequence[Rank]) -> Rank:
    """One rank over all the processes that it had."""
    medians = {}
    for metric in _shared_keys([rank.median_ms for rank in ranks]):
        medians[metric], _ = over_processes([rank.median_ms[metric] for rank in ranks])
    return replace(ranks[0], median_ms=medians)


def _pooled(pools: Iterable[PooledSamples], deep: bool = False) -> Summary:
    return Series.summary(list(map(Series.of_pool, pools)), deep)


def _summary(records: Sequence[Record], metric: str) -> Summary:
    summaries = [record.run.processes[0].metrics[metric] for record in records]
    if len(summaries) == 1:
        return summaries[0]
    pools = (record.pools[metric] for record in records)
    return _voted(summaries, _pooled(pools, metrics.metric(metric).of_requests))


def _voted(summaries: Sequence[Summary], pooled: Summary) -> Summary:
    """The `pooled` summary, where each process has one vote for the median, whatever its count."""
    median, interval = over_processes([summary.median or 0.0 for summary in summaries])
    return replace(pooled, median=median, interval=interval)
