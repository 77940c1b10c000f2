"""One worker's measurement of one trial, block by block."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from trtbench import codec
from trtbench.files.samples import as_typed
from trtbench.spec import protocol
from trtbench.spec.instruments import ENERGY_NEEDS_S
from trtbench.spec.protocol import Block, Energy, Schedule, Unavailable
from trtbench.spec.trial import LayerStep, Record

from .budget import Budget, PassProgress
from .figure_warnings import is_launch_bound
from .loaded_model import LoadedModel
from .processes.ranks import Ranks
from .processes.worker import STALL_S, Worker
from .record import Samples, record_of

_READING_EVERY_S = 0.25
_LAYERS_S = 0.5
_LAYER_ITERATIONS = 120  # shared among a run's processes, of which each takes from 5 to 40


class Sampler:
    """What asks a loaded model for blocks of samples, and gathers them into its record."""

    def __init__(self, model: LoadedModel) -> None:
        self.model = model
        self.worker = model.worker
        self.trial = model.trial
        self.settings = model.trial.settings
        self.run = model.answer.run  # the worker's description, which `finish` completes
        self.samples = Samples()
        self.samples.launch_us = model.answer.launch_us
        # Closed-loop passes would find the co-located models idle, and pass for shared figures.
        schedules = [] if self.trial.colocated else model.answer.passes
        in_order = sorted(schedules, key=lambda schedule: schedule.order)
        self.passes = {schedule.name: schedule for schedule in in_order}
        self.budget = Budget(self.trial, schedules, model.answer.has_energy)
        self.progress_by_pass: dict[str, PassProgress] = {}
        self._warm_ups: defaultdict[str, PassProgress] = defaultdict(self.new_progress)
        self._request_s = model.answer.request_s
        self._sensors_read_at = 0.0
        self._first_energy: Energy | None = None

    def new_progress(self) -> PassProgress:
        return PassProgress(pace_s=self._request_s * self.settings.streams + self.settings.idle_s)

    def block(
        self, name: str, count: int, progress: PassProgress, workers: int | None = None, site: int = 0
    ) -> Block | None:
        """Time one block: a warm-up, unless `progress` is the pass's own. None ends the pass."""
        warming = progress is not self.progress_by_pass.get(name)
        request = protocol.TakeBlock(name, count, warming, workers, site)
        block = self.worker.ask(request, STALL_S + 2 * count * self.settings.idle_s)
        metrics = self.passes[name].metrics
        if isinstance(block, Unavailable):
            self.worker.add_warnings([block.notice])
            self.samples.drop(metrics)
            del self.passes[name]
            return None
        if metrics:
            typical_ms = statistics.median(block.samples[metrics[0]])
        else:
            typical_ms = block.busy_ms / max(block.inferences, 1)
        progress.add(count, block.seconds, typical_ms, block.lead_in)
        return block

    def warm_up(self, workers: int) -> bool:
        """Take one more block of warm-up. False if it needs none."""
        schedule = next((schedule for schedule in self.passes.values() if schedule.warms_up), None)
        if not schedule:
            return False
        progress = self._warm_ups[schedule.name]
        count = self.budget.next_warm_up_block(schedule, progress, workers)
        if count:
            self.block(schedule.name, count, progress)
        return bool(count)

    def sample(self, name: str, workers: int, judged: bool) -> bool:
        """Take one more block of a pass, or give False. `workers` of ours share the GPU."""
        schedule = self.passes.get(name)
        if schedule is None:
            return False
        progress = self.progress_by_pass.setdefault(name, self.new_progress())
        count = self.budget.next_block(schedule, progress, judged)
        if schedule.counting and not schedule.metrics and workers == 1:
            self._meter_energy(schedule, progress, finished=not count)
        if not count:
            return False
        reads = time.monotonic() - self._sensors_read_at > _READING_EVERY_S * max(workers, 1)
        reads |= not progress.count and self.trial.kind == "run"
        site = self.budget.next_site(schedule, progress) if judged else None
        block = self.block(name, count, progress, workers if reads else None, site or 0)
        if block is None:
            return False
        if site is not None:
            self.samples.add_by_site(site, block.samples)
        self.samples.add(block.samples, block.stream_latency_ms, block.inferences, block.busy_ms)
        self.samples.add_slices(block.slices)
        if block.reading:
            self._sensors_read_at = time.monotonic()
            self.samples.add_reading(next(iter(schedule.metrics), None), block.reading)
        return True

    def _meter_energy(self, schedule: Schedule, progress: PassProgress, finished: bool) -> None:
        """Read the energy counter round the throughput pass, if that may last long enough."""
        may_last = self.budget.settings.iterations or self.budget.seconds(schedule) >= ENERGY_NEEDS_S
        if may_last and not progress.count:
            self._first_energy = self.worker.ask(protocol.ReadEnergy())
        elif finished and self._first_energy and progress.seconds >= ENERGY_NEEDS_S:
            first, self._first_energy = self._first_energy, None
            last = self.worker.ask(protocol.ReadEnergy())
            if first.joules is not None and last.joules and last.joules > first.joules:
                inferences = last.inferences - first.inferences
                self.samples.energy_j = (last.joules - first.joules) / inferences

    @property
    def _layer_iterations(self) -> int:
        share = math.ceil(_LAYER_ITERATIONS / self.trial.repeats)
        affordable = round(_LAYERS_S / max(self._request_s, 1e-6))
        return min(max(min(affordable, share), 5), 40)

    def prepare_layers(self, step: LayerStep) -> Callable[[], None]:
        """Start one step of timing the layers. What it returns waits for the step to end."""
        assert isinstance(self.worker, Worker)
        return self.worker.send(protocol.PrepareLayers(step, self._layer_iterations))

    def _may_gain_from_a_graph(self) -> bool:
        timed = {"gpu_ms", "enqueue_ms"} & self.samples.series.keys()
        summaries = {metric: self.samples.summary(metric) for metric in timed}
        run = replace(self.run, metrics=summaries)
        # The trial goes on for a time, in which ranks would make different numbers of inferences.
        return run.method.graph == "off" and not run.ranks and is_launch_bound(run)

    def finish(self, layers: bool) -> None:
        """Have the worker take its memory and its layers. No inference can follow."""
        is_first_of_a_run = self.trial.kind == "run" and not self.trial.repeat
        explains = is_first_of_a_run and bool(self.samples.busy_ms)
        # The card's use is that of every process on it.
        is_shared = any(reading.other_processes for _, _, reading in self.samples.readings)
        request = protocol.Finish(
            layer_iterations=self._layer_iterations if layers else 0,
            layer_details=not self.trial.repeat,
            tries_graph=explains and self._may_gain_from_a_graph(),
            tries_names=is_first_of_a_run and not self.settings.ranks,
            reads_use=explains and layers and not is_shared,
        )
        run = self.worker.ask(request)
        counted = self.model.counted or run
        ranks = counted.ranks
        if isinstance(self.worker, Ranks):
            ranks = [self.worker.with_times(rank, self.samples.series) for rank in ranks]
        self.run = replace(run, memory_bytes=counted.memory_bytes, ranks=ranks)

    def record(self) -> Record:
        run, settings, prepared = self.run, self.settings, self.model.prepared
        on_gpu = bool(run.environment.gpu)
        method = replace(
            run.method,
            transfers=settings.transfers if on_gpu else None,
            streams=settings.streams,
            flush_l2=settings.flush_l2 if on_gpu else None,
            idle_ms=settings.idle_s * 1e3,
            shared_with=tuple(other.name for other in self.trial.colocated) or None,
        )
        run = replace(
            run,
            engine=replace(prepared.engine, profiles=run.engine.profiles, aux_streams=run.engine.aux_streams),
            stages=[
                replace(stage, engine=model.engine) for stage, model in zip(run.stages, prepared.stages, strict=True)
            ],
            settings=codec.encode(as_typed(settings)),
            fingerprints=self.model.fingerprints,
            method=method,
            warnings=self.model.warnings,
        )
        return record_of(run, self.samples, self.trial.repeats)
