"""The pipelined pass with a time stamp on every step, as trtexec exports it."""

import dataclasses
import time
from collections import defaultdict

from trtbench.spec.protocol import Block, Schedule
from trtbench.worker.passes import Pass
from trtbench.worker.passes.gpu import GpuPassContext
from trtbench.worker.passes.overlap import finished


class Stamped(Pass[GpuPassContext]):
    schedule = Schedule(name="trace", doing="tracing", order=90, metrics=("pipelined_gpu_ms",))
    lead_in, lag = 0, 1

    def sample(self, count: int) -> Block:
        """Each step's start within the block, and its length. `busy_ms` spans them all."""
        origin = self.context.overlapped[0].first
        origin.record(self.context.overlapped[0].lane.stream)
        origin.synchronize()
        host_origin = time.perf_counter()
        columns: defaultdict[str, list[float]] = defaultdict(list)
        end = 0.0
        for stamps in finished(
            self.context.overlapped, count, self.lag, self.context.settings.idle_s
        ):
            steps = {"pipelined_gpu": stamps.compute}
            if self.context.settings.transfers:
                steps = {"h2d": stamps.h2d, **steps, "d2h": stamps.d2h}
            for step, (started, ended) in steps.items():
                columns[f"{step}_start"].append(offset := started.ms_since(origin))
                columns[f"{step}_ms"].append(length := ended.ms_since(started))
                end = max(end, offset + length)
            columns["enqueue_start"].append((stamps.enqueue[0] - host_origin) * 1e3)
            columns["enqueue_ms"].append((stamps.enqueue[1] - stamps.enqueue[0]) * 1e3)
        start = min(next(iter(columns.values())))
        return Block(
            samples=columns, inferences=count * len(self.context.overlapped), busy_ms=end - start
        )


class StampedOneAtATime(Stamped):
    schedule, lag = dataclasses.replace(Stamped.schedule, name="serial-trace"), 0


PASSES = (Stamped, StampedOneAtATime)
