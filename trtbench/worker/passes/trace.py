"""The pipelined pass with a time stamp on every step, as trtexec exports it."""

import time
from collections import defaultdict
from dataclasses import replace

from trtbench.spec.protocol import Block, Schedule

from . import Pass
from .context import PassContext
from .overlap import finished


class Stamped(Pass):
    """The start and the length of each step, with two inferences in flight."""

    schedule = Schedule(name="trace", doing="tracing", order=90, metrics=("pipelined_gpu_ms",))
    lead_in = 0
    lag = 1  # the inferences that are queued behind the one that is waited for

    @classmethod
    def applies(cls, context: PassContext) -> bool:
        return context.is_one_gpu_launch

    def sample(self, count: int) -> Block:
        """Each step's start counts from the block's. `busy_ms` spans them all."""
        context = self.context
        origin = context.overlapped[0].first
        origin.record(context.overlapped[0].stream)
        origin.synchronize()
        host_origin = time.perf_counter()
        columns: defaultdict[str, list[float]] = defaultdict(list)
        end = 0.0
        for stamps in finished(context.overlapped, count, self.lag, context.settings.idle_s):
            steps = {"pipelined_gpu": stamps.compute}
            if context.settings.transfers:
                steps = {"h2d": stamps.h2d, **steps, "d2h": stamps.d2h}
            for step, (started, ended) in steps.items():
                offset = started.ms_since(origin)
                length = ended.ms_since(started)
                columns[f"{step}_start"].append(offset)
                columns[f"{step}_ms"].append(length)
                end = max(end, offset + length)
            columns["enqueue_start"].append((stamps.enqueue[0] - host_origin) * 1e3)
            columns["enqueue_ms"].append((stamps.enqueue[1] - stamps.enqueue[0]) * 1e3)
        start = min(next(iter(columns.values())))
        return Block(samples=columns, inferences=len(columns["enqueue_ms"]), busy_ms=end - start)


class StampedOneAtATime(Stamped):
    """The same, with each inference waited for before the next is queued."""

    schedule = replace(Stamped.schedule, name="serial-trace")
    lag = 0


PASSES = (Stamped, StampedOneAtATime)
