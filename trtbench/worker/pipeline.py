"""The timed passes that keep the GPU fed, with copies on streams of their own."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from trtbench.device.cuda import Event, Stream
from trtbench.execute.protocol import Block
from trtbench.runtime.lane import Lane
from trtbench.spec.settings import RunSettings


class _Stamps:
    """A start and an end event for each step of one inference, and its enqueue's host times."""

    def __init__(self) -> None:
        self.h2d, self.compute, self.d2h = ((Event(), Event()) for _ in range(3))
        self.enqueue = (0.0, 0.0)


class _Pipeline:
    """One lane. Copies overlap inference as they would in a program with two sets of buffers.

    With the input-consumed event they overlap as they can with one set: each copy in waits until
    the inference before it has read its inputs.
    """

    def __init__(self, lane: Lane, transfers: bool) -> None:
        self.lane, self.transfers = lane, transfers
        self._in, self._out = (Stream(), Stream()) if transfers else (lane.stream, lane.stream)
        self._copied, self._computed = Event(timing=False), Event(timing=False)
        self.stamps = _Stamps(), _Stamps()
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

    def queue_stamped(self, stamps: _Stamps) -> None:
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


class Pipelines:
    """`sustained` counts the inferences that the throughput pass has made, timed or not."""

    def __init__(self, lanes: Sequence[Lane], settings: RunSettings) -> None:
        self.sustained = 0
        self._settings = settings
        self._each = [_Pipeline(lane, settings.transfers) for lane in lanes]
        self._lined_up = Event(timing=False)

    def back_to_back(self, count: int) -> Block:
        """Timed from the end of an extra first inference, so filling the pipeline is left out."""
        steps = [
            each.queue_with_copies if each.transfers else each.lane.launch for each in self._each
        ]
        for each, step in zip(self._each, steps, strict=True):
            step()
            each.mark(each.first)
        self._line_up()
        if len(steps) == 1 and (graph := self._each[0].lane.graph) and not self._settings.transfers:
            graph.launch_times(count)
        else:
            for step in steps * count:
                step()
        for each in self._each:
            each.mark(each.last)
        for each in self._each:
            each.last.synchronize()
        origin = self._each[0].first
        start = max(each.first.ms_since(origin) for each in self._each)
        end = max(each.last.ms_since(origin) for each in self._each)
        self.sustained += (count + 1) * len(steps)
        return Block(inferences=count * len(steps), busy_ms=end - start)

    def _line_up(self) -> None:
        """No stream goes on until all have had their first inference, so none gets a head start."""
        leader, *others = (each.lane.stream for each in self._each)
        if not others:
            return
        for each in self._each:
            leader.wait(each.first)
        self._lined_up.record(leader)
        for stream in others:
            stream.wait(self._lined_up)

    def _finished(self, count: int, lag: int = 1, idle_s: float = 0.0) -> Iterator[_Stamps]:
        """Queue each inference, then wait for the one `lag` before it, as trtexec does."""
        for turn in range(count + lag):
            for each in self._each if turn < count else ():
                each.queue_stamped(each.stamps[turn % 2])
            for each in self._each if turn >= lag else ():
                stamps = each.stamps[(turn - lag) % 2]
                (stamps.d2h if each.transfers else stamps.compute)[1].synchronize()
                yield stamps
            if idle_s and turn < count:
                time.sleep(idle_s)

    def two_in_flight(self, count: int) -> Block:
        times = [stamps.compute[1].ms_since(stamps.compute[0]) for stamps in self._finished(count)]
        return Block(samples={"pipelined_gpu_ms": times})

    def trace(self, count: int, overlap: bool) -> Block:
        """Each step's start within the block, and its length. `busy_ms` spans them all."""
        origin = self._each[0].first
        origin.record(self._each[0].lane.stream)
        origin.synchronize()
        host_origin = time.perf_counter()
        columns: defaultdict[str, list[float]] = defaultdict(list)
        end = 0.0
        for stamps in self._finished(count, int(overlap), self._settings.idle_s):
            steps = {"pipelined_gpu": stamps.compute}
            if self._settings.transfers:
                steps = {"h2d": stamps.h2d, **steps, "d2h": stamps.d2h}
            for step, (started, ended) in steps.items():
                columns[f"{step}_start"].append(offset := started.ms_since(origin))
                columns[f"{step}_ms"].append(length := ended.ms_since(started))
                end = max(end, offset + length)
            columns["enqueue_start"].append((stamps.enqueue[0] - host_origin) * 1e3)
            columns["enqueue_ms"].append((stamps.enqueue[1] - stamps.enqueue[0]) * 1e3)
        start = min(next(iter(columns.values())))
        return Block(samples=columns, inferences=count * len(self._each), busy_ms=end - start)
