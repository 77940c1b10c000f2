"""The copies in and out. With no inference between them, even a slow model has many samples."""

import contextlib

from trtbench.spec.protocol import Block, Schedule
from trtbench.worker.cuda.driver import Event
from trtbench.worker.passes import Pass
from trtbench.worker.passes.gpu import GpuPassContext


class Copies(Pass[GpuPassContext]):
    schedule = Schedule(
        name="copies", doing="copies", order=30, metrics=("h2d_ms", "d2h_ms"), share=0.05, fewest=10
    )

    def __init__(self, context: GpuPassContext) -> None:
        super().__init__(context)
        self._events = Event(), Event(), Event()

    def applies(self) -> bool:
        return self.context.settings.transfers

    def sample(self, count: int) -> Block:
        hold, lane, (first, copied, last) = self.context.hold, self.context.lane, self._events
        samples: dict[str, list[float]] = {"h2d_ms": [], "d2h_ms": []}
        with hold.watched() if hold else contextlib.nullcontext():
            for _ in range(count):
                self.context.before_request()
                if hold:
                    hold.engage()
                first.record(lane.stream)
                lane.upload(lane.stream)
                copied.record(lane.stream)
                lane.download(lane.stream)
                last.record(lane.stream)
                if hold:
                    hold.release()
                last.synchronize()
                samples["h2d_ms"].append(copied.ms_since(first))
                samples["d2h_ms"].append(last.ms_since(copied))
        return Block(samples=samples)


PASSES = (Copies,)
