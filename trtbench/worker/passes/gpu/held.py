"""GPU time. The GPU starts only once the whole inference is queued, so it never waits for us."""

from trtbench.spec.protocol import Block, Schedule, Unavailable
from trtbench.worker.cuda.driver import Event
from trtbench.worker.passes import Pass, cannot_hold
from trtbench.worker.passes.gpu import GpuRig


class Held(Pass[GpuRig]):
    # A card that was idle is 1% slow for up to 0.2 s. In a comparison both sides share that.
    schedule = Schedule(
        name="gpu", doing="GPU time", order=10, order_alone=55, metrics=("gpu_ms",),
        share=0.35, fewest=10, precision=0.002, stretch=8, warms_up=True, settles=True,
    )  # fmt: skip
    lead_in = 3  # the host's pace is not timed, so only the GPU's caches have to fill

    def __init__(self, rig: GpuRig) -> None:
        super().__init__(rig)
        self._events = Event(), Event()

    def applies(self) -> bool:
        return self.rig.may_hold

    def sample(self, count: int) -> Block | Unavailable:
        rig, gate, lane, (start, end) = self.rig, self.rig.gate, self.rig.lane, self._events
        if gate is None:
            return cannot_hold(rig.settings, "this platform has no stream memory operations")
        samples: list[float] = []
        trips = 0
        with gate.watched():
            while len(samples) < count and trips < 2:
                rig.before_request()
                gate.hold()
                start.record(lane.stream)
                lane.launch()
                end.record(lane.stream)
                rig.barrier.wait()  # no rank starts until all have queued their inference
                held = gate.release()
                end.synchronize()
                held = rig.barrier.all(held)
                trips = 0 if held else trips + 1  # once could be the host's scheduler
                if held:
                    samples.append(end.ms_since(start))
        if not trips:
            return Block(samples={"gpu_ms": samples})
        rig.gate = None
        return cannot_hold(rig.settings)


PASSES = (Held,)
