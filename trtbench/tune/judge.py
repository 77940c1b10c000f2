"""Holding a built file's outputs to the bound."""

from dataclasses import replace
from pathlib import Path

from trtbench.accuracy import rounding, wording
from trtbench.accuracy.scorer import Arrays
from trtbench.accuracy.verdict import output_verdict
from trtbench.layers.names import main_kind
from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.models.onnx.work import onnx_work
from trtbench.spec.result import OutputCheck, Run
from trtbench.spec.trial import OutputVerdict

from .workload import Part


class Judge:
    """The judge of one model's candidates.

    Rounding alone can put single values of a healthy FP16 engine past the default tolerance. Where
    it does so for the start, all are held to the allowances of the FP16 check, and only there.
    """

    def __init__(self, model: Path) -> None:
        self.forgiving: set[Part] = set()  # the parts on which those allowances apply
        self._model = model

    def verdict(self, harness: Harness, file: Path, part: Part, is_start: bool) -> OutputVerdict:
        settings = part.settings
        run, outputs = harness.infer(Case(self._model.stem, file, settings), only_compiles=True)
        verdict = output_verdict(harness, settings, run, outputs, part.reference)
        may_forgive = (is_start or part in self.forgiving) and not settings.tolerance.is_given
        is_near = all(check.passed or check.only_tolerance for check in verdict.checks)
        if verdict.passed or settings.accuracy or not (may_forgive and is_near):
            return verdict
        if not self._is_only_rounded(run, outputs, part):
            return verdict
        self.forgiving.add(part)
        return replace(verdict, checks=list(map(_forgiven, verdict.checks)))

    def _is_only_rounded(self, run: Run, outputs: Arrays, part: Part) -> bool:
        operations = [node.operation.lower() for node in onnx_work(self._model, run.shapes).nodes]
        products = sum(main_kind(operation) not in (None, "pooling") for operation in operations)
        for name, expected in part.reference.items():
            is_probability = bool(((expected >= 0) & (expected <= 1)).all())
            share = rounding.allowance(products, is_probability)
            if rounding.fault(outputs[name], expected, share):
                return False
        return True


def _forgiven(check: OutputCheck) -> OutputCheck:
    return replace(check, passed=True, problem=None, only_tolerance=None)


def fault_in(verdict: OutputVerdict) -> str:
    """The first thing that a failed verdict finds wrong, as a clause."""
    for result in verdict.accuracy:
        if not result.passed:
            return wording.verdict(result)
    failed = next(check for check in verdict.checks if not check.passed)
    return f"in the output '{failed.name}', {failed.problem}"


def score_of(verdict: OutputVerdict) -> float | None:
    """The first metric's least value, or else the least cosine similarity of any output."""
    values = [check.cosine for check in verdict.checks]
    if verdict.accuracy:
        first = verdict.accuracy[0].metric
        values = [result.value for result in verdict.accuracy if result.metric == first]
    return None if None in values else min((value or 0.0 for value in values), default=None)
