"""The metric `cosine`: the cosine similarity of each item's output with the reference's."""

import numpy as np

from trtbench.errors import InputError

from .outputs import cosine_similarity
from .scorer import Arrays, Score, Scorer, by_item, check_shapes, described

_MASKED = -9984  # -10,000 in BF16. A mask's values would outweigh all the others


class Cosine(Scorer):
    limits = (-1.0, 1.0)

    def __init__(self, output: str) -> None:
        self.outputs = (output,)

    def against_reference(self, sample: str, new: Arrays, reference: Arrays) -> list[Score]:
        (name,) = self.outputs
        check_shapes(name, new, reference)
        if not reference[name].size:
            return [Score(0, 0)]
        actual, expected = by_item(new[name]), by_item(reference[name])
        if expected.shape[1] == 1:  # the cosine of two lone numbers is only their sign
            actual, expected = actual.reshape(1, -1), expected.reshape(1, -1)
        scores = []
        for actual_row, expected_row in zip(actual, expected, strict=True):
            ours, theirs = actual_row.astype(np.float64), expected_row.astype(np.float64)
            counts = np.isfinite(theirs)
            if (theirs > _MASKED).any():
                counts &= (ours > _MASKED) | (theirs > _MASKED)
            scores.append(Score(cosine_similarity(ours[counts], theirs[counts])))
        return scores


def cosine_scorers(output: str | None, reference: Arrays) -> list[Scorer]:
    """One for the named output, or else for each that holds several floats."""
    if output:
        names = [output]
    else:
        names = [name for name, array in reference.items() if array.dtype.kind not in "biu"]
    names = [name for name in names if reference[name].size != 1]
    if not names:
        raise InputError(
            f"cosine needs an output of several floats, and the outputs are {described(reference)}.",
            "Leave out --accuracy to check each value, or give a metric of your own.",
        )
    return [Cosine(name) for name in names]
