"""`inspect` of an ONNX model: its tensors, its FLOPs, and a command for it."""

import re
import shlex
from pathlib import Path

from trtbench.errors import MachineError
from trtbench.files.onnx_skeleton import skeleton
from trtbench.files.onnx_tensors import onnx_tensors
from trtbench.files.onnx_work import onnx_work
from trtbench.files.weights import weight_files
from trtbench.spec.decoder import Decoder, looks_like_decoder, usual_ranges
from trtbench.spec.description import Contents, Inspection, Tensor
from trtbench.spec.dimensions import expanded, names_in
from trtbench.spec.example_sizes import example_sizes
from trtbench.spec.model_work import ModelWork
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape, by_name
from trtbench.spec.sizing import (
    PartialShapes,
    check_agreement,
    check_batch,
    check_names,
    complete,
    dimension_names,
    is_batched,
    sizes_in,
    unsettled,
)
from trtbench.units import format_shapes, listed


def inspect_onnx(path: Path, settings: RunSettings) -> Inspection:
    tensors = onnx_tensors(path)
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    words = ["trtbench", "build", str(path), *_build_flags(tensors, inputs)]
    shapes, note = _counted_at(inputs, settings)
    flops = parameters = None
    try:
        work = onnx_work(path, shapes or {})
    except MachineError as error:
        note = f"{error.message.removesuffix('.')}: {error.remedy}"
    else:
        flops, parameters = None if shapes is None else work.flops, work.parameters
        note = _why_unknown(work) if shapes is not None and flops is None else note
    run_command = None
    if b"\x22\x13GroupQueryAttention" in skeleton(path):  # a node's op_type, with its length
        provider = "cuda" if any(x.dtype in ("fp16", "bf16") for x in inputs) else "cpu"
        tokens = ["--prompt-tokens", "128", "--new-tokens", "128"] * looks_like_decoder(tensors)
        run_command = shlex.join(["trtbench", "run", str(path), "--provider", provider, *tokens])
    return Inspection(
        path=str(path),
        runtime="onnx",
        tensorrt_version=None,
        size_bytes=sum(each.stat().st_size for each in (path, *weight_files(path))),
        wrapper=None,
        metadata={},
        contents=Contents(tensors=tensors, flops=flops, parameters=parameters),
        warnings=[],
        dimensions=dimension_names(inputs),
        build_command=None if run_command else shlex.join(words),
        run_command=run_command,
        flops_shapes=None if flops is None else shapes,
        flops_note=note,
    )


def _counted_at(
    inputs: list[Tensor], settings: RunSettings
) -> tuple[dict[str, Shape] | None, str | None]:
    """The shapes if the flags settle all but the batch, and what there is to say of them."""
    check_names(inputs, settings)
    check_batch(inputs, settings)
    given, sizes = by_name(settings.sized_shapes(), [x.name for x in inputs]), settings.sizes()
    own: dict[str, tuple[int | None, ...]] = dict(given)
    # A first dimension with another name, such as `tokens`, is a batch only if --batch says so.
    batched = [x for x in filter(is_batched, inputs) if settings.batch or _leads_batch(x)]
    open_axes = unsettled(inputs, given, sizes)
    left = [x for x in batched if settings.batch or 0 in open_axes[x.name]]
    told = complete(inputs, given, sizes, None)
    stated = [told[x.name][0] for x in batched if x not in left and told[x.name]]
    batch = settings.batch or next(iter(stated), 1)
    own |= {x.name: (batch, *given.get(x.name, [None] * len(x.shape))[1:]) for x in left}
    open_axes, names = unsettled(inputs, own, sizes), dimension_names(inputs)
    texts = {(x.name, x.dims[i] if x.dims else ""): x for x in inputs for i in open_axes[x.name]}
    if texts:
        wanted = names_in(expanded(text, names) for _, text in texts)
        known = sizes_in(inputs, own, sizes)
        flags = [f"--dim {shlex.quote(f'{name}=N')}" for name in wanted if name not in known]
        unnamed = {name: x.shape for (name, text), x in texts.items() if not text}
        flags += [f"--shapes {format_shapes(unnamed).replace('-1', 'N')}"] * bool(unnamed)
        return None, f"To count it, add {' '.join(flags)}"
    shapes = complete(inputs, own, sizes, None)
    check_agreement(inputs, shapes, sizes)
    assumed = left and not settings.batch and not stated
    return shapes, "Counted at batch 1; --batch sets another." if assumed else None


def _leads_batch(tensor: Tensor) -> bool:
    return not (tensor.dims and re.search("seq|token|len|time|frame", tensor.dims[0].lower()))


def _why_unknown(work: ModelWork) -> str:
    node = next(node for node in work.nodes if node.flops is None)
    if node.operation in ("If", "Loop", "Scan"):
        cause = "what it runs depends on the data, or cannot be counted"
    elif any(-1 in x.shape for x in node.inputs):
        cause = "its inputs' shapes depend on the data, or do not follow from those given"
    else:
        cause = "the operator is not known, or its inputs do not fit it"
    return f"At the {node.operation} node{f' {listed([node.name])}' * bool(node.name)}, {cause}."


def _build_flags(tensors: list[Tensor], inputs: list[Tensor]) -> list[str]:
    """The model does not tell its sizes, so these are examples that go by the names."""
    settled: PartialShapes = {}
    flags: list[object] = []
    if looks_like_decoder(tensors):
        own, decoder = usual_ranges(tensors), Decoder(tensors, RunSettings(new_tokens=1))
        flags = ["--batch", own.batch, "--prompt-tokens", own.prompt, "--new-tokens", own.new]
        settled = decoder.shapes(own, 0, own.context)
    shapes, examples = example_sizes(inputs, settled, {})
    flags += ["--shapes", shapes] if shapes else []
    flags += [word for name, size in examples.items() for word in ("--dim", f"{name}={size}")]
    return list(map(str, flags))
