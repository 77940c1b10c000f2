"""A model in a closed loop: the passes that time it, its sensors, and its memory."""

import functools
import gc
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from trtbench.spec.protocol import Block, Energy, Finish, Footprint, Loaded, PrepareLayers, TakeBlock, Unavailable
from trtbench.spec.result import COUNTED_MEMORY, Layer, Reading, Run
from trtbench.worker import host
from trtbench.worker.passes import Pass, pass_classes
from trtbench.worker.passes.context import PassContext
from trtbench.worker.runtime.worker_context import WorkerContext

from .ready_model import ReadyModel

if TYPE_CHECKING:
    from trtbench.worker.cuda.sensors import Sensors

    from .served_model import ServedModel

T = TypeVar("T")


class ClosedLoopWorkload:
    """A model with the passes that apply to it, which are run block by block as the parent asks."""

    def __init__(self, model: ReadyModel, worker: WorkerContext) -> None:
        self.model = model
        self.worker = worker
        self._context = PassContext(model, worker)
        self._passes: dict[str, Pass] = {}
        for kind in pass_classes():
            if kind.applies(self._context):
                self._passes[kind.schedule.name] = kind(self._context)
        self._unmoved_bytes: int | None = None  # the process's total, before it had other sites
        if worker.settings.resident and not worker.uses_gpu:
            worker.warn("no-effect", "--resident does nothing on the CPU, where nothing is copied.")

    def _describe(self) -> Run:
        run = self.model.describe()
        return replace(run, environment=self.worker.environment(run.environment))

    def loaded(self) -> Loaded:
        return Loaded(
            run=self._describe(),
            passes=[timed.fitted_schedule() for timed in self._passes.values()],
            request_s=self.model.turn_s,
            allocates_per_inference=self.model.allocates_per_inference,
            batches=(self.model.batching.least, self.model.batching.most),
            has_energy=self._context.is_one_gpu_launch and not self.worker.gpu.is_integrated,
            launch_us=self.model.launch_us,
        )

    @functools.cached_property
    def served(self) -> "ServedModel":
        from .served_model import ServedModel

        return ServedModel(self.model)

    def block(self, request: TakeBlock) -> Block | Unavailable:
        if request.site and self._unmoved_bytes is None:
            # The driver keeps some of what the other sites' graphs take.
            total = self._gpu_memory_bytes()
            self._unmoved_bytes = total - self._context.own_bytes if total else 0
        self.worker.barrier.wait()
        gc.disable()  # a collection in the middle of a sample would be timed with it
        try:
            with self.model.at_site(request.site):
                start = time.perf_counter()
                with self._context.timing(request.name, request.warming):
                    block = self._passes[request.name].block(request.count)
        finally:
            gc.enable()
        if isinstance(block, Unavailable):
            return block
        seconds = time.perf_counter() - start
        reading = None if request.workers is None else self.reading(request.workers)
        return replace(block, seconds=seconds, reading=reading)

    def reading(self, workers: int) -> Reading | None:
        return self._sensed(lambda sensors: sensors.reading(workers))

    def _sensed(self, read: "Callable[[Sensors], T]") -> T | None:
        if not self.worker.uses_gpu or not self.worker.sensors.available:
            return None
        with self.worker.instruments.using("sensors"):
            return read(self.worker.sensors)

    def _gpu_memory_bytes(self) -> int | None:
        return self._sensed(lambda sensors: sensors.process_memory_bytes())

    def energy(self) -> Energy:
        joules = self._sensed(lambda sensors: sensors.energy_j())
        return Energy(joules=joules, inferences=self._context.sustained)

    def footprint(self) -> dict[str, Footprint]:
        footprints = {}
        peak = host.peak_memory_bytes()
        free = host.free_memory_bytes()
        if peak and free is not None:
            footprints["host"] = Footprint(used=peak, free=free)
        if self.worker.uses_gpu:
            gpu = self.worker.gpu
            free = gpu.free_memory_bytes()
            # Where NVML cannot tell this process's share, all that is in use may be its own.
            used = self._gpu_memory_bytes() or gpu.memory_bytes - free
            footprints["gpu"] = Footprint(used=used, free=free)
        return footprints

    @functools.cached_property
    def with_memory(self) -> Run:
        """The run's description, with its memory. No timing can follow this."""
        self._context.finish()
        memory = self.model.memory_bytes()
        run = self._describe()
        if total := self._unmoved_bytes or self._gpu_memory_bytes():
            counted = sum(memory.get(part, 0) for part in COUNTED_MEMORY)
            memory |= {"other": max(total - counted, 0), "total": total}
        if peak := host.peak_memory_bytes():
            memory["host_peak"] = peak
        return replace(run, memory_bytes=memory)

    def prepare_layers(self, request: PrepareLayers) -> None:
        self.model.prepare_layers(request.step, request.iterations, self._context.hold)

    def finish(self, request: Finish) -> Run:
        context = self._context
        if request.tries_names and self.worker.detail_switches:
            from trtbench.worker.extra_trials import try_names_only

            try_names_only(self.model, self.worker)
        run = self.with_memory
        if request.reads_use and context.is_one_gpu_launch:
            from trtbench.worker.extra_trials import gpu_use

            run = replace(run, gpu_use=gpu_use(context, self.worker))
        if request.tries_graph and context.is_one_gpu_launch:
            from trtbench.worker.extra_trials import graph_throughput

            tried = graph_throughput(context, self.worker)
            run = replace(run, graph_throughput_per_s=tried or None)
        if request.layer_iterations:
            layers, profile = self.model.layers(request.layer_iterations, context.hold)
            if not request.layer_details:
                layers = [Layer(name=layer.name, ms=layer.ms, mean_ms=layer.mean_ms) for layer in layers]
                profile = replace(profile, timeline=[])
            run = replace(run, layers=layers, layer_profile=profile)
        memory = run.memory_bytes | self.model.last_memory_bytes()
        return replace(run, memory_bytes=memory)
