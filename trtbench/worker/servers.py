"""What the batcher sends batches to: an execution context, which Triton calls an instance."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:  # a model on the CPU does without CUDA's bindings
    from .cuda.driver import Stream
    from .runtime.calls import Request
    from .runtime.interface import Runner
    from .runtime.stream import WorkStream


class Server:
    """A context that ends each batch before `send` returns, as on the CPU or in a generation."""

    blocks = True

    def __init__(self, send: Callable[[Sequence[int]], None]) -> None:
        self.send = send  # starts a batch, given each request's sample
        self.batches: deque[int] = deque()  # those in service, as rows of the timeline
        self.ended_at = 0.0  # when its last batch ended
        self.asked_at = 0.0  # when its oldest batch was last seen to be running

    def has_ended(self) -> bool:
        """Whether the outputs of its oldest batch are on the host. It says so only once."""
        return True

    def has_consumed(self) -> bool:
        """Whether its only batch has read its inputs, so that the next may be sent."""
        return False

    def seconds_between_ends(self) -> float | None:
        """From the end of the batch before to that of the one that has just ended, if known."""
        return None

    def close(self) -> None:
        """Wait for the batches that are still in service."""


class GpuServer(Server):
    """A context on a stream, which is fed as Triton's TensorRT backend feeds an instance.

    A batch may be copied in while the one before it ends. The `plain_runners` are those that are
    launched with no graph, which may tell early that they have read their inputs.
    """

    blocks = False

    def __init__(
        self,
        stream: "WorkStream",
        copy_stream: "WorkStream",
        request_for: "Callable[[Sequence[int]], Request]",
        plain_runners: "Sequence[Runner]",
    ) -> None:
        from .cuda.driver import Event

        super().__init__(self._send)
        self._stream = cast("Stream", stream)
        self._copy_stream = cast("Stream", copy_stream)
        self._request_for = request_for
        self._copied = Event(timing=False)
        self._consumed = Event(timing=False)
        # Two batches may be in service, and the ends of the two before them are still to be read.
        self._ends = [Event() for _ in range(4)]
        self._sent = self._ended = 0
        self._runners = plain_runners
        reporting = [runner.report_consumed(self._consumed) for runner in plain_runners]
        self._runners_report = bool(reporting) and all(reporting)

    def _send(self, samples: Sequence[int]) -> None:
        stream = self._stream
        request = self._request_for(samples)
        if self.batches:
            request.upload(self._copy_stream)
            self._copied.record(self._copy_stream)
            stream.wait(self._copied)
        else:
            request.upload(stream)
        request.launch()
        if not self._runners_report:
            self._consumed.record(stream)
        request.download(stream)
        self._ends[self._sent % 4].record(stream)
        self._sent += 1

    def has_ended(self) -> bool:
        if not self._ends[self._ended % 4].is_reached():
            return False
        self._ended += 1
        return True

    def has_consumed(self) -> bool:
        return len(self.batches) == 1 and self._consumed.is_reached()

    def seconds_between_ends(self) -> float | None:
        if self._ended < 2:
            return None
        last, before = self._ends[(self._ended - 1) % 4], self._ends[(self._ended - 2) % 4]
        return last.ms_since(before) / 1e3

    def close(self) -> None:
        self._stream.synchronize()
        for runner in self._runners:
            runner.report_consumed(None)
