"""An FP16 engine that is right: convert, check, keep more in FP32 where it must, or refuse."""

import contextlib
import functools
import heapq
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

import onnx_ir as ir

from trtbench.errors import InputError, WrongOutputs
from trtbench.spec.result import BuildCheck
from trtbench.worker.rewrites.checking import summary
from trtbench.worker.rewrites.checking.candidates import OnCpu
from trtbench.worker.rewrites.checking.kernels import CannotRun
from trtbench.worker.rewrites.checking.reference import Fault
from trtbench.worker.rewrites.dataflow import NORMALISATIONS, PRODUCTS, producers
from trtbench.worker.rewrites.fp16.selection import Fp32Selection

from .attempts import Attempt, Attempts
from .checker import NOT_WRITTEN, Checker
from .converter import ConvertedModel, Converter

# An engine may add these up in FP16, which the CPU's check does not imitate.
_SUMS = {"AveragePool", "GlobalAveragePool", "LogSoftmax", "ReduceMean", "Softmax", *NORMALISATIONS}
_MOST_TRIES = 40  # in one search for nodes to keep
_OWN_FP16 = "The model's own FP16 is held to the same model in FP32."
_FORCED = (
    "All else was kept in FP32, so leave out the {} in --layer-precisions, --layer-output-types or --output-formats."
)


class Fp16Build:
    """The build of one model that may use FP16 or BF16.

    With no `converter`, the model keeps its types, or else TensorRT chooses the types. Unless the
    request `refuses`, a wrong engine gets only a warning.
    """

    def __init__(
        self, checker: Checker, attempts: Attempts, selection: Fp32Selection, converter: Converter | None
    ) -> None:
        self._checker = checker
        self._attempts = attempts
        self._selection = selection
        self._converter = converter

    def run(self) -> tuple[Attempt, BuildCheck]:
        """The engine that is to be written, and how it was checked."""
        checker = self._checker
        if self._converter:
            self.read_inputs()
        else:
            attempt = self._first_attempt  # only a build tells whether there are INT8 ranges
            if self._attempts.builder.has_int8_ranges:
                return attempt, checker.unchecked("TensorRT may have quantised it to INT8")
        self._keep_out_of_range()
        if why := checker.why_unchecked():
            return self._first_attempt, checker.unchecked(why)
        try:
            return self._check_and_mend()
        except WrongOutputs as failure:
            if checker.request.refuses:
                raise
            checker.worker.warn("check-failed", failure.message)
            return self._first_attempt, BuildCheck(summary=failure.message)

    def read_inputs(self) -> None:
        """Have the builder find the profiles, from which the samples' shapes follow."""
        model = self._converter.convert().model if self._converter else self._selection.flow.model
        self._attempts.builder.read(self._attempts.save_model(model))

    def model_alone(self) -> ConvertedModel | None:
        """The conversion that is right on the CPU, if there is one to make. Nothing is built."""
        if not self._converter:
            return None
        self._keep_out_of_range()
        if not self._checker.why_unchecked():
            self._mend_on_cpu()
        return self._converter.convert()

    def _keep_out_of_range(self) -> None:
        if self._selection.to == "fp16":  # BF16 has the range of FP32
            may_rescale = self._converter is not None
            self._checker.reference.ranges.apply_to(self._selection, may_rescale)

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
        reference, task = self._checker.reference, self._checker.task
        checked_on = []
        if self._converter:
            self._mend_on_cpu()
            checked_on.append("cpu")
        first = self._first_attempt
        try:
            mended = self._mend_on_gpu(first)
        except CannotRun as error:
            if not checked_on:
                return first, self._checker.unchecked(str(error))
            return first, summary.passed(reference, checked_on, task, why_not_on_gpu=str(error))
        return mended, summary.passed(reference, [*checked_on, "gpu"], task)

    def _on_cpu(self, also_kept: Collection[ir.Node] = ()) -> OnCpu:
        assert self._converter
        return self._checker.on_cpu(self._converter.convert(also_kept).model)

    def _mend_on_cpu(self) -> None:
        """Select more nodes until the converted model is right on every sample."""
        while fault := self._checker.fault(self._on_cpu(), self._checker.reference.usable):
            cure = self._cure_for_task(fault) if self._checker.task else self._cure_for(fault)
            self._selection.keep(cure, "check")

    def _cure_for_task(self, fault: Fault) -> Collection[ir.Node]:
        """A few nodes that bring a metric towards its bound, or up to it.

        A metric takes every sample for each trial, so the usual check's fault is cured first.
        """
        reference, free = self._checker.reference, self._selection.free
        if usual_fault := reference.fault_in(self._on_cpu(), [fault.sample]):
            with contextlib.suppress(WrongOutputs):  # the metric may forgive what is left of it
                return self._cure_for(usual_fault)
        all_kept = self._on_cpu(free)
        if lasting_fault := self._checker.fault(all_kept, reference.usable) if free else fault:
            raise self._forced_refusal(all_kept, lasting_fault)

        def passes(also_kept: set[ir.Node]) -> bool:
            return not self._checker.fault(self._on_cpu(also_kept), reference.usable)

        return fewest_to_keep(free, passes) or free

    def _forced_refusal(self, all_kept: OnCpu, fault: Fault) -> WrongOutputs:
        wrong_node = self._checker.reference.first_wrong_node(all_kept, fault)
        to = self._selection.to
        return summary.refusal(to.upper(), fault, wrong_node, self._remedy(_FORCED.format(to)))

    def _remedy(self, usual: str) -> str:
        is_widened = self._checker.reference.flow is not self._selection.flow
        return f"{_OWN_FP16 if is_widened else usual} {NOT_WRITTEN}"

    def _cure_for(self, fault: Fault) -> Collection[ir.Node]:
        """A few nodes that remove the fault once they are kept in FP32.

        It aims at half of the allowance, so that samples which it has not seen pass too.
        """
        reference = self._checker.reference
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
        with self._checker.on_gpu(self._attempts, first) as engine:
            fault = self._checker.fault_in_engine(engine)
            if not fault:
                return first
            wrong_node = self._checker.reference.first_wrong_node(engine, fault)
        for nodes in self._more_to_keep(wrong_node):
            self._selection.keep(nodes, "check")
            # This one may not build, or not fit in the GPU's memory.
            with contextlib.suppress(InputError, CannotRun):
                attempt = self._build_selection()
                with self._checker.on_gpu(self._attempts, attempt) as engine:
                    if not self._checker.fault_in_engine(engine):
                        return attempt
        remedy = self._remedy("More FP32 does not mend it, so the fault may be TensorRT's.")
        raise summary.refusal(self._checker.title, fault, wrong_node, remedy)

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


def fewest_to_keep(nodes: Sequence[ir.Node], passes: Callable[[set[ir.Node]], bool]) -> set[ir.Node]:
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
