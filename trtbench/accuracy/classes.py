"""The metrics `top1` and `top5`: whether the right class is among an output's best."""

import re

import numpy as np

from trtbench.errors import InputError
from trtbench.files.dtypes import Array
from trtbench.spec.accuracy_goal import Goal
from trtbench.units import plural

from .scorer import Arrays, Score, Scorer, Unscorable, by_item, check_shapes, described

_NAMED_AS_SCORES = re.compile(r"logit|score|prob|softmax", re.IGNORECASE)


class TopClasses(Scorer):
    """The share of items, tokens or pixels whose right class is among the `count` best.

    An output of whole numbers may hold classes that the model has already chosen.
    """

    is_share = True
    takes_labels = True
    limits = (0.0, 1.0)

    def __init__(self, goal: Goal, output: str, example: Array) -> None:
        self.outputs = (output,)
        self._count = count = int(goal.metric.removeprefix("top"))
        if goal.axis is not None and not -example.ndim <= goal.axis < example.ndim:
            raise InputError(f"{described({output: example})} has no axis {goal.axis}.")
        axes = _class_axes(output, example) if goal.axis is None else [goal.axis]
        self._axis = axes[0] if axes else None
        self._other_axes = axes[1:]
        if self._axis is None:
            has_choice = count == 1
        else:
            has_choice = example.ndim > 0 and example.shape[self._axis] > count
        if not has_choice:
            raise InputError(
                f"top{count} needs the scores of more than {plural(count, 'class', 'classes')}, "
                f"which {described({output: example})} does not hold.",
                "Name another output after an @, or choose another metric.",
            )
        if self._axis is not None:
            self.chance = count / example.shape[self._axis]
        if self._axis is not None and example.ndim > 2:
            self.reading = f"scores with the classes along axis {self._axis % example.ndim}"

    def against_reference(self, sample: str, new: Arrays, reference: Arrays) -> list[Score]:
        (name,) = self.outputs
        check_shapes(name, new, reference)
        expected = reference[name]
        if self._axis is not None:
            for other in self._other_axes:
                if _differs_only_along(other, self._axis, new[name], expected):
                    axis, other = self._axis % expected.ndim, other % expected.ndim
                    raise Unscorable(
                        f"'{name}' differs along axis {other} and not {axis}, so say which holds "
                        f"the classes, as in top{self._count}:{other}"
                    )
            expected = expected.argmax(self._axis)
        return _scores(self._hits(new[name], expected), np.ones(expected.shape, bool))

    def against_labels(self, sample: str, outputs: Arrays, labels: Array) -> list[Score]:
        """A negative label, such as -100 for padding, leaves its position out."""
        (name,) = self.outputs
        output = outputs[name]
        positions = list(output.shape)
        classes = None if self._axis is None else positions.pop(self._axis)
        whose = f"The sample '{sample}'" if sample else "The sample"
        if labels.size != np.prod(positions):
            raise InputError(
                f"{whose} has {plural(labels.size, 'label')}, but {described({name: output})} "
                f"needs {np.prod(positions):,.0f}.",
                "Give the index of the right class for each item, token or pixel.",
            )
        labels = labels.astype(np.float64).reshape(positions)
        is_class = (labels == labels.round()) & (labels < (classes or 2**53))
        if not is_class.all():
            raise InputError(
                f"{whose} has the label {labels[~is_class].flat[0]:g}, which is no class of "
                f"{described({name: output})}.",
                "A class is given by its index, from 0.",
            )
        hits = self._hits(output, labels.clip(min=0).astype(np.int64))
        return _scores(hits, labels >= 0)

    def _hits(self, output: Array, right: Array) -> Array:
        if self._axis is None:
            return np.asarray(output == right)
        if self._count == 1:
            return np.asarray(output.argmax(self._axis) == right)
        scores = np.moveaxis(output, self._axis, -1)
        right = np.expand_dims(right, -1)
        right_score = np.take_along_axis(scores, right, -1)
        # A tie goes to the earlier class, or else an output of zeros would have every class first.
        wins_tie = (scores == right_score) & (np.arange(scores.shape[-1]) < right)
        return np.asarray(((scores > right_score) | wins_tie).sum(-1) < self._count)


def _scores(hits: Array, counts: Array) -> list[Score]:
    points, weights = by_item(hits & counts).sum(1), by_item(counts).sum(1)
    return list(map(Score, points.tolist(), weights.tolist()))


def _differs_only_along(other: int, axis: int, new: Array, reference: Array) -> bool:
    """Whether they differ by a bias at each step of `other`, which no choice along `axis` sees."""
    if (new.argmax(other) == reference.argmax(other)).mean() > 0.9:
        return False
    new, reference = (np.where(np.isinf(side), np.float32(0), side) for side in (new, reference))
    error = new - reference
    unseen = error.var(other).mean()
    return bool(unseen > max(10 * error.var(axis).mean(), reference.var(other).mean() / 100))


def _class_axes(name: str, example: Array) -> list[int]:
    """Those that may hold the classes' scores, the likeliest first. Chosen classes have none."""
    shape = example.shape
    is_quantised = example.itemsize == 1 and example.ndim > 1 and _NAMED_AS_SCORES.search(name)
    if example.dtype.kind in "biu" and not is_quantised:
        return []
    axis = _likeliest_axis(shape)
    if example.dtype.kind == "f" and example.size > 1 and (example == example.round()).all():
        is_best = example == example.max(axis, keepdims=True)
        if is_best.sum(axis).max() > 1:  # which scores hardly do
            return []
    if len(shape) < 3 or 1 in (shape[1], shape[-1]):
        return [axis]
    axes = [axis, -axis]
    shares = [axis for axis in axes if np.allclose(example.sum(axis), 1, atol=0.01)]
    return shares or axes


def _likeliest_axis(shape: tuple[int, ...]) -> int:
    """The last, except in an image or a volume whose channels come first."""
    if len(shape) < 4:
        return 1 if len(shape) == 3 and shape[2] == 1 else -1
    if shape[-1] == shape[-2]:
        return 1
    if shape[1] == shape[2]:
        return -1
    return -1 if shape[-1] < min(shape[1:-1]) else 1


def class_scorers(goal: Goal, reference: Arrays) -> list[Scorer]:
    """One for the named output, the only one, or each whose name says that it holds scores."""
    names = [goal.output] if goal.output else list(reference)
    if names[1:]:
        names = [name for name in names if _NAMED_AS_SCORES.search(name)]
    if not names:
        raise InputError(
            f"{goal.metric} cannot tell which output holds the classes: {described(reference)}.",
            f"Name it, as in {goal.metric}@{next(iter(reference))}=0.99.",
        )
    return [TopClasses(goal, name, reference[name]) for name in names]
