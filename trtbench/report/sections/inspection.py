"""What `inspect` prints."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtbench.report.page import GAP, Line, Part, Table, figures, warning_lines, words
from trtbench.spec import backends
from trtbench.spec.description import Contents, Inspection, Tensor
from trtbench.spec.shapes import folded, matches
from trtbench.units import format_bytes, format_count, format_flops, format_shape, plural

from .layers import described_layers

_LONGEST_VALUE = 200


def inspection_parts(inspection: Inspection, details: bool) -> Iterator[Part]:
    yield Line(inspection.path, "heading")
    if (inspection.build_command or inspection.run_command) and inspection.contents:
        yield from _onnx(inspection, inspection.contents, details)
        return
    builder = f"{backends.title(inspection.runtime or '')} {inspection.tensorrt_version or ''}".strip()
    yield Line(builder or "unknown", label="Built with")
    yield Line(f"{format_bytes(inspection.size_bytes)} ({inspection.size_bytes:,} bytes)", label="Plan size")
    if inspection.wrapper:
        yield Line(f"{inspection.wrapper}, from which the plan was unwrapped", label="Wrapper")
    if inspection.metadata:
        rows = []
        for key, value in inspection.metadata.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if not details and len(text) > _LONGEST_VALUE:
                text = text[:_LONGEST_VALUE] + "..."
            rows.append([key, text])
        yield from (GAP, Table(words("Metadata", ""), rows))
    if inspection.contents:
        yield from _contents(inspection.contents, details)
    if inspection.dimensions:
        yield Line(", ".join(inspection.dimensions), label="Dimensions")
    yield from warning_lines(inspection.warnings)


def _onnx(inspection: Inspection, contents: Contents, details: bool) -> Iterator[Part]:
    yield Line(f"ONNX, {format_bytes(inspection.size_bytes)} with its weights", label="Model")
    if contents.parameters is not None:
        yield Line(format_count(contents.parameters), label="Parameters")
    flops = "Not known" if contents.flops is None else format_flops(contents.flops)
    yield Line(f"{flops}. {inspection.flops_note}" if inspection.flops_note else flops, label="Work")
    rows = list(map(_tensor_cells, _folded(contents.tensors, details)))
    yield from (GAP, Table(words("Tensor", "mode", "type", "shape"), rows), GAP)
    if inspection.dimensions:
        yield Line(", ".join(inspection.dimensions), label="Dimensions")
    if inspection.run_command:
        yield from (Line(warning.message) for warning in inspection.warnings)
        yield Line("To run it with ONNX Runtime:")
        yield Line(inspection.run_command, "command")
        return
    if any(-1 in tensor.shape for tensor in contents.tensors if tensor.mode == "input"):
        yield Line("To build it, with examples for the sizes that its weights leave open:")
    else:
        yield Line("To build it:")
    yield Line(inspection.build_command or "", "command")
    yield from warning_lines(inspection.warnings)


def _folded(tensors: Sequence[Tensor], details: bool) -> list[Tensor]:
    nameless = {tensor.name: replace(tensor, name="", aliases=None) for tensor in tensors}
    if details or len(nameless) < len(tensors):
        return list(tensors)
    by_name = {tensor.name: tensor for tensor in tensors}
    shown = []
    for pattern, tensor in folded(nameless).items():
        if pattern in by_name:
            shown.append(by_name[pattern])
        else:
            shown.append(replace(tensor, name=f"{pattern} ({len(matches(pattern, nameless))})"))
    return shown


def _tensor_cells(tensor: Tensor) -> list[str]:
    shape = format_shape(tensor.shape)
    if tensor.dims:
        sizes = itertools.zip_longest(tensor.shape, tensor.dims)
        shape = "[" + ", ".join(name or str(size) for size, name in sizes) + "]"
    return [tensor.name, tensor.mode, tensor.dtype, shape]


def _layout(tensor: Tensor) -> str:
    notes = []
    if tensor.format and "linear" not in tensor.format.lower():
        notes.append(tensor.format)
    if tensor.is_shape_tensor:
        notes.append("shape tensor")
    if tensor.on_host:
        notes.append("on the host")
    if tensor.aliases:
        notes.append(f"shares memory with {tensor.aliases}")
    return ", ".join(notes) or "linear"


def _contents(contents: Contents, details: bool) -> Iterator[Part]:
    if contents.weights_bytes is not None:
        text = format_bytes(contents.weights_bytes)
        if streamable := contents.streamable_weights_bytes:
            text += f", of which {format_bytes(streamable)} can be streamed"
        yield Line(text, label="Weights")
    if contents.flops:
        yield Line(format_flops(contents.flops), label="Work")
    if contents.aux_streams:
        yield Line(plural(contents.aux_streams, "auxiliary stream"), label="Streams")
    tensors = _folded(contents.tensors, details)
    rows = [[*_tensor_cells(tensor), _layout(tensor)] for tensor in tensors]
    yield from (GAP, Table(words("Tensor", "mode", "type", "shape", "format"), rows))
    yield from (GAP, _profile_table(tensors, contents.activations_bytes_by_profile))
    if contents.layers:
        precisions = Counter(layer.precision for layer in contents.layers if layer.precision)
        counts = "".join(f", {count} in {name}" for name, count in precisions.most_common())
        yield from (GAP, Line(plural(len(contents.layers), "layer") + counts, "heading"))
        yield from described_layers(contents.layers, details)


def _profile_table(tensors: list[Tensor], activations_bytes: list[int]) -> Table:
    """Each profile's memory, and a row for the range of each dynamic input."""
    dynamic = [tensor for tensor in tensors if tensor.profiles and (tensor.is_shape_tensor or -1 in tensor.shape)]
    rows = []
    for index, size in enumerate(activations_bytes):
        first_cells = [str(index), format_bytes(size)]
        if not dynamic:
            rows.append([*first_cells, "", "", "", ""])
        for tensor in dynamic:
            allowed = tensor.profiles[index]
            shapes = map(format_shape, (allowed.min, allowed.opt, allowed.max))
            rows.append([*first_cells, tensor.name, *shapes])
            first_cells = ["", ""]
    columns = words("Profile") + figures("activations") + words("input", "min", "opt", "max")
    return Table(columns, rows).without_empty_columns()
