"""One worker's measurement of one model, block by block."""

import dataclasses
import statistics
import time
from collections import defaultdict

from trtbench.analysis.summary import Series
from trtbench.execute.budget import Budget, Tally
from trtbench.execute.process import STALL_S
from trtbench.execute.protocol import Block, Energy, Layers, Loaded, Pass
from trtbench.execute.workspace import Target, Workspace
from trtbench.files.arrays import read_arrays
from trtbench.files.dtypes import Array
from trtbench.spec.result import Notice, Reading, Run
from trtbench.spec.settings import RunSettings

_READING_EVERY_S = 0.25
_ENERGY_NEEDS_S = 2.0  # the card's counter moves only every 20 to 100 ms
_LAYERS_S = 0.5
_MAIN_SAMPLES = ("gpu_ms", "latency_ms", "pipelined_gpu_ms", "h2d_ms")


class Sampler:
    """Making one starts the load, and `wait_for_load` ends it, so several can load at once."""

    loaded: Loaded
    budget: Budget
    run: Run  # the worker's description, which `finish` completes

    def __init__(self, workspace: Workspace, target: Target, settings: RunSettings) -> None:
        self.target, self.settings, self._workspace = target, settings, workspace
        self.series: defaultdict[str, Series] = defaultdict(Series)
        self.stream_series: defaultdict[int, Series] = defaultdict(Series)
        self.tallies: dict[Pass, Tally] = {}
        self.passes: list[Pass] = []
        self.readings: list[tuple[int, Reading]] = []  # with its metric's sample count by then
        self.inferences, self.busy_ms = 0, 0.0
        self.energy_j: float | None = None
        self.layers: Layers | None = None
        self._counted_memory: dict[str, int] = {}
        self._earlier_notices: list[Notice] = []
        self._read_at = 0.0
        self._first_energy: Energy | None = None
        self._start(count_memory=True)

    def _start(self, count_memory: bool) -> None:
        self.worker = self._workspace.worker(self.target.path, self.settings)
        self.worker.made_up += [n for n in self.target.notices if n.code == "shapes-guessed"]
        source = self.target.plan or str(self.target.path)
        self.worker.send("load", source=source, settings=self.settings, count_memory=count_memory)

    @property
    def notices(self) -> list[Notice]:
        own = [*self.target.notices, *self._earlier_notices, *self.worker.notices]
        return [*own, *self._workspace.log_notices(self.settings)]

    def wait_for_load(self) -> None:
        self.target.engine  # noqa: B018 (hashed now, so that it is over before the timing)
        self.loaded = self.worker.receive(Loaded)
        if self.loaded.allocates_per_inference:
            # Python would be called in every timed inference, so this process only counts.
            self._counted_memory = self.worker.ask("finish", Run).memory_bytes
            self._earlier_notices = self.worker.notices
            self.worker.close()
            self._start(count_memory=False)
            self.loaded = self.worker.receive(Loaded)
        self.run, self.passes = self.loaded.run, list(self.loaded.passes)

    def look_over_outputs(self) -> None:
        """Have the worker warn of values that are not finite."""
        self.worker.ask("outputs", path=None)

    def outputs(self) -> dict[str, Array]:
        path = self._workspace.new_file(".npz")
        self.worker.ask("outputs", path=str(path))
        arrays = read_arrays(path)
        path.unlink()
        assert isinstance(arrays, dict)
        return arrays

    def new_tally(self) -> Tally:
        return Tally(pace_s=self.loaded.request_s * self.settings.streams + self.settings.idle_s)

    def block(self, name: Pass, count: int, tally: Tally, workers: int | None = None) -> Block:
        """Time one block. It is warm-up unless `tally` is the pass's own."""
        warming = tally is not self.tallies.get(name)
        self.worker.send("block", name=name, count=count, warming=warming, workers=workers)
        block: Block = self.worker.receive(Block, STALL_S + 2 * count * self.settings.idle_s)
        if block.impossible:
            self.passes.remove(name)
            self.series.pop("gpu_ms", None)
        elif samples := next(filter(None, map(block.samples.get, _MAIN_SAMPLES)), None):
            tally.add(count, block.seconds, statistics.median(samples))
        else:
            tally.add(count, block.seconds, block.busy_ms / block.inferences)
        return block

    def warm_up(self, name: Pass, tally: Tally) -> bool:
        """One more block of warm-up, or False if it needs none."""
        count = self.budget.next_warm_up_block(name, tally) if name in self.passes else 0
        if count:
            self.block(name, count, tally)
        return bool(count)

    def sample(self, name: Pass, workers: int) -> bool:
        """One more block of a pass, or False if it needs none. `workers` of ours share the GPU."""
        tally = self.tallies.setdefault(name, self.new_tally())
        count = self.budget.next_block(name, tally) if name in self.passes else 0
        if name == "throughput" and workers == 1:
            self._meter(tally, finished=not count)
        if not count:
            return False
        reads = not tally.count or time.monotonic() - self._read_at > _READING_EVERY_S
        block = self.block(name, count, tally, workers if reads else None)
        for metric, samples in block.samples.items():
            self.series[metric].add(samples)
        for index, samples in enumerate(block.stream_latency_ms):
            self.stream_series[index].add(samples)
        self.inferences += block.inferences
        self.busy_ms += block.busy_ms
        if block.reading:
            self._read_at = time.monotonic()
            metric = next(iter(block.samples), "throughput_per_s")
            done = self.series[metric].count if block.samples else self.inferences
            self.readings.append((done, dataclasses.replace(block.reading, metric=metric)))
        return True

    def _meter(self, tally: Tally, finished: bool) -> None:
        """Read the energy counter round the throughput pass, if that may last long enough."""
        long = self.settings.iterations or self.budget.seconds("throughput") >= _ENERGY_NEEDS_S
        if long and not tally.count:
            self._first_energy = self.worker.ask("energy", Energy)
        elif finished and self._first_energy and tally.seconds >= _ENERGY_NEEDS_S:
            first, last = self._first_energy, self.worker.ask("energy", Energy)
            if first.joules is not None and last.joules and last.joules > first.joules:
                self.energy_j = (last.joules - first.joules) / (last.inferences - first.inferences)
            self._first_energy = None

    def finish(self, layers: bool) -> None:
        run = self.worker.ask("finish", Run)
        memory = self._counted_memory or run.memory_bytes
        if layers:
            iterations = min(max(round(_LAYERS_S / max(self.loaded.request_s, 1e-6)), 5), 40)
            self.layers = self.worker.ask("layers", Layers, iterations=iterations)
        if self.target.plan and (needed := self.worker.ask("activations_for_shapes")) is not None:
            memory = memory | {"activations_for_shapes": needed}
        self.run = dataclasses.replace(run, memory_bytes=memory)
