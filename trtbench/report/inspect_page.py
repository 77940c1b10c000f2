"""What `inspect` prints."""

import json
from collections import Counter
from collections.abc import Iterator

from trtbench.report.layer_page import described_layers
from trtbench.report.page import GAP, Line, Part, Table, figures, warning_lines, words
from trtbench.spec import backends
from trtbench.spec.description import Contents, Inspection
from trtbench.units import format_bytes, format_shape, plural

_LONGEST_VALUE = 200


def inspection_parts(found: Inspection, details: bool) -> Iterator[Part]:
    yield Line(found.path, "heading")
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
    yield from warning_lines(found.warnings)


def _contents(contents: Contents, details: bool) -> Iterator[Part]:
    if (weights := contents.weights_bytes) is not None:
        streamable = contents.streamable_weights_bytes
        also = f", of which {format_bytes(streamable)} can be streamed" if streamable else ""
        yield Line(format_bytes(weights) + also, label="Weights")
    if contents.aux_streams:
        yield Line(plural(contents.aux_streams, "auxiliary stream"), label="Streams")
    rows = []
    for tensor in contents.tensors:
        notes = (
            "" if "linear" in (tensor.format or "linear").lower() else tensor.format,
            tensor.is_shape_tensor and "shape tensor",
            tensor.on_host and "on the host",
            tensor.aliases and f"shares memory with {tensor.aliases}",
        )
        layout = ", ".join(note for note in notes if note) or "linear"
        rows.append([tensor.name, tensor.mode, tensor.dtype, format_shape(tensor.shape), layout])
    yield from (GAP, Table(words("Tensor", "mode", "type", "shape", "format"), rows))
    dynamic = [t for t in contents.tensors if t.profiles and (t.is_shape_tensor or -1 in t.shape)]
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
