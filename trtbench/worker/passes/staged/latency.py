"""What a caller waits, with the times of its stages and tokens, and the rate that follows."""

import dataclasses

from trtbench.spec.protocol import Block
from trtbench.worker.passes import LATENCY
from trtbench.worker.passes.staged import StagedPass, StagedPassContext, block_of
from trtbench.worker.stages.staged_model import Timings


class Latency(StagedPass):
    def __init__(self, context: StagedPassContext) -> None:
        super().__init__(context)
        generator = context.model.generator
        steps = min(own.count for own in generator.call_plans) - 1 if generator else 0
        metrics = ("latency_ms", *["gap_ms"] * context.model.is_pipeline)
        metrics += ("first_token_ms",) * bool(generator) + ("inter_token_ms",) * bool(steps)
        own = dataclasses.replace(LATENCY, metrics=metrics, share=0.5, counting=True)
        self.schedule = self.fitted(own, inter_token_ms=steps) if steps else self.fitted(own)

    def sample(self, count: int) -> Block:
        context, timings = self.context, Timings()
        self.wake()
        for sample in list(context.samples) * count:
            context.idle()
            context.model.time(sample, timings)
        return block_of(timings, count * len(context.samples))


PASSES = (Latency,)
