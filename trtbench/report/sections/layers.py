"""The tables of one run's layers: where its time goes."""

from collections.abc import Iterator, Sequence

from trtbench.layers.groups import Folding, Group, by_kind
from trtbench.layers.kinds import OPAQUE, plain_kind
from trtbench.report.page import GAP, Line, Part, Table, figures, names, words
from trtbench.report.sections.cells import figure
from trtbench.report.sections.work import advice_parts, share_of_roof, work_cells, work_parts
from trtbench.spec import metrics
from trtbench.spec.result import Layer, Run
from trtbench.units import format_ms, plural

_TOP, _TOP_GROUPS = 12, 6
_FOREIGN_NODE = (
    "An opaque layer, or ForeignNode, is a part of the model that TensorRT's compiler took whole "
    "and runs as many kernels. Its name gives only its first and last nodes. An engine that is "
    "built with detailed layer names, by TensorRT 10 or later, shows the layers within."
)
_METHODS = {
    "cupti": "from CUPTI's kernel times",
    "profiler": "from TensorRT's profiler",
    "onnxruntime": "from ONNX Runtime's profiler",
}


def _percent(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else ""


def _name(layer: Layer, name: str) -> str | Line:
    return Line(f"(reformat) {name}", "warning") if layer.reformat else name


def described_layers(layers: Sequence[Layer], details: bool) -> Iterator[Part]:
    """Layers without times."""
    shown = layers if details else layers[:_TOP]
    rows = [
        [
            plain_kind(x) or x.type or "",
            x.precision or "",
            work_cells(x)[0],
            _name(x, x.name),
            ", ".join(x.onnx_nodes),
        ]
        for x in shown
    ]
    columns = words("Kind", "Precision") + figures("FLOPs") + names("Layer", "ONNX nodes")
    yield Table(columns, rows).without_empty_columns()
    if len(shown) < len(layers):
        yield Line(f"and {len(layers) - len(shown):,} more, which --details shows", "faint")


def _timed(run: Run) -> list[Layer]:
    timed = (layer for layer in run.layers if layer.ms is not None and run.layer_profile)
    return sorted(timed, key=lambda layer: -(layer.ms or 0))


def layers_heading(run: Run) -> Line:
    if run.layer_profile and _timed(run):
        return Line(f"Layers of {run.name}, {_METHODS[run.layer_profile.method]}", "heading")
    return Line(f"{plural(len(run.layers), 'layer')} of {run.name}, not timed", "heading")


def layer_parts(run: Run, details: bool) -> Iterator[Part]:
    """The modules lead, and advice comes last."""
    if not run.layers:
        return
    yield from (GAP, layers_heading(run))
    if not _timed(run):
        yield from (*described_layers(run.layers, details), *work_parts(run))
        return
    folding = Folding(run.layers)
    modules = folding.modules()
    # In a model with no nesting they would only repeat the layers.
    if details or 2 * sum(x.ms for x in modules[:_TOP_GROUPS]) > sum(x.ms for x in modules):
        for table in _group_table(run, "Module", modules, details):
            yield table
            yield GAP
    each = [Group(layer.name, [layer]) for layer in _timed(run)]
    yield _layer_table(run, each if details else folding.rows(), details)
    rows = [[*work_cells(x), x.name, ", ".join(x.onnx_nodes)] for x in _timed(run)]
    if details and any(row[0] or row[1] or row[3] for row in rows):
        columns = figures("FLOPs", "bytes") + names("Layer", "ONNX nodes")
        yield GAP
        yield Table(columns, rows).without_empty_columns()
    yield from _sums(run, details)


def total_parts(run: Run, details: bool) -> Iterator[Part]:
    """All that goes with a table of the layers."""
    if _timed(run):
        yield from _group_table(run, "Module", Folding(run.layers).modules(), details)
        yield from _sums(run, details)
    else:
        yield from work_parts(run)


def _group_table(run: Run, title: str, groups: Sequence[Group], details: bool) -> Iterator[Table]:
    if groups[_TOP_GROUPS + 1 :] and not details:
        rest = [layer for group in groups[_TOP_GROUPS:] for layer in group.layers]
        groups = [*groups[:_TOP_GROUPS], Group(f"({len(groups) - _TOP_GROUPS:,} more)", rest)]
    whole = whole_ms(run)
    rows = [[figure(x.ms), _percent(x.ms, whole), str(len(x.layers)), x.label] for x in groups]
    if len(rows) > 1:
        yield Table(figures("ms", "share", "layers") + names(title), rows)


def _sums(run: Run, details: bool) -> Iterator[Part]:
    layers = _timed(run)
    yield Line(_sum_text(run), "faint")
    total = sum(layer.ms or 0 for layer in layers)
    if reformats := [layer.ms or 0 for layer in layers if layer.reformat]:
        yield Line(
            f"{plural(len(reformats), 'reformat layer')}: {_percent(sum(reformats), total)} of the "
            "layers' time goes into changing types and layouts.",
            "faint",
        )
    kinds = [group for group in by_kind(layers) if group.ms]
    if any(group.name == OPAQUE for group in kinds):
        yield Line(_FOREIGN_NODE, "faint")
    for table in _group_table(run, "Kind", kinds, details):
        yield from (GAP, table)
    yield from (*work_parts(run), *advice_parts(run))


def time_outside_layers(run: Run) -> dict[str, float]:
    """The time that belongs to no layer.

    Tracing widens the gaps between kernels, so idle is only what the GPU time has room for.
    """
    profile, rows = run.layer_profile, {}
    if profile and profile.unattributed_ms is not None:
        rows["(not attributed)"] = profile.unattributed_ms
    if profile and profile.idle_ms is not None and (real := run.median("gpu_ms")):
        busy = sum(layer.ms or 0 for layer in run.layers) + sum(rows.values())
        rows["(idle between kernels)"] = min(profile.idle_ms, max(real - busy, 0.0))
    return rows


def whole_ms(run: Run) -> float:
    """What shares are of: the GPU time, unless the rows come to more or are not of kernels."""
    rows = sum(layer.ms or 0 for layer in run.layers) + sum(time_outside_layers(run).values())
    traced = run.layer_profile and run.layer_profile.method == "cupti"
    return max(rows, run.median("gpu_ms") or 0) if traced else rows


def _layer_table(run: Run, groups: Sequence[Group], details: bool) -> Table:
    groups = [group for group in groups if group.layers[0].ms is not None]
    shown, whole = groups if details or len(groups) <= _TOP + 1 else groups[:_TOP], whole_ms(run)
    rows: list[list[str | Line]] = []
    for group in shown:
        first, roof_ms = group.layers[0], sum(layer.roof_ms or 0 for layer in group.layers)
        bounds = {layer.bound for layer in group.layers}
        rows.append([
            figure(group.ms),
            _percent(group.ms, whole),
            plain_kind(first) or first.type or "",
            first.precision or "",
            "" if None in bounds else "mixed" if len(bounds) > 1 else first.bound or "",
            "" if None in bounds else share_of_roof(roof_ms, group.ms),
            _name(first, group.label),
        ])  # fmt: skip
    others = time_outside_layers(run)
    if rest := [layer.ms or 0 for group in groups[len(shown) :] for layer in group.layers]:
        others = {f"({len(rest):,} more: --details)": sum(rest), **others}
    for name, ms in others.items():
        rows.append([figure(ms), _percent(ms, whole), *[""] * 4, Line(name, "faint")])
    columns = figures("ms", "share") + words("kind", "dtype", "bound") + figures("roof")
    return Table(columns + names("Layer"), rows).without_empty_columns()


def _has_tf32(run: Run) -> bool:
    """It came with compute capability 8.0."""
    major = (run.environment.compute_capability or "").partition(".")[0]
    return major.isdecimal() and int(major) >= 8


def _sum_text(run: Run) -> str:
    """The layers' total beside the time of the whole."""
    total = sum(layer.ms or 0 for layer in run.layers)
    text = f"The layers sum to {format_ms(total)}"
    if not (metric := run.layers_metric) or not (whole := run.median(metric)):
        return f"{text}."
    text += f", {total / whole:.0%} of the {format_ms(whole)} {metrics.metric(metric).noun}"
    text += " time." if metric in ("pipelined_gpu_ms", "inter_token_ms") else "."
    if run.layer_profile and run.layer_profile.method == "profiler" and total > 1.1 * whole:
        text += " This profiler adds time to every layer and stops them overlapping."
    if any(layer.precision == "fp32" for layer in run.layers) and _has_tf32(run):
        text += " fp32 is the tensors' type: products and convolutions may compute in TF32."
    return text
