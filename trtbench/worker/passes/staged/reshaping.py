"""What a change of shape costs: each sample after another shape, against its own repeat."""

from trtbench.spec.protocol import Block, Schedule
from trtbench.spec.slices import SHAPE_CHANGE
from trtbench.worker.passes.staged import StagedPass, StagedPassContext

_SCHEDULE = Schedule(name="reshaping", doing="changes of shape", order=60, share=0.15, fewest=20)


class Reshaping(StagedPass):
    def __init__(self, context: StagedPassContext) -> None:
        super().__init__(context)
        self.schedule = self.fitted(_SCHEDULE, latency_ms=1)

    def applies(self) -> bool:
        return self.context.model.mixes_shapes and not self.context.model.generator

    def sample(self, count: int) -> Block:
        model, costs = self.context.model, []
        model.run(self.context.samples[-1])
        for sample in list(self.context.samples) * count:
            if model.shapes[sample] != model.shapes[sample - 1]:
                costs.append(model.run(sample) - model.run(sample))
        return Block(slices={SHAPE_CHANGE: {"latency_ms": costs}})


PASSES = (Reshaping,)
