"""Opening the GPU and a runtime inside a worker.

Starting CUDA takes most of a short run, so it goes on in a thread while Python imports the rest.
"""

import functools
import hashlib
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from trtbench.errors import InputError, MachineError
from trtbench.files.plan import Header, Plan
from trtbench.spec.description import Contents
from trtbench.spec.result import Environment, Warn
from trtbench.spec.settings import RunSettings

if TYPE_CHECKING:
    from trtbench.device.gpu import Gpu
    from trtbench.device.sensors import Sensors
    from trtbench.runtime.model import Model
    from trtbench.runtime.tensorrt.flavour import TensorRT


class Machine:
    def __init__(self, settings: RunSettings, emit: Callable[[str], None], warn: Warn) -> None:
        self._settings, self._emit, self._warn = settings, emit, warn
        self._threads = ThreadPoolExecutor(2)

    @functools.cached_property
    def _opening(self) -> "Future[tuple[Gpu, Future[Sensors]]]":
        from trtbench.device.gpu import Gpu
        from trtbench.device.sensors import Sensors

        def open_gpu() -> "tuple[Gpu, Future[Sensors]]":
            gpu = Gpu(self._settings.device)
            sensors = self._threads.submit(Sensors, gpu.uuid)
            return gpu.use(), sensors

        return self._threads.submit(open_gpu)

    @functools.cached_property
    def gpu(self) -> "Gpu":
        return self._opening.result()[0].use()

    @property
    def sensors(self) -> "Sensors":
        return self._opening.result()[1].result()

    def environment(self) -> Environment:
        from trtbench.device.gpu import driver_cuda_version

        return Environment(
            gpu=self.gpu.name,
            gpu_uuid=f"GPU-{self.gpu.uuid}",
            compute_capability=self.gpu.compute_capability,
            gpu_memory_bytes=self.gpu.memory_bytes,
            driver=self.sensors.driver_version(),
            cuda=driver_cuda_version(),
        )

    def tensorrt(self, header: Header | None) -> "TensorRT":
        from trtbench.runtime.tensorrt.flavour import TensorRT, candidates
        from trtbench.runtime.tensorrt.log import Log

        settings = self._settings
        level = settings.log_level or ("verbose" if settings.log_file else None)
        flavours = candidates(settings.runtime, header)
        log = Log(level, self._emit, self._warn)
        return TensorRT(flavours, log, header.version if header else None)

    def _tensorrt_on_gpu(self, plan: Plan) -> "TensorRT":
        """With neither a GPU nor TensorRT, it is the GPU that the user hears of."""
        opening = self._opening
        try:
            try:
                trt = self.tensorrt(plan.header)
                import trtbench.runtime.tensorrt.engine_model  # noqa: F401
            finally:
                opening.result()
        except MachineError as error:
            if plan.header is not None:
                raise
            raise InputError(
                f"{plan.source} is not a TensorRT engine: it does not start as any known one does.",
                f"Check how the file was made. TensorRT could not be asked. {error.message}",
            ) from None
        self.gpu.use()
        return trt

    def _cache_key(self, trt: "TensorRT") -> list[object]:
        from trtbench.device.gpu import driver_cuda_version

        return [trt.title, driver_cuda_version(), self.gpu.name, self.gpu.compute_capability]

    def load_engine(self, plan: Plan, count_memory: bool) -> "Model":
        trt = self._tensorrt_on_gpu(plan)
        from trtbench.runtime.tensorrt.engine_model import EngineModel

        key = [*self._cache_key(trt), _fingerprint(plan)]
        return EngineModel(trt, self.gpu, plan, self._settings, key, count_memory)

    def load_onnx(self, path: Path) -> "Model":
        from trtbench.runtime.onnxruntime.providers import Provider

        provider = Provider(self._settings, self._warn)
        if self._settings.provider == "cpu":
            from trtbench.runtime.onnxruntime.cpu_model import CpuModel

            return CpuModel(provider, path)
        from trtbench.runtime.onnxruntime.gpu_model import GpuModel

        return GpuModel(provider, path, self.gpu)

    def inspect(self, plan: Plan) -> Contents:
        trt = self._tensorrt_on_gpu(plan)
        from trtbench.runtime.tensorrt.engine import Engine

        return Engine(trt, plan, self._settings, None).contents()

    def build(self, model: Path, target: Path) -> None:
        from trtbench.runtime.tensorrt.builder import build_engine

        trt = self.tensorrt(None)
        # Classic TensorRT times kernels on the GPU as it builds. TensorRT-RTX needs none.
        key = [] if trt.compiles_at_load else self._cache_key(trt)
        build_engine(trt, model, target, self._settings, key)


def _fingerprint(plan: Plan) -> str:
    """Tells models apart well enough to give each its own cache. A clash would only share one."""
    path = plan.source if os.path.isfile(plan.source) else plan.path
    digest = hashlib.sha256(str(size := os.path.getsize(path)).encode())
    with open(path, "rb") as file:
        for part in range(16):
            file.seek(size * part // 16)
            digest.update(file.read(1 << 14))
    return digest.hexdigest()
