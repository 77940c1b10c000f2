"""Running the original beside a candidate's inner tensors.

A choice is a node whose result jumps, such as a TopK, a comparison or a random draw. At a near tie
the least rounding changes it, and with it all that follows, which is no fault. So the original is
made to take the candidate's choices, and what is judged is the scores that they were made from.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtbench.accuracy import rounding
from trtbench.files.dtypes import Array, Arrays
from trtbench.worker.rewrites.dataflow import RANDOM, Dataflow, operands, results

from .candidates import Candidate
from .interpreter import Interpreter
from .samples import Sample

_EXACT_SHARE = 1e-5  # for scores that no product has touched, such as ids
_MOST_SATURATED = 0.1  # of the choices, that may change among scores which were rounded to 1
_SKETCH = 4096  # values that stand for a tensor in the search for the first wrong one


@dataclass(frozen=True)
class Replayed:
    """Both sides' outputs, once the original has taken the candidate's choices."""

    actual: Arrays  # the candidate's outputs
    expected: Arrays  # the original's
    differed: bool  # whether the original would have chosen otherwise
    wrong_choice: bool  # whether that was for any other cause than a near tie
    first_wrong: ir.Node | None  # the first node whose result is wrong


class Replay:
    def __init__(self, flow: Dataflow, interpreter: Interpreter) -> None:
        self._flow = flow
        self._interpreter = interpreter
        self._choices = [*flow.choices, *flow.of_kind(*RANDOM)]

    @functools.cached_property
    def outputs_after_choices(self) -> set[str]:
        return self._outputs_after(self._choices)

    def outputs_after_hidden_choices(self, candidate: Candidate) -> set[str]:
        """The outputs that follow from choices which it cannot show, as in a branch or a loop."""
        hidden = [node for node in self._choices if not candidate.can_show(node.outputs[0])]
        return self._outputs_after(hidden)

    def _outputs_after(self, choices: list[ir.Node]) -> set[str]:
        chosen: list[ir.Value] = []
        for node in choices:
            chosen += node.outputs
        affected = self._flow.affected_by(chosen)
        return {str(output.name) for output in self._flow.model.graph.outputs if output in affected}

    def first_wrong_node(self, candidate: Candidate, sample: Sample, inputs: Arrays, share: float) -> ir.Node | None:
        sketched = self._flow.variable.intersection(results(self._flow.nodes))
        return self.with_choices_of(candidate, sample, inputs, share, sketched).first_wrong

    def with_choices_of(
        self, candidate: Candidate, sample: Sample, inputs: Arrays, share: float, sketched: Collection[ir.Value] = ()
    ) -> Replayed:
        """Run the candidate and then the original. The `sketched` tensors are compared too."""
        judge = _TensorJudge(self._flow, self._choices, share)
        wanted = (*judge.chosen, *judge.scores, *sketched)
        names = {str(value.name) for value in wanted if candidate.can_show(value)}
        actual = candidate.trace(sample, names, judge.record)
        expected = self._interpreter.run(inputs, judge.compare)
        return Replayed(actual, expected, judge.differed, judge.wrong_choice, judge.first_wrong)


class _TensorJudge:
    """A judge of a candidate's inner tensors in one run. It allows errors of `share` of a size."""

    def __init__(self, flow: Dataflow, choices: list[ir.Node], share: float) -> None:
        self._flow = flow
        self._share = share
        self.chosen: set[ir.Value] = set()  # what the choices give
        self.scores: set[ir.Value] = set()  # what they are made from
        for node in choices:
            self.chosen.update(output for output in node.outputs if output.name)
            self.scores.update(value for value in operands(node) if value in flow.variable)
        self._recorded_whole = {value.name for value in self.chosen | self.scores}
        self._recorded: defaultdict[str | None, deque[Array]] = defaultdict(deque)
        self._wrong_scores: set[ir.Value] = set()
        self._last_scores: dict[ir.Value | None, tuple[Array, Array]] = {}  # actual and expected
        self.differed = False
        self.wrong_choice = False
        self.first_wrong: ir.Node | None = None

    def record(self, name: str, actual: Array) -> None:
        """Keep a tensor of the candidate's. One in a loop comes once in each turn."""
        is_whole = name in self._recorded_whole
        self._recorded[name].append(actual.copy() if is_whole else _sketch(actual))

    def compare(self, value: ir.Value, expected: Array) -> Array | None:
        """Judge the candidate by the original's tensor. Of a choice, give the candidate's."""
        if not self._recorded.get(value.name):
            return None
        actual = self._recorded[value.name].popleft()
        node = value.producer()
        if node is not None and value in self.chosen:
            self._compare_choice(node, actual, expected)
            return actual
        if value in self.scores:
            self._last_scores[value] = (actual, expected.copy())
            scores_share = self._share if value in self._flow.after_product else _EXACT_SHARE
            if _are_wrong_scores(actual, expected, scores_share):
                self._wrong_scores.add(value)
            actual = _sketch(actual)
        if self.first_wrong is None and rounding.fault(actual, _sketch(expected), self._share):
            self.first_wrong = node
        return None

    def _compare_choice(self, node: ir.Node, actual: Array, expected: Array) -> None:
        if np.array_equal(actual, expected):
            return
        self.differed = True
        scores = self._last_scores.get(node.inputs[0]) if node.inputs else None
        is_explained = scores is None or _scores_explain(node, actual, expected, *scores)
        if not is_explained or not self._wrong_scores.isdisjoint(operands(node)):
            self.wrong_choice = True
            self.first_wrong = self.first_wrong or node


