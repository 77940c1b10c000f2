"""One call, run with its activations in several places in the GPU's memory.

Where the driver happens to put them moves an engine's time by tenths of a percent. That is most of
what sets two processes apart, and another place costs a millisecond where another process costs a
quarter of a second. The stream stays: using a third one changes the time of the whole process.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from trtbench.errors import GpuMemoryError
from trtbench.worker.cuda.driver import DeviceBuffer
from trtbench.worker.cuda.graph import CudaGraph
from trtbench.worker.runtime.calls import Call
from trtbench.worker.runtime.graphs import capture

_LARGEST_MOVED = 64 << 20  # more than this covers so many pages that their luck evens out


class _Site(NamedTuple):
    activations: DeviceBuffer  # their memory
    graph: CudaGraph | None  # which has that memory's address in it


class ActivationSites:
    """The sites of a call's activations besides their `home`. Each is made when first used."""

    def __init__(self, call: Call, home: DeviceBuffer) -> None:
        self._call = call
        self._home = _Site(home, call.graph)
        self._others: dict[int, _Site] = {}

    @contextlib.contextmanager
    def at(self, number: int) -> Iterator[None]:
        """Run from this site. The stream must be idle on the way in and on the way out."""
        try:
            if number not in self._others and self._home.activations.size <= _LARGEST_MOVED:
                with contextlib.suppress(GpuMemoryError):
                    self._others[number] = self._make()
            self._go(self._others.get(number, self._home))
            yield
        finally:
            self._go(self._home)

    def _make(self) -> _Site:
        runner = self._call.runner
        activations = DeviceBuffer(self._home.activations.size)
        runner.use_activations(activations)
        if not self._home.graph:
            return _Site(activations, None)
        runner.launch()  # the runtime's work for a new address must not be captured
        runner.stream.synchronize()
        return _Site(activations, capture(runner, runner.launch))

    def _go(self, site: _Site) -> None:
        self._call.runner.use_activations(site.activations)
        self._call.use_graph(site.graph)

    def close(self) -> None:
        """Free the other sites. Counting the engine's memory and tracing it may need the room."""
        while self._others:
            activations, graph = self._others.popitem()[1]
            if graph and self._home.graph:
                self._home.graph.launches += graph.launches
                graph.close()
            activations.close()
