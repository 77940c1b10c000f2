"""The allocators that TensorRT calls back: one that counts, one for data-dependent outputs."""

from typing import Any

from trtbench.errors import TrtbenchError
from trtbench.worker.cuda.driver import DeviceBuffer, Stream
from trtbench.worker.runtime.buffer import Buffer, Port
from trtbench.worker.runtime.layout import Layout

from .flavour import TensorRT


class AllocationCounter:
    """A count of every byte that TensorRT asks for. `allocator` is what to hand to TensorRT.

    An exception cannot cross TensorRT, so a failure is left in the log and 0 is returned.
    """

    def __init__(self, trt: TensorRT) -> None:
        self.live_bytes = self.peak_bytes = self.calls = 0
        self._log = trt.log
        self._blocks: dict[int, DeviceBuffer] = {}
        counter = self

        class Allocator(trt.api.IGpuAllocator):  # type: ignore[name-defined,misc]
            def allocate(self, size: int, *_: Any) -> int:
                return counter._allocate(size)

            def deallocate(self, address: int, *_: Any) -> bool:
                return counter._free(address)

            def reallocate(self, *_: Any) -> int:
                return 0  # "cannot grow in place": TensorRT then allocates and copies

            allocate_async = allocate
            deallocate_async = free = deallocate

        self.allocator = Allocator()

    def _allocate(self, size: int) -> int:
        if size == 0:
            return 0
        self.calls += 1
        try:
            block = DeviceBuffer(size)
        except TrtbenchError as error:
            self._log.allocation_failure = error
            return 0
        self._blocks[block.address] = block
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return block.address

    def _free(self, address: int) -> bool:
        if block := self._blocks.pop(address, None):
            self.live_bytes -= block.size
            try:
                block.close()  # waits for the work that still uses it
            except TrtbenchError:
                return False
        return True


class DataDependentOutput:
    """An output whose shape depends on the data. `allocator` is what to hand to TensorRT.

    `port` has the shape of the last launch, and a buffer that grows as TensorRT asks.
    """

    def __init__(self, trt: TensorRT, stream: Stream, dtype: str) -> None:
        buffer = Buffer(stream)
        self.port = Port(Layout(dtype, (0,)), buffer)
        output = self

        class Allocator(trt.api.IOutputAllocator):  # type: ignore[name-defined,misc]
            def reallocate_output(self, _name: str, _memory: int, size: int, *_: Any) -> int:
                try:
                    buffer.reserve(size)
                    return buffer.address
                except TrtbenchError as error:
                    trt.log.allocation_failure = error
                    return 0

            def notify_shape(self, _name: str, shape: Any) -> None:
                output.port = Port(Layout(dtype, tuple(shape)), buffer)
                buffer.reserve(output.port.layout.size_bytes)

            reallocate_output_async = reallocate_output

        self.allocator = Allocator()
