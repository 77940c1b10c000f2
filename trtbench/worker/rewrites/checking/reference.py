"""The original model's outputs and ranges on the CPU, and whether a candidate agrees."""

import contextlib
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from trtbench.accuracy import rounding
from trtbench.files.arrays import read_npz, write_npz
from trtbench.files.dtypes import Array, Arrays
from trtbench.worker.rewrites.dataflow import FLOAT, PRODUCTS, Dataflow, producers
from trtbench.worker.rewrites.fp16.constants import finite_peak
from trtbench.worker.rewrites.fp16.conversion import LARGEST, SMALLEST_NORMAL
from trtbench.worker.rewrites.fp16.rescale import can_rescale
from trtbench.worker.rewrites.fp16.selection import Fp32Selection
from trtbench.worker.rewrites.model_file import values_in

from .candidates import Candidate
from .generated import loop_counts, other_lookups
from .growth import peaks_at_longest
from .interpreter import Interpreter, Watcher
from .kernels import CannotRun, Kernels
from .replay import Replay
from .samples import Sample, Samples

_MOST_STORED = 2 << 30  # bytes of outputs on disk. Those of further samples are computed again
# By how much other inputs may exceed those that were seen. T5's peak differs by 5 times between
# sentences, and wav2vec 2.0's is 15 times higher on speech than on noise.
_GIVEN_MARGIN = 8
_GENERATED_MARGIN = 16
_MANY_TURNS = 64  # for the ranges of a loop whose count is generated
_VANISHING = 4 * SMALLEST_NORMAL  # below this peak, most of a tensor's values have lost digits


@dataclass(frozen=True)
class Fault:
    """An output that a candidate gets wrong."""

    sample: Sample  # on which it is wrong
    output: str  # its name
    problem: str  # what is wrong, as a clause
    is_of_a_metric: bool = False  # which judged many samples, of which `sample` is the worst


class Ranges:
    """The tensors that would overflow or vanish, of those that it has been shown, by name."""

    def __init__(self) -> None:
        self._large: dict[str | None, float] = {}  # how many times too large, margin included
        self._small: set[str | None] = set()

    def add(self, value: ir.Value, array: Array, margin: float) -> None:
        """Note a tensor's values, which other inputs may exceed by `margin` times."""
        if value.dtype != FLOAT:
            return
        peak = finite_peak(array)
        excess = peak * margin / LARGEST
        if excess > self._large.get(value.name, 1):
            self._large[value.name] = excess
        elif 0 < peak < _VANISHING:
            self._small.add(value.name)

    def apply_to(self, selection: Fp32Selection, may_rescale: bool) -> None:
        """Keep the nodes that write or read such a tensor, or rescale a product if that will do."""
        floats = [value for value in values_in(selection.flow.model) if value.dtype == FLOAT]
        for value in filter(lambda value: value.name in self._large, floats):
            selection.keep(selection.flow.readers(value), "measured")
            node = value.producer()
            factor = 2.0 ** math.ceil(math.log2(self._large[value.name]))
            if node and may_rescale and node not in selection.forced and can_rescale(node, factor):
                selection.factors[node] = factor
            else:
                selection.keep(producers([value]), "measured")
        for value in filter(lambda value: value.name in self._small, floats):
            readers = selection.flow.readers(value)
            is_absorbed = bool(readers) and all(map(self._absorbs, readers))
            if value.is_graph_output() or not is_absorbed:
                selection.keep([*producers([value]), *readers], "measured")

    def _absorbs(self, node: ir.Node) -> bool:
        """Whether it adds a small tensor to a larger one, in which that is lost anyway."""
        return node.op_type in ("Add", "Sub") and node.outputs[0].name not in self._small


