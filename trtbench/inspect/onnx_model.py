"""`inspect` of an ONNX model: its tensors, its FLOPs, and a command for it."""

import shlex
from pathlib import Path

from trtbench.errors import MachineError
from trtbench.models.batches import check_batch, may_be_batch
from trtbench.models.decoder.shapes import Decoder, looks_like_decoder
from trtbench.models.onnx.batches import with_onnx_batch_axes
from trtbench.models.onnx.examples import examples_for, lengths_for
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.models.onnx.unbuildable import why_unbuildable
from trtbench.models.onnx.weights import weight_files
from trtbench.models.onnx.work import onnx_work
from trtbench.models.sizing import (
    PartialShapes,
    check_agreement,
    check_names,
    complete,
    dimension_names,
    sizes_in,
    unsettled,
)
from trtbench.spec.description import Contents, Inspection, Tensor
from trtbench.spec.dimensions import expanded, format_size, names_in
from trtbench.spec.model_work import ModelWork
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape, by_name, with_size
from trtbench.spec.warnings import Notice, notice
from trtbench.units import format_shapes, listed


def inspect_onnx(path: Path, settings: RunSettings) -> Inspection:
    tensors = with_onnx_batch_axes(path, onnx_tensors(path), settings)
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    shapes, note = _counted_at(inputs, settings)
    flops = parameters = None
    try:
        work = onnx_work(path, shapes or {})
    except MachineError as error:
        note = f"{error.message.removesuffix('.')}: {error.remedy}"
    else:
        flops, parameters = None if shapes is None else work.flops, work.parameters
        note = _why_unknown(work) if shapes is not None and flops is None else note
    build_command = run_command = None
    if reason := why_unbuildable(path):
        run_command, warnings = _run_command(path, tensors), [notice("not-buildable", reason)]
    else:
        build_command, warnings = _build_command(path, tensors)
    return Inspection(
        path=str(path),
        runtime="onnx",
        tensorrt_version=None,
        size_bytes=sum(each.stat().st_size for each in (path, *weight_files(path))),
        wrapper=None,
        metadata={},
        contents=Contents(tensors=tensors, flops=flops, parameters=parameters),
        warnings=warnings,
        dimensions=dimension_names(inputs),
        build_command=build_command,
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
    axes = _batch_axes(inputs)
    open_axes, told = unsettled(inputs, given, sizes), complete(inputs, given, sizes, None)
    left = [name for name, axis in axes.items() if settings.batch or axis in open_axes[name]]
    stated = [told[x][axis] for x, axis in axes.items() if x not in left and told[x][axis:]]
    batch = settings.batch or next(iter(stated), 1)
    for tensor in (tensor for tensor in inputs if tensor.name in left):
        shape = own.get(tensor.name, (None,) * len(tensor.shape))
        own[tensor.name] = with_size(shape, axes[tensor.name], batch)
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


def _batch_axes(inputs: list[Tensor]) -> dict[str, int]:
    """The dynamic axes that may be counted at 1."""
    axes = {}
    for tensor in inputs:
        for axis, size in enumerate(tensor.shape):
            if size == -1 and may_be_batch(tensor, axis):
                axes[tensor.name] = axis
    return axes


def _why_unknown(work: ModelWork) -> str:
    node = next(node for node in work.nodes if node.flops is None)
    if node.operation in ("If", "Loop", "Scan"):
        cause = "what it runs depends on the data, or cannot be counted"
    elif any(-1 in x.shape for x in node.inputs):
        cause = "its inputs' shapes depend on the data, or do not follow from those given"
    else:
        cause = "the operator is not known, or its inputs do not fit it"
    return f"At the {node.operation} node{f' {listed([node.name])}' * bool(node.name)}, {cause}."


def _run_command(path: Path, tensors: list[Tensor]) -> str:
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    provider = "cuda" if any(x.dtype in ("fp16", "bf16") for x in inputs) else "cpu"
    words = ["trtbench", "run", str(path), "--provider", provider]
    if looks_like_decoder(tensors):
        return shlex.join([*words, "--prompt-tokens", "128", "--new-tokens", "128"])
    examples = examples_for(path, inputs, {}, {})
    if shapes := examples.shapes_flag():
        words += ["--shapes", shapes]
    for name, (_, opt, _) in examples.spans.items():
        words += ["--dim", f"{name}={opt}"]
    return shlex.join(words)


def _build_command(path: Path, tensors: list[Tensor]) -> tuple[str, list[Notice]]:
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    settled: PartialShapes = {}
    flags: list[object] = []
    if looks_like_decoder(tensors):
        own, decoder = lengths_for(path, tensors), Decoder(tensors, RunSettings(new_tokens=1))
        flags = ["--batch", own.batch, "--prompt-tokens", own.prompt, "--new-tokens", own.new]
        settled = decoder.shapes(own, 0, own.context)
    examples = examples_for(path, inputs, settled, {})
    if shapes := examples.shapes_flag():
        flags += ["--shapes", shapes]
    for name, span in examples.spans.items():
        flags += ["--dim", f"{name}={span[1] if span[0] == span[2] else format_size(span)}"]
    command = shlex.join(["trtbench", "build", str(path), *map(str, flags)])
    if examples.misfit is None:
        return command, []
    message = f"No sizes were found that fit {examples.misfit}. Put the model's own in the command."
    return command, [notice("shapes-guessed", message)]
