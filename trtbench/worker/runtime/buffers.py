"""A tensor's memory on the host and on the GPU."""

from dataclasses import dataclass, field

from trtbench.files.dtypes import Array
from trtbench.worker.cuda.driver import DeviceBuffer, PinnedBuffer, Stream, check, driver
from trtbench.worker.runtime.layout import Layout


class Binding:
    """A tensor that lives on the host, as shape tensors do, has no device buffer."""

    def __init__(
        self, layout: Layout, on_host: bool = False, shared: DeviceBuffer | None = None
    ) -> None:
        self.layout = layout
        self.size = layout.size_bytes
        self.device = None if on_host else shared or DeviceBuffer(self.size)
        self.host = PinnedBuffer(self.size)
        self._shared = shared is not None

    def resize(self, layout: Layout) -> None:
        """The buffers are kept if they are large enough, and their addresses with them."""
        self.reserve(layout.size_bytes)
        self.layout, self.size = layout, layout.size_bytes

    def reserve(self, size: int) -> int:
        if size > self.host.size:
            larger = self.device and DeviceBuffer(size), PinnedBuffer(size)
            self.close()
            (self.device, self.host), self._shared = larger, False
        return self.address

    def close(self) -> None:
        if self.device and not self._shared:
            self.device.close()
        self.host.close()

    @property
    def address(self) -> int:
        return (self.device or self.host).address

    def write(self, array: Array) -> None:
        self.host.bytes[: self.size] = self.layout.pack(array)

    def read(self) -> Array:
        return self.layout.unpack(self.host.bytes)

    def upload(self, stream: Stream) -> None:
        if self.device and self.size:
            source, target = self.host.address, self.device.pointer
            check(driver.cuMemcpyHtoDAsync(target, source, self.size, stream.handle))

    def download(self, stream: Stream) -> None:
        if self.device and self.size:
            source, target = self.device.pointer, self.host.address
            check(driver.cuMemcpyDtoHAsync(target, source, self.size, stream.handle))


@dataclass
class Bindings:
    """A lane's tensors by name. One that the caller puts here is used as it is, with its values."""

    inputs: dict[str, Binding] = field(default_factory=dict)
    outputs: dict[str, Binding] = field(default_factory=dict)
