"""Having a loaded worker serve traffic: its co-located models, its batches and the requests."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from trtbench.models.batches import unknown_batch_notices
from trtbench.spec import protocol
from trtbench.spec.settings import RunSettings
from trtbench.spec.traffic import Served, Traffic
from trtbench.spec.traffic_settings import MOST_REQUESTS
from trtbench.spec.warnings import Notice, notice
from trtbench.units import format_ms, format_number

from .model_store import ModelStore
from .processes.worker import STALL_S
from .progress import Progress
from .sampler import Sampler
from .traffic_budget import requests_for_tails, trace_of, traffic_of


class Serving:
    def __init__(self, sampler: Sampler, store: ModelStore, progress: Progress) -> None:
        self._sampler = sampler
        self._worker = sampler.worker
        self._progress = progress
        self.environment = sampler.run.environment
        self.has_graph = sampler.run.method.has_graph
        # For each model, the least and the most samples that it can run at once.
        self._batches = [sampler.model.answer.batches]
        for other in sampler.trial.colocated:
            prepared = store.prepare(Path(other.model), other.settings)
            request = protocol.LoadColocated(prepared.source, other.settings)
            self._batches.append(self._worker.ask(request).batches)
        # The sizes that are warm, by the model and its buckets.
        self._warm: defaultdict[tuple[int, tuple[int, ...]], set[int]] = defaultdict(set)

    def _traffics(self) -> list[Traffic]:
        """That of each model. Both sides of a comparison's round get the same arrivals."""
        trial = self._sampler.trial
        traffics = []
        for index, (_, settings) in enumerate(trial.models):
            _, largest_batch = self._batches[index]
            fewest = 1 if index else requests_for_tails(trial.needs_tail)
            seed = (trial.repeat, index)
            traffics.append(traffic_of(settings, largest_batch, trial.kind == "round", fewest, seed))
        return traffics

    def warm(self, traffics: Iterable[Traffic] | None = None) -> None:
        """Warm every size of batch that this traffic, or else the trial's, can make."""
        for model, traffic in enumerate(traffics or self._traffics()):
            least, _ = self._batches[model]
            largest = traffic.max_batch
            are_full = not (traffic.buckets[1:] or (traffic.buckets and traffic.count % largest))
            made = range(largest if are_full and not traffic.rate_per_s else 1, largest + 1)
            warm = self._warm[model, traffic.buckets]
            sizes = sorted({max(size, least) for size in made} - warm)
            for size in sizes:
                self._progress.update(f"warming batch {size} of {largest}")
                self._worker.ask(protocol.PrepareBatch(model, size, size == sizes[-1], traffic.buckets))
            warm.update(sizes)

    def _serve(self, traffics: list[Traffic], pools: bool) -> Served:
        self.warm(traffics)
        timed = traffics[0]
        rate = timed.rate_per_s
        seconds = timed.count / rate if rate else timed.seconds
        what = f"{format_number(rate, 3)} requests/s" if rate else "full batches"
        self._progress.update(f"serving {what} for {format_ms(seconds * 1e3)}")
        has_known_length = rate or not self._sampler.settings.iterations
        stall_s = STALL_S + 2 * seconds if has_known_length else None
        return self._worker.ask(protocol.Serve(traffics, pools), stall_s)

    def probe(self, traffic: Traffic) -> Served:
        """One step of a search, which is no part of the trial's record."""
        return self._serve([traffic], pools=False)

    def time_shape(self, size: int, length: int) -> float:
        """The seconds of one batch of requests that are padded to this length."""
        self._progress.update(f"timing a batch of {size} at a length of {length}")
        return self._worker.ask(protocol.TimeShape(size, length))

    def measure(self, workers: int) -> None:
        """Serve the trial's traffic, for its record. `workers` of ours share the GPU."""
        traffics = self._traffics()
        served = self._serve(traffics, pools=True)
        self._worker.add_warnings(list(_notices(traffics[0], self._sampler.settings)))
        self._worker.add_warnings(unknown_batch_notices(self._sampler.run))
        reading = self._worker.ask(protocol.ReadSensors(workers))
        if reading and reading.other_processes:  # the counter is the whole card's
            load = replace(served.load, energy_per_request_j=None)
            served = replace(served, load=load)
        self._sampler.samples.add_served(served, reading, alone=bool(self._sampler.passes))


def _notices(traffic: Traffic, settings: RunSettings) -> Iterator[Notice]:
    load, count = settings.load, traffic.count
    if count == MOST_REQUESTS and settings.duration_s:
        yield notice("no-effect", f"The run ended before its --duration, at {count:,} requests.")
    if load.max_delay_s and not load.max_batch and traffic.max_batch == 1:
        yield notice("no-effect", "--max-delay does nothing without batches. Add --max-batch.")
    if not (trace := trace_of(settings)):
        return
    if trace.warning:
        yield trace.warning
    if count < (whole := len(trace.seconds)):
        yield notice(
            "trace-cut",
            f"Only the first {count:,} of the trace's {whole:,} requests were replayed. The rate "
            "that is named is theirs, and the trace's bursts may come later.",
        )
