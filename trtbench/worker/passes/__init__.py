"""The ways to time a model. Each is one file in a folder here, which lists it in `PASSES`."""

import abc
import contextlib
import dataclasses
import math
import time
from typing import TYPE_CHECKING, Generic, TypeVar

from trtbench.spec.protocol import Block, Schedule, Unavailable
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import notice
from trtbench.worker.runtime.model import Model
from trtbench.worker.runtime.worker_context import WorkerContext

if TYPE_CHECKING:
    from trtbench.worker.cuda.stream_hold import StreamHold

_LEAD_IN_S = 0.005
_SLOW_S = 0.05  # beside a request this long, the cost of a pause is lost

# These two are timed on either device, and the sides of a comparison take turns at them.
LATENCY = Schedule(
    name="latency", doing="latency", order=20, metrics=("latency_ms", "enqueue_ms"),
    share=0.25, fewest=10, precision=0.02, stretch=2, warms_up=True,
)  # fmt: skip
THROUGHPUT = Schedule(
    name="throughput", doing="throughput", order=50, counting=True,
    share=0.25, fewest=4, precision=0.02, stretch=2,
)  # fmt: skip


def cannot_hold(settings: RunSettings, reason: str | None = None) -> Unavailable:
    reason = reason or (
        "the runtime waits for the GPU, as some providers do after a graph or a CPU node"
        if settings.provider
        else "the enqueue waits for the GPU, as it does with data-dependent shapes, some "
        "plugins, or over a thousand launches (which --cuda-graph mends)"
    )
    message = (
        f"There is no GPU time, because the stream cannot be held: {reason}. "
        "The other times include waits for the host."
    )
    return Unavailable(notice=notice("stream-not-held", message))


class PassContext:
    """What the passes of one worker share. `request_s` is how long one whole request took."""

    hold: "StreamHold | None" = None

    def __init__(self, model: Model, worker: WorkerContext) -> None:
        self.model, self.settings, self.barrier = model, worker.settings, worker.barrier
        self.barrier.wait()
        start = time.perf_counter()
        model.request()
        # The length of a lead-in follows from this, so ranks must agree on it.
        self.request_s = self.barrier.most(round((time.perf_counter() - start) * 1e9)) / 1e9

    def timing(self, name: str, warming: bool) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def idle(self) -> None:
        if self.settings.idle_s:
            time.sleep(self.settings.idle_s)


R = TypeVar("R", bound=PassContext)


class Pass(abc.ABC, Generic[R]):
    schedule: Schedule
    lead_in = 8

    def __init__(self, context: R) -> None:
        self.context = context

    def applies(self) -> bool:
        return True

    @abc.abstractmethod
    def sample(self, count: int) -> Block | Unavailable:
        """Time `count` inferences on each lane that it uses."""

    def block(self, count: int) -> Block | Unavailable:
        """Up to `lead_in` first requests of a block are made like the rest, but not kept.

        Between blocks the worker sleeps, and the host's next few requests are up to 60% slower.
        """
        pace_s = max(self.context.request_s + self.context.settings.idle_s, 1e-9)
        if not self.lead_in or pace_s >= _SLOW_S:
            return self.sample(count)
        lead = min(math.ceil(_LEAD_IN_S / pace_s), self.lead_in)
        if isinstance(block := self.sample(count + lead), Unavailable):
            return block

        def kept(samples: list[float]) -> list[float]:
            return samples[len(samples) * lead // (count + lead) :]

        return dataclasses.replace(
            block,
            samples={metric: kept(samples) for metric, samples in block.samples.items()},
            stream_latency_ms=list(map(kept, block.stream_latency_ms)),
            lead_in=lead,
        )
