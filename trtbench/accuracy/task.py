"""`--accuracy`: judging outputs by what they are for, and not value by value."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from trtbench.errors import InputError, suggest
from trtbench.files.dtypes import Array
from trtbench.files.labels import labels_of
from trtbench.files.samples import Sample, list_samples
from trtbench.spec.accuracy_goal import Goal
from trtbench.spec.result import Accuracy
from trtbench.spec.settings import RunSettings
from trtbench.units import listed

from .boxes import Boxes
from .classes import class_scorers
from .cosine import cosine_scorers
from .estimate import Estimate, mean_of
from .outputs import paired_by_name
from .scorer import Arrays, Score, Scorer, Unscorable
from .user_metric import UserMetric

# A sample's name as `list_samples` gives it, the new side's outputs, and the reference's.
SampleOutputs = tuple[str, Arrays, Arrays]

_WORST_SHOWN = 3
_DIGITS = 9
_FEWEST_TO_TELL = 20


def judge(settings: RunSettings, samples: Iterable[SampleOutputs]) -> list[Accuracy]:
    """The result of each of `settings.accuracy`, on any of the samples of `settings.inputs`.

    It keeps no outputs, so `samples` may compute them as it goes. It raises InputError if a metric
    does not fit the model. A metric may be the user's Python, and only a worker may call this then.
    """
    if not settings.accuracy:
        return []
    given = {sample.name: sample for sample in list_samples(settings.inputs)}
    labels = labels_of(settings)
    tallies: list[_Tally] = []
    for name, new, reference in samples:
        reference = paired_by_name(new, reference)
        tallies = tallies or _tallies(settings, reference, given)
        if labels and name not in labels:
            raise InputError("--labels needs the samples that they are for.", "Give --input.")
        fault = _fault(new, reference)
        for tally in tallies:
            tally.add(name, new, reference, labels.get(name), fault)
    if not tallies:
        raise InputError("--accuracy has no sample to judge.", "Give some with --input.")
    return [tally.result() for tally in tallies]


def split_by_sample(new: Arrays, reference: Arrays, by_sample: bool) -> list[SampleOutputs]:
    """What `judge` takes, from a run's arrays. Those `by_sample` are named SAMPLE/OUTPUT."""
    if not by_sample:
        return [("", new, reference)]
    samples: dict[str, tuple[dict[str, Array], dict[str, Array]]] = {}
    for side, arrays in enumerate((new, paired_by_name(new, reference))):
        for key, array in arrays.items():
            sample, _, output = key.partition("/")
            samples.setdefault(sample, ({}, {}))[side][output] = array
    return [(name, *sides) for name, sides in samples.items()]


def unjudged_outputs(results: Iterable[Accuracy], outputs: Iterable[str]) -> str | None:
    """A sentence that names the outputs which no metric read, if there are any."""
    read: set[str] = set()
    for result in results:
        read.update(result.outputs)
    unread = [name for name in outputs if name not in read]
    return f"No metric judged {listed(unread)}, apart from NaN and infinity." if unread else None


def _tallies(settings: RunSettings, reference: Arrays, samples: Mapping[str, Sample]) -> list["_Tally"]:
    tallies = []
    for goal in settings.goals:
        scorers = _scorers(goal, reference, samples)
        if settings.labels and scorers[0].takes_labels and scorers[1:]:
            names = [scorer.outputs[0] for scorer in scorers]
            raise InputError(
                f"The labels could be for any of {listed(names)}.",
                f"Name one, as in {replace(goal, output=names[0])}.",
            )
        tallies += [_Tally(goal, scorer) for scorer in scorers]
    if settings.labels and not any(tally.scorer.takes_labels for tally in tallies):
        raise InputError("No metric takes the --labels.", "A function does if its second parameter is `labels`.")
    return tallies


def _scorers(goal: Goal, reference: Arrays, samples: Mapping[str, Sample]) -> list[Scorer]:
    if goal.output and goal.output not in reference:
        raise InputError(
            f"--accuracy names '{goal.output}', which is no output of the reference.", suggest(goal.output, reference)
        )
    if goal.is_code:
        return [UserMetric(goal, reference, samples)]
    if goal.metric == "cosine":
        return cosine_scorers(goal.output, reference)
    if goal.metric == "boxes":
        return [Boxes(goal.output, reference)]
    return class_scorers(goal, reference)


def _fault(new: Arrays, reference: Arrays) -> str | None:
    """What fails every metric, in whichever output it is. Equal infinities agree, as in a mask."""
    for name in reference:
        if name not in new:
            return f"the output '{name}' is missing"
    for name, actual in new.items():
        expected = reference.get(name, actual)
        if np.isnan(expected).any() and name in reference:
            return f"the reference has NaN in '{name}'"
        if np.isnan(actual).any():
            return f"'{name}' has NaN"
        if actual.shape == expected.shape:
            is_infinite = np.isinf(actual) | np.isinf(expected)
            differs = (actual[is_infinite] != expected[is_infinite]).any()
        else:
            differs = np.isinf(actual).any() != np.isinf(expected).any()
        if differs:
            return f"'{name}' is infinite on one side"
    return None


