"""Keeping the GPU fed, with copies on streams of their own."""

import time
from collections.abc import Iterator, Sequence

from trtbench.worker.cuda.driver import Event, Stream
from trtbench.worker.runtime.lane import Lane


class Stamps:
    """A start and an end event for each step of one inference, and its enqueue's host times."""

    def __init__(self) -> None:
        self.h2d, self.compute, self.d2h = ((Event(), Event()) for _ in range(3))
        self.enqueue = (0.0, 0.0)


class OverlappedStream:
    """One lane. Copies overlap inference as they would in a program with two sets of buffers.

    With the input-consumed event they overlap as they can with one set: each copy in waits until
    the inference before it has read its inputs.
    """

    def __init__(self, lane: Lane, transfers: bool) -> None:
        self.lane, self.transfers = lane, transfers
        self._in, self._out = (Stream(), Stream()) if transfers else (lane.stream, lane.stream)
        self._copied, self._computed = Event(timing=False), Event(timing=False)
        self.stamps = Stamps(), Stamps()
        self.first, self.last = Event(), Event()

    def mark(self, event: Event) -> None:
        """Record when all that is queued so far has finished."""
        event.record(self._out)

    def queue_with_copies(self) -> None:
        lane = self.lane
        if lane.input_consumed:
            self._in.wait(lane.input_consumed)
        lane.upload(self._in)
        self._copied.record(self._in)
        lane.stream.wait(self._copied)
        lane.launch()
        self._computed.record(lane.stream)
        self._out.wait(self._computed)
        lane.download(self._out)

    def queue_stamped(self, stamps: Stamps) -> None:
        lane = self.lane
        if self.transfers:
            if lane.input_consumed:
                self._in.wait(lane.input_consumed)
            stamps.h2d[0].record(self._in)
            lane.upload(self._in)
            stamps.h2d[1].record(self._in)
            lane.stream.wait(stamps.h2d[1])
        stamps.compute[0].record(lane.stream)
        start = time.perf_counter()
        lane.launch()
        stamps.enqueue = start, time.perf_counter()
        stamps.compute[1].record(lane.stream)
        if self.transfers:
            self._out.wait(stamps.compute[1])
            stamps.d2h[0].record(self._out)
            lane.download(self._out)
            stamps.d2h[1].record(self._out)


def finished(
    overlapped: Sequence[OverlappedStream], count: int, lag: int = 1, idle_s: float = 0.0
) -> Iterator[Stamps]:
    """Queue each inference, then wait for the one `lag` before it, as trtexec does."""
    for turn in range(count + lag):
        for each in overlapped if turn < count else ():
            each.queue_stamped(each.stamps[turn % 2])
        for each in overlapped if turn >= lag else ():
            stamps = each.stamps[(turn - lag) % 2]
            (stamps.d2h if each.transfers else stamps.compute)[1].synchronize()
            yield stamps
        if idle_s and turn < count:
            time.sleep(idle_s)
