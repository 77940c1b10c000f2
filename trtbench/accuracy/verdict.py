"""All that a run's outputs are held to: the elementwise tolerance, task metrics, or both."""

from collections.abc import Collection, Sequence

from trtbench.files.inputs import parse_values
from trtbench.files.samples import split_input
from trtbench.measure.harness import Harness
from trtbench.spec.result import Accuracy, OutputCheck, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import OutputVerdict
from trtbench.spec.warnings import Notice, notice

from . import outputs, task
from .scorer import Arrays

_ON_NOISE = notice(
    "accuracy-on-noise", "--accuracy judged generated inputs, which say little of real ones. Give some with --input."
)


def output_verdict(harness: Harness, settings: RunSettings, run: Run, new: Arrays, reference: Arrays) -> OutputVerdict:
    by_sample = bool(run.dataset)
    if reference and outputs.has_nothing_finite(reference):
        problem = "the reference has only NaN or infinity, so nothing can be judged"
        return OutputVerdict([OutputCheck(name=next(iter(reference)), passed=False, problem=problem)])
    checks = []
    if settings.checks_values or settings.tolerance.min_cosine is not None:
        tolerance = settings.tolerance
        checks = outputs.check(new, reference, tolerance, by_sample, settings.checks_values)
    if not settings.accuracy:
        return OutputVerdict(checks)
    samples = task.split_by_sample(new, reference, by_sample)
    if any(goal.is_code for goal in settings.goals):
        results = harness.judge(settings, new, reference, by_sample)
    else:
        results = task.judge(settings, samples)
    _, first_outputs, _ = samples[0]
    return OutputVerdict(checks, results, _gaps(settings, results, () if checks else first_outputs))


def _gaps(settings: RunSettings, results: Sequence[Accuracy], unchecked: Collection[str]) -> list[Notice]:
    """Warnings of what the metrics leave open. No other check covers the `unchecked` outputs."""
    notices = []
    if all(parse_values(split_input(text)[1]) for text in settings.inputs):
        notices.append(_ON_NOISE)
    if message := task.unjudged_outputs(results, unchecked):
        notices.append(notice("outputs-not-judged", message))
    return notices
