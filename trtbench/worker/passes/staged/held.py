"""GPU time. Each launch is held by itself, since a whole pipeline would overfill the queue."""

import functools
from collections.abc import Callable

from trtbench.spec.protocol import Block, Schedule, Unavailable
from trtbench.spec.slices import slice_key
from trtbench.worker.passes import cannot_hold
from trtbench.worker.passes.staged import StagedPass, StagedPassContext, block_of
from trtbench.worker.stages.staged_model import Timings

_SCHEDULE = Schedule(
    name="gpu", doing="GPU time", order=10, metrics=("gpu_ms",),
    share=0.35, fewest=10, precision=0.002, stretch=4,
)  # fmt: skip


class Held(StagedPass):
    def __init__(self, context: StagedPassContext) -> None:
        super().__init__(context)
        self.schedule = self.fitted(_SCHEDULE)

    def applies(self) -> bool:
        """A generation waits for the host at every token, which is part of its cost."""
        return self.context.hold is not None and not self.context.model.generator

    def sample(self, count: int) -> Block | Unavailable:
        context, model, timings = self.context, self.context.model, Timings()
        assert context.hold
        self.wake()
        with context.hold.watched():
            for sample in list(context.samples) * count:
                if model.mixes_shapes:  # a change of shape may wait for the GPU
                    model.run(sample)
                # Once could be the host's scheduler.
                if (times := self._held(sample) or self._held(sample)) is None:
                    context.hold = None
                    return cannot_hold(context.settings)
                model.note(sample, timings, "gpu_ms", sum(times))
                for stage, ms in zip(model.stages, times, strict=True) if model.is_pipeline else ():
                    timings.slices[slice_key("stage", stage.source.name)]["gpu_ms"].append(ms)
        return block_of(timings)

    def _held(self, sample: int) -> list[float] | None:
        """Each stage's time."""
        from trtbench.worker.runtime.gpu_place import GpuPlace

        model, hold, place = self.context.model, self.context.hold, self.context.model.place
        assert hold and isinstance(place, GpuPlace)
        times, tripped = [0.0] * len(model.stages), list[int]()

        def launch_held(index: int, launch: Callable[[], None]) -> None:
            if tripped:
                launch()
            elif (ms := place.held_ms(hold, launch)) is None:
                tripped.append(index)
            else:
                times[index] += ms

        self.context.idle()
        model.run(sample, [functools.partial(launch_held, index) for index in range(len(times))])
        return None if tripped else times


PASSES = (Held,)
