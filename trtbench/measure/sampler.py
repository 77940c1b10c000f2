"""One worker's measurement of one trial, block by block."""

import dataclasses
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from trtbench import codec
from trtbench.errors import GpuMemoryError, InputError, MachineError
from trtbench.measure.budget import Budget, PassProgress
from trtbench.measure.figure_warnings import is_launch_bound
from trtbench.measure.node_paths import with_node_paths
from trtbench.measure.prepared_model import PreparedModel
from trtbench.measure.processes.ranks import Ranks
from trtbench.measure.processes.worker import STALL_S, Worker
from trtbench.measure.stages import why_staged
from trtbench.measure.workspace import Workspace
from trtbench.spec import protocol
from trtbench.spec.backends import is_on_cpu
from trtbench.spec.instruments import ENERGY_NEEDS_S
from trtbench.spec.protocol import Block, Energy, Schedule, Unavailable
from trtbench.spec.result import Fingerprint, Run
from trtbench.spec.trial import LayerStep, Record, Trial

_READING_EVERY_S = 0.25
_LAYERS_S = 0.5
_LAYER_ITERATIONS = 120  # shared among a run's processes, of which each takes from 5 to 40


def _may_fork(trial: Trial) -> bool:
    """For a run's later processes. The first gives its host memory, of which a fork has less.

    On the CPU that is the memory that verdicts go by, so there it must be known not to matter.
    """
    matters = trial.kind != "round" or any("memory_bytes" in keys for keys in trial.judged)
    return trial.repeats > 1 and not (matters and is_on_cpu(trial.settings.provider))