def _scores_explain(node: ir.Node, actual: Array, expected: Array, actual_scores: Array, scores: Array) -> bool:
    """Whether the error of the scores explains a choice, as far as that is easily told."""
    if actual.shape != expected.shape or actual_scores.shape != scores.shape:
        return True
    finite = np.isfinite(actual_scores) & np.isfinite(scores)
    actual_scores = np.where(finite, actual_scores, np.nan).astype(float)
    scores = np.where(finite, scores, np.nan).astype(float)
    error = np.abs(actual_scores - scores)[finite].max(initial=0)
    error += np.abs(scores[finite]).max(initial=0) / 1024  # an engine may choose before it rounds
    if node.op_type in ("Cast", "Ceil", "Floor", "Round"):
        return not (np.abs(actual.astype(float) - expected) > 1 + error).any()
    if node.op_type not in ("ArgMax", "ArgMin", "TopK"):
        return True
    default_axis = -1 if node.op_type == "TopK" else 0
    axis = node.attributes.get_int("axis", default_axis)
    if actual.dtype.kind != "f":  # indices, which stand for the scores that they pick
        if actual.min() < 0 or actual.max() >= scores.shape[axis]:
            return False
        is_saturated = np.abs(_picked(actual_scores, actual, axis)).reshape(actual.shape) == 1
        if np.mean(is_saturated & (actual != expected)) > _MOST_SATURATED:
            return False
        actual = _picked(scores, actual, axis)
        expected = _picked(scores, expected, axis)
    return not (np.abs(np.sort(actual, axis) - np.sort(expected, axis)) > 2 * error).any()


def _picked(scores: Array, indices: Array, axis: int) -> Array:
    if indices.ndim != scores.ndim:
        indices = np.expand_dims(indices, axis)
    return np.take_along_axis(scores, indices, axis)


def _are_wrong_scores(actual: Array, expected: Array, share: float) -> bool:
    """Whether they are wrong in how they differ from one another, on which a choice depends."""
    if actual.shape != expected.shape:
        return True
    finite = expected[np.isfinite(expected)].astype(np.float64)
    if share == _EXACT_SHARE:
        largest = np.abs(finite).max(initial=0)
        return not np.allclose(actual, expected, rtol=0, atol=share * largest, equal_nan=True)
    centre = float(np.median(finite)) if finite.size > 1 else 0.0
    actual = actual.astype(np.float64) - centre
    expected = expected.astype(np.float64) - centre
    share = max(share, rounding.allowance(1, is_probability=True))
    return rounding.fault(actual, expected, share) is not None


def _sketch(array: Array) -> Array:
    """Evenly spread values, and then the largest magnitude, which shows any NaN or infinity."""
    odd_stride = (array.size // _SKETCH) | 1
    spread = array.reshape(-1)[::odd_stride].astype(np.float64)
    return np.append(spread, np.abs(array).max(initial=0))
