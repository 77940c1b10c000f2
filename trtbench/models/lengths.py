"""The axes along which a model's samples differ in length."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtbench.spec.description import Tensor
from trtbench.spec.shapes import Shape, Shapes

from .sizing import dim_name

Lengths = tuple[int, ...]  # a sample's, such as its tokens, or its height and its width


@dataclass(frozen=True)
class LengthAxes:
    """Where each of a sample's lengths lies. Axes that always agree share one length."""

    places: Sequence[Sequence[tuple[str, int]]]  # for each length, its inputs with their axes

    def of(self, shapes: Shapes) -> Lengths:
        first_places = (places[0] for places in self.places)
        return tuple(shapes[name][axis] for name, axis in first_places)

    def in_input(self, name: str) -> dict[int, int]:
        """For each of this input's axes that is a length, which length it is."""
        numbers: dict[int, int] = {}
        for number, places in enumerate(self.places):
            numbers |= {axis: number for placed, axis in places if placed == name}
        return numbers

    @property
    def described(self) -> list[str]:
        first_places = (places[0] for places in self.places)
        return [f"axis {axis} of '{name}'" for name, axis in first_places]


def open_axes(tensor: Tensor) -> list[int]:
    """An input's dynamic axes, other than its batch's."""
    if tensor.is_shape_tensor:
        return []
    is_dynamic = [size < 0 and axis != tensor.batch_axis for axis, size in enumerate(tensor.shape)]
    return [axis for axis, dynamic in enumerate(is_dynamic) if dynamic]


def length_axes(inputs: Sequence[Tensor], samples: Sequence[Shapes], or_open: bool) -> LengthAxes:
    """The axes in which the samples differ. If they are alike, `or_open` takes the dynamic ones."""
    given = [tensor for tensor in inputs if tensor.name in samples[0]]
    varying: dict[Shape, list[tuple[Tensor, int]]] = {}  # by their sizes in all the samples
    steady: dict[Shape, list[tuple[Tensor, int]]] = {}
    for tensor in given:
        for axis in range(0 if tensor.is_shape_tensor else len(tensor.shape)):
            sizes = tuple(shapes[tensor.name][axis] for shapes in samples)
            if len(set(sizes)) > 1 and axis != tensor.batch_axis:
                varying.setdefault(sizes, []).append((tensor, axis))
            elif or_open and axis in open_axes(tensor):
                steady.setdefault(sizes, []).append((tensor, axis))
    groups = list((varying or steady).values())
    for tensor in inputs:  # one whose values are generated follows those that are given
        for axis in open_axes(tensor) if tensor not in given else ():
            for group in groups:
                if _dimension(tensor, axis) == _dimension(*group[0]):
                    group.append((tensor, axis))
                    break
    places = []
    for group in groups:
        places.append([(tensor.name, axis) for tensor, axis in group])
    return LengthAxes(places)


def _dimension(tensor: Tensor, axis: int) -> object:
    """What tells a dimension: its name or, in an engine that has none, its ranges."""
    ranges = [(allowed.min[axis], allowed.max[axis]) for allowed in tensor.profiles]
    return dim_name(tensor, axis) or ranges