class Reference:
    """The original, which runs every sample as this is made. It keeps no output in memory.

    An output may be off by `leeway` times what FP16's rounding explains. `observe` is shown each
    tensor of each given sample.
    """

    def __init__(
        self,
        flow: Dataflow,
        samples: Samples,
        kernels: Kernels,
        folder: Path,
        leeway: float = 1,
        observe: Watcher | None = None,
    ) -> None:
        self._leeway = leeway
        self._observe = observe
        self.flow = flow
        self.samples = samples
        self._folder = folder
        self.interpreter = Interpreter(flow.model, kernels)
        self._replay = Replay(flow, self.interpreter)
        products = flow.of_kind(*PRODUCTS)
        self._product_count = sum(node.outputs[0] in flow.variable for node in products)
        self._inner_allowance = rounding.allowance(self._product_count)
        self._stored: dict[Sample, Path] = {}
        self._stored_bytes = 0
        self.ranges = Ranges()
        self.reached: set[ir.Node | None] = set()  # the nodes that a usable sample has run
        self.usable: list[Sample] = []  # those that the original can run
        self.unusable: dict[Sample, str] = {}  # with the reason
        self.with_nan: list[Sample] = []  # those for which an output of the original has any
        self.with_infinity: list[Sample] = []  # likewise, as a mask may
        self.unjudged: set[str] = set()  # outputs whose near ties a candidate could not show
        self.had_ties = False  # whether a candidate differed at a near tie
        for sample in samples.all:
            try:
                self._run_original(sample)
            except CannotRun as error:
                self.unusable[sample] = str(error)
        first = (self.usable or samples.all)[0]
        numbers = samples.made_up_numbers(first)
        self.made_up_counts = [name for name in loop_counts(flow) if name in numbers]
        self._widen_ranges(first)
        self.at_longest = peaks_at_longest(flow, self.interpreter, samples.inputs, samples.arrays(first))
        for value, peak in self.at_longest.items():
            self.ranges.add(value, np.array(peak), _GIVEN_MARGIN)

    def _widen_ranges(self, first: Sample) -> None:
        """Note the ranges of what the samples leave out: other rows of tables, and long loops."""
        samples = self.samples
        lookups = other_lookups(self.flow)

        def watch(variant: int, value: ir.Value, array: Array) -> Array | None:
            rows = lookups[value].other_rows(array, variant) if value in lookups else None
            self.ranges.add(value, array if rows is None else rows, _GIVEN_MARGIN)
            return rows

        def run(inputs: Arrays, variant: int) -> None:
            with contextlib.suppress(CannotRun):
                self.interpreter.run(inputs, functools.partial(watch, variant))

        for sample in samples.with_other_ids(first) if lookups else samples.for_ranges:
            run(samples.arrays(sample), sample.variant)
        if self.made_up_counts:
            inputs = samples.arrays(first)
            counts = {name: np.full_like(inputs[name], _MANY_TURNS) for name in self.made_up_counts}
            run(inputs | counts, first.variant)

    def _run_original(self, sample: Sample) -> None:
        """Note its ranges and store its outputs, after which the sample is usable."""
        margin = _GIVEN_MARGIN if sample.is_given else _GENERATED_MARGIN
        reached = set()

        def watch(value: ir.Value, array: Array) -> None:
            reached.add(value.producer())
            self.ranges.add(value, array, margin)
            if self._observe and sample.is_given:
                self._observe(value, array)

        outputs = self.interpreter.run(self.samples.arrays(sample), watch)
        if any(np.isnan(array).any() for array in outputs.values()):
            self.with_nan.append(sample)
        if any(np.isinf(array).any() for array in outputs.values()):
            self.with_infinity.append(sample)
        if all(array.size and np.isnan(array).all() for array in outputs.values()):
            raise CannotRun("the original itself gives only NaN")
        self.usable.append(sample)
        self.reached |= reached
        self._stored_bytes += sum(array.nbytes for array in outputs.values())
        if self._stored_bytes <= _MOST_STORED:
            self._stored[sample] = self._folder / f"outputs-{len(self._stored)}.npz"
            write_npz(self._stored[sample], outputs)

    def outputs(self, sample: Sample) -> Arrays:
        """The original's, for a usable sample."""
        if sample in self._stored:
            return read_npz(self._stored[sample])
        return self.interpreter.run(self.samples.arrays(sample))

    def fault_in(self, candidate: Candidate, samples: Iterable[Sample], with_margin: bool = False) -> Fault | None:
        """The candidate's first fault on these samples, if it has any."""
        for sample in samples:
            expected = self.outputs(sample)
            try:
                actual = candidate.run(sample)
            except CannotRun as error:
                if not candidate.runs_as_original:
                    raise
                return Fault(sample, next(iter(expected)), str(error))
            faults = self._faults(sample, actual, expected, with_margin)
            for fault in faults:
                is_broken = "NaN" in fault.problem
                if is_broken or fault.output not in self._replay.outputs_after_choices:
                    return fault
            if not faults:
                continue
            if lasting := self._beyond_ties(candidate, faults, with_margin):
                return lasting
        return None

    def first_wrong_node(self, candidate: Candidate, fault: Fault) -> ir.Node | None:
        """The node where a fault starts. None if no tensor can be shown, or none is then wrong."""
        sample = fault.sample
        inputs = self.samples.arrays(sample)
        with contextlib.suppress(CannotRun):
            return self._replay.first_wrong_node(candidate, sample, inputs, self._inner_allowance)
        return None

    def _beyond_ties(self, candidate: Candidate, faults: list[Fault], with_margin: bool) -> Fault | None:
        """A fault that near ties do not explain, in outputs that follow from choices."""
        sample = faults[0].sample
        names = {fault.output for fault in faults}
        inputs = self.samples.arrays(sample)
        try:
            replayed = self._replay.with_choices_of(candidate, sample, inputs, self._inner_allowance)
        except CannotRun:
            self.unjudged |= names
            return None
        hidden = self._replay.outputs_after_hidden_choices(candidate)
        self.unjudged |= names & hidden
        faults = [fault for fault in faults if fault.output not in hidden]
        if faults and (replayed.wrong_choice or not replayed.differed):
            return faults[0]
        self.had_ties = True
        remaining = self._faults(sample, replayed.actual, replayed.expected, with_margin)
        return next((fault for fault in remaining if fault.output not in hidden), None)

    def _faults(self, sample: Sample, actual: Arrays, expected: Arrays, with_margin: bool) -> list[Fault]:
        faults = []
        for name, share in self._allowances.items():
            if problem := rounding.fault(actual[name], expected[name], share, with_margin):
                faults.append(Fault(sample, name, problem))
        return faults

    @functools.cached_property
    def _allowances(self) -> dict[str, float]:
        """For each output, the share of its size that its error may be."""
        allowances = {}
        for output in self.flow.model.graph.outputs:
            makers = {node.op_type for node in producers(self.flow.origins_of(output))}
            is_probability = not makers.isdisjoint(("Softmax", "Sigmoid"))
            share = rounding.allowance(self._product_count, is_probability)
            allowances[str(output.name)] = self._leeway * share
        return allowances