def _are_guesses(scores: list[Score], chance: float) -> bool:
    """Whether there are enough to tell, and their hits are within two deviations of a guess's."""
    hits, count = sum(score.points for score in scores), sum(score.weight for score in scores)
    deviation = math.sqrt(count * chance * (1 - chance))
    return count >= _FEWEST_TO_TELL and hits <= max(count * chance + 2 * deviation, 2)


class _Tally:
    """The scores that one metric has given so far."""

    def __init__(self, goal: Goal, scorer: Scorer) -> None:
        self.scorer = scorer
        self._goal = goal
        self._names: list[str] = []  # of the items
        self._scores: list[Score] = []
        self._reference_scores: list[Score] = []  # with labels
        self._faults: dict[str, str] = {}  # of the samples that could not be scored

    def add(self, name: str, new: Arrays, reference: Arrays, labels: Array | None, fault: str | None) -> None:
        try:
            if fault:
                raise Unscorable(fault)
            if lacking := [output for output in self.scorer.outputs if output not in reference]:
                raise Unscorable(f"the reference lacks {listed(lacking)}")
            if labels is not None and self.scorer.takes_labels:
                scores = self._by_labels(name, new, reference, labels)
            else:
                scores = self.scorer.against_reference(name, new, reference)
        except Unscorable as error:
            self._faults[name] = str(error)
            return
        self._scores += scores
        if scores[1:] or not name:
            self._names += [f"{name}[{index}]" for index in range(len(scores))]
        else:
            self._names.append(name)

    def _by_labels(self, name: str, new: Arrays, reference: Arrays, labels: Array) -> list[Score]:
        reference_scores = self.scorer.against_labels(name, reference, labels)
        try:
            scores = self.scorer.against_labels(name, new, labels)
        except InputError as error:  # the labels fit the reference, so the outputs are at fault
            raise Unscorable(error.message.rstrip(".")) from None
        if len(scores) != len(reference_scores):
            raise Unscorable(f"it has {len(scores):,} items, not {len(reference_scores):,}")
        self._reference_scores += reference_scores
        return scores

    def result(self) -> Accuracy:
        goal, outputs = self._goal, self.scorer.outputs
        unscored = Accuracy(
            metric=goal.metric,
            output=goal.output if goal.is_code else outputs[0],
            outputs=list(outputs),
            reading=self.scorer.reading,
            bound=goal.bound,
            passed=False,
            samples=len(self._scores) + len(self._faults),
            scores=self._by_name(self._scores),
        )
        if problem := self._problem():
            worst = [name for name in self._faults if name][:_WORST_SHOWN]
            return replace(unscored, problem=problem, worst_samples=worst)
        estimate = Estimate(self.scorer, self._scores, self._reference_scores)
        value, interval = round(estimate.value, _DIGITS), estimate.interval()
        result = replace(
            unscored,
            value=value,
            interval=interval and (round(interval[0], _DIGITS), round(interval[1], _DIGITS)),
            passed=value >= goal.bound,
            more_samples=estimate.more_items_to_settle(goal.bound),
            worst_samples=self._worst(),
        )
        if not self._reference_scores:
            return result
        return replace(
            result,
            new_score=round(mean_of(self._scores) or 0.0, _DIGITS),
            reference_score=round(mean_of(self._reference_scores) or 0.0, _DIGITS),
            reference_scores=self._by_name(self._reference_scores),
        )

    def _by_name(self, scores: list[Score]) -> dict[str, float]:
        values = [round(score.value, _DIGITS) for score in scores]
        return dict(zip(self._names, values, strict=True))

    def _problem(self) -> str | None:
        """Why there is no value, if there is none."""
        if self._faults:
            name, fault = next(iter(self._faults.items()))
            others = f" and {len(self._faults) - 1:,} more" if len(self._faults) > 1 else ""
            return f"{fault}, on the sample '{name}'{others}" if name else fault
        if mean_of(self._reference_scores or self._scores) is None:
            if self._goal.metric == "boxes":
                return "neither side detects anything, so nothing was judged. Give real images"
            return "the samples hold nothing to judge"
        if self._reference_scores and (mean_of(self._reference_scores) or 0) <= 0:
            return "the reference's own score is not above 0, so check the labels"
        if self.scorer.chance and _are_guesses(self._reference_scores, self.scorer.chance):
            return "the reference does no better than guessing, so check the labels and their order"
        return None

    def _worst(self) -> list[str]:
        """The items that fall furthest short of the best possible, or of the reference."""
        shortfalls = {}
        for index, (name, score) in enumerate(zip(self._names, self._scores, strict=True)):
            best = self.scorer.limits[1]
            if self._reference_scores:
                best = self._reference_scores[index].value
            if score.value < best:
                shortfalls[name] = (best - score.value, -score.value)
        if len(self._names) < 2:
            return []
        return sorted(shortfalls, key=shortfalls.__getitem__, reverse=True)[:_WORST_SHOWN]
