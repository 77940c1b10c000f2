"""The tables of what changed between two runs' layers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtbench.compare.pairing import by_case
from trtbench.report.page import GAP, VERDICT_TONES, Line, Part, Table, figures, names, words
from trtbench.report.sections.cells import figure
from trtbench.spec.result import LayerChange, LayerFinding, Result
from trtbench.units import plural

_TOP = 12
_NO_INTERVAL = (
    "These have no intervals, since a side has the layer times of only one process, so a small "
    "change may be noise. Measure each side with --layers --rounds 10."
)


def change_parts(result: Result, details: bool) -> Iterator[Part]:
    findings = by_case(result.layer_findings)
    for name, changes in by_case(result.layer_changes).items():
        yield from finding_parts(changes, findings.get(name, []))
        if details:
            yield from (GAP, Line(f"Every layer of {name}", "heading"), every_change(changes))


def finding_parts(
    changes: Sequence[LayerChange], findings: Sequence[LayerFinding]
) -> Iterator[Part]:
    """Of one case. A result of release 0.1.0 has no findings, so its changes stand in for them."""
    findings = findings or [
        LayerFinding(**vars(replace(row, share=None)), kind="layer", label=_name(row))
        for row in changes
    ]
    name, total = changes[0].name, sum(row.change_ms for row in findings)
    moved = [row for row in findings if row.label]
    judged = any(row.verdict for row in changes)
    yield GAP
    if not moved:
        none = "moved enough to stand out" if judged else "changed"
        yield Line(f"No layer {none}, of the {len(changes):,} in {name}.")
        return
    shown = set(map(id, sorted(moved, key=lambda row: -abs(row.change_ms))[:_TOP]))
    rows = [_row(row, row.label or "") for row in moved if id(row) in shown]
    if smaller := [row for row in moved if id(row) not in shown]:
        shares = [row.share for row in smaller if row.share is not None]
        together = LayerChange(
            name=name,
            change_ms=sum(row.change_ms for row in smaller),
            share=sum(shares) if shares else None,
            status="matched",
        )
        rows.append(_row(together, Line(f"({len(smaller):,} smaller: --details)", "faint")))
    for row in findings:
        if not row.label:
            what = plural(row.count, "other layer") if row.kind == "rest" else "in no layer"
            rows.append([*_row(row, Line(f"({what})", "faint"))[:-1], ""])
    yield Line(f"Layers of {name}: {_signed(total)} ms in all", "heading")
    columns = figures("ms", "+/-", "share") + names("Layer") + words("Note")
    yield Table(columns, rows).without_empty_columns()
    if renamed := sum("name" in row.changed for row in changes):
        count = plural(renamed, "layer has", "layers have")
        yield Line(f"{count} other names in the base, which --details gives.", "faint")
    if not judged:
        yield Line(_NO_INTERVAL, "faint")


def every_change(changes: Sequence[LayerChange]) -> Table:
    rows: list[list[str | Line]] = [
        [
            *_figures(row),
            figure(row.base_ms),
            figure(row.new_ms),
            Line(row.verdict, VERDICT_TONES[row.verdict]) if row.verdict else "",
            _name(row),
            _note(row),
            ", ".join(row.base_layers) if "name" in row.changed else "",
        ]
        for row in changes
    ]
    columns = figures("change", "+/-", "base ms", "new ms") + words("verdict")
    columns += names("Layer") + words("Note") + names("In the base")
    return Table(columns, rows).without_empty_columns()


def _signed(ms: float) -> str:
    return ("+" if ms > 0 else "") + figure(round(ms, 7) + 0.0)


def _figures(row: LayerChange) -> list[str]:
    half = figure((row.interval_ms[1] - row.interval_ms[0]) / 2) if row.interval_ms else ""
    return [_signed(row.change_ms), half]


def _row(row: LayerChange, label: str | Line) -> list[str | Line]:
    share = "" if row.share is None else f"{round(row.share, 2) + 0.0:.0%}"
    return [*_figures(row), share, label, _note(row)]


def _name(row: LayerChange) -> str:
    """The ONNX nodes are what the user wrote; TensorRT's names are often its own invention."""
    return ", ".join(row.onnx_nodes or row.new_layers or row.base_layers)


def _note(row: LayerChange) -> str:
    notes: list[str] = [row.status] if row.status in ("added", "removed") else []
    if isinstance(row, LayerFinding) and row.kind == "module":
        notes.append(plural(row.count, "layer"))
    if row.status == "fused-differently":
        notes.append(f"fused {len(row.base_layers)} to {len(row.new_layers)}")
    elif "fusion" in row.changed:
        notes.append("fusion")
    precisions = row.base_precision, row.new_precision
    if all(precisions) and len(set(precisions)) > 1 and row.status not in ("added", "removed"):
        notes.append(f"{row.base_precision} to {row.new_precision}")
    return ", ".join([*notes, *(what for what in row.changed if what in ("shape", "kernel"))])
