"""Inferences back to back on every lane, with the copies overlapped."""

import dataclasses

from trtbench.spec.protocol import Block
from trtbench.worker.cuda.driver import Event
from trtbench.worker.passes import THROUGHPUT, Pass
from trtbench.worker.passes.gpu import GpuRig


class Throughput(Pass[GpuRig]):
    # It is steady at once if the GPU sets the pace, and no time would settle it if the host does.
    schedule, lead_in = dataclasses.replace(THROUGHPUT, precision=None), 0

    def __init__(self, rig: GpuRig) -> None:
        super().__init__(rig)
        self._lined_up = Event(timing=False)

    def sample(self, count: int) -> Block:
        """Timed from the end of an extra first inference, so filling the pipeline is left out."""
        steps = [
            each.queue_with_copies if each.transfers else each.lane.launch
            for each in self.rig.pipelines
        ]
        for each, step in zip(self.rig.pipelines, steps, strict=True):
            step()
            each.mark(each.first)
        self._line_up()
        if (
            len(steps) == 1
            and (graph := self.rig.pipelines[0].lane.graph)
            and not self.rig.settings.transfers
        ):
            graph.launch_times(count)
        else:
            for step in steps * count:
                step()
        for each in self.rig.pipelines:
            each.mark(each.last)
        for each in self.rig.pipelines:
            each.last.synchronize()
        origin = self.rig.pipelines[0].first
        start = max(each.first.ms_since(origin) for each in self.rig.pipelines)
        end = max(each.last.ms_since(origin) for each in self.rig.pipelines)
        self.rig.sustained += (count + 1) * len(steps)
        return Block(inferences=count * len(steps), busy_ms=end - start)

    def _line_up(self) -> None:
        """No stream goes on until all have had their first inference, so none gets a head start."""
        leader, *others = (each.lane.stream for each in self.rig.pipelines)
        if not others:
            return
        for each in self.rig.pipelines:
            leader.wait(each.first)
        self._lined_up.record(leader)
        for stream in others:
            stream.wait(self._lined_up)


PASSES = (Throughput,)
