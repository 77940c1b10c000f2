"""Holding the models and engines of one build to its original."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx_ir as ir

from trtbench.errors import TrtbenchError
from trtbench.files.dtypes import Array
from trtbench.spec.description import Tensor
from trtbench.spec.protocol import Build
from trtbench.spec.result import BuildCheck
from trtbench.worker.rewrites.checking import summary
from trtbench.worker.rewrites.checking.candidates import Candidate, OnCpu, OnGpu
from trtbench.worker.rewrites.checking.generated import tables_of
from trtbench.worker.rewrites.checking.kernels import CannotRun, Kernels
from trtbench.worker.rewrites.checking.reference import Fault, Reference
from trtbench.worker.rewrites.checking.samples import Sample, Samples
from trtbench.worker.rewrites.checking.task_check import TaskCheck
from trtbench.worker.rewrites.dataflow import Dataflow
from trtbench.worker.rewrites.fp16.widening import widened
from trtbench.worker.runtime.worker_context import WorkerContext

from .attempts import Attempt, Attempts
from .finishing import NOT_ASKED, refuse_unjudged, unchecked

NOT_WRITTEN = "No engine was written. --no-check writes it unchecked."


class Checker:
    """The check of one build, whose messages call what it makes by this `title`.

    `inputs` gives the model's, with their profiles. Nothing runs until the `reference` is needed.
    """

    def __init__(
        self, worker: WorkerContext, request: Build, flow: Dataflow, inputs: Callable[[], Sequence[Tensor]], title: str
    ) -> None:
        self.worker = worker
        self.request = request
        self.flow = flow
        self.title = title
        self.kernels = Kernels(flow.model.opset_imports)
        # It is shown each tensor, on each given sample.
        self.observe: Callable[[ir.Value, Array], None] | None = None
        self.inputs = inputs

    @functools.cached_property
    def samples(self) -> Samples:
        return Samples(self.inputs(), self.worker.settings, tables_of(self.flow))

    @functools.cached_property
    def reference(self) -> Reference:
        folder = Path(self.request.scratch)
        # A calibration goes by the model's own tensors.
        wide = self.flow.model if self.observe else widened(self.flow.model)
        flow = self.flow if wide is self.flow.model else Dataflow(wide)
        return Reference(flow, self.samples, self.kernels, folder, observe=self.observe)

    @functools.cached_property
    def task(self) -> TaskCheck | None:
        """The metrics of `--accuracy`, if they can judge this build."""
        settings, is_for_a_run = self.worker.settings, self.request.is_for_a_run
        is_one_step = is_for_a_run and (settings.generates or settings.feed)  # of what they judge
        if not settings.accuracy or is_one_step:
            return None
        task = TaskCheck(settings, self.reference)
        if why := task.why_futile():
            refuse_unjudged(self.worker, is_for_a_run, why)
            return None
        return task

    def why_unchecked(self) -> str | None:
        if not self.worker.settings.build.check:
            return NOT_ASKED
        return None if self.reference.usable else summary.why_unusable(self.reference)

    def unchecked(self, why: str) -> BuildCheck:
        refuse_unjudged(self.worker, self.request.is_for_a_run, why)
        return unchecked(self.worker, why, self.title)

    def fault(self, candidate: Candidate, samples: Sequence[Sample], with_margin: bool = False) -> Fault | None:
        return (self.task or self.reference).fault_in(candidate, samples, with_margin)

    def on_cpu(self, model: ir.Model) -> OnCpu:
        longest_loop = self.reference.interpreter.longest_loop
        return OnCpu(model, self.kernels, self.samples, longest_loop)

    def on_gpu(self, attempts: Attempts, attempt: Attempt) -> contextlib.closing[OnGpu]:
        try:
            from trtbench.worker.cuda.gpu import count_gpus

            count_gpus()
        except TrtbenchError:
            raise CannotRun("There is no GPU") from None
        plan = attempts.save_engine(attempt.engine)
        build_probed = functools.partial(attempts.probed, attempt)
        graph = self.flow.model.graph
        return contextlib.closing(OnGpu(self.worker, graph, plan, self.samples, build_probed))

    def fault_in_engine(self, engine: OnGpu) -> Fault | None:
        runnable = [sample for sample in self.reference.usable if sample.profile is not None]
        if not runnable:
            raise CannotRun("It takes the shapes of no sample that the CPU can run")
        return self.fault(engine, runnable)
