"""Capturing and launching a CUDA graph."""

import time
from collections.abc import Callable
from itertools import repeat, starmap
from operator import itemgetter
from typing import Any

from .driver import Stream, check, driver


def capture(stream: Stream, enqueue: Callable[[], None]) -> Any:
    """The graph of what `enqueue` does. The stream leaves capture mode whatever happens."""
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    check(driver.cuStreamBeginCapture(stream.handle, mode))
    try:
        enqueue()
    finally:
        ended = driver.cuStreamEndCapture(stream.handle)
    return check(ended)


class CudaGraph:
    """The captured work of `enqueue`, ready to be launched on the same stream."""

    def __init__(self, stream: Stream, enqueue: Callable[[], None]) -> None:
        graph = capture(stream, enqueue)
        counted = driver.cuGraphGetNodes(graph, 0)
        check(counted)
        self.nodes = int(counted[2])
        start = time.perf_counter()
        self.handle = check(driver.cuGraphInstantiate(graph, 0))
        self.instantiate_ms = (time.perf_counter() - start) * 1e3
        check(driver.cuGraphDestroy(graph))
        self.launches = 0
        self._stream = stream.handle

    def launch(self) -> None:
        self.launches += 1
        result = driver.cuGraphLaunch(self.handle, self._stream)
        if result[0]:  # a call saved here is 5% of a small graph's launch
            check(result)

    def launch_times(self, count: int) -> None:
        """Launch it with no Python code between, which would add a tenth to a small graph's."""
        self.launches += count
        results = starmap(driver.cuGraphLaunch, repeat((self.handle, self._stream), count))
        for failure in filter(itemgetter(0), results):
            check(failure)

    def close(self) -> None:
        check(driver.cuGraphExecDestroy(self.handle))
