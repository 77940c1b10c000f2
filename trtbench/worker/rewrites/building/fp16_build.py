"""An FP16 engine that is right: convert, check, keep more in FP32 where it must, or refuse."""

import contextlib
import functools
from collections.abc import Collection, Iterator

import onnx_ir as ir

from trtbench.errors import InputError, TrtbenchError, WrongOutputs
from trtbench.spec.result import BuildCheck
from trtbench.worker.build_request import NOT_ASKED, unchecked
from trtbench.worker.rewrites.building.attempts import Attempt, Attempts
from trtbench.worker.rewrites.checking import summary
from trtbench.worker.rewrites.checking.candidates import OnCpu, OnGpu
from trtbench.worker.rewrites.checking.generated import tables_of
from trtbench.worker.rewrites.checking.kernels import CannotRun, Kernels
from trtbench.worker.rewrites.checking.reference import Fault, Reference
from trtbench.worker.rewrites.checking.samples import Samples
from trtbench.worker.rewrites.checking.search import fewest_to_keep
from trtbench.worker.rewrites.dataflow import NORMALISATIONS, PRODUCTS, producers
from trtbench.worker.rewrites.fp16.selection import Fp32Selection
from trtbench.worker.runtime.worker_context import WorkerContext

# An engine may add these up in FP16, which the CPU's check does not imitate.
_SUMS = {"AveragePool", "GlobalAveragePool", "LogSoftmax", "ReduceMean", "Softmax", *NORMALISATIONS}
_NOT_WRITTEN = "No engine was written. --no-check writes it unchecked."
_FORCED = (
    "All else was kept in FP32, so leave out the fp16 in --layer-precisions, --layer-output-types "
    "or --output-formats."
)


