"""Changing example sizes until an ONNX model's weights take them."""

import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from trtbench.spec.dimensions import Sizes, Span, at_bound
from trtbench.spec.shapes import Shapes

from .demands import Demand, demands
from .shape_walk import steps

_LARGEST = 1 << 20
Place = tuple[int, int]  # of a demand: its node's position in the graph, and its own in the node


class PlacedDemand(NamedTuple):
    """A demand, and where in the graph it is made."""

    place: Place  # earlier demands have smaller ones
    demand: Demand  # at the sizes that were tried
    node: Any  # the NodeProto that makes it


class Fitting:
    """A search for sizes that a model takes. `shapes_at` turns them into its inputs' shapes."""

    def __init__(self, model: Any, shapes_at: Callable[[Sizes], Shapes]) -> None:
        self._model = model
        self._shapes_at = shapes_at
        self._inferred: dict[Any, Any] = {}

    def _demands(self, sizes: Sizes) -> Iterator[PlacedDemand]:
        for position, step in enumerate(steps(self._model, self._shapes_at(sizes), self._inferred)):
            for number, demand in enumerate(demands(step)):
                yield PlacedDemand((position, number), demand, step.node)

    def first_unmet(self, sizes: Sizes) -> PlacedDemand | None:
        return next((placed for placed in self._demands(sizes) if not placed.demand.is_met), None)

    def fitted(self, spans: Mapping[str, Span], groups: Sequence[Sequence[str]]) -> dict[str, Span]:
        """The spans, changed to meet one demand after another, for as long as any change helps.

        The names in one of the `groups` are changed together. Earlier groups are tried first.
        """
        spans = dict(spans)
        while unmet := self.first_unmet(at_bound(spans)):
            sizes = at_bound(spans)
            for group in groups:
                if solutions := self._solutions(sizes, group, unmet.place, unmet.demand):
                    spans |= {name: _within(spans[name], solutions) for name in group}
                    break
            else:
                return spans
        for bound in (0, 2):
            spans = self._narrowed(spans, bound)
        return spans

    def _solutions(self, sizes: Sizes, group: Sequence[str], place: Place, unmet: Demand) -> range:
        """The sizes that meet a demand exactly, and all before it. It is bisected for them."""
        start = sizes[group[0]]

        def excess(size: int, names: Sequence[str] = group) -> int | None:
            for reached, demand, _ in self._demands({**sizes, **dict.fromkeys(names, size)}):
                if reached == place:
                    return demand.size - demand.wanted
                if reached > place or not demand.is_met:
                    break
            return None

        power = 1 << start.bit_length()
        if all(excess(power * times) == 0 for times in (1, 2, 4)):  # a multiple, as in a U-Net
            return range(power, power + 1)
        now = unmet.size - unmet.wanted
        doubled = excess(2 * start)
        if doubled is None or doubled == now:
            return range(0)
        if any(excess(2 * sizes[name], [name]) == now for name in group):  # it has no part in it
            return range(0)

        def rising(size: int) -> int:
            if (value := excess(size)) is None:  # an earlier node refuses a size that far out
                return size - start
            return value if doubled > now else -value

        tried = range(1, _LARGEST)
        first = bisect.bisect_left(tried, 0, key=rising)
        solutions = tried[first : bisect.bisect_right(tried, 0, first, key=rising)]
        return solutions if solutions and excess(_best(solutions)) == 0 else range(0)

    def _narrowed(self, spans: Mapping[str, Span], bound: int) -> dict[str, Span]:
        """With each name's min (0) or max (2) moved towards its opt, as far as it must be."""
        if not self.first_unmet(at_bound(spans, bound)):
            return dict(spans)
        sizes = at_bound(spans)
        narrowed = {}
        for name, (low, opt, high) in spans.items():
            if bound == 0:
                sizes[name] = self.farthest(sizes, name, range(opt, low - 1, -1))
                narrowed[name] = (sizes[name], opt, high)
            else:
                sizes[name] = self.farthest(sizes, name, range(opt, high + 1))
                narrowed[name] = (low, opt, sizes[name])
        return narrowed

    def farthest(self, sizes: Sizes, name: str, outwards: range) -> int:
        """The last of these sizes for a name that the model takes, or else the first."""

        def is_refused(size: int) -> bool:
            return self.first_unmet({**sizes, name: size}) is not None

        if not is_refused(outwards[-1]):
            return outwards[-1]
        return outwards[bisect.bisect_left(outwards, True, 1, key=is_refused) - 1]


def _best(solutions: range) -> int:
    """The largest under a limit. Else the roundest, as 3,000 is of the two that halve to 1,500."""
    if solutions[0] == 1:
        return solutions[-1]
    return max(solutions, key=lambda size: size & -size)


def _within(span: Span, solutions: range) -> Span:
    size = _best(solutions)
    is_a_limit = solutions[0] == 1
    return (min(span[0], size) if is_a_limit else size), size, size
