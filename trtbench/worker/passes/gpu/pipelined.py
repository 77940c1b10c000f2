"""trtexec's GPU Compute Time: event pairs, with two inferences in flight."""

from trtbench.spec.protocol import Block, Schedule
from trtbench.worker.passes import Pass
from trtbench.worker.passes.gpu import GpuPassContext
from trtbench.worker.passes.overlap import finished


class Pipelined(Pass[GpuPassContext]):
    schedule = Schedule(
        name="pipelined", doing="pipelined GPU time", order=40, metrics=("pipelined_gpu_ms",),
        share=0.1, fewest=4,
    )  # fmt: skip

    def sample(self, count: int) -> Block:
        pairs = (stamps.compute for stamps in finished(self.context.overlapped, count))
        return Block(samples={"pipelined_gpu_ms": [end.ms_since(start) for start, end in pairs]})


PASSES = (Pipelined,)
