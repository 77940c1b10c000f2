"""The tables of one run's layers: where its time goes."""

from collections.abc import Iterator, Sequence

from trtbench.layers.groups import Folding, Group, by_kind
from trtbench.layers.kinds import OPAQUE, plain_kind
from trtbench.report.page import GAP, Line, Part, Table, figures, names, words
from trtbench.spec import metrics
from trtbench.spec.result import Layer, Run
from trtbench.units import format_ms, plural

from .cells import figure
from .work import advice_parts, share_of_roof, work_cells, work_parts

_TOP = 12  # rows of layers, without --details
_TOP_GROUPS = 6  # rows of modules or kinds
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
            plain_kind(layer) or layer.type or "",
            layer.precision or "",
            work_cells(layer)[0],
            _name(layer, layer.name),
            ", ".join(layer.onnx_nodes),
        ]
        for layer in shown
    ]
    columns = words("Kind", "Precision") + figures("FLOPs") + names("Layer", "ONNX nodes")
    yield Table(columns, rows).without_empty_columns()
    if len(shown) < len(layers):
        yield Line(f"and {len(layers) - len(shown):,} more, which --details shows", "faint")


def _timed(run: Run) -> list[Layer]:
    """The layers that have times, slowest first."""
    timed = (layer for layer in run.layers if layer.ms is not None and run.layer_profile)
    return sorted(timed, key=lambda layer: -(layer.ms or 0))


def layers_heading(run: Run) -> Line:
    if run.layer_profile and _timed(run):
        return Line(f"Layers of {run.name}, {_METHODS[run.layer_profile.method]}", "heading")
    return Line(f"{plural(len(run.layers), 'layer')} of {run.name}, not timed", "heading")


def layer_parts(run: Run, details: bool) -> Iterator[Part]:
    """All that is said of a run's layers. The modules lead, and advice comes last."""
    if not run.layers:
        return
    yield from (GAP, layers_heading(run))
    timed = _timed(run)
    if not timed:
        yield from (*described_layers(run.layers, details), *work_parts(run))
        return
    folding = Folding(run.layers)
    modules = folding.modules()
    module_ms = [module.ms for module in modules]
    # In a model with no nesting, modules would only repeat the layers.
    is_nested = 2 * sum(module_ms[:_TOP_GROUPS]) > sum(module_ms)
    table = _group_table(run, "Module", modules, details)
    if table and (details or is_nested):
        yield from (table, GAP)
    if details:
        yield _layer_table(run, [Group(layer.name, [layer]) for layer in timed], details)
        yield from _work_table(timed)
    else:
        yield _layer_table(run, folding.rows(), details)
    yield from _sums(run, details)


def _work_table(layers: Sequence[Layer]) -> Iterator[Part]:
    rows = [[*work_cells(layer), layer.name, ", ".join(layer.onnx_nodes)] for layer in layers]
    if any(flops or size or nodes for flops, size, _, nodes in rows):
        columns = figures("FLOPs", "bytes") + names("Layer", "ONNX nodes")
        yield from (GAP, Table(columns, rows).without_empty_columns())


def total_parts(run: Run, details: bool) -> Iterator[Part]:
    """All that goes with a table of the layers."""
    if _timed(run):
        if table := _group_table(run, "Module", Folding(run.layers).modules(), details):
            yield table
        yield from _sums(run, details)
    else:
        yield from work_parts(run)


def _group_table(run: Run, title: str, groups: Sequence[Group], details: bool) -> Table | None:
    """The time of each module or kind, if there are several."""
    if len(groups) < 2:
        return None
    if len(groups) > _TOP_GROUPS + 1 and not details:
        rest: list[Layer] = []
        for group in groups[_TOP_GROUPS:]:
            rest += group.layers
        groups = [*groups[:_TOP_GROUPS], Group(f"({len(groups) - _TOP_GROUPS:,} more)", rest)]
    whole = whole_ms(run)
    rows = [[figure(group.ms), _percent(group.ms, whole), str(len(group.layers)), group.label] for group in groups]
    return Table(figures("ms", "share", "layers") + names(title), rows)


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
    if table := _group_table(run, "Kind", kinds, details):
        yield from (GAP, table)
    yield from (*work_parts(run), *advice_parts(run))


