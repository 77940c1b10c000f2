"""What a caller waits, one request at a time."""

import time

from trtbench.spec.protocol import Block
from trtbench.worker.passes import LATENCY, Pass, Rig


class CpuLatency(Pass[Rig]):
    schedule = LATENCY

    def sample(self, count: int) -> Block:
        request, clock, samples = self.rig.model.request, time.perf_counter, []
        for _ in range(count):
            self.rig.idle()
            start = clock()
            request()
            samples.append((clock() - start) * 1e3)
        return Block(samples={"latency_ms": samples})


PASSES = (CpuLatency,)
