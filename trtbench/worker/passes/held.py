"""GPU time. The GPU starts only once a whole launch is queued, so it never waits for the host."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING

from trtbench.spec.protocol import Block, Schedule, Unavailable
from trtbench.spec.slices import slice_key
from trtbench.spec.warnings import notice
from trtbench.worker.runtime.calls import Request
from trtbench.worker.runtime.interface import Launch
from trtbench.worker.workloads.ready_model import Timings

from . import Pass
from .context import PassContext

if TYPE_CHECKING:
    from trtbench.worker.cuda.stream_hold import StreamHold


class Held(Pass):
    """A pair of events round each launch, with the stream held."""

    schedule = Schedule(
        name="gpu", doing="GPU time", order=10, metrics=("gpu_ms",),
        share=0.35, fewest=10, precision=0.002, stretch=4,
    )  # fmt: skip
    lead_in = 3  # the host's pace is not timed, so only the GPU's caches have to fill

    def __init__(self, context: PassContext) -> None:
        super().__init__(context)
        self._events = context.stream.event(), context.stream.event()
        self._stages_ms: list[float] = []  # of the last request
        if context.model.is_fixed:
            # Its times agree so closely that they show the card's state. One that was idle is 1%
            # slow for up to 0.2 s, which in a comparison both sides share.
            self.schedule = replace(self.schedule, order_alone=55, stretch=8, warms_up=True, settles=True)

    @classmethod
    def applies(cls, context: PassContext) -> bool:
        if context.model.is_fixed:
            return context.may_hold
        # A generation waits for the host at every token, which is part of its cost.
        return context.hold is not None and not context.model.generates

    def sample(self, count: int) -> Block | Unavailable:
        context = self.context
        hold = context.hold
        if hold is None:
            return _cannot_hold("this platform has no stream memory operations")
        request_ms = self._launch_alone if context.model.is_fixed else self._whole_request
        mixes_shapes = context.model.mixes_shapes
        stage_names = context.model.stage_names
        timings = Timings()
        times = timings.whole["gpu_ms"]
        with hold.watched():
            for request in context.turns(count):
                if mixes_shapes:  # a change of shape may wait for the GPU
                    request.run()
                ms = request_ms(request, hold)
                if ms is None:  # once could be the host's scheduler
                    ms = request_ms(request, hold)
                if ms is None:
                    context.hold = None
                    return _cannot_hold(_why_not_held(context))
                times.append(ms)
                if stage_names:
                    for name, stage_ms in zip(stage_names, self._stages_ms, strict=True):
                        timings.slices[slice_key("stage", name)]["gpu_ms"].append(stage_ms)
        return context.block_of(timings, by_shape=["gpu_ms"])

    def _held_ms(self, launch: Launch, hold: "StreamHold") -> float | None:
        """The GPU's time for one launch, or None if the stream did not stay held."""
        context = self.context
        stream = context.stream
        start, end = self._events
        hold.engage()
        start.record(stream)
        launch()
        end.record(stream)
        context.barrier.wait()  # no rank starts until all have queued their inference
        held = hold.release()
        end.synchronize()
        return end.ms_since(start) if context.barrier.all(held) else None

    def _launch_alone(self, request: Request, hold: "StreamHold") -> float | None:
        """A fixed sample is in its buffers already."""
        self.context.before_request()
        return self._held_ms(request.launch, hold)

    def _whole_request(self, request: Request, hold: "StreamHold") -> float | None:
        """Each launch is held by itself, since a whole pipeline would overfill the queue."""
        self._stages_ms = [0.0] * max(len(self.context.model.stage_names), 1)
        stays_held = True

        def launch_held(stage: int, launch: Launch) -> None:
            nonlocal stays_held
            if not stays_held:
                launch()
                return
            ms = self._held_ms(launch, hold)
            stays_held = ms is not None
            self._stages_ms[stage] += ms or 0.0

        self.context.before_request()
        stages = range(len(self._stages_ms))
        request.run_with([functools.partial(launch_held, stage) for stage in stages])
        return sum(self._stages_ms) if stays_held else None


def _why_not_held(context: PassContext) -> str:
    if context.settings.backend.package == "torch":
        return "the module waits for the GPU, as .item() does, or makes over a thousand launches"
    if context.settings.backend.owns_memory:
        return "the runtime waits for the GPU, as some providers do after a graph or a CPU node"
    return (
        "the enqueue waits for the GPU, as it does with data-dependent shapes, some plugins, or "
        "over a thousand launches (which --cuda-graph mends)"
    )


def _cannot_hold(reason: str) -> Unavailable:
    message = (
        f"There is no GPU time, because the stream cannot be held: {reason}. "
        "The other times include waits for the host."
    )
    return Unavailable(notice=notice("stream-not-held", message))


PASSES = (Held,)
