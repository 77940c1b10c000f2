"""trtexec's GPU Compute Time."""

from trtbench.spec.protocol import Block, Schedule

from . import Pass
from .context import PassContext
from .overlap import finished


class Pipelined(Pass):
    """Pairs of events, with two inferences in flight."""

    schedule = Schedule(
        name="pipelined", doing="pipelined GPU time", order=40, metrics=("pipelined_gpu_ms",),
        share=0.1, fewest=4,
    )  # fmt: skip

    @classmethod
    def applies(cls, context: PassContext) -> bool:
        return context.is_one_gpu_launch

    def sample(self, count: int) -> Block:
        pairs = (stamps.compute for stamps in finished(self.context.overlapped, count))
        return Block(samples={"pipelined_gpu_ms": [end.ms_since(start) for start, end in pairs]})


PASSES = (Pipelined,)
