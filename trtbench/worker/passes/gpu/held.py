"""GPU time. The GPU starts only once the whole inference is queued, so it never waits for us."""

from trtbench.spec.protocol import Block, Schedule, Unavailable
from trtbench.worker.cuda.driver import Event
from trtbench.worker.passes import Pass, cannot_hold
from trtbench.worker.passes.gpu import GpuPassContext


class Held(Pass[GpuPassContext]):
    # A card that was idle is 1% slow for up to 0.2 s. In a comparison both sides share that.
    schedule = Schedule(
        name="gpu", doing="GPU time", order=10, order_alone=55, metrics=("gpu_ms",),
        share=0.35, fewest=10, precision=0.002, stretch=8, warms_up=True, settles=True,
    )  # fmt: skip
    lead_in = 3  # the host's pace is not timed, so only the GPU's caches have to fill

    def __init__(self, context: GpuPassContext) -> None:
        super().__init__(context)
        self._events = Event(), Event()

    def applies(self) -> bool:
        return self.context.may_hold

    def sample(self, count: int) -> Block | Unavailable:
        context, hold, lane, (start, end) = (
            self.context,
            self.context.hold,
            self.context.lane,
            self._events,
        )
        if hold is None:
            return cannot_hold(context.settings, "this platform has no stream memory operations")
        samples: list[float] = []
        trips = 0
        with hold.watched():
            while len(samples) < count and trips < 2:
                context.before_request()
                hold.engage()
                start.record(lane.stream)
                lane.launch()
                end.record(lane.stream)
                context.barrier.wait()  # no rank starts until all have queued their inference
                held = hold.release()
                end.synchronize()
                held = context.barrier.all(held)
                trips = 0 if held else trips + 1  # once could be the host's scheduler
                if held:
                    samples.append(end.ms_since(start))
        if not trips:
            return Block(samples={"gpu_ms": samples})
        context.hold = None
        return cannot_hold(context.settings)


PASSES = (Held,)
