"""The CUDA driver API: one status checker, and the handles that timing needs."""

import ctypes
import pkgutil
from typing import Any

from trtbench.errors import GpuMemoryError, MachineError
from trtbench.units import format_bytes
from trtbench.worker import install_advice

try:
    import cuda

    if cuda.__file__:  # cuda-python 12.6 is no namespace package, and hides what is elsewhere
        cuda.__path__ = pkgutil.extend_path([], "cuda")
    from cuda.bindings import driver
except ImportError as error:
    raise MachineError(f"CUDA's Python bindings do not import: {error}.", install_advice.bindings()) from None

__all__ = ["DeviceBuffer", "Event", "PinnedBuffer", "Stream", "check", "driver"]

MEMORY_REMEDY = "Try a smaller batch, fewer --streams or --allocation shapes, or stop other processes on this GPU."
_OUT_OF_MEMORY = 2
_NOT_READY = driver.CUresult.CUDA_ERROR_NOT_READY
_ILLEGAL_ADDRESS = 700


class CudaError(MachineError):
    """The failure of a call to the driver."""

    unexplained = True

    def __init__(self, status: Any) -> None:
        self.status = int(status)
        text = driver.cuGetErrorString(status)[1] or b"unknown error"
        remedy = None
        if self.status == _ILLEGAL_ADDRESS:
            remedy = "If the engine takes indices or lengths, give valid ones with --input."
        super().__init__(f"CUDA failed: {text.decode()} ({status.name}).", remedy)


def check(result: tuple[Any, ...]) -> Any:
    """The first value that a driver call gave, once its status is known to be good."""
    if result[0]:
        if result[0] == _OUT_OF_MEMORY:
            raise GpuMemoryError("The GPU is out of memory.", MEMORY_REMEDY)
        raise CudaError(result[0])
    return result[1] if len(result) > 1 else None


def _is_ready(result: tuple[Any, ...]) -> bool:
    """The answer of a query."""
    if result[0] == _NOT_READY:
        return False
    check(result)
    return True


# Handles live as long as their worker, whose exit frees them. Only those with memory can be closed.
# The calls that every request makes go to `check` only if they fail, since a small model's
# throughput is set by the Python between them.


class Stream:
    """A CUDA stream, which is the `WorkStream` of a model on a GPU."""

    is_gpu = True

    def __init__(self) -> None:
        self.handle = check(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self.address = int(self.handle)

    def allocate(self, size: int) -> "DeviceBuffer":
        return DeviceBuffer(size)

    def allocate_host(self, size: int) -> "PinnedBuffer":
        return PinnedBuffer(size)

    def copy_in(self, target: Any, source: int, size: int) -> None:
        if size and (result := driver.cuMemcpyHtoDAsync(target, source, size, self.handle))[0]:
            check(result)

    def copy_out(self, target: int, source: Any, size: int) -> None:
        if size and (result := driver.cuMemcpyDtoHAsync(target, source, size, self.handle))[0]:
            check(result)

    def clear(self, address: Any, size: int) -> None:
        check(driver.cuMemsetD8Async(address, 0, size, self.handle))

    def event(self) -> "Event":
        return Event()

    def wait(self, event: "Event") -> None:
        if (result := driver.cuStreamWaitEvent(self.handle, event.handle, 0))[0]:
            check(result)

    def synchronize(self) -> None:
        check(driver.cuStreamSynchronize(self.handle))

    def is_idle(self) -> bool:
        return _is_ready(driver.cuStreamQuery(self.handle))


class Event:
    """A CUDA event. One that is not for `timing` only makes streams wait for each other."""

    def __init__(self, timing: bool = True) -> None:
        flags = 0 if timing else driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self.handle = check(driver.cuEventCreate(flags))

    def record(self, stream: Stream) -> None:
        if (result := driver.cuEventRecord(self.handle, stream.handle))[0]:
            check(result)

    def synchronize(self) -> None:
        check(driver.cuEventSynchronize(self.handle))

    def is_reached(self) -> bool:
        return _is_ready(driver.cuEventQuery(self.handle))

    def ms_since(self, start: "Event") -> float:
        return float(check(driver.cuEventElapsedTime(start.handle, self.handle)))


class DeviceBuffer:
    """Memory on the GPU. It is at least a byte, since even an empty tensor needs an address."""

    def __init__(self, size: int) -> None:
        self.size = size
        try:
            self.pointer = check(driver.cuMemAlloc(max(size, 1)))
        except GpuMemoryError:
            free = check(driver.cuMemGetInfo())
            raise GpuMemoryError(
                f"The GPU is out of memory: {format_bytes(size)} more is needed and {format_bytes(free)} is free.",
                MEMORY_REMEDY,
            ) from None
        self.address = int(self.pointer)

    def clear(self, stream: Stream) -> None:
        stream.clear(self.pointer, self.size)

    def close(self) -> None:
        check(driver.cuMemFree(self.pointer))


class PinnedBuffer:
    """Page-locked host memory, which the GPU can copy asynchronously and read in place."""

    def __init__(self, size: int) -> None:
        self.size = size
        try:
            mapped = driver.CU_MEMHOSTALLOC_DEVICEMAP
            self.address = int(check(driver.cuMemHostAlloc(max(size, 1), mapped)))
        except GpuMemoryError:
            raise MachineError(f"Cannot pin {format_bytes(size)} of host memory.", "Try a smaller batch.") from None
        self.bytes = memoryview((ctypes.c_ubyte * size).from_address(self.address)).cast("B")

    def close(self) -> None:
        check(driver.cuMemFreeHost(self.address))
