"""The tables of layers, in full, for sorting and filtering."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from trtbench.report.page import GAP, Line, Part, Table, figures, names, words
from trtbench.report.sections.cells import figure
from trtbench.report.sections.layer_changes import every_change, finding_parts
from trtbench.report.sections.layers import layers_heading, time_outside_layers, total_parts, whole_ms
from trtbench.spec.result import LayerChange, LayerFinding, Run
from trtbench.text import clipped
from trtbench.units import format_number

from .chart import Charts
from .icicle import Cell, icicle
from .roofline import roof_share, roofline

MOST_ROWS = 10_000  # of layers, in the whole report
_MOST_GROUPS = 200
_NAME_CHARACTERS = 1_500_000  # shared by the three columns of names in all those rows


@dataclass(frozen=True)
class Sortable:
    """A table that the reader can sort and filter."""

    table: Table  # in its first order
    bars: Sequence[float] = ()  # for each row, from 0 to 1, the bar in its `share` or `change`
    modules: Sequence[Cell] = ()  # an icicle chart that filters the rows
    ranks: Sequence[int | None] = ()  # for each row, its rank in that chart


def name_length(rows: int) -> int:
    """The longest that a name may be among this many rows. A fused layer's can be enormous."""
    return _NAME_CHARACTERS // (3 * min(max(rows, 1), MOST_ROWS))


def _capped(table: Table, most: int, bars: Sequence[float] = ()) -> Iterator[Part | Sortable]:
    """The table's first rows, and a note if it has more."""
    shown = Table(table.columns, table.rows[:most]).without_empty_columns()
    longest = max(bars, default=0) or 1
    yield Sortable(shown, [bar / longest for bar in bars])
    if len(table.rows) > most:
        yield Line(f"The first {most:,} of {len(table.rows):,} rows are shown.", "faint")


def _in_units(count: int | None, unit: float) -> str:
    return "" if count is None else format_number(count / unit, 3)


def _layer_table(run: Run, longest_name: int) -> Iterator[Part | Sortable]:
    whole = whole_ms(run)

    def times(ms: float | None) -> list[str | Line]:
        return [figure(ms), "" if ms is None or not whole else f"{ms / whole:.1%}"]

    chart = icicle(run.layers)
    rows: list[tuple[float, int | None, list[str | Line]]] = []  # the time, rank and cells
    for index, layer in enumerate(run.layers):
        cells = [
            str(index + 1),
            *times(layer.ms),
            clipped(layer.name, longest_name),
            layer.kind or "",
            layer.precision or "",
            _in_units(layer.flops, 1e9),
            _in_units(layer.bytes, 1e6),
            layer.bound or "",
            roof_share(layer),
            Line("reformat", "warning") if layer.reformat else layer.type or "",
            clipped(", ".join(layer.onnx_nodes), longest_name),
            clipped(", ".join(layer.kernels), longest_name),
        ]
        rows.append((layer.ms or 0, chart.ranks[index] if chart else None, cells))
    for name, ms in time_outside_layers(run).items():
        rows.append((ms, None, ["", *times(ms), Line(name, "faint"), *[""] * 9]))
    rows.sort(key=lambda row: -row[0])
    columns = figures("#", "ms", "share") + names("Layer") + words("Kind", "Precision")
    columns += figures("GFLOP", "MB") + words("Bound") + figures("of roof") + words("Type")
    bars, ranks, body = zip(*rows, strict=True)
    for part in _capped(Table(columns + names("ONNX nodes", "Kernels"), body), MOST_ROWS, bars):
        if chart and isinstance(part, Sortable):
            part = replace(part, modules=chart.cells, ranks=ranks)
        yield part


def layer_blocks(run: Run, longest_name: int) -> Iterator[Part | Sortable | Charts]:
    """The terminal's page of layers, with charts and a fuller table of them."""
    if not run.layers:
        return
    yield from (GAP, layers_heading(run), Charts([roofline(run, longest_name)]))
    yield from _layer_table(run, longest_name)
    for part in total_parts(run, details=True):
        if isinstance(part, Table):
            yield from _capped(part, _MOST_GROUPS)
        else:
            yield part


def change_blocks(
    changes: Sequence[LayerChange], findings: Sequence[LayerFinding], longest_name: int
) -> Iterator[Part | Sortable]:
    """Where one case's time changed, and then every layer's change."""

    def clip(cell: str | Line) -> str | Line:
        return clipped(cell, longest_name) if isinstance(cell, str) else cell

    def clip_all(table: Table) -> Table:
        return Table(table.columns, [list(map(clip, row)) for row in table.rows])

    if not changes:
        return
    for part in finding_parts(changes, findings):
        yield clip_all(part) if isinstance(part, Table) else part
    yield Line("Every layer", "heading")
    bars = [abs(change.change_ms) for change in changes]
    yield from _capped(clip_all(every_change(changes)), MOST_ROWS, bars)
