"""What a caller waits, with one request at a time on each lane, and the launch's part of that."""

import dataclasses
import time

from trtbench.spec.protocol import Block
from trtbench.worker.passes import LATENCY, Pass
from trtbench.worker.passes.gpu import GpuPassContext
from trtbench.worker.runtime.lane import Lane


class Latency(Pass[GpuPassContext]):
    # Where the host sets the pace, processes differ by far more than further samples could mend.
    schedule = dataclasses.replace(LATENCY, stretch=1)

    def sample(self, count: int) -> Block:
        return self._alone(count) if len(self.context.lanes) == 1 else self._together(count)

    def _request(self, lane: Lane) -> float:
        """Queue one request, and give the milliseconds that its launch took."""
        if transfers := self.context.settings.transfers:
            lane.upload(lane.stream)
        start = time.perf_counter()
        lane.launch()
        enqueue_s = time.perf_counter() - start
        if transfers:
            lane.download(lane.stream)
        return enqueue_s * 1e3

    def _alone(self, count: int) -> Block:
        lane, clock, waits, enqueues = self.context.lane, time.perf_counter, [], []
        for _ in range(count):
            self.context.before_request()
            start = clock()
            enqueues.append(self._request(lane))
            lane.stream.synchronize()
            waits.append((clock() - start) * 1e3)
        return Block(samples={"latency_ms": waits, "enqueue_ms": enqueues})

    def _together(self, count: int) -> Block:
        """Every stream keeps one request in flight until the slowest has made `count`."""
        clock, idle_s = time.perf_counter, self.context.settings.idle_s
        samples: dict[Lane, list[float]] = {lane: [] for lane in self.context.lanes}
        enqueues: dict[Lane, list[float]] = {lane: [] for lane in self.context.lanes}
        started: dict[Lane, float] = {}
        ready_at = dict.fromkeys(self.context.lanes, 0.0)
        while (more := min(map(len, samples.values())) < count) or started:
            for lane in self.context.lanes:
                if lane in started and lane.stream.is_idle():
                    samples[lane].append((clock() - started.pop(lane)) * 1e3)
                    ready_at[lane] = clock() + idle_s
                elif more and lane not in started and clock() >= ready_at[lane]:
                    self.context.flush_l2(lane)
                    started[lane] = clock()
                    enqueues[lane].append(self._request(lane))

        def pooled(times: dict[Lane, list[float]]) -> list[float]:
            return [own[turn] for turn in range(count) for own in times.values()]

        return Block(
            samples={"latency_ms": pooled(samples), "enqueue_ms": pooled(enqueues)},
            stream_latency_ms=[times[:count] for times in samples.values()],
        )


PASSES = (Latency,)
