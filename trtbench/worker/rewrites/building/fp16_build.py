"""An FP16 engine that is right: convert, check, keep more in FP32 where it must, or refuse."""

import contextlib
import functools
import heapq
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

import onnx_ir as ir

from trtbench.errors import InputError, TrtbenchError, WrongOutputs
from trtbench.spec.protocol import Build
from trtbench.spec.result import BuildCheck
from trtbench.worker.rewrites.building.attempts import Attempt, Attempts
from trtbench.worker.rewrites.building.converter import Converter
from trtbench.worker.rewrites.building.finishing import NOT_ASKED, refuse_unjudged, unchecked
from trtbench.worker.rewrites.checking import summary
from trtbench.worker.rewrites.checking.candidates import Candidate, OnCpu, OnGpu
from trtbench.worker.rewrites.checking.generated import tables_of
from trtbench.worker.rewrites.checking.kernels import CannotRun, Kernels
from trtbench.worker.rewrites.checking.reference import Fault, Reference
from trtbench.worker.rewrites.checking.samples import Sample, Samples
from trtbench.worker.rewrites.checking.task_check import TaskCheck
from trtbench.worker.rewrites.dataflow import NORMALISATIONS, PRODUCTS, producers
from trtbench.worker.rewrites.fp16.selection import Fp32Selection
from trtbench.worker.runtime.worker_context import WorkerContext

# An engine may add these up in FP16, which the CPU's check does not imitate.
_SUMS = {"AveragePool", "GlobalAveragePool", "LogSoftmax", "ReduceMean", "Softmax", *NORMALISATIONS}
_MOST_TRIES = 40  # in one search for nodes to keep
_NOT_WRITTEN = "No engine was written. --no-check writes it unchecked."
_FORCED = (
    "All else was kept in FP32, so leave out the fp16 in --layer-precisions, --layer-output-types "
    "or --output-formats."
)


