"""One model in a closed loop: its lanes, the passes that time it, and its memory."""

import contextlib
import dataclasses
import functools
import gc
import importlib
import pkgutil
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from trtbench.spec.protocol import (
    Block,
    Energy,
    Finish,
    Footprint,
    Loaded,
    PrepareLayers,
    TakeBlock,
    Unavailable,
)
from trtbench.spec.result import COUNTED_MEMORY, Layer, Reading, Run
from trtbench.spec.shapes import all_matching
from trtbench.worker import host
from trtbench.worker.passes import Pass, PassContext
from trtbench.worker.runtime.model import GpuModel, Model
from trtbench.worker.runtime.worker_context import WorkerContext

if TYPE_CHECKING:
    from trtbench.worker.cuda.driver import Stream
    from trtbench.worker.cuda.sensors import Sensors
    from trtbench.worker.passes.gpu import GpuPassContext
    from trtbench.worker.workloads.served_model import ServedModel

T = TypeVar("T")


def pass_classes(kind: Literal["gpu", "cpu", "staged"]) -> list[type[Pass[Any]]]:
    """The `PASSES` of every module in that folder."""
    folder = importlib.import_module(f"trtbench.worker.passes.{kind}")
    modules = pkgutil.iter_modules(folder.__path__, f"{folder.__name__}.")
    return [own for each in modules for own in importlib.import_module(each.name).PASSES]


class ClosedLoopWorkload:
    def __init__(self, model: Model, worker: WorkerContext, probes_launches: bool = False) -> None:
        self.model, self.worker = model, worker
        self._gpu_context: GpuPassContext | None = None
        self._launch_us: float | None = None
        self._unmoved_bytes: int | None = None
        if isinstance(model, GpuModel):
            from trtbench.worker.cuda.driver import Stream
            from trtbench.worker.passes import gpu
            from trtbench.worker.runtime.buffers import Bindings

            for index in range(worker.settings.streams):
                stream = Stream()
                if probes_launches and not index:
                    self._probe(stream)
                lane = model.lane(stream, Bindings())
                lane.keep_on_gpu(self._resident([*lane.inputs, *lane.outputs]))
            model.start()
            self._gpu_context = gpu.GpuPassContext(model, worker)
        self._context, kinds = self._with_passes()
        each = (kind(self._context) for kind in kinds)
        self._passes = {own.schedule.name: own for own in each if own.applies()}
        if worker.settings.resident and not worker.uses_gpu:
            worker.warn("no-effect", "--resident does nothing on the CPU, where nothing is copied.")

    def _resident(self, names: list[str]) -> set[str]:
        return all_matching(self.worker.settings.resident, names, "input or output")

    def _with_passes(self) -> tuple[PassContext, list[type[Pass[Any]]]]:
        if self._gpu_context:
            return self._gpu_context, pass_classes("gpu")
        run = self.model.describe()
        self._resident([*run.shapes, *run.output_shapes])
        return PassContext(self.model, self.worker), pass_classes("cpu")

    def _probe(self, stream: "Stream") -> None:
        """Before the model has run, so that nothing it does can pass for the process's luck."""
        from trtbench.worker.cuda.driver import CudaError
        from trtbench.worker.cuda.launch_cost import launch_us

        instruments = self.worker.instruments
        if instruments.allows("probe") and instruments.allows("gate"):
            with instruments.using("probe"), contextlib.suppress(CudaError):
                self._launch_us = launch_us(stream, self.worker.gpu.sm_count)

    def _describe(self) -> Run:
        run = self.model.describe()
        return dataclasses.replace(run, environment=self.worker.environment(run.environment))

    def loaded(self) -> Loaded:
        return Loaded(
            run=self._describe(),
            passes=[each.schedule for each in self._passes.values()],
            request_s=self._context.request_s,
            allocates_per_inference=self.model.allocates_per_inference,
            batches=(self.model.batching.least, self.model.batching.most),
            has_energy=bool(self._gpu_context) and not self.worker.gpu.is_integrated,
            launch_us=self._launch_us,
        )

    @functools.cached_property
    def served(self) -> "ServedModel":
        from trtbench.worker.workloads.served_model import ServedModel

        return ServedModel(self.model)

    def block(self, request: TakeBlock) -> Block | Unavailable:
        if request.placement and self._unmoved_bytes is None and self._gpu_context:
            # The driver keeps some of what the other placements' graphs take.
            total = self._gpu_memory_bytes()
            self._unmoved_bytes = total - self._gpu_context.own_bytes if total else 0
        self.worker.barrier.wait()
        gc.disable()  # a collection in the middle of a sample would be timed with it
        try:
            with self.model.at_site(request.placement):
                start = time.perf_counter()
                with self._context.timing(request.name, request.warming):
                    block = self._passes[request.name].block(request.count)
        finally:
            gc.enable()
        if isinstance(block, Unavailable):
            return block
        seconds = time.perf_counter() - start
        reading = None if request.workers is None else self.reading(request.workers)
        return dataclasses.replace(block, seconds=seconds, reading=reading)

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
        return Energy(
            joules=joules, inferences=self._gpu_context.sustained if self._gpu_context else 0
        )

    def footprint(self) -> dict[str, Footprint]:
        found = {}
        if (peak := host.peak_memory_bytes()) and (free := host.free_memory_bytes()) is not None:
            found["host"] = Footprint(used=peak, free=free)
        if self.worker.uses_gpu:
            gpu = self.worker.gpu
            free = gpu.free_memory_bytes()
            # Where NVML cannot tell this process's share, all that is in use may be its own.
            used = self._gpu_memory_bytes() or gpu.memory_bytes - free
            found["gpu"] = Footprint(used=used, free=free)
        return found

    @functools.cached_property
    def with_memory(self) -> Run:
        """No timing can follow this."""
        if self._gpu_context:
            self._gpu_context.finish()
        memory, run = self.model.memory_bytes(), self._describe()
        if total := self._unmoved_bytes or self._gpu_memory_bytes():
            counted = sum(memory.get(part, 0) for part in COUNTED_MEMORY)
            memory |= {"other": max(total - counted, 0), "total": total}
        if peak := host.peak_memory_bytes():
            memory["host_peak"] = peak
        return dataclasses.replace(run, memory_bytes=memory)

    def prepare_layers(self, request: PrepareLayers) -> None:
        self.model.prepare_layers(request.step, request.iterations, self._context.hold)

    def finish(self, request: Finish) -> Run:
        if request.tries_names and self.worker.detail_switches:
            from trtbench.worker.extra_trials import try_names_only

            try_names_only(self.model, self._context.request_s, self.worker)
        run = self.with_memory
        if (context := self._gpu_context) and (request.tries_graph or request.reads_use):
            from trtbench.worker import extra_trials

            assert isinstance(self.model, GpuModel)
            use = extra_trials.gpu_use(context, self.worker) if request.reads_use else None
            tried = request.tries_graph and extra_trials.graph_throughput(
                self.model, context, self.worker
            )
            run = dataclasses.replace(run, gpu_use=use, graph_throughput_per_s=tried or None)
        if request.layer_iterations:
            layers, profile = self.model.layers(request.layer_iterations, self._context.hold)
            if not request.layer_details:
                layers = [Layer(name=x.name, ms=x.ms, mean_ms=x.mean_ms) for x in layers]
                profile = dataclasses.replace(profile, timeline=[])
            run = dataclasses.replace(run, layers=layers, layer_profile=profile)
        memory = run.memory_bytes | self.model.last_memory_bytes()
        return dataclasses.replace(run, memory_bytes=memory)
