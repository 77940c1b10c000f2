"""The copies in and out. With no inference between them, even a slow model has many samples."""

import contextlib

from trtbench.spec.protocol import Block, Schedule
from trtbench.worker.cuda.driver import Event
from trtbench.worker.passes import Pass
from trtbench.worker.passes.gpu import GpuRig


class Copies(Pass[GpuRig]):
    schedule = Schedule(
        name="copies", doing="copies", order=30, metrics=("h2d_ms", "d2h_ms"), share=0.05, fewest=10
    )

    def __init__(self, rig: GpuRig) -> None:
        super().__init__(rig)
        self._events = Event(), Event(), Event()

    def applies(self) -> bool:
        return self.rig.settings.transfers

    def sample(self, count: int) -> Block:
        gate, lane, (first, copied, last) = self.rig.gate, self.rig.lane, self._events
        samples: dict[str, list[float]] = {"h2d_ms": [], "d2h_ms": []}
        with gate.watched() if gate else contextlib.nullcontext():
            for _ in range(count):
                self.rig.before_request()
                if gate:
                    gate.hold()
                first.record(lane.stream)
                lane.upload(lane.stream)
                copied.record(lane.stream)
                lane.download(lane.stream)
                last.record(lane.stream)
                if gate:
                    gate.release()
                last.synchronize()
                samples["h2d_ms"].append(copied.ms_since(first))
                samples["d2h_ms"].append(last.ms_since(copied))
        return Block(samples=samples)


PASSES = (Copies,)
