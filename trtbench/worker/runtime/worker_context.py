"""What a worker gives a runtime: the settings, the GPU, and a way to report.

Starting CUDA takes most of a short run, so it goes on in a thread while Python imports the rest.
"""

import contextlib
import copy
import dataclasses
import functools
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from trtbench.spec.backends import is_on_cpu
from trtbench.spec.instruments import INSTRUMENTS
from trtbench.spec.result import Environment
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Warn
from trtbench.worker import host
from trtbench.worker.cuda import gpu_lock, jetson
from trtbench.worker.rank_barrier import RankBarrier
from trtbench.worker.runtime.instruments import Instruments

if TYPE_CHECKING:
    from trtbench.worker.cuda.gpu import Gpu
    from trtbench.worker.cuda.sensors import Sensors


class WorkerContext:
    def __init__(
        self,
        settings: RunSettings,
        emit: Callable[[str], None],
        warn: Warn,
        instruments: Instruments | None = None,
        waiting: Callable[[str], None] = lambda why: None,
    ) -> None:
        self.settings, self.emit, self.warn, self._waiting = settings, emit, warn, waiting
        self.instruments = instruments or Instruments((), lambda in_use: None)
        self.barrier = RankBarrier()  # a rank is given its own before it opens its GPU
        self.uses_gpu = not is_on_cpu(settings.provider)
        self._threads = ThreadPoolExecutor(2)
        self.libraries: dict[object, Any] = {}  # a runtime's own, of which a process has only one
        # For each context that keeps detailed layer information, what turns that on or off.
        self.detail_switches: list[Callable[[bool], None]] = []

    def for_other_model(self, settings: RunSettings) -> "WorkerContext":
        """For another model in this process, once the first has been loaded."""
        other = copy.copy(self)
        other.settings = settings
        return other

    @functools.cached_property
    def _opening(self) -> "Future[tuple[Gpu, Future[Sensors]]]":
        from trtbench.worker.cuda.gpu import Gpu
        from trtbench.worker.cuda.sensors import Sensors

        def open_sensors(gpu: Gpu) -> Sensors:
            if not self.instruments.allows("sensors"):
                return Sensors(None)
            with self.instruments.using("sensors"):
                sensors = Sensors(gpu)
            if not sensors.available:
                cause, remedy = sensors.why_absent()
                loss = INSTRUMENTS["sensors"][1]
                self.warn("instrument-failed", f"{cause} So {loss}. {remedy}")
            return sensors

        def open_gpu() -> "tuple[Gpu, Future[Sensors]]":
            gpu = Gpu(self.settings.held_devices[self.barrier.index])
            if not self.settings.share_gpu:
                # In one order, or two commands with ranks could each wait for the other's GPU.
                for uuid in sorted(Gpu(index).uuid for index in self.settings.held_devices):
                    self._take_turn(uuid, gpu.name)
            sensors = self._threads.submit(open_sensors, gpu)
            return gpu.use(), sensors

        return self._threads.submit(open_gpu)

    def _take_turn(self, uuid: str, name: str) -> None:
        def waiting(process: str) -> None:
            self._waiting(
                f"Waiting for the {name}: another trtbench command (process {process}) is using "
                "it. --share-gpu does not wait."
            )

        try:
            gpu_lock.take(uuid, waiting)
        except OSError as error:
            self.warn(
                "no-turns",
                f"Another trtbench command could use the GPU meanwhile, since its lock failed: "
                f"{error}. Point TRTBENCH_LOCK_DIR at a folder that every user can write to.",
            )

    @contextlib.contextmanager
    def opening_gpu(self) -> Iterator[None]:
        """The GPU opens while the body runs, and its error wins over the body's."""
        opening = self._opening
        try:
            yield
        finally:
            opening.result()
        self.gpu.use()

    @functools.cached_property
    def gpu(self) -> "Gpu":
        return self._opening.result()[0].use()

    @property
    def sensors(self) -> "Sensors":
        return self._opening.result()[1].result()

    def environment(self, library: Environment) -> Environment:
        """What a runtime says of itself, with the host and the GPU added."""
        found = dataclasses.replace(
            library,
            cpu=host.cpu_name(),
            platform=f"{platform.system()} {platform.release()} {platform.machine()}",
            python=platform.python_version(),
            host=platform.node() or None,
        )
        if not self.uses_gpu:
            return found
        from trtbench.worker.cuda.gpu import driver_cuda_version

        return dataclasses.replace(
            found,
            gpu=self.gpu.name,
            gpu_uuid=f"GPU-{self.gpu.uuid}",
            compute_capability=self.gpu.compute_capability,
            gpu_memory_bytes=self.gpu.memory_bytes,
            driver=self.sensors.driver_version(),
            cuda=driver_cuda_version(),
            sm_count=self.gpu.sm_count,
            l2_bytes=self.gpu.attribute("L2_CACHE_SIZE"),
            board=jetson.board() if self.gpu.is_integrated else None,
            power_mode=jetson.power_mode() if self.gpu.is_integrated else None,
        )
