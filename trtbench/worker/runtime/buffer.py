"""A tensor's memory on the host and on the GPU."""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

from trtbench.files import dtypes
from trtbench.files.dtypes import Array

from .layout import Layout

if TYPE_CHECKING:
    from .stream import HostMemory, Memory, WorkStream

Copy = tuple[Any, Any, int]  # its target, its source and its bytes


class Buffer:
    """One tensor's memory. Each side of it is made when first used, so `reserve` comes first.

    One that is `on_host`, as a shape tensor's is, has no other side. One that `shares` another's
    memory on the GPU has only its host side to itself.
    """

    def __init__(
        self, stream: "WorkStream", on_host: bool = False, zeroed: bool = False, shares: "Buffer | None" = None
    ) -> None:
        self.size = 0
        self.is_on_gpu = stream.is_gpu and not on_host
        self._stream = stream
        self._zeroed = zeroed
        self._shares = shares

    def reserve(self, size: int) -> None:
        """Make it at least this large. To grow, it gives up its memory and its values."""
        if size > self.size:
            self.close()
            self.size = size

    @functools.cached_property
    def host(self) -> "HostMemory":
        return self._stream.allocate_host(self.size)

    @functools.cached_property
    def _own_device(self) -> "Memory":
        memory = self._stream.allocate(self.size)
        if self._zeroed:
            self._stream.clear(memory.address, self.size)
        return memory

    @property
    def device(self) -> "Memory":
        return self._shares.device if self._shares else self._own_device

    @property
    def address(self) -> int:
        """Where the model reads or writes it."""
        return self.device.address if self.is_on_gpu else self.host.address

    @property
    def used_bytes(self) -> int:
        """What it has taken so far of the memory of the device that runs the model."""
        side = "_own_device" if self._stream.is_gpu else "host"
        return self.size if side in vars(self) else 0

    def close(self) -> None:
        for side in ("_own_device", "host"):  # freeing the first waits for any copy of the second
            if memory := vars(self).pop(side, None):
                memory.close()


class Port(NamedTuple):
    """A tensor, as it lies at the start of a buffer."""

    layout: Layout  # its type, its shape and the order of its bytes
    buffer: Buffer  # which may be larger

    def copy_in(self) -> Copy:
        return self.buffer.device.pointer, self.buffer.host.address, self.layout.size_bytes

    def copy_out(self) -> Copy:
        return self.buffer.host.address, self.buffer.device.pointer, self.layout.size_bytes

    def upload(self, stream: "WorkStream") -> None:
        if self.buffer.is_on_gpu:
            stream.copy_in(*self.copy_in())

    def download(self, stream: "WorkStream") -> None:
        if self.buffer.is_on_gpu:
            stream.copy_out(*self.copy_out())

    def write(self, array: Array) -> None:
        """Put these values in the host's side."""
        self.layout.pack_into(self.buffer.host.bytes, array)

    def read(self) -> Array:
        """The values in the host's side, in a type that a .npy file can hold."""
        return dtypes.portable(self.layout.unpack(self.buffer.host.bytes), self.layout.dtype)
