"""The passes of stages. A turn takes every sample once, so none weighs more than another."""

import contextlib
import dataclasses

from trtbench.spec.protocol import Block, Schedule
from trtbench.worker.passes import Pass, PassContext
from trtbench.worker.runtime.worker_context import WorkerContext
from trtbench.worker.stages.staged_model import StagedModel, Timings

_QUICK_S = 0.05  # beside a longer request, the cost of a pause is lost
_WARM_S = 0.3  # a longer turn has been warmed by those at the start
_ENOUGH_S = 2.0


class StagedPassContext(PassContext):
    """`request_s` is the time of a whole turn."""

    model: StagedModel

    def __init__(self, model: StagedModel, worker: WorkerContext) -> None:
        self.model, self.settings, self.request_s = model, worker.settings, model.cycle_s
        self.samples = range(len(model.samples))
        if model.place.is_gpu and worker.instruments.allows("gate"):
            self._open_hold(worker)

    def _open_hold(self, worker: WorkerContext) -> None:
        from trtbench.worker.cuda.driver import CudaError
        from trtbench.worker.cuda.stream_hold import StreamHold
        from trtbench.worker.runtime.gpu_place import GpuPlace

        place = self.model.place
        assert isinstance(place, GpuPlace)
        with worker.instruments.using("gate"), contextlib.suppress(CudaError):
            self.hold = StreamHold(place.stream, max(0.2, 3 * self.request_s / len(self.samples)))


class StagedPass(Pass[StagedPassContext]):
    lead_in = 0

    def fitted(self, schedule: Schedule, **yields: int) -> Schedule:
        """With as many turns at least as are worth their time."""
        context, each = self.context, len(self.context.samples)
        turns = min(-(-schedule.fewest // each), round(_ENOUGH_S / max(context.request_s, 1e-9)))
        return dataclasses.replace(
            schedule,
            fewest=max(turns, 1),
            warms_up=schedule.warms_up and context.request_s < _WARM_S,
            yields=dict.fromkeys(schedule.metrics, each) | {k: v * each for k, v in yields.items()},
        )

    def wake(self) -> None:
        """Between blocks the worker sleeps. The first sample then also follows the last."""
        if self.context.request_s / len(self.context.samples) < _QUICK_S:
            self.context.model.run(self.context.samples[-1])


def block_of(timings: Timings, inferences: int = 0) -> Block:
    return Block(
        samples=dict(timings.whole),
        slices={key: dict(own) for key, own in timings.slices.items()},
        inferences=inferences,
        busy_ms=sum(timings.whole["latency_ms"]) if inferences else 0.0,
    )
