"""The copies in and out. With no inference between them, even a slow model has many samples."""

import contextlib

from trtbench.spec.protocol import Block, Schedule

from . import Pass
from .context import PassContext


class Copies(Pass):
    """A pair of events round each copy, with the stream held where it can be."""

    schedule = Schedule(name="copies", doing="copies", order=30, metrics=("h2d_ms", "d2h_ms"), share=0.05, fewest=10)

    def __init__(self, context: PassContext) -> None:
        super().__init__(context)
        self._events = [context.stream.event() for _ in range(3)]

    @classmethod
    def applies(cls, context: PassContext) -> bool:
        return context.is_one_gpu_launch and context.settings.transfers

    def sample(self, count: int) -> Block:
        context = self.context
        hold = context.hold
        stream = context.stream
        first, copied, last = self._events
        samples: dict[str, list[float]] = {"h2d_ms": [], "d2h_ms": []}
        with hold.watched() if hold else contextlib.nullcontext():
            for request in context.turns(count):
                context.before_request()
                if hold:
                    hold.engage()
                first.record(stream)
                request.upload(stream)
                copied.record(stream)
                request.download(stream)
                last.record(stream)
                if hold:
                    hold.release()
                last.synchronize()
                samples["h2d_ms"].append(copied.ms_since(first))
                samples["d2h_ms"].append(last.ms_since(copied))
        return Block(samples=samples)


PASSES = (Copies,)
