"""The tables of what changed between two runs' layers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtbench.compare.pairing import by_case
from trtbench.report.page import GAP, VERDICT_TONES, Line, Part, Table, figures, names, words
from trtbench.spec.result import LayerChange, LayerFinding, Result
from trtbench.units import plural

from .cells import figure, share_cell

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


def finding_parts(changes: Sequence[LayerChange], findings: Sequence[LayerFinding]) -> Iterator[Part]:
    """Where one case's time changed."""
    if not findings:  # release 0.1.0 stored none
        findings = [LayerFinding(**vars(replace(row, share=None)), kind="layer", label=_name(row)) for row in changes]
    name = changes[0].name
    is_judged = any(row.verdict for row in changes)
    yield GAP
    if not any(row.label for row in findings):
        verb = "moved enough to stand out" if is_judged else "changed"
        yield Line(f"No layer {verb}, of the {len(changes):,} in {name}.")
        return
    total = sum(row.change_ms for row in findings)
    yield Line(f"Layers of {name}: {_signed(total)} ms in all", "heading")
    yield _finding_table(findings)
    if renamed := sum("name" in row.changed for row in changes):
        count = plural(renamed, "layer has", "layers have")
        yield Line(f"{count} other names in the base, which --details gives.", "faint")
    if not is_judged:
        yield Line(_NO_INTERVAL, "faint")


def _finding_table(findings: Sequence[LayerFinding]) -> Table:
    """The largest that stand out, then the smaller as one row, then the rest of the change."""
    moved = [row for row in findings if row.label]
    largest = set(map(id, sorted(moved, key=lambda row: -abs(row.change_ms))[:_TOP]))
    rows = [_row(row, row.label or "") for row in moved if id(row) in largest]
    if smaller := [row for row in moved if id(row) not in largest]:
        shares = [row.share for row in smaller if row.share is not None]
        together = LayerChange(
            name=smaller[0].name,
            change_ms=sum(row.change_ms for row in smaller),
            share=sum(shares) if shares else None,
            status="matched",
        )
        rows.append(_row(together, Line(f"({len(smaller):,} smaller: --details)", "faint")))
    for row in findings:
        if not row.label:
            label = plural(row.count, "other layer") if row.kind == "rest" else "in no layer"
            rows.append([*_figures(row), share_cell(row.share), Line(f"({label})", "faint"), ""])
    columns = figures("ms", "+/-", "share") + names("Layer") + words("Note")
    return Table(columns, rows).without_empty_columns()


def every_change(changes: Sequence[LayerChange]) -> Table:
    rows: list[list[str | Line]] = []
    for row in changes:
        times = [*_figures(row), figure(row.base_ms), figure(row.new_ms)]
        verdict = Line(row.verdict, VERDICT_TONES[row.verdict]) if row.verdict else ""
        base_names = ", ".join(row.base_layers) if "name" in row.changed else ""
        rows.append([*times, verdict, _name(row), _note(row), base_names])
    columns = figures("change", "+/-", "base ms", "new ms") + words("verdict")
    columns += names("Layer") + words("Note") + names("In the base")
    return Table(columns, rows).without_empty_columns()


def _signed(ms: float) -> str:
    return ("+" if ms > 0 else "") + figure(round(ms, 7) + 0.0)


def _figures(row: LayerChange) -> list[str]:
    """The change, and half the width of its interval."""
    half = figure((row.interval_ms[1] - row.interval_ms[0]) / 2) if row.interval_ms else ""
    return [_signed(row.change_ms), half]


def _row(row: LayerChange, label: str | Line) -> list[str | Line]:
    return [*_figures(row), share_cell(row.share), label, _note(row)]


def _name(row: LayerChange) -> str:
    """Its ONNX nodes, which the user wrote, or else TensorRT's names, often its own invention."""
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
    return ", ".join([*notes, *(aspect for aspect in row.changed if aspect in ("shape", "kernel"))])
