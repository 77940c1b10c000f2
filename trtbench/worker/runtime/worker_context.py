"""What a worker gives a runtime: the settings, the GPU, and a way to report.

Starting CUDA takes most of a short run, so it goes on in a thread while Python imports the rest.
"""

import contextlib
import copy
import functools
import platform
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from trtbench.spec.instruments import INSTRUMENTS
from trtbench.spec.result import Environment
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Warn
from trtbench.worker import host
from trtbench.worker.cuda import jetson
from trtbench.worker.cuda.gpu_lock import GpuLock
from trtbench.worker.rank_barrier import RankBarrier

from .instruments import Instruments

if TYPE_CHECKING:
    from trtbench.worker.cuda.driver import Stream
    from trtbench.worker.cuda.gpu import Gpu
    from trtbench.worker.cuda.sensors import Sensors


class WorkerContext:
    """What the code in a worker shares: the settings, the GPU, and the ways to report.

    `emit` sends a line of the log, and `waiting` the reason for a wait.
    """

    def __init__(
        self,
        settings: RunSettings,
        emit: Callable[[str], None],
        warn: Warn,
        instruments: Instruments | None = None,
        waiting: Callable[[str], None] = lambda why: None,
    ) -> None:
        self.settings = settings
        self.emit = emit
        self.warn = warn
        self.instruments = instruments or Instruments((), lambda in_use: None)
        self.uses_gpu = settings.backend.uses_gpu
        # These two are set, if at all, before the GPU is opened.
        self.barrier = RankBarrier()
        self.only_compiles = False  # for now, so other commands that compile may have the GPU too
        self.is_first_stream_taken = False  # by `new_stream`
        self.libraries: dict[object, Any] = {}  # a runtime's own, of which a process has only one
        # For each context that keeps detailed layer information, what turns that on or off.
        self.detail_switches: list[Callable[[bool], None]] = []
        self._waiting = waiting
        self._threads = ThreadPoolExecutor(2)
        self._locks: list[GpuLock] = []

    def for_other_model(self, settings: RunSettings) -> "WorkerContext":
        """For another model in this process, once the first has been loaded."""
        other = copy.copy(self)
        other.settings = settings
        return other

    @functools.cached_property
    def _opening(self) -> "Future[tuple[Gpu, Sensors]]":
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

        def open_gpu() -> tuple[Gpu, Sensors]:
            gpu = Gpu(self.settings.held_devices[self.barrier.index])
            if not self.settings.share_gpu and sys.platform != "win32":
                # In one order, or two commands with ranks could each wait for the other's GPU.
                for uuid in sorted(Gpu(index).uuid for index in self.settings.held_devices):
                    self._lock(uuid, gpu.name)
            sensors = self._threads.submit(open_sensors, gpu)
            # Both end before a model loads, or its crash would be blamed on the sensors.
            return gpu.use(), sensors.result()

        return self._threads.submit(open_gpu)

    def _lock(self, uuid: str, name: str) -> None:
        def waiting(process: str) -> None:
            self._waiting(
                f"Waiting for the {name}: another trtbench command (process {process}) is using "
                "it. --share-gpu does not wait."
            )

        try:
            lock = GpuLock(uuid)
            lock.take(waiting, self.only_compiles)
            self._locks.append(lock)
        except OSError as error:
            self.warn(
                "no-turns",
                f"Another trtbench command could use the GPU meanwhile, since its lock failed: "
                f"{error}. Point TRTBENCH_LOCK_DIR at a folder that every user can write to.",
            )

    def claim_gpu(self) -> bool:
        """After compiling, keep other commands off the GPU. False if one has come meanwhile."""
        return all(lock.claim() for lock in self._locks)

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

    @functools.cached_property
    def first_stream(self) -> "Stream":
        """A model that runs as it loads uses this too. A second stream can slow every graph by a tenth."""
        self.gpu  # noqa: B018 (opened, for this thread)
        from trtbench.worker.cuda.driver import Stream

        return Stream()

    @property
    def sensors(self) -> "Sensors":
        return self._opening.result()[1]

    def environment(self, library: Environment) -> Environment:
        """What a runtime says of itself, with the host and the GPU added."""
        on_host = replace(
            library,
            cpu=host.cpu_name(),
            platform=f"{platform.system()} {platform.release()} {platform.machine()}",
            python=platform.python_version(),
            host=platform.node() or None,
        )
        if not self.uses_gpu:
            return on_host
        from trtbench.worker.cuda.gpu import driver_cuda_version

        return replace(
            on_host,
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
