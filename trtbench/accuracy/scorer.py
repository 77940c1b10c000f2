"""What every task metric is: something that scores the items of one sample."""

from collections.abc import Mapping
from typing import NamedTuple

from trtbench.files.dtypes import Array
from trtbench.units import format_shape

Arrays = Mapping[str, Array]

_LARGEST_BATCH = 1024  # a longer first axis counts something else, such as anchors or frames


class Score(NamedTuple):
    """One item's part in a metric, whose value is all the points over all the weights."""

    points: float  # such as the tokens that agree
    weight: float = 1.0  # such as the tokens that there are

    @property
    def value(self) -> float:
        """An item with nothing to get right, as an image with no detections, is perfect."""
        return self.points / self.weight if self.weight else 1.0


class Unscorable(Exception):
    """A fault of the new side's outputs that leaves nothing to score. Its text is a clause."""


class Scorer:
    outputs: tuple[str, ...] = ()  # those that it reads
    reading: str | None = None  # how it takes them, where that had to be worked out
    is_share = False  # its value is the share of some things that are right
    takes_labels = False  # it has `against_labels`
    chance = 0.0  # the score of a guess
    limits = (-float("inf"), float("inf"))  # of its value

    def against_reference(self, sample: str, new: Arrays, reference: Arrays) -> list[Score]:
        """A score for each item of the sample's batch."""
        raise NotImplementedError

    def against_labels(self, sample: str, outputs: Arrays, labels: Array) -> list[Score]:
        """The same for one side, by the right answers."""
        raise NotImplementedError


def by_item(array: Array) -> Array:
    """A row for each item of a batch, which lies along the first axis."""
    is_batch = array.ndim > 0 and 0 < len(array) <= _LARGEST_BATCH
    return array.reshape(len(array) if is_batch else 1, -1)


def check_shapes(name: str, new: Arrays, reference: Arrays) -> None:
    if new[name].shape != reference[name].shape:
        shapes = f"{format_shape(new[name].shape)}, not {format_shape(reference[name].shape)}"
        raise Unscorable(f"the shape of '{name}' is {shapes}")


def described(outputs: Arrays) -> str:
    return ", ".join(f"'{name}' ({format_shape(array.shape)})" for name, array in outputs.items())