class Fp16Build:
    """The build of one model that may use FP16.

    With no `converter`, the model is 16-bit already, or else TensorRT chooses the types. Unless the
    request `refuses`, a wrong engine gets only a warning.
    """

    def __init__(
        self,
        worker: WorkerContext,
        attempts: Attempts,
        selection: Fp32Selection,
        converter: Converter | None,
        request: Build,
    ) -> None:
        self._worker = worker
        self._attempts = attempts
        self._selection = selection
        self._converter = converter
        self._request = request
        self._kernels = Kernels(selection.flow.model.opset_imports)

    def run(self) -> tuple[Attempt, BuildCheck]:
        """The engine that is to be written, and how it was checked."""
        worker = self._worker
        builder = self._attempts.builder
        if self._converter:  # the samples' shapes follow from the profiles
            builder.read(self._attempts.save_model(self._converter.convert().model))
        else:
            attempt = self._first_attempt  # only a build tells whether there are INT8 ranges
            if builder.has_int8_ranges:
                return attempt, self._unchecked("TensorRT may have quantised it to INT8")
        self._reference.ranges.apply_to(self._selection, may_rescale=self._converter is not None)
        if not worker.settings.build.check:
            return self._first_attempt, self._unchecked(NOT_ASKED)
        if not self._reference.usable:
            return self._first_attempt, self._unchecked(summary.why_unusable(self._reference))
        try:
            return self._check_and_mend()
        except WrongOutputs as failure:
            if self._request.refuses:
                raise
            worker.warn("check-failed", failure.message)
            return self._first_attempt, BuildCheck(summary=failure.message)

    @functools.cached_property
    def _reference(self) -> Reference:
        flow = self._selection.flow
        samples = Samples(self._attempts.builder.inputs, self._worker.settings, tables_of(flow))
        return Reference(flow, samples, self._kernels, self._attempts.folder)

    @functools.cached_property
    def _task(self) -> TaskCheck | None:
        """The metrics of `--accuracy`, if they can judge this build."""
        settings, is_for_a_run = self._worker.settings, self._request.is_for_a_run
        is_one_step = is_for_a_run and (settings.generates or settings.feed)  # of what they judge
        if not settings.accuracy or is_one_step:
            return None
        task = TaskCheck(settings, self._reference)
        if why := task.why_futile():
            refuse_unjudged(self._worker, is_for_a_run, why)
            return None
        return task

    def _unchecked(self, why: str) -> BuildCheck:
        refuse_unjudged(self._worker, self._request.is_for_a_run, why)
        return unchecked(self._worker, why)

    def _fault(self, candidate: Candidate, samples: Sequence[Sample]) -> Fault | None:
        return (self._task or self._reference).fault_in(candidate, samples)

    @functools.cached_property
    def _first_attempt(self) -> Attempt:
        """The engine for the selection as it is when this is first asked."""
        return self._build_selection() if self._converter else self._attempts.as_it_is()

    def _build_selection(self) -> Attempt:
        if self._converter:
            return self._attempts.from_converted(self._converter.convert())
        names = {str(node.name) for node in self._selection.in_fp32()}
        return self._attempts.with_fp32_layers(names)

    def _check_and_mend(self) -> tuple[Attempt, BuildCheck]:
        reference, task = self._reference, self._task
        checked_on = []
        if self._converter:
            self._mend_on_cpu()
            checked_on.append("cpu")
        first = self._first_attempt
        try:
            mended = self._mend_on_gpu(first)
        except CannotRun as error:
            if not checked_on:
                return first, self._unchecked(str(error))
            return first, summary.passed(reference, checked_on, task, why_not_on_gpu=str(error))
        return mended, summary.passed(reference, [*checked_on, "gpu"], task)

    def _on_cpu(self, also_kept: Collection[ir.Node] = ()) -> OnCpu:
        assert self._converter
        model = self._converter.convert(also_kept).model
        reference = self._reference
        return OnCpu(model, self._kernels, reference.samples, reference.interpreter.longest_loop)

    def _mend_on_cpu(self) -> None:
        """Select more nodes until the converted model is right on every sample."""
        while fault := self._fault(self._on_cpu(), self._reference.usable):
            cure = self._cure_for_task(fault) if self._task else self._cure_for(fault)
            self._selection.keep(cure, "check")

    def _cure_for_task(self, fault: Fault) -> Collection[ir.Node]:
        """A few nodes that bring a metric towards its bound, or up to it.

        A metric takes every sample for each trial, so the usual check's fault is cured first.
        """
        reference, free = self._reference, self._selection.free
        if usual_fault := reference.fault_in(self._on_cpu(), [fault.sample]):
            with contextlib.suppress(WrongOutputs):  # the metric may forgive what is left of it
                return self._cure_for(usual_fault)
        all_kept = self._on_cpu(free)
        if lasting_fault := self._fault(all_kept, reference.usable) if free else fault:
            raise self._forced_refusal(all_kept, lasting_fault)

        def passes(also_kept: set[ir.Node]) -> bool:
            return not self._fault(self._on_cpu(also_kept), reference.usable)

        return fewest_to_keep(free, passes) or free

    def _forced_refusal(self, all_kept: OnCpu, fault: Fault) -> WrongOutputs:
        wrong_node = self._reference.first_wrong_node(all_kept, fault)
        return summary.refusal("FP16", fault, wrong_node, f"{_FORCED} {_NOT_WRITTEN}")

    def _cure_for(self, fault: Fault) -> Collection[ir.Node]:
        """A few nodes that remove the fault once they are kept in FP32.

        It aims at half of the allowance, so that samples which it has not seen pass too.
        """
        reference = self._reference
        samples = [fault.sample]
        free = self._selection.free
        all_kept = self._on_cpu(free)
        lasting_fault = reference.fault_in(all_kept, samples) if free else fault
        if lasting_fault:
            raise self._forced_refusal(all_kept, lasting_fault)
        with_margin = not reference.fault_in(all_kept, samples, with_margin=True)

        def passes(also_kept: set[ir.Node]) -> bool:
            return not reference.fault_in(self._on_cpu(also_kept), samples, with_margin)

        return fewest_to_keep(free, passes) or free

    def _mend_on_gpu(self, first: Attempt) -> Attempt:
        """The `first` engine if it is right, or else one with more in FP32 that is."""
        with self._on_gpu(first) as engine:
            fault = self._fault_in(engine)
            if not fault:
                return first
            wrong_node = self._reference.first_wrong_node(engine, fault)
        for nodes in self._more_to_keep(wrong_node):
            self._selection.keep(nodes, "check")
            # This one may not build, or not fit in the GPU's memory.
            with contextlib.suppress(InputError, CannotRun):
                attempt = self._build_selection()
                with self._on_gpu(attempt) as engine:
                    if not self._fault_in(engine):
                        return attempt
        remedy = f"More FP32 does not mend it, so the fault may be TensorRT's. {_NOT_WRITTEN}"
        raise summary.refusal("The FP16 engine", fault, wrong_node, remedy)

    def _more_to_keep(self, wrong_node: ir.Node | None) -> Iterator[list[ir.Node]]:
        """Ever larger groups of nodes to keep in FP32. Each takes a build, so there are few."""
        selection = self._selection
        if not self._converter:
            if not self._attempts.builder.weakly_typed:
                return
            if selection.in_fp32():
                yield []  # of which TensorRT has not been told yet
        suspects = set(selection.flow.of_kind(*_SUMS))
        if wrong_node is not None:
            suspects |= {wrong_node, *wrong_node.successors()}
            suspects |= producers(filter(None, wrong_node.inputs))
            if wrong_node.op_type not in PRODUCTS:  # a fault in one block is likely in every block
                suspects.update(selection.flow.of_kind(wrong_node.op_type))
        all_but_products = {node for node in selection.free if node.op_type not in PRODUCTS}
        for group in (suspects, all_but_products, set(selection.free)):
            nodes = [node for node in selection.free if node in group]
            if nodes:
                yield nodes

    def _fault_in(self, engine: OnGpu) -> Fault | None:
        runnable = [sample for sample in self._reference.usable if sample.profile is not None]
        if not runnable:
            raise CannotRun("It takes the shapes of no sample that the CPU can run")
        return self._fault(engine, runnable)

    def _on_gpu(self, attempt: Attempt) -> contextlib.closing[OnGpu]:
        try:
            from trtbench.worker.cuda.gpu import count_gpus

            count_gpus()
        except TrtbenchError:
            raise CannotRun("There is no GPU") from None
        plan = self._attempts.save_engine(attempt.engine)
        graph = self._selection.flow.model.graph
        build_probed = functools.partial(self._attempts.probed, attempt)
        samples = self._reference.samples
        return contextlib.closing(OnGpu(self._worker, graph, plan, samples, build_probed))


