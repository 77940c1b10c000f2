"""The requests that a worker answers. Imports are late, so each pays only for what it uses."""

import contextlib
import dataclasses
import importlib
import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtbench.device import host
from trtbench.errors import NoGpuError
from trtbench.execute.protocol import Block, Energy, Layers, Loaded, Pass
from trtbench.files.plan import Header, Plan
from trtbench.spec.description import Contents, Finding
from trtbench.spec.result import Environment, Run, Warn
from trtbench.spec.settings import RunSettings

if TYPE_CHECKING:
    from trtbench.runtime.model import Model
    from trtbench.runtime.tensorrt.engine_model import EngineModel
    from trtbench.worker.gpu_passes import GpuPasses
    from trtbench.worker.host_passes import HostPasses
    from trtbench.worker.machine import Machine


class Service:
    """Every public method is a request. A worker loads one model in its life."""

    _machine: "Machine"
    _model: "Model"
    _passes: "GpuPasses | HostPasses"
    _settings: RunSettings

    def __init__(self, emit: Callable[[str], None], warn: Warn) -> None:
        self._emit, self._warn = emit, warn

    def _start(self, settings: RunSettings) -> "Machine":
        from trtbench.worker.machine import Machine

        self._settings = settings
        self._machine = Machine(settings, self._emit, self._warn)
        return self._machine

    def preload(self, plan: Plan | None) -> None:
        """Import ahead of time what every load of this kind needs. It leaves the GPU alone."""
        modules = ["trtbench.runtime.tensorrt.engine_model", "trtbench.worker.gpu_passes"]
        for module in modules if plan else ["onnx", "onnxruntime"]:
            with contextlib.suppress(Exception):  # `load` will say what is wrong
                importlib.import_module(module)

    def load(self, source: Plan | str, settings: RunSettings, count_memory: bool) -> Loaded:
        """`source` is a plan for TensorRT, or the path of a model for ONNX Runtime."""
        machine = self._start(settings)
        if isinstance(source, Plan):
            self._model = machine.load_engine(source, count_memory)
        else:
            self._model = machine.load_onnx(Path(source))
        start = time.perf_counter()
        self._model.request()
        request_s = time.perf_counter() - start
        if self._model.lanes:
            from trtbench.worker.gpu_passes import GpuPasses

            self._passes = GpuPasses(
                self._model.lanes, machine.gpu, settings, request_s, self._warn
            )
        else:
            from trtbench.worker.host_passes import HostPasses

            self._passes = HostPasses(self._model, settings, request_s)
        return Loaded(
            run=self._describe(),
            passes=self._passes.names,
            request_s=request_s,
            allocates_per_inference=self._model.allocates_per_inference,
        )

    def _describe(self) -> Run:
        run = self._model.describe()
        environment = dataclasses.replace(
            self._machine.environment() if self._model.lanes else Environment(),
            runtime=run.environment.runtime,
            runtime_version=run.environment.runtime_version,
            cpu=host.cpu_name(),
            platform=f"{platform.system()} {platform.release()} {platform.machine()}",
            python=platform.python_version(),
        )
        return dataclasses.replace(run, environment=environment)

    def block(self, name: Pass, count: int, warming: bool, workers: int | None) -> Block:
        """`count` inferences. Given the number of our `workers`, the sensors are read after it."""
        start = time.perf_counter()
        block = self._passes.run(name, count, warming)
        seconds = time.perf_counter() - start
        reading = None
        if workers is not None and self._model.lanes and self._machine.sensors.available:
            reading = self._machine.sensors.reading(workers)
        return dataclasses.replace(block, seconds=seconds, reading=reading)

    def energy(self) -> Energy:
        joules = self._machine.sensors.energy_j() if self._model.lanes else None
        return Energy(joules=joules, inferences=self._passes.sustained)

    def outputs(self, path: str | None) -> None:
        """Run once, warn of values that are not finite, and save the outputs if asked."""
        from trtbench.analysis.outputs import warn_of_non_finite
        from trtbench.files.arrays import write_npz

        arrays = self._model.outputs()
        warn_of_non_finite(arrays, self._warn)
        if path:
            write_npz(Path(path), arrays)

    def finish(self) -> Run:
        """The run's description with its memory. The timing must be over."""
        self._passes.finish()
        run = self._describe()
        memory = self._model.memory_bytes()
        if self._model.lanes and (total := self._machine.sensors.process_memory_bytes()):
            counted = sum(
                memory.get(part, 0) for part in ("weights", "activations", "io", "context")
            )
            memory |= {"other": max(total - counted, 0), "total": total}
        if peak := host.peak_memory_bytes():
            memory["host_peak"] = peak
        return dataclasses.replace(run, memory_bytes=memory)

    def layers(self, iterations: int) -> Layers:
        if self._settings.provider:
            layers, profile = self._model.layers(iterations)
            return Layers(layers=layers, profile=profile)
        from trtbench.runtime.tensorrt.layer_times import time_layers
        from trtbench.worker.gpu_passes import GpuPasses

        assert isinstance(self._passes, GpuPasses)
        model, gate = self._engine_model(), self._passes.gate
        return time_layers(model, gate, self._settings, iterations, self._warn)

    def activations_for_shapes(self) -> int | None:
        """The last request: no inference can follow it."""
        return self._engine_model().lanes[0].scratch_for_shapes()

    def _engine_model(self) -> "EngineModel":
        from trtbench.runtime.tensorrt.engine_model import EngineModel

        assert isinstance(self._model, EngineModel)
        return self._model

    def layer_json(self) -> Any:
        """The inspector's own document, for the shapes that were run."""
        model = self._engine_model()
        return model.engine.layer_json(model.lanes[0].api)

    def build(self, model: str, target: str, settings: RunSettings) -> None:
        self._start(settings).build(Path(model), Path(target))

    def find_gpu(self) -> None:
        """Raise NoGpuError if there is none."""
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # the driver is slow to say the same
            raise NoGpuError("CUDA_VISIBLE_DEVICES hides every GPU.")
        from trtbench.device.gpu import count_gpus

        count_gpus()

    def inspect(self, plan: Plan, settings: RunSettings) -> Contents:
        return self._start(settings).inspect(plan)

    def identify(self, header: Header | None, settings: RunSettings) -> Environment:
        """The TensorRT that would load a plan with this header."""
        trt = self._start(settings).tensorrt(header)
        return Environment(runtime=trt.flavour, runtime_version=trt.version)

    def examine(self, part: str) -> list[Finding]:
        from trtbench.worker.doctor import examine

        return examine(part)
