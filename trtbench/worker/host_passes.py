"""The timed passes of a model on the CPU, where the host's clock is the only one."""

import contextlib
import dataclasses
import gc
import math
import time
from collections.abc import Callable, Iterator

from trtbench.execute.protocol import Block, Pass
from trtbench.runtime.model import Model
from trtbench.spec.settings import RunSettings

_LEAD_IN_MOST = 8
_LEAD_IN_S = 0.005
_SLOW_S = 0.05  # beside a request this long, the cost of a pause is lost


def with_lead_in(sample: Callable[[int], Block], count: int, request_s: float) -> Block:
    """A block whose first requests are made like the rest, but not kept.

    Between blocks the worker sleeps, and the host's next few requests are up to 60% slower.
    """
    lead = min(math.ceil(_LEAD_IN_S / max(request_s, 1e-9)), _LEAD_IN_MOST) * (request_s < _SLOW_S)
    block = sample(count + lead)

    def kept(samples: list[float]) -> list[float]:
        return samples[len(samples) * lead // (count + lead) :]

    return dataclasses.replace(
        block,
        samples={metric: kept(samples) for metric, samples in block.samples.items()},
        stream_latency_ms=list(map(kept, block.stream_latency_ms)),
    )


@contextlib.contextmanager
def without_collector() -> Iterator[None]:
    """A garbage collection in the middle of a sample would be timed with it."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class HostPasses:
    def __init__(self, model: Model, settings: RunSettings, request_s: float) -> None:
        self.names: list[Pass] = ["latency", "throughput"]
        self.sustained = 0
        self._request, self._idle_s = model.request, settings.idle_s
        self._request_s = request_s + settings.idle_s

    def run(self, name: Pass, count: int, warming: bool) -> Block:
        with without_collector():
            if name == "throughput":
                return Block(inferences=count, busy_ms=self._time(count))
            return with_lead_in(self._latency, count, self._request_s)

    def _latency(self, count: int) -> Block:
        samples = []
        for _ in range(count):
            if self._idle_s:
                time.sleep(self._idle_s)
            samples.append(self._time(1))
        return Block(samples={"latency_ms": samples})

    def _time(self, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            self._request()
        return (time.perf_counter() - start) * 1e3

    def finish(self) -> None:
        """There is no profiler range to close."""
