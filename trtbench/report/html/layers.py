"""The tables of layers, in full, for sorting and filtering."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from trtbench.report.html.chart import Charts
from trtbench.report.html.icicle import Cell, icicle
from trtbench.report.html.roofline import roof_share, roofline
from trtbench.report.page import GAP, Line, Part, Table, figures, names, words
from trtbench.report.sections.cells import figure
from trtbench.report.sections.layer_changes import every_change, finding_parts
from trtbench.report.sections.layers import (
    layers_heading,
    time_outside_layers,
    total_parts,
    whole_ms,
)
from trtbench.spec.result import Layer, LayerChange, LayerFinding, Run
from trtbench.text import clipped
from trtbench.units import format_number

MOST_ROWS = 10_000  # of layers, in the whole report
_MOST_GROUPS = 200
_NAME_CHARACTERS = 1_500_000  # shared by the three columns of names in all those rows


@dataclass(frozen=True)
class Sortable:
    """`bars` has the length, from 0 to 1, of the bar in each row's `share` or `change`.

    The `modules` of an icicle chart filter the rows by their `ranks`.
    """

    table: Table
    bars: Sequence[float] = ()
    modules: Sequence[Cell] = ()
    ranks: Sequence[int | None] = ()


def name_length(rows: int) -> int:
    """A fused layer can name hundreds of nodes, so names get less room as the rows grow."""
    return _NAME_CHARACTERS // (3 * min(max(rows, 1), MOST_ROWS))


def capped(table: Table, most: int, bars: Sequence[float] = ()) -> Iterator[Part | Sortable]:
    shown = Table(table.columns, table.rows[:most]).without_empty_columns()
    longest = max(bars, default=0) or 1
    yield Sortable(shown, [bar / longest for bar in bars])
    if len(table.rows) > most:
        yield Line(f"The first {most:,} of {len(table.rows):,} rows are shown.", "faint")


def _work(layer: Layer) -> list[str]:
    amounts = ((layer.flops, 1e9), (layer.bytes, 1e6))
    counts = ("" if count is None else format_number(count / unit, 3) for count, unit in amounts)
    return [*counts, layer.bound or "", roof_share(layer)]


def _layer_table(run: Run, room: int) -> Iterator[Part | Sortable]:
    whole = whole_ms(run)

    def times(ms: float | None) -> list[str | Line]:
        return [figure(ms), "" if ms is None or not whole else f"{ms / whole:.1%}"]

    chart = icicle(run.layers)
    rows: list[tuple[float, int | None, list[str | Line]]] = []
    for place, layer in enumerate(run.layers):
        own_type = Line("reformat", "warning") if layer.reformat else layer.type or ""
        texts = (layer.name, ", ".join(layer.onnx_nodes), ", ".join(layer.kernels))
        name, *others = (clipped(text, room) for text in texts)
        cells = [str(place + 1), *times(layer.ms), name, layer.kind or "", layer.precision or ""]
        cells += [*_work(layer), own_type, *others]
        rows.append((layer.ms or 0, chart.ranks[place] if chart else None, cells))
    for name, ms in time_outside_layers(run).items():
        rows.append((ms, None, ["", *times(ms), Line(name, "faint"), *[""] * 9]))
    rows.sort(key=lambda row: -row[0])
    columns = figures("#", "ms", "share") + names("Layer") + words("Kind", "Precision")
    columns += figures("GFLOP", "MB") + words("Bound") + figures("of roof") + words("Type")
    bars, ranks, body = zip(*rows, strict=True)
    for part in capped(Table(columns + names("ONNX nodes", "Kernels"), body), MOST_ROWS, bars):
        if chart and isinstance(part, Sortable):
            part = replace(part, modules=chart.cells, ranks=ranks)
        yield part


def layer_blocks(run: Run, room: int) -> Iterator[Part | Sortable | Charts]:
    """The terminal's page of layers, with charts and a fuller table of them."""
    if not run.layers:
        return
    yield from (GAP, layers_heading(run), Charts([roofline(run, room)]))
    yield from _layer_table(run, room)
    for part in total_parts(run, details=True):
        yield from capped(part, _MOST_GROUPS) if isinstance(part, Table) else [part]


def change_blocks(
    changes: Sequence[LayerChange], findings: Sequence[LayerFinding], room: int
) -> Iterator[Part | Sortable]:
    def within_room(table: Table) -> Table:
        rows = [[clipped(c, room) if isinstance(c, str) else c for c in r] for r in table.rows]
        return Table(table.columns, rows)

    if not changes:
        return
    for part in finding_parts(changes, findings):
        yield within_room(part) if isinstance(part, Table) else part
    yield Line("Every layer", "heading")
    bars = [abs(change.change_ms) for change in changes]
    yield from capped(within_room(every_change(changes)), MOST_ROWS, bars)
