"""The metric `boxes`: the share of both sides' detections that the other side has too."""

import numpy as np

from trtbench.errors import InputError
from trtbench.files.dtypes import Array
from trtbench.units import format_shape

from .detections import Detections, find_layout, overlaps
from .scorer import Arrays, Score, Scorer, Unscorable, described

# A detection counts from this score. Its partner may be a little under it, or else every score
# that rounding moves across the line would be a miss.
_COUNTED_SCORE = 0.25
_LEAST_OVERLAP = 0.5


class Boxes(Scorer):
    """The F1 score of detections, which pair off by class and overlap, in any order."""

    is_share = True
    takes_labels = True
    limits = (0.0, 1.0)

    def __init__(self, output: str | None, reference: Arrays) -> None:
        self._layout = find_layout(reference, output)
        self.outputs = self._layout.outputs
        self.reading = self._layout.description

    def against_reference(self, sample: str, new: Arrays, reference: Arrays) -> list[Score]:
        expected = self._read(reference)
        for image in expected:
            _check_corners(image, f"The reference's boxes in '{self.outputs[0]}'")
        actual = self._read(new)
        if len(actual) != len(expected):
            raise Unscorable(f"it has {len(actual):,} images, not {len(expected):,}")
        return list(map(_score, actual, expected))

    def against_labels(self, sample: str, outputs: Arrays, labels: Array) -> list[Score]:
        """A label is x1, y1, x2, y2 and a class. One with a negative class is padding."""
        actual = self._read(outputs)
        if not labels.size:
            labels = np.zeros((len(actual), 0, 5))
        images = labels.reshape((1,) * (3 - labels.ndim) + labels.shape).astype(np.float64)
        if images.ndim != 3 or images.shape[::2] != (len(actual), 5):
            raise InputError(
                f"The labels of the sample '{sample}' are {format_shape(labels.shape)}, not {len(actual)}xNx5.",
                "Give each box as x1, y1, x2, y2 and its class, in the model's own units.",
            )
        scores = []
        for image, rows in zip(actual, images, strict=True):
            right = Detections.surest(rows[:, :4], (rows[:, 4] >= 0) * 1.0, rows[:, 4])
            _check_corners(right, f"The labels of the sample '{sample}'")
            scores.append(_score(image, right))
        return scores

    def _read(self, outputs: Arrays) -> list[Detections]:
        arrays = {name: outputs[name] for name in self.outputs}
        try:
            return self._layout.read(*arrays.values())
        except (ValueError, IndexError):
            raise Unscorable(f"{described(arrays)} cannot be read as {self.reading}") from None


def _check_corners(image: Detections, subject: str) -> None:
    is_inverted = (image.corners[:, 2:] < image.corners[:, :2]).any(1)
    if is_inverted.sum() > len(image.corners) / 2:
        raise InputError(
            f"{subject} are not x1, y1, x2, y2: most end before they start.",
            "For another form of box, write a function.",
        )


def _score(new: Detections, right: Detections) -> Score:
    """Each side is paired by itself, since one pairing can always do as well as both.

    That is the theorem of Mendelsohn and Dulmage.
    """
    may_pair = overlaps(new, right) >= _LEAST_OVERLAP
    of_new = may_pair[new.scores >= _COUNTED_SCORE]
    of_right = may_pair.T[right.scores >= _COUNTED_SCORE]
    return Score(_most_pairs(of_new) + _most_pairs(of_right), len(of_new) + len(of_right))


def _most_pairs(may_pair: Array) -> int:
    """How many rows can each have a column of their own. Pairing greedily loses some in a crowd."""
    row_of = np.full(may_pair.shape[1], -1)
    column_of: dict[int, int] = {}
    for start in range(len(may_pair)):
        reached_from = np.full(len(row_of), -1)  # for each column, the row that could take it
        waiting, column = [start], -1
        while waiting and column < 0:
            row = waiting.pop()
            reached = np.flatnonzero(may_pair[row] & (reached_from < 0))
            reached_from[reached] = row
            free = reached[row_of[reached] < 0]
            column = free[0] if free.size else -1
            waiting += row_of[reached].tolist()
        while column >= 0:  # each row on the way to that free column moves on by one
            row = row_of[column] = int(reached_from[column])
            column, column_of[row] = column_of.get(row, -1), column
    return len(column_of)
