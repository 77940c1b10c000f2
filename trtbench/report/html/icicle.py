"""Time by module, as rows of cells that each lie under the module that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trtbench.layers.names import module_path
from trtbench.spec.result import Layer
from trtbench.text import clipped
from trtbench.units import format_ms, plural

_MOST_CELLS = 1000
_DEEPEST = 8


@dataclass(frozen=True)
class Cell:
    """`left` and `width` are shares of the whole. It holds the ranks from `first` up to `end`."""

    label: str
    path: str
    facts: str
    depth: int
    left: float
    width: float
    first: int
    end: int


@dataclass
class Icicle:
    """`ranks` numbers the layers, by their places in the run, so that each module's are adjacent.

    A table is filtered by those numbers, since one module's name can begin another's.
    """

    cells: list[Cell] = field(default_factory=list)
    ranks: dict[int, int] = field(default_factory=dict)


def icicle(layers: Sequence[Layer]) -> Icicle | None:
    paths = [module_path(layer) for layer in layers]
    times = [max(layer.ms or 0, 0) for layer in layers]
    if not (whole := sum(times)) or not any(paths):
        return None
    paths = [path or ["(no module)"] for path in paths]
    chart = Icicle()

    def add(members: list[int], start: int, stop: int, depth: int, left: float) -> float:
        path = paths[members[0]]
        # A module whose layers all lie in one child shares that child's cell.
        while depth and path[stop:] and all(paths[i][stop:][:1] == [path[stop]] for i in members):
            stop += 1
        ms, first = sum(times[i] for i in members), len(chart.ranks)
        label = clipped("".join(path[start:stop]).lstrip("/."), 60) if depth else "All layers"
        facts = f"{format_ms(ms)}, {ms / whole:.1%}, {plural(len(members), 'layer')}"
        name = clipped("".join(path[:stop]), 120) or label
        chart.cells.append(
            Cell(label, name, facts, depth, left, ms / whole, first, first + len(members))
        )
        children: dict[str, list[int]] = {}
        for i in members:
            if paths[i][stop:] and depth < _DEEPEST:
                children.setdefault(paths[i][stop], []).append(i)
            else:
                chart.ranks[i] = len(chart.ranks)
        for own in children.values():
            left += add(own, stop, stop + 1, depth + 1, left)
        return ms / whole

    add(list(range(len(layers))), 0, 0, 0, 0.0)
    # No cell is wider than its parent, which the stable sort keeps before it.
    widest = set(sorted(chart.cells, key=lambda cell: -cell.width)[:_MOST_CELLS])
    chart.cells = [cell for cell in chart.cells if cell in widest and cell.width > 1e-6]
    return chart