class Sampler:
    """Making one starts the load, and `wait_for_load` ends it, so several can load at once."""

    budget: Budget
    worker: Worker | Ranks
    run: Run  # the worker's description, which `finish` completes

    def __init__(self, workspace: Workspace, target: PreparedModel, trial: Trial) -> None:
        self.target, self.trial, self.settings, self._workspace = (
            target,
            trial,
            trial.settings,
            workspace,
        )
        self.passes: dict[str, Schedule] = {}
        self.progress_by_pass: dict[str, PassProgress] = {}
        self._warm_ups: defaultdict[str, PassProgress] = defaultdict(self.new_progress)
        self._counted: Run | None = None  # from a process that only counted the memory
        self._read_at = 0.0
        self._fingerprints: dict[str, Fingerprint] = {}
        self._first_energy: Energy | None = None
        self._stages = workspace.stage_sources(target, self.settings)
        if any(each.settings.ranks for each in self._stages):
            kind = why_staged(target.path, self.settings)
            raise InputError(f"--ranks cannot be used with {kind}, which runs on one GPU.")
        server = workspace.fork_server(target, self.settings) if _may_fork(trial) else None
        self._server = server if trial.repeat else None
        self._start(count_memory=True)
        self.worker.add_warnings(target.notices)

    def _start(self, count_memory: bool) -> None:
        workspace, path = self._workspace, self.target.path
        without = self.trial.without if count_memory else (*self.trial.without, "counter")
        has_graph = self.settings.wants_graph or self.settings.context.rtx_graph
        probes = not has_graph and any("gpu_ms" in keys for keys in self.trial.judged)
        load = protocol.Load(self.target.source, self.settings, without, probes, self._stages)
        if not self.settings.ranks:
            self.worker = workspace.worker(path, self.settings, self._server)
            self._loading = self.worker.send(load)
            return
        self.worker = ranks = Ranks(
            lambda index: workspace.worker(f"rank {index} of {path}", self.settings, self._server),
            str(workspace.new_file(".barrier")),
        )
        # Ranks load only when they are waited for. A load runs inferences, and two communicators
        # that use the same GPUs at once can deadlock.
        self._loading = lambda: ranks.load(load)

    def _restart(self, count_memory: bool) -> protocol.Loaded:
        earlier = self.worker
        earlier.close()
        self._start(count_memory)
        self.worker.add_warnings(earlier.notices)
        return self._loading()

    def wait_for_load(self) -> None:
        from trtbench.measure.record import Samples  # late, so that NumPy does not delay a load

        self.samples = Samples()
        self.target.engine  # noqa: B018 (hashed now, so that it is over before the timing)
        try:
            loaded = self._loading()
        except MachineError as error:
            if not self._server or isinstance(error, GpuMemoryError):
                raise
            # An ordinary process has loaded it, so this runtime may not survive a fork.
            self._server.retire()
            loaded = self._restart(count_memory=True)
        if loaded.allocates_per_inference:
            # Python would be called in every timed inference, so this process only counts.
            self._counted = self.worker.ask(protocol.Finish())
            loaded = self._restart(count_memory=False)
        self.run, self._request_s, self.batches = loaded.run, loaded.request_s, loaded.batches
        # Closed-loop passes would find the neighbours idle, and pass for shared figures.
        passes = [] if self.trial.colocated else loaded.passes
        self.samples.launch_us = loaded.launch_us
        self.passes = {own.name: own for own in sorted(passes, key=lambda own: own.order)}
        self.budget = Budget(self.trial, passes, loaded.has_energy)

    def infer(self, save_to: str | None = None) -> None:
        self._fingerprints = self.worker.ask(protocol.Infer(save_to))

    def save_outputs(self) -> Path:
        path = self._workspace.new_file(".npz")
        self.infer(str(path))
        return path

    def new_progress(self) -> PassProgress:
        return PassProgress(pace_s=self._request_s * self.settings.streams + self.settings.idle_s)

    def block(
        self,
        name: str,
        count: int,
        progress: PassProgress,
        workers: int | None = None,
        placement: int = 0,
    ) -> Block | None:
        """Time one block: a warm-up, unless `progress` is the pass's own. None ends the pass."""
        warming = progress is not self.progress_by_pass.get(name)
        request = protocol.TakeBlock(name, count, warming, workers, placement)
        block = self.worker.ask(request, STALL_S + 2 * count * self.settings.idle_s)
        metrics = self.passes[name].metrics
        if isinstance(block, Unavailable):
            self.worker.add_warnings([block.notice])
            self.samples.drop(metrics)
            del self.passes[name]
            return None
        typical = (
            statistics.median(block.samples[metrics[0]])
            if metrics
            else block.busy_ms / max(block.inferences, 1)
        )
        progress.add(count, block.seconds, typical, block.lead_in)
        return block

    def warm_up(self, workers: int) -> bool:
        """One more block of warm-up, or False if it needs none."""
        if not (schedule := next((own for own in self.passes.values() if own.warms_up), None)):
            return False
        progress = self._warm_ups[schedule.name]
        if count := self.budget.next_warm_up_block(schedule, progress, workers):
            self.block(schedule.name, count, progress)
        return bool(count)

    def sample(self, name: str, workers: int, judged: bool) -> bool:
        """One more block of a pass, or False if it needs none. `workers` of ours share the GPU."""
        if (schedule := self.passes.get(name)) is None:
            return False
        progress = self.progress_by_pass.setdefault(name, self.new_progress())
        count = self.budget.next_block(schedule, progress, judged)
        if schedule.counting and not schedule.metrics and workers == 1:
            self._meter(schedule, progress, finished=not count)
        reads = time.monotonic() - self._read_at > _READING_EVERY_S * max(workers, 1)
        reads |= not progress.count and self.trial.kind == "run"
        placement = self.budget.next_placement(schedule, progress) if judged else None
        if not count:
            return False
        block = self.block(name, count, progress, workers if reads else None, placement or 0)
        if block is None:
            return False
        if placement is not None:
            self.samples.add_placed(placement, block.samples)
        self.samples.add(block.samples, block.stream_latency_ms, block.inferences, block.busy_ms)
        self.samples.add_slices(block.slices)
        if block.reading:
            self._read_at = time.monotonic()
            self.samples.add_reading(next(iter(schedule.metrics), None), block.reading)
        return True

    def _meter(self, schedule: Schedule, progress: PassProgress, finished: bool) -> None:
        """Read the energy counter round the throughput pass, if that may last long enough."""
        long = self.budget.settings.iterations or self.budget.seconds(schedule) >= ENERGY_NEEDS_S
        if long and not progress.count:
            self._first_energy = self.worker.ask(protocol.ReadEnergy())
        elif finished and self._first_energy and progress.seconds >= ENERGY_NEEDS_S:
            first, last = self._first_energy, self.worker.ask(protocol.ReadEnergy())
            if first.joules is not None and last.joules and last.joules > first.joules:
                used = (last.joules - first.joules) / (last.inferences - first.inferences)
                self.samples.energy_j = used
            self._first_energy = None

    @property
    def _layer_iterations(self) -> int:
        share = math.ceil(_LAYER_ITERATIONS / self.trial.repeats)
        return min(max(min(round(_LAYERS_S / max(self._request_s, 1e-6)), share), 5), 40)

    def prepare_layers(self, step: LayerStep) -> Callable[[], None]:
        """What it returns waits for the step to end."""
        assert isinstance(self.worker, Worker)
        return self.worker.send(protocol.PrepareLayers(step, self._layer_iterations))

    def _may_gain_from_a_graph(self) -> bool:
        timed = {"gpu_ms", "enqueue_ms"} & self.samples.series.keys()
        run = dataclasses.replace(self.run, metrics={x: self.samples.summary(x) for x in timed})
        # The trial goes on for a time, in which ranks would make different numbers of inferences.
        return run.method.graph == "off" and not run.ranks and is_launch_bound(run)

    def finish(self, layers: bool) -> None:
        iterations = self._layer_iterations if layers else 0
        explains = self.trial.kind == "run" and not self.trial.repeat and bool(self.samples.busy_ms)
        # The card's use is that of every process on it.
        shared = any(reading.other_processes for _, _, reading in self.samples.readings)
        run = self.worker.ask(
            protocol.Finish(
                iterations,
                not self.trial.repeat,
                tries_graph=explains and self._may_gain_from_a_graph(),
                tries_names=self.trial.kind == "run"
                and not (self.trial.repeat or self.settings.ranks),
                reads_use=explains and layers and not shared,
            )
        )
        counted = self._counted or run
        ranks = counted.ranks
        if isinstance(self.worker, Ranks):
            ranks = [self.worker.with_times(rank, self.samples.series) for rank in ranks]
        self.run = dataclasses.replace(run, memory_bytes=counted.memory_bytes, ranks=ranks)

    def record(self) -> Record:
        from trtbench.measure.record import record_of

        run, settings, on_gpu = self.run, self.settings, bool(self.run.environment.gpu)
        run = dataclasses.replace(
            run,
            engine=dataclasses.replace(
                self.target.engine, profiles=run.engine.profiles, aux_streams=run.engine.aux_streams
            ),
            stages=[
                dataclasses.replace(stage, engine=target.engine)
                for stage, target in zip(run.stages, self.target.stages, strict=True)
            ],
            settings=codec.encode(settings),
            fingerprints=self._fingerprints,
            layers=with_node_paths(run.layers, self.target),
            method=dataclasses.replace(
                run.method,
                transfers=settings.transfers if on_gpu else None,
                streams=settings.streams,
                flush_l2=settings.flush_l2 if on_gpu else None,
                idle_ms=settings.idle_s * 1e3,
                shared_with=tuple(each.name for each in self.trial.colocated) or None,
            ),
            warnings=list(
                dict.fromkeys([*self.worker.notices, *self._workspace.log_notices(settings)])
            ),
        )
        return record_of(run, self.samples, self.trial.repeats)
