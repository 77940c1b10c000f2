"""`--check-outputs`: holding a new side's outputs to the base's, or to its model's on the CPU."""

import contextlib
import functools
from dataclasses import replace

from trtbench.accuracy.ids import generated
from trtbench.accuracy.verdict import output_verdict
from trtbench.errors import TrtbenchError
from trtbench.files.arrays import read_npz
from trtbench.files.dtypes import Arrays
from trtbench.measure.case import Case
from trtbench.measure.comparison import Contender
from trtbench.measure.harness import Harness
from trtbench.spec.result import OutputCheck, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import OutputVerdict
from trtbench.spec.warnings import notice
from trtbench.units import listed

from .model_changes import renamed

_Reference = tuple[Run, Arrays]  # a run, and its outputs

# The settings that decide what a model computes, which its reference must share.
_OF_THE_WORK = (
    *("shapes", "dims", "batch", "inputs", "seed", "load", "timeout_s"),
    *("prompt_tokens", "new_tokens", "feed", "roles"),
)
_WRONG_BASE = notice(
    "base-outputs-wrong",
    "The two sides' outputs differ, and it is the base's that are off: the new side agrees with "
    "the base's ONNX model on ONNX Runtime's CPU provider, which was the reference.",
)


class OutputJudge:
    def __init__(self, harness: Harness, base: Contender) -> None:
        self._harness = harness
        self._base = base

    def checked(self, run: Run, new: Contender) -> Run:
        arrays, settings = read_npz(new.outputs), new.case.settings

        def against(reference: _Reference) -> OutputVerdict:
            reference_run, expected = reference
            verdict = output_verdict(self._harness, settings, run, arrays, expected)
            return _blaming_renames(verdict, reference_run, run, settings)

        has_onnx_base = self._base.source.model_kind == "onnx"
        if has_onnx_base and new.source.is_engine:
            return against(self._base_on_the_cpu).added_to(run)
        verdict = against(self._base_as_it_ran())
        if has_onnx_base and not verdict.passed and self._base.case.settings.provider != "cpu":
            with contextlib.suppress(TrtbenchError):  # the CPU may be unable to run the model
                second_verdict = against(self._base_on_the_cpu)
                if second_verdict.passed:
                    run = replace(run, warnings=[*run.warnings, _WRONG_BASE])
                    return second_verdict.added_to(run)
        return verdict.added_to(run)

    def _base_as_it_ran(self) -> _Reference:
        return self._base.records[0].run, read_npz(self._base.outputs)

    @functools.cached_property
    def _base_on_the_cpu(self) -> _Reference:
        """The base's ONNX model, as ONNX Runtime computes it on the CPU."""
        case = self._base.case
        if case.settings.provider == "cpu":
            return self._base_as_it_ran()
        return self._harness.infer(Case(case.name, case.model, on_the_cpu(case.settings)))


def on_the_cpu(settings: RunSettings, provider: str = "cpu") -> RunSettings:
    """The settings of a reference, which does the same work."""
    return RunSettings(provider=provider, **{name: getattr(settings, name) for name in _OF_THE_WORK})


def _blaming_renames(verdict: OutputVerdict, base: Run, new: Run, settings: RunSettings) -> OutputVerdict:
    """Generated values go by an input's name, so a renamed one got other values."""
    new_names = renamed(base.shapes, new.shapes)
    lost = generated(list(new_names), settings)
    if not lost:
        return verdict
    problem = (
        f"it could not be checked, since the input {listed(lost)} was renamed "
        f"{listed([new_names[name] for name in lost])} and got other values. Give both sides one "
        "--input file, with no name"
    )
    blamed = []
    for check in verdict.checks:
        excused = OutputCheck(name=check.name, passed=False, problem=problem, not_checked=True)
        blamed.append(check if check.passed else excused)
    results = []
    for result in verdict.accuracy:
        results.append(result if result.passed else replace(result, problem=problem))
    return OutputVerdict(blamed, results, verdict.notices)
