"""Requests back to back."""

import time

from trtbench.spec.protocol import Block
from trtbench.worker.passes import THROUGHPUT, Pass, PassContext


class CpuThroughput(Pass[PassContext]):
    schedule, lead_in = THROUGHPUT, 0

    def sample(self, count: int) -> Block:
        request, start = self.context.model.request, time.perf_counter()
        for _ in range(count):
            request()
        return Block(inferences=count, busy_ms=(time.perf_counter() - start) * 1e3)


PASSES = (CpuThroughput,)
