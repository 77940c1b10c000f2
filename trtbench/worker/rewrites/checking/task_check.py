"""`--accuracy` in a build: holding a candidate to task metrics on the user's samples."""

from collections.abc import Iterator, Sequence

from trtbench.accuracy import task, wording
from trtbench.spec.result import Accuracy
from trtbench.spec.settings import RunSettings

from .candidates import Candidate
from .kernels import CannotRun
from .reference import Fault, Reference
from .samples import Sample


class TaskCheck:
    """The metrics of one build, which take the place of the usual check on given samples."""

    def __init__(self, settings: RunSettings, reference: Reference) -> None:
        self._settings = settings
        self._reference = reference
        self.results: list[Accuracy] = []  # of the last candidate that passed
        self._best: list[Accuracy] = []  # the original's own

    def why_futile(self) -> str | None:
        """Why it could judge nothing, if so. It raises InputError if a metric does not fit."""
        reference = self._reference
        given = [sample for sample in reference.usable if sample.is_given]
        if not given:
            for sample, reason in reference.unusable.items():
                if sample.is_given:
                    return f"On {sample}, {reason}"
            return "It needs real samples, from --input"
        self._best = task.judge(self._settings, self._outputs(None, given))
        for result in self._best:
            if not result.passed:
                return f"Even for the original, {wording.verdict(result)}"
        return None

    def fault_in(self, candidate: Candidate, samples: Sequence[Sample], with_margin: bool = False) -> Fault | None:
        """A metric that misses its bound, or else a fault on the samples that were generated."""
        given = [sample for sample in samples if sample.is_given]
        if not given:
            raise CannotRun("It takes the shapes of none of the given samples")
        try:
            results = task.judge(self._settings, self._outputs(candidate, given))
        except CannotRun:
            if not candidate.runs_as_original:
                raise
            return self._reference.fault_in(candidate, given)  # which names the sample
        for result, best in zip(results, self._best, strict=True):
            if not result.passed or (with_margin and not _has_margin(result, best)):
                worst, problem = _worst(result, given), wording.verdict(result)
                return Fault(worst, result.outputs[0], problem, is_of_a_metric=True)
        generated = [sample for sample in samples if not sample.is_given]
        fault = self._reference.fault_in(candidate, generated)
        if not fault:
            self.results = results
        return fault

    def _outputs(self, candidate: Candidate | None, samples: Sequence[Sample]) -> Iterator[task.SampleOutputs]:
        """With no candidate, the original is on both sides."""
        for sample in samples:
            expected = self._reference.outputs(sample)
            yield sample.name, candidate.run(sample) if candidate else expected, expected


def _has_margin(result: Accuracy, best: Accuracy) -> bool:
    """Whether unseen samples should pass too: by its interval, or as it lost half what it may."""
    if result.interval and result.interval[0] >= result.bound:
        return True
    return 2 * (result.value or 0) >= result.bound + (best.value or 0)


def _worst(result: Accuracy, samples: Sequence[Sample]) -> Sample:
    for item in result.worst_samples:
        for sample in samples:
            if sample.name in (item, item.rpartition("[")[0]):
                return sample
    return samples[0]
