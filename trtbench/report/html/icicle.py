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
    label: str  # its name within its parent
    path: str  # its whole name
    facts: str  # its time, share and number of layers
    depth: int  # its row, from the top
    left: float  # as a share of the whole
    width: float  # likewise
    first: int  # the rank of its first layer
    end: int  # one past the rank of its last


@dataclass
class Icicle:
    """An icicle chart, whose cells filter the table of layers.

    They filter by rank and not by name, since one module's name can begin another's.
    """

    cells: list[Cell] = field(default_factory=list)  # each before its children
    # By a layer's index in the run, a number such that each module's layers are adjacent.
    ranks: dict[int, int] = field(default_factory=dict)


def icicle(layers: Sequence[Layer]) -> Icicle | None:
    paths = [module_path(layer) for layer in layers]
    times = [max(layer.ms or 0, 0) for layer in layers]
    whole = sum(times)
    if not whole or not any(paths):
        return None
    paths = [path or ["(no module)"] for path in paths]
    chart = Icicle()

    def add(members: list[int], start: int, stop: int, depth: int, left: float) -> float:
        """Add the module of these layers and all under it, and return its width.

        Its label is the part of their path from `start` up to `stop`.
        """
        path = paths[members[0]]
        # A module whose layers all lie in one child shares that child's cell.
        while depth and path[stop:] and all(paths[i][stop:][:1] == [path[stop]] for i in members):
            stop += 1
        ms = sum(times[i] for i in members)
        first = len(chart.ranks)
        label = clipped("".join(path[start:stop]).lstrip("/."), 60) if depth else "All layers"
        facts = f"{format_ms(ms)}, {ms / whole:.1%}, {plural(len(members), 'layer')}"
        name = clipped("".join(path[:stop]), 120) or label
        chart.cells.append(Cell(label, name, facts, depth, left, ms / whole, first, first + len(members)))
        children: dict[str, list[int]] = {}
        for i in members:
            if paths[i][stop:] and depth < _DEEPEST:
                children.setdefault(paths[i][stop], []).append(i)
            else:
                chart.ranks[i] = len(chart.ranks)
        for child in children.values():
            left += add(child, stop, stop + 1, depth + 1, left)
        return ms / whole

    add(list(range(len(layers))), 0, 0, 0, 0.0)
    # No cell is wider than its parent, which the stable sort keeps before it.
    widest = set(sorted(chart.cells, key=lambda cell: -cell.width)[:_MOST_CELLS])
    chart.cells = [cell for cell in chart.cells if cell in widest and cell.width > 1e-6]
    return chart
