"""Running the original beside a candidate's inner tensors.

A choice is a node whose result jumps, such as a TopK, a comparison or a random draw. At a near tie
the least rounding changes it, and with it all that follows, which is no fault. So the original is
made to take the candidate's choices, and what is judged is the scores that they were made from.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from trtbench.accuracy import rounding
from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.checking.candidates import Arrays, Candidate
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.samples import Sample
from trtbench.worker.rewrites.dataflow import RANDOM, Dataflow, operands, results

_EXACT_SHARE = 1e-5  # for scores that no product has touched, such as ids
_SKETCH = 4096  # values that stand for a tensor in the search for the first wrong one


@dataclass
class Replayed:
    """Both sides' outputs, once the original has taken the candidate's choices."""

    found: Arrays = field(default_factory=dict)
    expected: Arrays = field(default_factory=dict)
    differed: bool = False  # whether the original would have chosen otherwise
    wrong_choice: bool = False  # whether that was for any other cause than a near tie
    first_wrong: ir.Node | None = None


class Replay:
    """The choices of one model, and its `interpreter`."""

    def __init__(self, flow: Dataflow, interpreter: Interpreter) -> None:
        self._flow, self._interpreter = flow, interpreter
        self._choices = [*flow.choices, *flow.of_kind(*RANDOM)]

    @functools.cached_property
    def outputs_after_choices(self) -> set[str]:
        return self._outputs_after(self._choices)

    def outputs_after_hidden_choices(self, candidate: Candidate) -> set[str]:
        """An engine cannot show those inside a branch or a loop."""
        return self._outputs_after(
            [x for x in self._choices if not candidate.can_show(x.outputs[0])]
        )

    def _outputs_after(self, choices: list[ir.Node]) -> set[str]:
        affected = self._flow.affected_by(output for node in choices for output in node.outputs)
        return {str(output.name) for output in self._flow.model.graph.outputs if output in affected}

    def first_wrong_node(
        self, candidate: Candidate, sample: Sample, inputs: Arrays, share: float
    ) -> ir.Node | None:
        sketched = self._flow.variable.intersection(results(self._flow.nodes))
        return self.with_choices_of(candidate, sample, inputs, share, sketched).first_wrong

    def with_choices_of(
        self,
        candidate: Candidate,
        sample: Sample,
        inputs: Arrays,
        share: float,
        sketched: Collection[ir.Value] = (),
    ) -> Replayed:
        flow, replayed = self._flow, Replayed()
        chosen = {output for node in self._choices for output in node.outputs if output.name}
        scores = {value for node in self._choices for value in operands(node)} & flow.variable
        whole = {value.name for value in chosen | scores}
        shown = {str(x.name) for x in (*chosen, *scores, *sketched) if candidate.can_show(x)}
        seen: defaultdict[str | None, deque[Array]] = defaultdict(deque)
        wrong_scores: set[ir.Value] = set()
        last_scores: dict[ir.Value | None, tuple[Array, Array]] = {}  # as found and as expected

        def see(name: str, array: Array) -> None:
            seen[name].append(array.copy() if name in whole else _sketch(array))

        def watch(value: ir.Value, expected: Array) -> Array | None:
            if not seen.get(value.name):
                return None
            found, node = seen[value.name].popleft(), value.producer()
            if node is not None and value in chosen:
                if not np.array_equal(found, expected):
                    replayed.differed = True
                    both = last_scores.get(node.inputs[0]) if node.inputs else None
                    follows = both is None or _follows(value, found, expected, *both)
                    if not follows or not wrong_scores.isdisjoint(operands(node)):
                        replayed.wrong_choice = True
                        replayed.first_wrong = replayed.first_wrong or node
                return found
            if value in scores:
                last_scores[value] = found, expected.copy()
                is_rounded = value in flow.after_product
                if _are_wrong_scores(found, expected, share if is_rounded else _EXACT_SHARE):
                    wrong_scores.add(value)
                found = _sketch(found)
            if replayed.first_wrong is None and rounding.fault(found, _sketch(expected), share):
                replayed.first_wrong = node
            return None

        replayed.found = candidate.trace(sample, shown, see)
        replayed.expected = self._interpreter.run(inputs, watch)
        return replayed


def _follows(
    result: ir.Value, found: Array, expected: Array, found_scores: Array, scores: Array
) -> bool:
    """Whether the error of the scores explains a choice, as far as that is easily told."""
    node = result.producer()
    if node is None or found.shape != expected.shape or found_scores.shape != scores.shape:
        return True
    finite = np.isfinite(found_scores) & np.isfinite(scores)
    found_scores, scores = (
        np.where(finite, x, np.nan).astype(float) for x in (found_scores, scores)
    )
    error = np.abs(found_scores - scores)[finite].max(initial=0)
    error += np.abs(scores[finite]).max(initial=0) / 1024  # an engine may choose before it rounds
    if node.op_type in ("Cast", "Ceil", "Floor", "Round"):
        return not (np.abs(found.astype(float) - expected) > 1 + error).any()
    if node.op_type not in ("ArgMax", "ArgMin", "TopK"):
        return True
    axis = node.attributes.get_int("axis")
    axis = (-1 if node.op_type == "TopK" else 0) if axis is None else axis
    if found.dtype.kind != "f":  # indices, which stand for the scores that they pick
        if found.min() < 0 or found.max() >= scores.shape[axis]:
            return False
        picks = (x if x.ndim == scores.ndim else np.expand_dims(x, axis) for x in (found, expected))
        found, expected = (np.take_along_axis(scores, indices, axis) for indices in picks)
    return not (np.abs(np.sort(found, axis) - np.sort(expected, axis)) > 2 * error).any()


def _are_wrong_scores(found: Array, expected: Array, share: float) -> bool:
    """A choice depends on how they differ from one another, whatever they have in common."""
    if found.shape != expected.shape:
        return True
    finite = expected[np.isfinite(expected)].astype(np.float64)
    if share == _EXACT_SHARE:
        largest = np.abs(finite).max(initial=0)
        return not np.allclose(found, expected, 0, share * largest, equal_nan=True)
    centre = float(np.median(finite)) if finite.size > 1 else 0.0
    found, expected = (scores.astype(np.float64) - centre for scores in (found, expected))
    return rounding.fault(found, expected, max(share, rounding.allowance(1, True))) is not None


def _sketch(array: Array) -> Array:
    """Evenly spread values, and then the largest magnitude, which shows any NaN or infinity."""
    spread = array.reshape(-1)[:: array.size // _SKETCH | 1].astype(np.float64)
    return np.append(spread, np.abs(array).max(initial=0))
