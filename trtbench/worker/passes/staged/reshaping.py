"""What a change of shape costs: each sample after another shape, against its own repeat."""

from trtbench.spec.protocol import Block, Schedule
from trtbench.spec.slices import SHAPE_CHANGE
from trtbench.worker.passes.staged import StagedPass, StagedRig

_SCHEDULE = Schedule(name="reshaping", doing="changes of shape", order=60, share=0.15, fewest=20)


class Reshaping(StagedPass):
    def __init__(self, rig: StagedRig) -> None:
        super().__init__(rig)
        self.schedule = self.fitted(_SCHEDULE, latency_ms=1)

    def applies(self) -> bool:
        return self.rig.model.mixes_shapes and not self.rig.model.generator

    def sample(self, count: int) -> Block:
        model, costs = self.rig.model, []
        model.run(self.rig.samples[-1])
        for sample in list(self.rig.samples) * count:
            if model.shapes[sample] != model.shapes[sample - 1]:
                costs.append(model.run(sample) - model.run(sample))
        return Block(slices={SHAPE_CHANGE: {"latency_ms": costs}})


PASSES = (Reshaping,)
