"""An engine that is ready for its contexts, with its kernel cache and the count of its memory."""

from collections.abc import Sequence

from trtbench.errors import InputError, MachineError
from trtbench.models.engine.plan import Plan
from trtbench.models.genai import needs_its_runtime
from trtbench.models.sizing import check_names
from trtbench.spec.result import Engine, Environment, Run
from trtbench.spec.settings import RunSettings
from trtbench.units import format_bytes
from trtbench.worker.backends.tensorrt import diagnosis
from trtbench.worker.backends.tensorrt.allocators import AllocationCounter
from trtbench.worker.backends.tensorrt.context import Context
from trtbench.worker.backends.tensorrt.engine import LoadedEngine
from trtbench.worker.backends.tensorrt.flavour import TensorRT
from trtbench.worker.backends.tensorrt.jit import Jit
from trtbench.worker.cuda.gpu import Gpu
from trtbench.worker.cuda.graph import CudaGraph
from trtbench.worker.runtime.instruments import Instruments


class OpenEngine:
    """Its `counter` sees TensorRT's allocations only if it `counts`."""

    def __init__(
        self,
        trt: TensorRT,
        gpu: Gpu,
        plan: Plan,
        settings: RunSettings,
        cache_key: Sequence[object],
        instruments: Instruments,
    ) -> None:
        self.trt, self.settings, self.instruments = trt, settings, instruments
        self.counts, self.counter = instruments.allows("counter"), AllocationCounter(trt)
        self.engine = LoadedEngine(trt, plan, settings, self.counter if self.counts else None)
        if self.engine.lacks_weights(plan.size):
            raise diagnosis.stripped_weights(plan)
        if {"host_request_types", "cache_indirection"} <= {x.name for x in self.engine.inputs}:
            raise needs_its_runtime(plan.source)
        check_names(self.engine.inputs, settings)
        self.engine.set_weight_budget(settings.context)
        self.weights_bytes = self.counter.live_bytes
        if size := settings.context.persistent_l2_bytes:
            if size > (most := gpu.attribute("MAX_PERSISTING_L2_CACHE_SIZE")):
                raise InputError(f"--persistent-l2 can be at most {format_bytes(most)} here.")
            gpu.reserve_persistent_l2(size)
        self.jit = Jit(self.engine, settings, cache_key)

    def count_streamed_weights(self) -> None:
        """Weights that can be streamed reach the GPU only with the first context."""
        if self.weights_bytes < (resident := self.engine.resident_streamable_bytes()):
            self.weights_bytes = min(self.weights_bytes + resident, self.counter.live_bytes)

    def describe(self) -> Run:
        engine = self.engine
        return Run(
            name="",
            engine=Engine(profiles=engine.profiles, aux_streams=engine.aux_streams),
            environment=Environment(runtime=self.trt.flavour, runtime_version=self.trt.version),
        )

    def capture(self, context: Context) -> CudaGraph:
        capturable = getattr(context.api, "is_stream_capturable", None)
        try:
            if capturable and not capturable(context.stream.address):
                raise MachineError(
                    "TensorRT rules it out, as it does for weight streaming and data-dependent "
                    "shapes."
                )
            return CudaGraph(context.stream, context.enqueue)
        finally:
            self.trt.log.errors.clear()
