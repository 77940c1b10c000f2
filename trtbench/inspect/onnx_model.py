"""`inspect` of an ONNX model: its tensors, its FLOPs, and a command for it."""

import shlex
from pathlib import Path

from trtbench.errors import MachineError
from trtbench.models.batches import check_batch, may_be_batch
from trtbench.models.decoder.shapes import decoder_of, looks_like_decoder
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
    dim_name,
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
        parameters = work.parameters
        if shapes is not None:
            flops = work.flops
            if flops is None:
                note = _why_unknown(work)
    build_command = run_command = None
    if reason := why_unbuildable(path):
        run_command = _run_command(path, tensors)
        warnings = [notice("not-buildable", reason)]
    else:
        build_command, warnings = _build_command(path, tensors)
    return Inspection(
        path=str(path),
        runtime="onnx",
        tensorrt_version=None,
        size_bytes=sum(file.stat().st_size for file in (path, *weight_files(path))),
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


def _counted_at(inputs: list[Tensor], settings: RunSettings) -> tuple[dict[str, Shape] | None, str | None]:
    """The shapes if the flags settle all but the batch, and what there is to say of them."""
    check_names(inputs, settings)
    check_batch(inputs, settings)
    given = by_name(settings.sized_shapes(), [tensor.name for tensor in inputs])
    sizes = settings.sizes()
    batched, is_batch_assumed = _with_batch(inputs, given, settings)
    if any(unsettled(inputs, batched, sizes).values()):
        return None, f"To count it, add {_missing_flags(inputs, batched, settings)}"
    shapes = complete(inputs, batched, sizes, None)
    check_agreement(inputs, shapes, sizes)
    return shapes, "Counted at batch 1; --batch sets another." if is_batch_assumed else None


def _with_batch(inputs: list[Tensor], given: PartialShapes, settings: RunSettings) -> tuple[PartialShapes, bool]:
    """The given shapes with every batch axis set, and whether 1 had to be assumed for that."""
    open_axes = unsettled(inputs, given, settings.sizes())
    completed = complete(inputs, given, settings.sizes(), None)
    axes_to_set = {}
    stated = []  # the batches that other flags give to some inputs
    for name, axis in _batch_axes(inputs).items():
        if settings.batch or axis in open_axes[name]:
            axes_to_set[name] = axis
        elif axis < len(completed[name]):
            stated.append(completed[name][axis])
    batch = settings.batch or next(iter(stated), 1)
    shapes = dict(given)
    for tensor in inputs:
        if tensor.name in axes_to_set:
            shape = shapes.get(tensor.name, (None,) * len(tensor.shape))
            shapes[tensor.name] = with_size(shape, axes_to_set[tensor.name], batch)
    return shapes, bool(axes_to_set) and not settings.batch and not stated


def _missing_flags(inputs: list[Tensor], shapes: PartialShapes, settings: RunSettings) -> str:
    """The flags that would settle the axes that these shapes leave open."""
    open_axes = unsettled(inputs, shapes, settings.sizes())
    names = dimension_names(inputs)
    expressions = []
    unnamed = {}
    for tensor in inputs:
        for axis in open_axes[tensor.name]:
            if text := dim_name(tensor, axis):
                expressions.append(expanded(text, names))
            else:
                unnamed[tensor.name] = tensor.shape
    known = sizes_in(inputs, shapes, settings.sizes())
    missing = [name for name in names_in(expressions) if name not in known]
    flags = [f"--dim {shlex.quote(f'{name}=N')}" for name in missing]
    if unnamed:
        flags.append(f"--shapes {format_shapes(unnamed).replace('-1', 'N')}")
    return " ".join(flags)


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
    elif any(-1 in tensor.shape for tensor in node.inputs):
        cause = "its inputs' shapes depend on the data, or do not follow from those given"
    else:
        cause = "the operator is not known, or its inputs do not fit it"
    name = f" {listed([node.name])}" if node.name else ""
    return f"At the {node.operation} node{name}, {cause}."


def _run_command(path: Path, tensors: list[Tensor]) -> str:
    """A command that runs the model without TensorRT, at example sizes."""
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    provider = "cuda" if any(tensor.dtype in ("fp16", "bf16") for tensor in inputs) else "cpu"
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
    """A command that builds the model at example sizes, with a warning if they may not fit."""
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    settled: PartialShapes = {}
    flags: list[object] = []
    if looks_like_decoder(tensors):
        decoder = decoder_of(tensors)
        lengths = lengths_for(path, decoder)
        flags += ["--batch", lengths.batch]
        flags += ["--prompt-tokens", lengths.prompt, "--new-tokens", lengths.new]
        settled = decoder.shapes(lengths, 0, lengths.context)
    examples = examples_for(path, inputs, settled, {})
    if shapes := examples.shapes_flag():
        flags += ["--shapes", shapes]
    for name, span in examples.spans.items():
        least, opt, most = span
        size = opt if least == most else format_size(span)
        flags += ["--dim", f"{name}={size}"]
    command = shlex.join(["trtbench", "build", str(path), *map(str, flags)])
    if examples.misfit is None:
        return command, []
    message = f"No sizes were found that fit {examples.misfit}. Put the model's own in the command."
    return command, [notice("shapes-guessed", message)]