class Fp16Build:
    """The build of one model that may use FP16.

    Unless it `converts`, the model is 16-bit already, or else TensorRT chooses the types. Unless it
    `refuses`, a wrong engine gets only a warning.
    """

    def __init__(
        self,
        worker: WorkerContext,
        attempts: Attempts,
        selection: Fp32Selection,
        converts: bool,
        refuses: bool,
    ) -> None:
        self._worker, self._attempts, self._selection = worker, attempts, selection
        self._converts, self._refuses = converts, refuses
        self._kernels = Kernels(selection.flow.model.opset_imports)

    def run(self) -> tuple[Attempt, BuildCheck]:
        worker, builder = self._worker, self._attempts.builder
        if self._converts:  # the samples' shapes follow from the profiles
            builder.read(self._attempts.saved(self._selection.converted()[0]))
        elif self._first and builder.has_int8_ranges:
            return self._first, unchecked(worker, "TensorRT may have quantised it to INT8")
        self._reference.ranges.apply_to(self._selection, may_rescale=self._converts)
        if not worker.settings.build.check:
            return self._first, unchecked(worker, NOT_ASKED)
        if not self._reference.usable:
            return self._first, unchecked(worker, summary.why_unusable(self._reference))
        try:
            return self._checked()
        except WrongOutputs as failure:
            if self._refuses:
                raise
            worker.warn("check-failed", failure.message)
            return self._first, BuildCheck(summary=failure.message)

    @functools.cached_property
    def _reference(self) -> Reference:
        flow = self._selection.flow
        samples = Samples(self._attempts.builder.inputs, self._worker.settings, tables_of(flow))
        return Reference(flow, samples, self._kernels, self._attempts.folder)

    @functools.cached_property
    def _first(self) -> Attempt:
        """The engine for the selection as it is when this is first asked."""
        return self._next() if self._converts else self._attempts.as_it_is()

    def _next(self) -> Attempt:
        if self._converts:
            return self._attempts.converted(*self._selection.converted())
        return self._attempts.with_fp32_layers(
            {str(node.name) for node in self._selection.in_fp32()}
        )

    def _checked(self) -> tuple[Attempt, BuildCheck]:
        on = []
        if self._converts:
            self._mend_on_cpu()
            on.append("cpu")
        try:
            return self._mended_on_gpu(self._first), summary.passed(self._reference, [*on, "gpu"])
        except CannotRun as error:
            if not on:
                return self._first, unchecked(self._worker, str(error))
            return self._first, summary.passed(self._reference, on, why_not_on_gpu=str(error))

    def _on_cpu(self, also: Collection[ir.Node] = ()) -> OnCpu:
        model, reference = self._selection.converted(also)[0], self._reference
        return OnCpu(model, self._kernels, reference.samples, reference.interpreter.longest_loop)

    def _mend_on_cpu(self) -> None:
        while fault := self._reference.fault_in(self._on_cpu(), self._reference.usable):
            self._selection.keep(self._cure_for(fault), "check")

    def _cure_for(self, fault: Fault) -> Collection[ir.Node]:
        """It aims at half of the allowance, so that samples which it has not seen pass too."""
        reference, samples, free = self._reference, [fault.sample], self._selection.free
        widest = self._on_cpu(free)
        if lasting := reference.fault_in(widest, samples) if free else fault:
            first = reference.first_wrong_node(widest, lasting)
            raise summary.refusal("FP16", lasting, first, f"{_FORCED} {_NOT_WRITTEN}")
        with_margin = not reference.fault_in(widest, samples, with_margin=True)

        def passes(also: set[ir.Node]) -> bool:
            return not reference.fault_in(self._on_cpu(also), samples, with_margin)

        return fewest_to_keep(free, passes) or free

    def _mended_on_gpu(self, first: Attempt) -> Attempt:
        with self._on_gpu(first) as engine:
            if not (fault := self._fault_in(engine)):
                return first
            wrong = self._reference.first_wrong_node(engine, fault)
        for nodes in self._wider_parts(wrong):
            self._selection.keep(nodes, "check")
            # This one may not build, or not fit in the GPU's memory.
            with (
                contextlib.suppress(InputError, CannotRun),
                self._on_gpu(wider := self._next()) as engine,
            ):
                if not self._fault_in(engine):
                    return wider
        remedy = f"More FP32 does not mend it, so the fault may be TensorRT's. {_NOT_WRITTEN}"
        raise summary.refusal("The FP16 engine", fault, wrong, remedy)

    def _wider_parts(self, wrong: ir.Node | None) -> Iterator[list[ir.Node]]:
        """Each takes a build, so there are few. A fault in one block is likely in every block."""
        selection = self._selection
        if not self._converts:
            if not self._attempts.builder.weakly_typed:
                return
            if selection.in_fp32():
                yield []  # of which TensorRT has not been told yet
        suspects = set(selection.flow.of_kind(*_SUMS))
        if wrong is not None:
            suspects |= {wrong, *producers(filter(None, wrong.inputs)), *wrong.successors()}
            suspects |= set(selection.flow.of_kind(*{wrong.op_type} - PRODUCTS))
        light = {node for node in selection.free if node.op_type not in PRODUCTS}
        for part in (suspects, light, set(selection.free)):
            if nodes := [node for node in selection.free if node in part]:
                yield nodes

    def _fault_in(self, engine: OnGpu) -> Fault | None:
        runnable = [sample for sample in self._reference.usable if sample.profile is not None]
        if not runnable:
            raise CannotRun("It takes the shapes of no sample that the CPU can run")
        return self._reference.fault_in(engine, runnable)

    def _on_gpu(self, attempt: Attempt) -> contextlib.closing[OnGpu]:
        try:
            from trtbench.worker.cuda.gpu import count_gpus

            count_gpus()
        except TrtbenchError:
            raise CannotRun("There is no GPU") from None
        engine, graph = self._attempts.written(attempt.engine), self._selection.flow.model.graph
        probed = functools.partial(self._attempts.probed, attempt)
        samples = self._reference.samples
        return contextlib.closing(OnGpu(self._worker, graph, engine, samples, probed))
