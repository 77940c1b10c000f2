"""`trtbench build`"""

import textwrap
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trtbench.spec import flags
from trtbench.spec.declaration import Flag
from trtbench.spec.flags import Given
from trtbench.text import visible
from trtbench.units import format_bytes, plural

from .command import Command, warn
from .output import print_text

if TYPE_CHECKING:
    from trtbench.build_command import Built
    from trtbench.spec.result import Quantisation

_IN_THE_SUMMARY = ("unchecked", "little-quantised")


def build(
    typed: Given,
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    outputs: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", metavar="PATH", help="The engine. Default: MODEL.engine, beside it."),
    ] = None,
    save_onnx: Annotated[
        Path | None, typer.Option("--save-onnx", metavar="FILE", help="Write the model that the builder got.")
    ] = None,
    hold_out: Annotated[bool, typer.Option("--hold-out", help="Leave out the samples that `tune` holds out.")] = False,
) -> int:
    """Build an engine from an ONNX model, or from a PyTorch module as model.py:make.

    trtbench build model.onnx
    # FP16, checked against the original on real inputs
    trtbench build model.onnx --precision fp16 --input samples/
    # One engine for every batch from 1 to 32, tuned for 8
    trtbench build model.onnx -o model.engine --min-shapes x:1x3x224x224 \\
        --opt-shapes x:8x3x224x224 --max-shapes x:32x3x224x224

    A bound that is left out equals the opt shape, which defaults to --shapes and then to the max.
    TensorRT-RTX builds without a GPU. It exits 1, and writes nothing, if the engine would be
    wrong. With --provider cpu it writes an ONNX model, and needs no TensorRT.
    """
    from trtbench.build_command import build_path
    from trtbench.errors import InputError
    from trtbench.measure.harness import Harness
    from trtbench.spec.flag_parsing import one_run_settings

    from .status import show_progress

    settings = one_run_settings(typed, "build")
    output = outputs[0] if outputs else None
    if outputs and outputs[1:]:
        raise InputError("`build` writes one engine and no report, so it takes one -o.")
    start = time.monotonic()
    with show_progress() as progress, Harness(progress) as harness:
        built = build_path(harness, model, output, save_onnx, settings, hold_out)
    warn(notice for notice in built.warnings if notice.code not in _IN_THE_SUMMARY)
    print_text(_summary(built, time.monotonic() - start), utf8=False)
    return 0


def _summary(built: "Built", seconds: float) -> str:
    lines = [built.check.summary] if built.check else []
    if built.export_matches:
        lines.insert(0, "The export matches the module on the CPU.")
    if conversion := built.conversion:
        converted = plural(conversion.nodes, "node")
        kept = plural(len(conversion.fp32_nodes), "node")
        half = conversion.to.upper()
        lines.append(f"Converted {converted} to {half}, and kept {kept} in FP32.")
        has_share = conversion.fp16_weights is not None and not built.quantisation
        if conversion.fp32_nodes and has_share:
            lines.append(f"{conversion.fp16_weights:.1%} of the weights are in {half}.")
    if built.quantisation:
        lines.append(_quantised(built.quantisation))
    text = "".join(f"{textwrap.fill(visible(line), 79)}\n" for line in lines)
    wrote = f"Wrote {built.path} ({format_bytes(built.size_bytes)}) in {seconds:.1f} s."
    return f"{text}{visible(wrote)}\n"


def _quantised(record: "Quantisation") -> str:
    products = plural(len(record.nodes) + len(record.wide_nodes), "product")
    what = "the weights of " if record.weights_only else ""
    text = f"Quantised {what}{len(record.nodes):,} of {products} to {record.to.upper()}, "
    text += f"with {record.share:.1%} of the weights."
    reasons = Counter(record.wide_nodes.values()).most_common()
    wide = ", ".join(f"{count:,} ({reason})" for reason, count in reasons)
    return f"{text} Left wide: {wide}." if wide else text


# The help and the metavar of the flags that mean something else here than in `run`, by field.
_REWORDED = {
    "shapes": ("Build for just these shapes: x:1x3x224x224,mask:1x128.", "SHAPES"),
    "dims": ("A named dimension's size, or its range: batch=1..8..64.", "NAME=SIZE"),
    "batch": ("Build for just this batch size; a decoder, for up to it.", "N"),
    "inputs": ("Real samples: all.npz, a folder or loader.py.", "NAME=VALUE"),
    "accuracy": ("Hold the build to a metric on those, as top1=0.99.", "METRIC[@OUT]=BOUND"),
    "provider": ("Write an ONNX model for the CPU. Default: MODEL.cpu.onnx.", "cpu"),
    "prompt_tokens": ("A decoder's longest prompt.", "N"),
    "new_tokens": ("The most tokens that it generates after that.", "N"),
}


def _reworded(flag: Flag) -> Flag:
    if flag.field not in _REWORDED:
        return flag
    help, metavar = _REWORDED[flag.field]
    return replace(flag, help=help, metavar=metavar)


_BUILDING = [_reworded(flag) for flag in flags.FOR_BUILD if flag.group != "builder"]
_BUILDING += map(_reworded, flags.group("accuracy"))
_BUILDING.append(_reworded(flags.BY_NAME["--provider"]))
COMMAND = Command(
    build,
    {"Building": _BUILDING, "Advanced": flags.group("builder"), "Runtime": flags.group("runtime")},
    common="--output --precision --input --accuracy --no-check --save-onnx "
    "--shapes --batch --dim --min-shapes --opt-shapes --max-shapes "
    "--opt-level --workspace --runtime --provider --plugin",
)
