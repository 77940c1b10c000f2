"""Several processes' samples put together as one run."""

import dataclasses
import statistics
from collections.abc import Sequence
from datetime import datetime, timezone

from trtbench import codec
from trtbench.analysis import advice, limits
from trtbench.analysis.summary import STORED_SAMPLES, Series, over_processes, rounded, thinned
from trtbench.execute.sampler import Sampler
from trtbench.spec.result import Process, Run, Summary

_STORED_READINGS = 500


def as_measured(sampler: Sampler) -> Run:
    """What one process ran and how, with its layers but without its timings."""
    run, settings = sampler.run, sampler.settings
    return dataclasses.replace(
        run,
        engine=dataclasses.replace(
            sampler.target.engine, profiles=run.engine.profiles, aux_streams=run.engine.aux_streams
        ),
        settings=codec.encode(settings),
        method=dataclasses.replace(
            run.method,
            transfers=settings.transfers if run.environment.gpu else None,
            streams=settings.streams,
            flush_l2=settings.flush_l2 if run.environment.gpu else None,
            idle_ms=settings.idle_s * 1e3,
        ),
        layers=sampler.layers.layers if sampler.layers else [],
        layer_profile=sampler.layers.profile if sampler.layers else None,
    )


def assemble(name: str, samplers: Sequence[Sampler]) -> Run:
    first = samplers[0]
    run = as_measured(first)
    processes = [_process(sampler, len(samplers)) for sampler in samplers]
    rates = [process.throughput_per_s for process in processes if process.throughput_per_s]
    rate, rate_interval = over_processes(rates) if rates else (None, None)
    energies = [sampler.energy_j for sampler in samplers if sampler.energy_j]
    shared = any(reading.other_processes for each in processes for reading in each.readings)
    graphs = [sampler.run.graph for sampler in samplers if sampler.run.graph]
    run = dataclasses.replace(
        run,
        name=name,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        metrics={
            metric: _summary([sampler.series[metric] for sampler in samplers], processes, metric)
            for metric in first.series
            if all(metric in sampler.series for sampler in samplers)
        },
        throughput_per_s=rate,
        throughput_interval=rate_interval,
        samples_per_s=rounded(rate * run.batch) if rate and run.batch else None,
        # The counter is the whole card's, so it says nothing while others use the card.
        energy_per_inference_j=rounded(statistics.median(energies))
        if energies and not shared
        else None,
        stream_latency_ms=[
            Series.summary([sampler.stream_series[index] for sampler in samplers])
            for index in first.stream_series
        ],
        graph=run.graph
        and dataclasses.replace(run.graph, launches=sum(g.launches for g in graphs)),
        processes=processes,
    )
    notices = [notice for sampler in samplers for notice in sampler.notices]
    return dataclasses.replace(
        run,
        limits=limits.check(run, first.settings.limits),
        warnings=list(dict.fromkeys([*notices, *advice.advise(run)])),
    )


def _summary(series: Sequence[Series], processes: Sequence[Process], metric: str) -> Summary:
    """Each process has one vote for the median, however many samples it took."""
    medians = [process.metrics[metric].median or 0.0 for process in processes]
    pooled = Series.summary(series) if len(series) > 1 else processes[0].metrics[metric]
    median, interval = over_processes(medians)
    return dataclasses.replace(pooled, median=median, interval=interval)


def _process(sampler: Sampler, processes: int) -> Process:
    counts = {metric: series.count for metric, series in sampler.series.items()}
    counts["throughput_per_s"] = sampler.inferences
    readings = [
        dataclasses.replace(reading, progress=round(done / counts[reading.metric], 4))
        for done, reading in sampler.readings
        if counts.get(reading.metric)
    ]
    rate = sampler.inferences / sampler.busy_ms * 1e3 if sampler.busy_ms > 0 else None
    return Process(
        metrics={metric: Series.summary([series]) for metric, series in sampler.series.items()},
        throughput_per_s=rate and rounded(rate),
        total_memory_bytes=limits.memory_figure(sampler.run),
        engine_memory_bytes=limits.engine_memory(sampler.run),
        samples={
            metric: thinned(series.kept, STORED_SAMPLES // processes)
            for metric, series in sampler.series.items()
        },
        readings=readings[:: len(readings) * processes // _STORED_READINGS + 1],
    )
