"""Inferences back to back on every stream."""

import time
from collections.abc import Sequence
from dataclasses import replace

from trtbench.spec.protocol import Block, Schedule
from trtbench.worker.runtime.calls import Call, Request
from trtbench.worker.runtime.interface import Launch

from . import Pass
from .context import PassContext
from .overlap import OverlappedStream


class Throughput(Pass):
    """The time of many requests, whose copies on a GPU overlap their inferences."""

    schedule = Schedule(
        name="throughput", doing="throughput", order=50, counting=True,
        share=0.25, fewest=4, precision=0.02, stretch=2,
    )  # fmt: skip
    lead_in = 0

    def __init__(self, context: PassContext) -> None:
        super().__init__(context)
        if context.is_one_gpu_launch:
            from trtbench.worker.cuda.driver import Event

            self._lined_up = Event(timing=False)
            # It is steady at once if the GPU sets the pace, and never if the host does.
            self.schedule = replace(self.schedule, precision=None)

    @classmethod
    def applies(cls, context: PassContext) -> bool:
        return context.model.is_one_launch

    def sample(self, count: int) -> Block:
        return self._on_gpu(count) if self.context.is_one_gpu_launch else self._on_cpu(count)

    def _on_cpu(self, count: int) -> Block:
        runs = [request.run for request in self.context.requests[0]] * count
        start = time.perf_counter()
        for run in runs:
            run()
        return Block(inferences=len(runs), busy_ms=(time.perf_counter() - start) * 1e3)

    def _on_gpu(self, count: int) -> Block:
        """Timed from the end of an extra first inference, so that filling the queue is left out."""
        context = self.context
        streams = context.overlapped
        turn = []  # each sample on each stream
        for sample in range(context.sample_count):
            turn += [_step(stream, stream.requests[sample]) for stream in streams]
        only = streams[0].requests[0]
        is_one_bare_launch = len(turn) == 1 and not context.settings.transfers
        graph = only.graph if is_one_bare_launch and isinstance(only, Call) else None
        for stream, step in zip(streams, turn[-len(streams) :], strict=True):
            step()
            stream.mark(stream.first)
        self._line_up(streams)
        if graph:
            graph.launch_times(count)
        else:
            for step in turn * count:
                step()
        for stream in streams:
            stream.mark(stream.last)
        for stream in streams:
            stream.last.synchronize()
        origin = streams[0].first
        start = max(stream.first.ms_since(origin) for stream in streams)
        end = max(stream.last.ms_since(origin) for stream in streams)
        context.sustained += count * len(turn) + len(streams)
        return Block(inferences=count * len(turn), busy_ms=end - start)

    def _line_up(self, streams: Sequence[OverlappedStream]) -> None:
        """No stream goes on until all have had their first inference, so none gets a head start."""
        leader, *others = (overlapped.stream for overlapped in streams)
        if not others:
            return
        for overlapped in streams:
            leader.wait(overlapped.first)
        self._lined_up.record(leader)
        for stream in others:
            stream.wait(self._lined_up)


def _step(stream: OverlappedStream, request: Request) -> Launch:
    return stream.queuer_with_copies(request) if stream.transfers else request.launch


PASSES = (Throughput,)
