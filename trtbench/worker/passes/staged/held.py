"""GPU time. Each launch is held by itself, since a whole pipeline would overfill the queue."""

import functools
from collections.abc import Callable

from trtbench.spec.protocol import Block, Schedule, Unavailable
from trtbench.spec.slices import slice_key
from trtbench.worker.passes import cannot_hold
from trtbench.worker.passes.staged import StagedPass, StagedRig, block_of
from trtbench.worker.stages.staged_model import Taken

_SCHEDULE = Schedule(
    name="gpu", doing="GPU time", order=10, metrics=("gpu_ms",),
    share=0.35, fewest=10, precision=0.002, stretch=4,
)  # fmt: skip


class Held(StagedPass):
    def __init__(self, rig: StagedRig) -> None:
        super().__init__(rig)
        self.schedule = self.fitted(_SCHEDULE)

    def applies(self) -> bool:
        """A generation waits for the host at every token, which is part of its cost."""
        return self.rig.gate is not None and not self.rig.model.generator

    def sample(self, count: int) -> Block | Unavailable:
        rig, model, taken = self.rig, self.rig.model, Taken()
        assert rig.gate
        self.wake()
        with rig.gate.watched():
            for sample in list(rig.samples) * count:
                if model.mixes_shapes:  # a change of shape may wait for the GPU
                    model.run(sample)
                # Once could be the host's scheduler.
                if (times := self._held(sample) or self._held(sample)) is None:
                    rig.gate = None
                    return cannot_hold(rig.settings)
                model.note(sample, taken, "gpu_ms", sum(times))
                for stage, ms in zip(model.stages, times, strict=True) if model.is_pipeline else ():
                    taken.slices[slice_key("stage", stage.source.name)]["gpu_ms"].append(ms)
        return block_of(taken)

    def _held(self, sample: int) -> list[float] | None:
        """Each stage's time."""
        from trtbench.worker.runtime.gpu_place import GpuPlace

        model, gate, place = self.rig.model, self.rig.gate, self.rig.model.place
        assert gate and isinstance(place, GpuPlace)
        times, tripped = [0.0] * len(model.stages), list[int]()

        def hold(index: int, launch: Callable[[], None]) -> None:
            if tripped:
                launch()
            elif (ms := place.held_ms(gate, launch)) is None:
                tripped.append(index)
            else:
                times[index] += ms

        self.rig.idle()
        model.run(sample, [functools.partial(hold, index) for index in range(len(times))])
        return None if tripped else times


PASSES = (Held,)
