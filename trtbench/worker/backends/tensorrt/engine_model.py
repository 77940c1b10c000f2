"""A TensorRT engine that is ready for its runners, with its kernel cache and its memory."""

import math
from collections.abc import Callable, Collection, Sequence

from trtbench.errors import InputError
from trtbench.models.genai import needs_its_runtime
from trtbench.models.sizing import check_names
from trtbench.spec.plan import Plan
from trtbench.spec.result import Engine, Environment, Run
from trtbench.units import format_bytes
from trtbench.worker.cuda.driver import DeviceBuffer, Stream
from trtbench.worker.runtime.interface import GraphState, LoadedModel, Usage
from trtbench.worker.runtime.worker_context import WorkerContext

from . import diagnosis
from .allocators import AllocationCounter
from .dimension_names import lacked_flag
from .engine import LoadedEngine
from .engine_runner import EngineRunner
from .flavour import TensorRT
from .jit import Jit

_MOST_SPECIALIZED = 16  # shapes, each of which takes TensorRT-RTX about 2 s


class EngineModel(LoadedModel):
    """A deserialized engine. `cache_key` names the library and GPU that its kernels are for."""

    is_built = True
    has_limits = True
    runs_to_find_layouts = False

    def __init__(self, trt: TensorRT, worker: WorkerContext, plan: Plan, cache_key: Sequence[object]) -> None:
        settings = worker.settings
        self.trt = trt
        self._counts = worker.instruments.allows("counter")
        self._counter = AllocationCounter(trt)
        self.engine = LoadedEngine(trt, plan, settings, self._counter if self._counts else None)
        super().__init__(worker, self.engine.tensors)
        self.profiles = self.engine.profiles
        self.cold_start_ms["deserialize"] = self.engine.deserialize_ms
        if self.engine.lacks_weights(plan.size):
            raise diagnosis.stripped_weights(plan)
        if {"host_request_types", "cache_indirection"} <= {tensor.name for tensor in self.inputs}:
            raise needs_its_runtime(plan.source)
        check_names(self.inputs, settings)
        self._warn_of_a_guess()
        self.engine.set_weight_budget(settings.context)
        self._weights_bytes = self._counter.live_bytes
        if size := settings.context.persistent_l2_bytes:
            most = worker.gpu.attribute("MAX_PERSISTING_L2_CACHE_SIZE")
            if size > most:
                raise InputError(f"--persistent-l2 can be at most {format_bytes(most)} here.")
            worker.gpu.reserve_persistent_l2(size)
        self.jit = Jit(self.engine, plan, settings, cache_key)
        self._runners: dict[tuple[Stream, int, str | None], EngineRunner] = {}
        self._activations: dict[tuple[Stream, int | None], DeviceBuffer] = {}

    def _warn_of_a_guess(self) -> None:
        flag = lacked_flag(self.engine.api.name)
        is_given = self.settings.shapes or any(f"{name}=N" in flag for name in self.settings.dims)
        if flag and not is_given:
            message = f"The engine's build guessed a size as 1. Build it again with {flag}."
            self.worker.warn("shapes-guessed", message, f"{flag} to `build`,")

    def runner(self, stream: object, usage: Usage) -> EngineRunner:
        """Each stream has one for each profile and each way of specialising kernels."""
        assert isinstance(stream, Stream)
        specialization = self.specialization(1 if usage.is_warmed else usage.shapes, _MOST_SPECIALIZED)
        key = stream, usage.profiles[0], specialization
        if key not in self._runners:
            runner = EngineRunner(self, stream, specialization, usage.is_fixed)
            if self.settings.ranks:
                runner.join_ranks(self.settings.ranks)
            runner.select_profile(usage.profiles)
            self._runners[key] = runner
        return self._runners[key]

    def specialization(self, shapes: int | None, most: int) -> str | None:
        """TensorRT-RTX's strategy for this many shapes: eager for up to the `most`, or else none.

        Lazy kernels arrive in the middle of the timing, and their compiler slows the host.
        """
        if not self.trt.compiles_at_load:
            return None
        asked = self.settings.context.specialization
        if asked == "eager" and shapes is None:
            raise InputError(
                "--specialization eager would compile for seconds at every step, since the state grows.",
                "Leave it out, or use --specialization lazy.",
            )
        if asked:
            return asked
        return "eager" if shapes and shapes <= most else "none"

    def activations(self, stream: Stream, profile: int | None, size: int) -> DeviceBuffer:
        """Memory for one profile, or for any. The runners of a stream take turns, and share it."""
        if (stream, profile) not in self._activations:
            self._activations[stream, profile] = DeviceBuffer(size)
        return self._activations[stream, profile]

    def count_streamed_weights(self) -> None:
        """Weights that can be streamed reach the GPU only with the first context."""
        resident = self.engine.resident_streamable_bytes()
        if self._weights_bytes < resident:
            self._weights_bytes = min(self._weights_bytes + resident, self._counter.live_bytes)

    def describe(self) -> Run:
        return Run(
            name="",
            engine=Engine(profiles=self.profiles, aux_streams=self.engine.aux_streams),
            environment=Environment(runtime=self.trt.flavour, runtime_version=self.trt.version),
        )

    def control_inputs(self) -> Collection[str]:
        """An engine does not tell which inputs an output's shape depends on."""
        if any(runner.data_dependent for runner in self._runners.values()):
            return [tensor.name for tensor in self.inputs]
        return ()

    def own_graph(self) -> GraphState:
        """TensorRT-RTX gives up its own graph in silence, so this looks for the cause."""
        if not self.settings.context.rtx_graph:
            return "off"
        if self.engine.resident_streamable_bytes() >= self.engine.streamable_bytes():
            return "runtime"
        self.worker.warn(
            "graph-fallback",
            "TensorRT-RTX captures no graph while it streams weights, so this run has none. "
            "Leave out --weight-budget to get one.",
        )
        return "fell-back"

    def keep_compiled(self, compiling_ms: float = math.inf) -> None:
        self.jit.save_cache(compiling_ms)

    def allocations(self) -> int:
        return self._counter.calls

    def memory_bytes(self) -> dict[str, int]:
        memory = {"activations": sum(buffer.size for buffer in self._activations.values())}
        if self._counts:
            memory["weights"] = self._weights_bytes
            memory["context"] = max(self._counter.live_bytes - self._weights_bytes, 0)
        return memory

    def temporary_bytes(self, run: Callable[[], object]) -> int | None:
        counter = self._counter
        counter.peak_bytes = held = counter.live_bytes
        run()
        return counter.peak_bytes - held if self._counts else None
