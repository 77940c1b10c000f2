"""Keeping the GPU fed, with copies on streams of their own."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, cast

from trtbench.worker.runtime.calls import Request

if TYPE_CHECKING:  # a model on the CPU does without CUDA's bindings
    from trtbench.worker.cuda.driver import Event, Stream


class Stamps:
    """A start and an end event for each step of one inference, and its enqueue's host times."""

    def __init__(self, stream: "Stream") -> None:
        self.h2d = stream.event(), stream.event()
        self.compute = stream.event(), stream.event()
        self.d2h = stream.event(), stream.event()
        self.enqueue = (0.0, 0.0)


class OverlappedStream:
    """One stream's requests, whose copies overlap inference as with two sets of buffers.

    With the input-consumed event they overlap as they can with one set: each copy in waits until
    the inference before it has read its inputs. Unlike samples would spoil each other's values, so
    their copies in wait until the inference before has ended.
    """

    def __init__(self, requests: Sequence[Request], transfers: bool) -> None:
        from trtbench.worker.cuda.driver import Event, Stream

        self.requests = requests
        self.transfers = transfers
        self.stream = cast(Stream, requests[0].stream)
        self._in = Stream() if transfers else self.stream
        self._out = Stream() if transfers else self.stream
        self._copied = Event(timing=False)
        self._computed = Event(timing=False)
        self._takes_turns = transfers and len(requests) > 1
        self._inputs_free = self._computed if self._takes_turns else requests[0].input_consumed
        self.stamps = Stamps(self.stream), Stamps(self.stream)
        self.first = Event()
        self.last = Event()

    def mark(self, event: "Event") -> None:
        """Record when all that is queued so far has finished."""
        event.record(self._out)

    def queuer_with_copies(self, request: Request) -> Callable[[], None]:
        """What queues the request. It has all that it needs at hand, since it sets the pace."""
        stream, copy_in, copy_out = self.stream, self._in, self._out
        inputs_free, copied, computed = self._inputs_free, self._copied, self._computed

        def queue() -> None:
            if inputs_free:
                copy_in.wait(inputs_free)
            request.upload(copy_in)
            copied.record(copy_in)
            stream.wait(copied)
            request.launch()
            computed.record(stream)
            copy_out.wait(computed)
            request.download(copy_out)

        return queue

    def queue_stamped(self, request: Request, stamps: Stamps) -> None:
        stream = self.stream
        if self.transfers:
            if self._inputs_free:
                self._in.wait(self._inputs_free)
            stamps.h2d[0].record(self._in)
            request.upload(self._in)
            stamps.h2d[1].record(self._in)
            stream.wait(stamps.h2d[1])
        stamps.compute[0].record(stream)
        start = time.perf_counter()
        request.launch()
        stamps.enqueue = start, time.perf_counter()
        stamps.compute[1].record(stream)
        if self._takes_turns:
            self._computed.record(stream)
        if self.transfers:
            self._out.wait(stamps.compute[1])
            stamps.d2h[0].record(self._out)
            request.download(self._out)
            stamps.d2h[1].record(self._out)


def finished(streams: Sequence[OverlappedStream], turns: int, lag: int = 1, idle_s: float = 0.0) -> Iterator[Stamps]:
    """Queue each inference, then wait for the one `lag` before it, as trtexec does."""
    samples = len(streams[0].requests)
    count = turns * samples
    for index in range(count + lag):
        if index < count:
            for stream in streams:
                stream.queue_stamped(stream.requests[index % samples], stream.stamps[index % 2])
        if index >= lag:
            for stream in streams:
                stamps = stream.stamps[(index - lag) % 2]
                _, end = stamps.d2h if stream.transfers else stamps.compute
                end.synchronize()
                yield stamps
        if idle_s and index < count:
            time.sleep(idle_s)
