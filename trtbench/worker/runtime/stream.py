"""What work is queued on: a CUDA stream, or the host, which does everything at once."""

import ctypes
import time
from typing import Any, Protocol

import numpy as np

_ALIGNMENT = 64


class Memory(Protocol):
    """A block of memory where the model runs."""

    address: int
    pointer: Any  # the address, in the form that a copy takes most quickly

    def close(self) -> None: ...


class HostMemory(Protocol):
    """A block of memory that Python can read and write."""

    address: int
    bytes: memoryview

    def close(self) -> None: ...


class TimingEvent(Protocol):
    """The moment at which a stream reaches the place where this was recorded."""

    def record(self, stream: Any) -> None: ...

    def synchronize(self) -> None: ...

    def ms_since(self, start: Any) -> float: ...


class WorkStream(Protocol):
    """A queue of copies and launches, which run in order. `cuda.driver.Stream` is one."""

    is_gpu: bool
    address: int  # a CUDA stream's handle

    def allocate(self, size: int) -> Memory: ...

    def allocate_host(self, size: int) -> HostMemory: ...

    def copy_in(self, target: Any, source: int, size: int) -> None: ...

    def copy_out(self, target: int, source: Any, size: int) -> None: ...

    def clear(self, address: int, size: int) -> None: ...

    def event(self) -> TimingEvent: ...

    def synchronize(self) -> None: ...

    def is_idle(self) -> bool: ...


class _HostBlock:
    """Aligned memory, which starts as zeros."""

    def __init__(self, size: int) -> None:
        whole = np.zeros(size + _ALIGNMENT, np.uint8)
        skipped = -whole.ctypes.data % _ALIGNMENT
        self.address = self.pointer = whole.ctypes.data + skipped
        self.bytes = whole[skipped:][:size].data

    def close(self) -> None:
        pass


class _HostEvent:
    at = 0.0

    def record(self, stream: object) -> None:
        self.at = time.perf_counter()

    def synchronize(self) -> None:
        pass

    def ms_since(self, start: "_HostEvent") -> float:
        return (self.at - start.at) * 1e3


class HostStream:
    """The stream of a model on the CPU."""

    is_gpu = False
    address = 0

    def allocate(self, size: int) -> _HostBlock:
        return _HostBlock(size)

    allocate_host = allocate

    def copy_in(self, target: int, source: int, size: int) -> None:
        if target != source:
            ctypes.memmove(target, source, size)

    copy_out = copy_in

    def clear(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def event(self) -> _HostEvent:
        return _HostEvent()

    def synchronize(self) -> None:
        pass

    def is_idle(self) -> bool:
        return True
