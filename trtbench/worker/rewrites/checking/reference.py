"""The original model's outputs on the CPU, and whether a candidate gives them too."""

import contextlib
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from trtbench.accuracy import rounding
from trtbench.files.arrays import read_npz, write_npz
from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.checking import ranges
from trtbench.worker.rewrites.checking.candidates import Arrays, Candidate
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.kernels import CannotRun, Kernels
from trtbench.worker.rewrites.checking.replay import Replay
from trtbench.worker.rewrites.checking.samples import Sample, Samples
from trtbench.worker.rewrites.dataflow import PRODUCTS, Dataflow, producers

_MOST_STORED = 2 << 30  # bytes of outputs on disk. Those of further samples are computed again


@dataclass(frozen=True)
class Fault:
    """An output that a candidate gets wrong."""

    sample: Sample
    output: str
    problem: str  # as a clause


class Reference:
    """The original, which runs every sample as this is made. It keeps no output in memory."""

    def __init__(self, flow: Dataflow, samples: Samples, kernels: Kernels, folder: Path) -> None:
        self.flow, self.samples, self._folder = flow, samples, folder
        self.interpreter = Interpreter(flow.model, kernels)
        self._replay = Replay(flow, self.interpreter)
        self._products = sum(node.outputs[0] in flow.variable for node in flow.of_kind(*PRODUCTS))
        self._stored: dict[Sample, Path] = {}
        self._stored_bytes = 0
        self.ranges = ranges.Ranges()
        self.reached: set[ir.Node | None] = set()  # the nodes that a usable sample has run
        self.usable: list[Sample] = []
        self.unusable: dict[Sample, str] = {}  # with the reason
        self.unjudged: set[str] = set()  # outputs whose near ties a candidate could not show
        self.had_ties = False
        for sample in samples.all:
            try:
                self._take(sample)
            except CannotRun as error:
                self.unusable[sample] = str(error)
        watch = functools.partial(self.ranges.add, margin=ranges.GIVEN_MARGIN)
        for sample in samples.for_ranges:
            with contextlib.suppress(CannotRun):
                self.interpreter.run(samples.arrays(sample), watch)

    def _take(self, sample: Sample) -> None:
        margin = ranges.GIVEN_MARGIN if sample.is_given else ranges.GENERATED_MARGIN
        reached = set()

        def watch(value: ir.Value, array: Array) -> None:
            reached.add(value.producer())
            self.ranges.add(value, array, margin)

        outputs = self.interpreter.run(self.samples.arrays(sample), watch)
        if all(array.size and np.isnan(array).all() for array in outputs.values()):
            raise CannotRun("the original itself gives only NaN")
        self.usable.append(sample)
        self.reached |= reached
        self._stored_bytes += sum(array.nbytes for array in outputs.values())
        if self._stored_bytes <= _MOST_STORED:
            self._stored[sample] = self._folder / f"outputs-{len(self._stored)}.npz"
            write_npz(self._stored[sample], outputs)

    def fault_in(
        self, candidate: Candidate, samples: Iterable[Sample], with_margin: bool = False
    ) -> Fault | None:
        """The first, on these samples."""
        for sample in samples:
            if sample in self._stored:
                expected = read_npz(self._stored[sample])
            else:
                expected = self.interpreter.run(self.samples.arrays(sample))
            try:
                found = candidate.run(sample)
            except CannotRun as error:
                if not candidate.runs_as_original:
                    raise
                return Fault(sample, next(iter(expected)), str(error))
            faults = self._faults(sample, found, expected, with_margin)
            for fault in faults:
                is_broken = "NaN" in fault.problem
                if is_broken or fault.output not in self._replay.outputs_after_choices:
                    return fault
            if faults and (lasting := self._beyond_ties(candidate, faults, with_margin)):
                return lasting
        return None

    def first_wrong_node(self, candidate: Candidate, fault: Fault) -> ir.Node | None:
        """None if no tensor is wrong once it is shown, or if they cannot be shown."""
        inputs, share = self.samples.arrays(fault.sample), rounding.allowance(self._products)
        with contextlib.suppress(CannotRun):
            return self._replay.first_wrong_node(candidate, fault.sample, inputs, share)
        return None

    def _beyond_ties(
        self, candidate: Candidate, faults: list[Fault], with_margin: bool
    ) -> Fault | None:
        """For outputs that follow from choices, such as a TopK's, and differ."""
        sample, names = faults[0].sample, {fault.output for fault in faults}
        inputs, share = self.samples.arrays(sample), rounding.allowance(self._products)
        try:
            replayed = self._replay.with_choices_of(candidate, sample, inputs, share)
        except CannotRun:
            self.unjudged |= names
            return None
        hidden = self._replay.outputs_after_hidden_choices(candidate)
        self.unjudged |= names & hidden
        faults = [fault for fault in faults if fault.output not in hidden]
        if faults and (replayed.wrong_choice or not replayed.differed):
            return faults[0]
        self.had_ties = True
        again = self._faults(sample, replayed.found, replayed.expected, with_margin)
        return next((fault for fault in again if fault.output not in hidden), None)

    def _faults(
        self, sample: Sample, found: Arrays, expected: Arrays, with_margin: bool
    ) -> list[Fault]:
        faults = []
        for name, share in self._allowances.items():
            if problem := rounding.fault(found[name], expected[name], share, with_margin):
                faults.append(Fault(sample, name, problem))
        return faults

    @functools.cached_property
    def _allowances(self) -> dict[str, float]:
        allowances = {}
        for output in self.flow.model.graph.outputs:
            makers = {node.op_type for node in producers(self.flow.origins_of(output))}
            is_probability = not makers.isdisjoint(("Softmax", "Sigmoid"))
            allowances[str(output.name)] = rounding.allowance(self._products, is_probability)
        return allowances
