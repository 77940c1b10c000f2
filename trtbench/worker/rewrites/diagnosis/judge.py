"""The one place where `debug` decides whether a model's final outputs are right."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from trtbench.accuracy import outputs, rounding, task
from trtbench.accuracy.difference import disagreement, largest_error
from trtbench.errors import InputError
from trtbench.files.dtypes import Arrays
from trtbench.spec.result import Accuracy
from trtbench.units import listed
from trtbench.worker.rewrites import model_file
from trtbench.worker.rewrites.checking.candidates import Candidate
from trtbench.worker.rewrites.checking.kernels import CannotRun, Kernels
from trtbench.worker.rewrites.checking.reference import Reference
from trtbench.worker.rewrites.checking.samples import Sample
from trtbench.worker.rewrites.checking.task_check import TaskCheck
from trtbench.worker.rewrites.dataflow import RANDOM, Dataflow
from trtbench.worker.rewrites.fp16.widening import widened

from .lab import Engine, Lab


@dataclass(frozen=True)
class Wrong:
    sample: Sample  # on which it does, or does worst
    output: str  # its name
    problem: str  # what is wrong with it, as a predicate
    error: float  # the largest of that sample's outputs, as a share of its size
    is_unstable: bool = False  # whether launches of the engine differ

    def __str__(self) -> str:
        return f"Output '{self.output}' {self.problem}"


class Judge:
    """The reference, and the verdict on any candidate.

    That goes by `--accuracy` and by any tolerance that was given, or else by the check of a build.
    """

    def __init__(self, lab: Lab) -> None:
        self._settings = settings = lab.task.settings
        flow, kernels = lab.subject.flow, lab.kernels
        if lab.task.against:
            flow = Dataflow(_counterpart(Path(lab.task.against), flow.model))
            kernels = Kernels(flow.model.opset_imports)
        self.reference = Reference(flow, lab.samples, kernels, lab.folder)
        tolerance = settings.tolerance
        self._has_tolerance = tolerance.is_given or tolerance.min_cosine is not None
        self.is_the_users = self._has_tolerance or bool(settings.accuracy)
        self._is_random = bool(flow.of_kind(*RANDOM))
        self._scored: list[Accuracy] = []  # the last metrics that were computed

    def check_metrics(self) -> None:
        """Refuse `--accuracy` if it could judge nothing, or would fail the reference itself."""
        if self._settings.accuracy and (why := TaskCheck(self._settings, self.reference).why_futile()):
            raise InputError(f"--accuracy could judge nothing. {why}.")

    def gaps(self) -> list[str]:
        """A sentence on the outputs that no metric has read, if there are any."""
        names = [str(output.name) for output in self.reference.flow.model.graph.outputs]
        if self._scored and not self._has_tolerance:
            return list(filter(None, [task.unjudged_outputs(self._scored, names)]))
        return []

    def evidence_for(self, wrong: Wrong, seen: Sequence[Sample]) -> Sequence[Sample]:
        """The fewest samples that show a fault. A metric is a mean, and so needs them all."""
        return seen if self._settings.accuracy else [wrong.sample]

    def wrong_in(self, candidate: Candidate, samples: Sequence[Sample], with_margin: bool = False) -> Wrong | None:
        """The first fault, if any. To pass `with_margin`, it must be within half the allowance."""
        if not isinstance(candidate, Engine):
            try:
                return self._wrong_in(candidate, samples, with_margin)
            except CannotRun as error:
                name = next(iter(self.reference.outputs(samples[0])))
                return Wrong(samples[0], name, f"cannot be computed ({error})", math.inf)
        wrong = self._wrong_in(candidate, samples, with_margin)
        varying = [sample for sample in samples if candidate.varies_on(sample)]
        if self._is_random or not varying:
            return wrong
        wrong = wrong or self._wrong_in(candidate.other_launch(), samples, with_margin)
        if wrong or not self.is_the_users:
            return self._instability(candidate, varying) or wrong
        return None

    def passes(self, engine: Engine, samples: Sequence[Sample]) -> bool:
        return not engine.failure and not self.wrong_in(engine, samples)

    def error_of(self, candidate: Candidate, sample: Sample) -> float:
        try:
            return largest_error(candidate.run(sample), self.reference.outputs(sample))
        except CannotRun:
            return math.inf

    def is_within_rounding(self, candidate: Candidate, sample: Sample) -> bool:
        """Whether it passes the check of a build, whatever the user has asked for."""
        return not self.reference.fault_in(candidate, [sample])

    def misses_single_values(self, candidate: Candidate, sample: Sample) -> bool:
        """Whether the elementwise check of `run --expect` and `compare` would fail it."""
        expected = self.reference.outputs(sample)
        checks = outputs.check(candidate.run(sample), expected, self._settings.tolerance)
        return not all(check.passed for check in checks)

    def score(self, candidate: Candidate, samples: Sequence[Sample]) -> str:
        """How well a candidate that passes does, in a few words."""
        if metrics := self._metrics(candidate, samples):
            return ", ".join(f"{metric.metric} {metric.value:.6g}" for metric in metrics)
        cosines = []
        for sample in samples:
            expected = self.reference.outputs(sample)
            checks = outputs.check(candidate.run(sample), expected, self._settings.tolerance)
            cosines += [check.cosine for check in checks if check.cosine is not None]
        return f"cosine {math.floor(min(cosines) * 1e6) / 1e6:.6g}" if cosines else "it passes"

    def _is_scored(self, sample: Sample) -> bool:
        return bool(self._settings.accuracy) and sample.is_given

    def _metrics(self, candidate: Candidate, samples: Sequence[Sample]) -> list[Accuracy]:
        def sides() -> Iterator[task.SampleOutputs]:
            for sample in filter(self._is_scored, samples):
                expected = self.reference.outputs(sample)
                actual = candidate.run(sample)
                yield sample.name, {name: actual[name] for name in expected}, expected

        if not any(map(self._is_scored, samples)):
            return []
        self._scored = task.judge(self._settings, sides())
        return self._scored

    def _wrong_in(self, candidate: Candidate, samples: Sequence[Sample], with_margin: bool) -> Wrong | None:
        for sample in samples:
            if self._has_tolerance:
                actual, expected = candidate.run(sample), self.reference.outputs(sample)
                for check in outputs.check(actual, expected, self._settings.tolerance):
                    if not check.passed:
                        problem = f"misses the tolerance ({check.problem})"
                        return self._wrong(candidate, sample, check.name, problem)
            elif not self._is_scored(sample):
                fault = self.reference.fault_in(candidate, [sample], with_margin)
                if fault:
                    problem = f"is wrong ({fault.problem.removeprefix('it is ')})"
                    return self._wrong(candidate, sample, fault.output, problem)
        for metric in self._metrics(candidate, samples):
            if metric.passed:
                continue
            worst = max(samples, key=lambda sample: self.error_of(candidate, sample))
            name = metric.output or next(iter(self.reference.outputs(worst)))
            problem = f"cannot be scored ({metric.problem})"
            if metric.value is not None:
                problem = f"has {metric.metric} {metric.value:.6g}, under {metric.bound:g}"
            return self._wrong(candidate, worst, name, problem)
        return None

    def _wrong(self, candidate: Candidate, sample: Sample, output: str, problem: str) -> Wrong:
        actual, expected = candidate.run(sample), self.reference.outputs(sample)
        if broken := _broken_output(actual, expected):
            output = broken
            problem = "has NaN" if np.isnan(actual[output]).any() else "has wrong infinities"
        return Wrong(sample, output, problem, largest_error(actual, expected))

    def _instability(self, engine: Engine, samples: Sequence[Sample]) -> Wrong | None:
        for sample in samples:
            first, other = engine.run(sample), engine.other_launch().run(sample)
            for name in self.reference.outputs(sample):
                if disagreement(first[name], other[name]):
                    error = largest_error({name: other[name]}, {name: first[name]})
                    problem = "differs from launch to launch"
                    if math.isfinite(error):
                        problem += f", by {error:.2%} of its size"
                    return Wrong(sample, name, problem, error, is_unstable=True)
        return None


def _broken_output(actual: Arrays, expected: Arrays) -> str | None:
    for name, array in expected.items():
        is_comparable = array.dtype.kind == "f" and actual[name].shape == array.shape
        if is_comparable and rounding.count_broken(actual[name], array):
            return name
    return None


def _counterpart(path: Path, model: ir.Model) -> ir.Model:
    """The model that `--against` names, in FP32 and with the outputs' names that `model` has."""
    other = widened(model_file.load(path))
    inputs = {str(value.name) for value in model.graph.inputs}
    if unknown := [str(value.name) for value in other.graph.inputs if value.name not in inputs]:
        raise InputError(f"{path} takes {listed(unknown)}, which the model does not.")
    names = [str(value.name) for value in model.graph.outputs]
    others = {str(value.name): value for value in other.graph.outputs}
    if len(names) == len(others) and others.keys().isdisjoint(names):
        for name, value in zip(names, other.graph.outputs, strict=True):
            value.name = name
    elif lacking := [name for name in names if name not in others]:
        raise InputError(f"{path} lacks the model's output {listed(lacking)}.")
    else:
        other.graph.outputs[:] = [others[name] for name in names]
    return other
