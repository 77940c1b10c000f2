"""One stream of the GPU, on which all the stages run."""

from collections.abc import Callable

from trtbench.worker.cuda.driver import DeviceBuffer, Event, PinnedBuffer, Stream, check, driver
from trtbench.worker.cuda.stream_hold import StreamHold
from trtbench.worker.runtime.place import HostMemory, Memory, Place, Stamp


class _Event:
    def __init__(self, stream: Stream) -> None:
        self._stream, self.event = stream, Event()

    def record(self) -> None:
        self.event.record(self._stream)

    def ms_since(self, start: Stamp) -> float:
        assert isinstance(start, _Event)
        return self.event.ms_since(start.event)


class GpuPlace(Place):
    is_gpu = True

    def __init__(self) -> None:
        self.stream = Stream()
        self._held = Event(), Event()

    def memory(self, size: int) -> Memory:
        (buffer := DeviceBuffer(size)).clear(self.stream)
        return buffer

    def host_memory(self, size: int) -> HostMemory:
        return PinnedBuffer(size)

    def copy_in(self, target: int, source: int, size: int) -> None:
        if size:
            check(driver.cuMemcpyHtoDAsync(target, source, size, self.stream.handle))

    def copy_out(self, target: int, source: int, size: int) -> None:
        if size:
            check(driver.cuMemcpyDtoHAsync(target, source, size, self.stream.handle))

    def clear(self, address: int, size: int) -> None:
        check(driver.cuMemsetD8Async(address, 0, size, self.stream.handle))

    def wait(self) -> None:
        self.stream.synchronize()

    def stamp(self) -> Stamp:
        return _Event(self.stream)

    def held_ms(self, hold: StreamHold, launch: Callable[[], None]) -> float | None:
        """The GPU's time for one launch, or None if the stream did not stay held."""
        start, end = self._held
        hold.engage()
        start.record(self.stream)
        launch()
        end.record(self.stream)
        held = hold.release()
        end.synchronize()
        return end.ms_since(start) if held else None