def time_outside_layers(run: Run) -> dict[str, float]:
    """The time that belongs to no layer.

    Tracing widens the gaps between kernels, so idle is only what the GPU time has room for.
    """
    profile = run.layer_profile
    gpu_ms = run.median("gpu_ms")
    rows = {}
    if profile and profile.unattributed_ms is not None:
        rows["(not attributed)"] = profile.unattributed_ms
    if profile and profile.idle_ms is not None and gpu_ms:
        busy = sum(layer.ms or 0 for layer in run.layers) + sum(rows.values())
        rows["(idle between kernels)"] = min(profile.idle_ms, max(gpu_ms - busy, 0.0))
    return rows


def whole_ms(run: Run) -> float:
    """What shares are of: the GPU time, unless the rows come to more or are not of kernels."""
    rows_ms = sum(layer.ms or 0 for layer in run.layers) + sum(time_outside_layers(run).values())
    traced = run.layer_profile and run.layer_profile.method == "cupti"
    return max(rows_ms, run.median("gpu_ms") or 0) if traced else rows_ms


def _layer_table(run: Run, groups: Sequence[Group], details: bool) -> Table:
    groups = [group for group in groups if group.layers[0].ms is not None]
    shown = groups if details or len(groups) <= _TOP + 1 else groups[:_TOP]
    whole = whole_ms(run)
    rows: list[list[str | Line]] = []
    for group in shown:
        first = group.layers[0]
        rows.append([
            figure(group.ms),
            _percent(group.ms, whole),
            plain_kind(first) or first.type or "",
            first.precision or "",
            *_bound_cells(group),
            _name(first, group.label),
        ])  # fmt: skip
    hidden_ms = []
    for group in groups[len(shown) :]:
        hidden_ms += [layer.ms or 0 for layer in group.layers]
    others = time_outside_layers(run)
    if hidden_ms:
        others = {f"({len(hidden_ms):,} more: --details)": sum(hidden_ms), **others}
    for name, ms in others.items():
        rows.append([figure(ms), _percent(ms, whole), "", "", "", "", Line(name, "faint")])
    columns = figures("ms", "share") + words("kind", "dtype", "bound") + figures("roof")
    return Table(columns + names("Layer"), rows).without_empty_columns()


def _bound_cells(group: Group) -> tuple[str, str]:
    """What bounds these layers, and how near they come to their roof."""
    bounds = {layer.bound for layer in group.layers}
    if None in bounds:
        return "", ""
    bound = "mixed" if len(bounds) > 1 else group.layers[0].bound or ""
    return bound, share_of_roof(sum(layer.roof_ms or 0 for layer in group.layers), group.ms)


def _has_tf32(run: Run) -> bool:
    """Whether its GPU has TF32, which came with compute capability 8.0."""
    major = (run.environment.compute_capability or "").partition(".")[0]
    return major.isdecimal() and int(major) >= 8


def _sum_text(run: Run) -> str:
    """The layers' total beside the time of the whole."""
    total = sum(layer.ms or 0 for layer in run.layers)
    text = f"The layers sum to {format_ms(total)}"
    metric = run.layers_metric or ""
    whole = run.median(metric)
    if not whole:
        return f"{text}."
    text += f", {total / whole:.0%} of the {format_ms(whole)} {metrics.metric(metric).noun}"
    text += " time." if metric in ("pipelined_gpu_ms", "inter_token_ms") else "."
    if run.layer_profile and run.layer_profile.method == "profiler" and total > 1.1 * whole:
        text += " This profiler adds time to every layer and stops them overlapping."
    if any(layer.precision == "fp32" for layer in run.layers) and _has_tf32(run):
        text += " fp32 is the tensors' type: products and convolutions may compute in TF32."
    return text
