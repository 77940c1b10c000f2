"""One context, run with its activations in several places in the GPU's memory.

Where the driver happens to put them moves an engine's time by tenths of a percent. That is most of
what sets two processes apart, and another place costs a millisecond where another process costs a
quarter of a second. The stream stays: using a third one changes the time of the whole process.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from trtbench.errors import GpuMemoryError
from trtbench.worker.backends.tensorrt.context import Context
from trtbench.worker.cuda.driver import DeviceBuffer
from trtbench.worker.cuda.graph import CudaGraph

_LARGEST_MOVED = 64 << 20  # more than this covers so many pages that their luck evens out


class _Site(NamedTuple):
    scratch: DeviceBuffer
    graph: CudaGraph | None


class ActivationSites:
    """Those besides the one that the context was loaded with. Each is made when first used."""

    def __init__(self, lane: Context) -> None:
        self._lane = lane
        self._home = _Site(lane.scratch, lane.graph)
        self._others: dict[int, _Site] = {}

    @contextlib.contextmanager
    def at(self, number: int) -> Iterator[None]:
        """The lane's stream must be idle on the way in and on the way out."""
        try:
            if number not in self._others and self._home.scratch.size <= _LARGEST_MOVED:
                with contextlib.suppress(GpuMemoryError):
                    self._others[number] = self._make()
            self._go(self._others.get(number, self._home))
            yield
        finally:
            self._go(self._home)

    def _make(self) -> _Site:
        lane, scratch = self._lane, DeviceBuffer(self._home.scratch.size)
        lane.use_scratch(scratch)
        if not self._home.graph:
            return _Site(scratch, None)
        lane.enqueue()  # TensorRT's work for a new address must not be captured
        lane.stream.synchronize()
        return _Site(scratch, CudaGraph(lane.stream, lane.enqueue))

    def _go(self, site: _Site) -> None:
        self._lane.use_scratch(site.scratch)
        self._lane.use_graph(site.graph)

    def close(self) -> None:
        """Counting the engine's memory and tracing it may need the room."""
        while self._others:
            scratch, graph = self._others.popitem()[1]
            if graph and self._home.graph:
                self._home.graph.launches += graph.launches
                graph.close()
            scratch.close()
