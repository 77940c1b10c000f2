"""What a caller waits, one request at a time."""

import time

from trtbench.spec.protocol import Block
from trtbench.worker.passes import LATENCY, Pass, PassContext


class CpuLatency(Pass[PassContext]):
    schedule = LATENCY

    def sample(self, count: int) -> Block:
        request, clock, samples = self.context.model.request, time.perf_counter, []
        for _ in range(count):
            self.context.idle()
            start = clock()
            request()
            samples.append((clock() - start) * 1e3)
        return Block(samples={"latency_ms": samples})


PASSES = (CpuLatency,)
