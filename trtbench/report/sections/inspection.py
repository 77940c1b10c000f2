"""What `inspect` prints."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtbench.report.page import GAP, Line, Part, Table, figures, warning_lines, words
from trtbench.report.sections.layers import described_layers
from trtbench.spec import backends
from trtbench.spec.description import Contents, Inspection, Tensor
from trtbench.spec.shapes import folded, matches
from trtbench.units import format_bytes, format_count, format_flops, format_shape, plural

_LONGEST_VALUE = 200


def inspection_parts(found: Inspection, details: bool) -> Iterator[Part]:
    yield Line(found.path, "heading")
    if (found.build_command or found.run_command) and found.contents:
        yield from _onnx(found, found.contents, details)
        return
    builder = f"{backends.title(found.runtime or '')} {found.tensorrt_version or ''}".strip()
    yield Line(builder or "unknown", label="Built with")
    yield Line(f"{format_bytes(found.size_bytes)} ({found.size_bytes:,} bytes)", label="Plan size")
    if found.wrapper:
        yield Line(f"{found.wrapper}, from which the plan was unwrapped", label="Wrapper")
    if found.metadata:
        rows = []
        for key, value in found.metadata.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            cut = not details and len(text) > _LONGEST_VALUE
            rows.append([key, text[:_LONGEST_VALUE] + "..." if cut else text])
        yield from (GAP, Table(words("Metadata", ""), rows))
    if found.contents:
        yield from _contents(found.contents, details)
    if found.dimensions:
        yield Line(", ".join(found.dimensions), label="Dimensions")
    yield from warning_lines(found.warnings)


def _onnx(found: Inspection, contents: Contents, details: bool) -> Iterator[Part]:
    yield Line(f"ONNX, {format_bytes(found.size_bytes)} with its weights", label="Model")
    if contents.parameters is not None:
        yield Line(format_count(contents.parameters), label="Parameters")
    flops = "Not known" if contents.flops is None else format_flops(contents.flops)
    yield Line(f"{flops}. {found.flops_note}" if found.flops_note else flops, label="Work")
    rows = [[x.name, x.mode, x.dtype, _shape(x)] for x in _folded(contents.tensors, details)]
    yield from (GAP, Table(words("Tensor", "mode", "type", "shape"), rows), GAP)
    if found.dimensions:
        yield Line(", ".join(found.dimensions), label="Dimensions")
    if found.run_command:
        yield from (Line(warning.message) for warning in found.warnings)
        yield Line("To run it with ONNX Runtime:")
        yield Line(found.run_command, "command")
        return
    if any(-1 in tensor.shape for tensor in contents.tensors if tensor.mode == "input"):
        yield Line("To build it, with examples for the sizes that its weights leave open:")
    else:
        yield Line("To build it:")
    yield Line(found.build_command or "", "command")
    yield from warning_lines(found.warnings)


def _folded(tensors: Sequence[Tensor], details: bool) -> list[Tensor]:
    """Like tensors as one, with their number."""
    bare = {tensor.name: replace(tensor, name="", aliases=None) for tensor in tensors}
    if details or len(bare) < len(tensors):
        return list(tensors)
    by_name = {tensor.name: tensor for tensor in tensors}
    return [
        by_name.get(name) or replace(own, name=f"{name} ({len(matches(name, bare))})")
        for name, own in folded(bare).items()
    ]


def _shape(tensor: Tensor) -> str:
    sizes = itertools.zip_longest(tensor.shape, tensor.dims)
    named = "[" + ", ".join(name or str(size) for size, name in sizes) + "]"
    return named if tensor.dims else format_shape(tensor.shape)


def _contents(contents: Contents, details: bool) -> Iterator[Part]:
    if (weights := contents.weights_bytes) is not None:
        streamable = contents.streamable_weights_bytes
        also = f", of which {format_bytes(streamable)} can be streamed" if streamable else ""
        yield Line(format_bytes(weights) + also, label="Weights")
    if contents.flops:
        yield Line(format_flops(contents.flops), label="Work")
    if contents.aux_streams:
        yield Line(plural(contents.aux_streams, "auxiliary stream"), label="Streams")
    rows = []
    for tensor in (tensors := _folded(contents.tensors, details)):
        notes = (
            "" if "linear" in (tensor.format or "linear").lower() else tensor.format,
            tensor.is_shape_tensor and "shape tensor",
            tensor.on_host and "on the host",
            tensor.aliases and f"shares memory with {tensor.aliases}",
        )
        layout = ", ".join(note for note in notes if note) or "linear"
        rows.append([tensor.name, tensor.mode, tensor.dtype, _shape(tensor), layout])
    yield from (GAP, Table(words("Tensor", "mode", "type", "shape", "format"), rows))
    dynamic = [t for t in tensors if t.profiles and (t.is_shape_tensor or -1 in t.shape)]
    rows = []
    for index, size in enumerate(contents.activations_bytes_by_profile):
        ranges = [
            [t.name, *map(format_shape, vars(t.profiles[index]).values())] for t in dynamic
        ] or [[""] * 4]
        rows += [[str(index), format_bytes(size), *ranges[0]], *(["", "", *r] for r in ranges[1:])]
    columns = words("Profile") + figures("activations") + words("input", "min", "opt", "max")
    yield from (GAP, Table(columns, rows).without_empty_columns())
    if contents.layers:
        precisions = Counter(layer.precision for layer in contents.layers if layer.precision)
        counts = "".join(f", {count} in {name}" for name, count in precisions.most_common())
        yield from (GAP, Line(plural(len(contents.layers), "layer") + counts, "heading"))
        yield from described_layers(contents.layers, details)
