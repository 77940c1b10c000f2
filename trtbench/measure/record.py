"""From one process's samples to its record."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone

from trtbench.spec.result import Process, Reading, Run, Slice, Summary
from trtbench.spec.slices import SHAPE_CHANGE, Kind, slice_key
from trtbench.spec.traffic import Served
from trtbench.spec.trial import PooledSamples, Record
from trtbench.stats.summary import STORED_SAMPLES, Series, rounded, thinned

_STORED_READINGS = 500


class Samples:
    """All that one process's passes have given so far."""

    def __init__(self) -> None:
        self.series: defaultdict[str, Series] = defaultdict(Series)
        self.streams: defaultdict[int, Series] = defaultdict(Series)
        self.slices: defaultdict[str, defaultdict[str, Series]] = defaultdict(lambda: defaultdict(Series))
        self._by_allocation: defaultdict[tuple[str, int], Series] = defaultdict(Series)
        self.inferences = 0
        self.busy_ms = 0.0
        self.energy_j: float | None = None
        self.launch_us: float | None = None
        self.served: Served | None = None
        # Each with its metric, and how many samples of that had been taken by then.
        self.readings: list[tuple[str | None, int, Reading]] = []

    def add(
        self, samples: Mapping[str, list[float]], by_stream: Sequence[list[float]], inferences: int, busy_ms: float
    ) -> None:
        for metric, values in samples.items():
            self.series[metric].add(values)
        for index, values in enumerate(by_stream):
            self.streams[index].add(values)
        self.inferences += inferences
        self.busy_ms += busy_ms

    def add_slices(self, slices: Mapping[str, Mapping[str, list[float]]]) -> None:
        for key, samples in slices.items():
            for metric, values in samples.items():
                self.slices[key][metric].add(values)

    def add_served(self, served: Served, reading: Reading | None, alone: bool) -> None:
        """Add the figures of traffic.

        Beside co-located models there is no throughput pass, and full batches give that figure.
        """
        self.served = served
        self.series.update({key: Series.of_pool(pool) for key, pool in served.pools.items()})
        for bucket, pools in served.bucket_pools.items():
            by_metric = {key: Series.of_pool(pool) for key, pool in pools.items()}
            self.slices[slice_key("bucket", bucket)].update(by_metric)
        load = served.load
        if not alone and not load.offered_per_s:
            self.inferences += load.requests // load.max_batch
            self.busy_ms += load.requests / load.achieved_per_s * 1e3
        if reading:
            self.add_reading("request_ms", reading)

    def add_by_site(self, allocation: int, samples: Mapping[str, list[float]]) -> None:
        """Note where in memory these samples, which are added as any others are, were taken."""
        for metric, values in samples.items():
            self._by_allocation[metric, allocation].add(values)

    def summary(self, metric: str) -> Summary:
        """A metric's summary.

        Each allocation has one vote for the median, since their times can fall in two groups.
        """
        if self.served and metric in self.served.metrics:
            return self.served.metrics[metric]
        whole = Series.summary([self.series[metric]])
        parts = [series for (key, _), series in self._by_allocation.items() if key == metric]
        if not parts:
            return whole
        median = statistics.fmean(statistics.median(series.kept.tolist()) for series in parts)
        return replace(whole, median=rounded(median))

    def count(self, metric: str | None) -> int:
        """How many samples a metric has. None is the throughput, which counts inferences."""
        return self.series[metric].count if metric else self.inferences

    def add_reading(self, metric: str | None, reading: Reading) -> None:
        self.readings.append((metric, self.count(metric), reading))

    def drop(self, metrics: Iterable[str]) -> None:
        for metric in metrics:
            for series in (self.series, *self.slices.values()):
                series.pop(metric, None)
            self.readings = [entry for entry in self.readings if entry[0] != metric]


def record_of(run: Run, samples: Samples, processes: int) -> Record:
    """The record of one of this many processes, which share the room for stored samples."""
    readings = [
        replace(reading, metric=metric or "throughput_per_s", progress=round(done / samples.count(metric), 4))
        for metric, done, reading in samples.readings
    ]
    room = STORED_SAMPLES // processes
    rate = samples.inferences / samples.busy_ms * 1e3 if samples.busy_ms > 0 else None
    process = Process(
        metrics={metric: samples.summary(metric) for metric in samples.series},
        throughput_per_s=rate and rounded(rate),
        samples_per_s=samples_per_s(run, rate),
        tokens_per_s=tokens_per_s(run, rate),
        total_memory_bytes=run.total_memory_bytes,
        engine_memory_bytes=run.engine_memory_bytes,
        samples={metric: thinned(series.kept, room) for metric, series in samples.series.items()},
        readings=readings[:: len(readings) * processes // _STORED_READINGS + 1],
        launch_us=samples.launch_us,
    )
    run = replace(
        run,
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        energy_per_inference_j=samples.energy_j,
        stream_latency_ms=[Series.summary([series]) for series in samples.streams.values()],
        processes=[process],
        load=samples.served.load if samples.served else None,
    )

    def figures(key: str) -> dict[str, Summary]:
        return {metric: Series.summary([series]) for metric, series in samples.slices[key].items()}

    run = with_figures(run, figures)
    if processes == 1:
        return Record(run=run)
    return Record(
        run=run,
        pools=_pools(samples.series),
        stream_pools=[series.pool() for series in samples.streams.values()],
        slice_pools={key: _pools(by_metric) for key, by_metric in samples.slices.items()},
    )


def _pools(by_metric: Mapping[str, Series]) -> dict[str, PooledSamples]:
    return {metric: series.pool() for metric, series in by_metric.items()}


def samples_per_s(run: Run, rate: float | None) -> float | None:
    return rounded(rate * run.mean_batch) if rate and run.mean_batch else None


def tokens_per_s(run: Run, rate: float | None) -> float | None:
    if rate and run.mean_batch and run.generation:
        return rounded(rate * run.mean_batch * run.generation.new_tokens)
    return None


def with_figures(
    run: Run,
    figures: Callable[[str], dict[str, Summary]],
    by_process: Callable[[str], list[dict[str, Summary]]] = lambda key: [],
) -> Run:
    """Fill in its slices, given what each key's samples come to."""

    def filled(kind: Kind, slices: list[Slice]) -> list[Slice]:
        return [replace(part, metrics=figures(slice_key(kind, part.name))) for part in slices]

    generation = run.generation
    if generation:
        by_context = filled("context", generation.by_context)
        generation = replace(generation, by_context=by_context)
    dataset = run.dataset
    if dataset:
        change_ms = figures(SHAPE_CHANGE).get("latency_ms", Summary()).median
        by_shape = filled("shape", dataset.by_shape)
        dataset = replace(dataset, by_shape=by_shape, shape_change_ms=change_ms)
    stages = []
    for stage in run.stages:
        key = slice_key("stage", stage.name)
        stages.append(replace(stage, metrics=figures(key), by_process=by_process(key)))
    return replace(run, generation=generation, dataset=dataset, stages=stages)
