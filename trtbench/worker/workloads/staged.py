"""Stages in a closed loop: a generation, a pipeline, carried state or a folder of samples."""

from collections.abc import Sequence
from typing import Any

from trtbench.spec.protocol import LinkedShapes, StageSource
from trtbench.spec.shapes import Shapes
from trtbench.worker.passes import Pass, PassContext
from trtbench.worker.passes.staged import StagedPassContext
from trtbench.worker.runtime.place import Place
from trtbench.worker.runtime.worker_context import WorkerContext
from trtbench.worker.stages.stage import Opener, plan_stages
from trtbench.worker.stages.staged_model import StagedModel
from trtbench.worker.workloads.closed_loop import ClosedLoopWorkload, pass_classes


def _place(worker: WorkerContext) -> Place:
    if not worker.uses_gpu:
        return Place()
    worker.gpu.use()
    from trtbench.worker.runtime.gpu_place import GpuPlace

    return GpuPlace()


class StagedWorkload(ClosedLoopWorkload):
    def __init__(
        self, sources: Sequence[StageSource], worker: WorkerContext, opener: Opener
    ) -> None:
        stages, _ = plan_stages(sources, worker, place := _place(worker), opener)
        self._staged = StagedModel(list(stages.values()), worker.settings, place)
        super().__init__(self._staged, worker)

    def _with_passes(self) -> tuple[PassContext, list[type[Pass[Any]]]]:
        return StagedPassContext(self._staged, self.worker), pass_classes("staged")


def linked_shapes(request: LinkedShapes, worker: WorkerContext, opener: Opener) -> list[Shapes]:
    following = request.next, request.inputs
    stages, shapes = plan_stages(request.stages, worker, _place(worker), opener, following)
    for stage in stages.values():
        stage.resources.network.keep_compiled()
    return shapes
