"""Inferences back to back on every lane, with the copies overlapped."""

import dataclasses

from trtbench.spec.protocol import Block
from trtbench.worker.cuda.driver import Event
from trtbench.worker.passes import THROUGHPUT, Pass
from trtbench.worker.passes.gpu import GpuPassContext


class Throughput(Pass[GpuPassContext]):
    # It is steady at once if the GPU sets the pace, and no time would settle it if the host does.
    schedule, lead_in = dataclasses.replace(THROUGHPUT, precision=None), 0

    def __init__(self, context: GpuPassContext) -> None:
        super().__init__(context)
        self._lined_up = Event(timing=False)

    def sample(self, count: int) -> Block:
        """Timed from the end of an extra first inference, so filling the pipeline is left out."""
        steps = [
            each.queue_with_copies if each.transfers else each.lane.launch
            for each in self.context.overlapped
        ]
        for each, step in zip(self.context.overlapped, steps, strict=True):
            step()
            each.mark(each.first)
        self._line_up()
        if (
            len(steps) == 1
            and (graph := self.context.overlapped[0].lane.graph)
            and not self.context.settings.transfers
        ):
            graph.launch_times(count)
        else:
            for step in steps * count:
                step()
        for each in self.context.overlapped:
            each.mark(each.last)
        for each in self.context.overlapped:
            each.last.synchronize()
        origin = self.context.overlapped[0].first
        start = max(each.first.ms_since(origin) for each in self.context.overlapped)
        end = max(each.last.ms_since(origin) for each in self.context.overlapped)
        self.context.sustained += (count + 1) * len(steps)
        return Block(inferences=count * len(steps), busy_ms=end - start)

    def _line_up(self) -> None:
        """No stream goes on until all have had their first inference, so none gets a head start."""
        leader, *others = (each.lane.stream for each in self.context.overlapped)
        if not others:
            return
        for each in self.context.overlapped:
            leader.wait(each.first)
        self._lined_up.record(leader)
        for stream in others:
            stream.wait(self._lined_up)


PASSES = (Throughput,)