def fewest_to_keep(
    nodes: Sequence[ir.Node], passes: Callable[[set[ir.Node]], bool]
) -> set[ir.Node]:
    """A few of the `nodes` with which the model `passes`, given that it does with them all.

    Groups go back to FP16 while it still passes, the costliest first. One that cannot is halved.
    """
    weights = {node: _count_weights(node) for node in nodes}
    least_cost = 1 + sum(weights.values()) / len(nodes) / 4 if nodes else 0
    waiting: list[tuple[float, int, Sequence[ir.Node]]] = []
    order = itertools.count()

    def enqueue(group: Sequence[ir.Node]) -> None:
        if group:
            cost = sum(weights[node] + least_cost for node in group)
            heapq.heappush(waiting, (-cost, next(order), group))

    enqueue([node for node in nodes if node.op_type in PRODUCTS])
    enqueue([node for node in nodes if node.op_type not in PRODUCTS])
    kept = set(nodes)
    for _ in range(_MOST_TRIES):
        if not waiting:
            break
        _, _, group = heapq.heappop(waiting)
        if passes(kept.difference(group)):
            kept.difference_update(group)
        elif len(group) > 1:
            middle = len(group) // 2
            enqueue(group[:middle])
            enqueue(group[middle:])
    return kept


def _count_weights(node: ir.Node) -> int:
    tensors = (value.const_value for value in node.inputs if value is not None)
    return sum(tensor.size for tensor in tensors if tensor is not None)
