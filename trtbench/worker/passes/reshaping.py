"""What a change of shape costs."""

import time

from trtbench.spec.protocol import Block, Schedule
from trtbench.spec.slices import SHAPE_CHANGE
from trtbench.worker.runtime.calls import Request

from . import Pass
from .context import PassContext


class Reshaping(Pass):
    """Each sample's latency after another shape, less that of its own repeat."""

    schedule = Schedule(name="reshaping", doing="changes of shape", order=60, share=0.15, fewest=20)
    lead_in = 0

    @classmethod
    def applies(cls, context: PassContext) -> bool:
        return context.model.mixes_shapes and not context.model.generates

    def sample(self, count: int) -> Block:
        requests = self.context.requests[0]
        costs = []
        requests[-1].run()
        for _ in range(count):
            for sample, request in enumerate(requests):
                if self.context.model.changes_shape(sample):
                    costs.append(_latency_ms(request) - _latency_ms(request))
        return Block(slices={SHAPE_CHANGE: {"latency_ms": costs}})


def _latency_ms(request: Request) -> float:
    start = time.perf_counter()
    request.run()
    return (time.perf_counter() - start) * 1e3


PASSES = (Reshaping,)
