"""What a caller waits, with the times of its stages and tokens, and the rate that follows."""

import dataclasses

from trtbench.spec.protocol import Block
from trtbench.worker.passes import LATENCY
from trtbench.worker.passes.staged import StagedPass, StagedRig, block_of
from trtbench.worker.stages.staged_model import Taken


class Latency(StagedPass):
    def __init__(self, rig: StagedRig) -> None:
        super().__init__(rig)
        generator = rig.model.generator
        steps = min(own.count for own in generator.courses) - 1 if generator else 0
        metrics = ("latency_ms", *["gap_ms"] * rig.model.is_pipeline)
        metrics += ("first_token_ms",) * bool(generator) + ("inter_token_ms",) * bool(steps)
        own = dataclasses.replace(LATENCY, metrics=metrics, share=0.5, counting=True)
        self.schedule = self.fitted(own, inter_token_ms=steps) if steps else self.fitted(own)

    def sample(self, count: int) -> Block:
        rig, taken = self.rig, Taken()
        self.wake()
        for sample in list(rig.samples) * count:
            rig.idle()
            rig.model.time(sample, taken)
        return block_of(taken, count * len(rig.samples))


PASSES = (Latency,)
