"""Where stages run and keep their tensors. This one is the host, and `GpuPlace` is a stream."""

import ctypes
import functools
import time
from typing import Protocol

import numpy as np

_ALIGNMENT = 64


class Memory(Protocol):
    address: int


class HostMemory(Protocol):
    address: int
    bytes: memoryview


class Stamp(Protocol):
    def record(self) -> None: ...

    def ms_since(self, start: "Stamp") -> float: ...


class _Block:
    def __init__(self, size: int) -> None:
        whole = np.zeros(size + _ALIGNMENT, np.uint8)
        skipped = -whole.ctypes.data % _ALIGNMENT
        self.address, self.bytes = whole.ctypes.data + skipped, whole[skipped:][:size].data


class _Moment:
    at = 0.0

    def record(self) -> None:
        self.at = time.perf_counter()

    def ms_since(self, start: Stamp) -> float:
        assert isinstance(start, _Moment)
        return (self.at - start.at) * 1e3


class Place:
    """Copies and clears are queued in order with the launches, and `wait` waits for them all."""

    is_gpu = False

    def memory(self, size: int) -> Memory:
        """It starts as zeros."""
        return _Block(size)

    def host_memory(self, size: int) -> HostMemory:
        return _Block(size)

    def copy_in(self, target: int, source: int, size: int) -> None:
        if target != source:
            ctypes.memmove(target, source, size)

    def copy_out(self, target: int, source: int, size: int) -> None:
        self.copy_in(target, source, size)

    def clear(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def wait(self) -> None:
        pass

    def stamp(self) -> Stamp:
        return _Moment()


class Slot:
    """One tensor's memory. Each side of it is made when first used, so ask for its size before."""

    def __init__(self, place: Place, on_host: bool) -> None:
        self._place, self._on_host, self.size = place, on_host or not place.is_gpu, 0

    @functools.cached_property
    def host(self) -> HostMemory:
        return self._place.host_memory(self.size)

    @functools.cached_property
    def _memory(self) -> Memory:
        return self.host if self._on_host else self._place.memory(self.size)

    @property
    def address(self) -> int:
        return self._memory.address

    @property
    def is_on_gpu(self) -> bool:
        return not self._on_host

    @property
    def used_bytes(self) -> int:
        """Where the model runs."""
        counts = self._on_host != self._place.is_gpu
        return self.size if counts and "_memory" in vars(self) else 0
