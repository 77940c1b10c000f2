"""`trtbench build`"""

import textwrap
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from trtbench.cli.command import Command, warn
from trtbench.cli.output import print_text
from trtbench.spec import flags
from trtbench.spec.flags import Given
from trtbench.text import visible
from trtbench.units import format_bytes, plural


def build(
    typed: Given,
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="PATH", help="The engine. Default: MODEL.engine, beside it."
        ),
    ] = None,
    save_onnx: Annotated[
        Path | None,
        typer.Option("--save-onnx", metavar="FILE", help="Write the model that the builder got."),
    ] = None,
) -> int:
    """Build an engine from an ONNX model.

    trtbench build model.onnx
    # FP16, checked against the original on real inputs
    trtbench build model.onnx --precision fp16 --input samples/
    # One engine for every batch from 1 to 32, tuned for 8
    trtbench build model.onnx -o model.engine --min-shapes x:1x3x224x224 \\
        --opt-shapes x:8x3x224x224 --max-shapes x:32x3x224x224

    A bound that is left out equals the opt shape, which defaults to --shapes and then to the max.
    TensorRT-RTX builds without a GPU. It exits 1, and writes nothing, if FP16 would be wrong.
    """
    from trtbench.build_command import build_path
    from trtbench.cli.status import progress
    from trtbench.measure.harness import Harness
    from trtbench.spec.flag_parsing import one_run_settings

    settings, start = one_run_settings(typed, "build"), time.monotonic()
    with progress() as shown, Harness(shown) as harness:
        built = build_path(harness, model, output, save_onnx, settings)
    warn(notice for notice in built.warnings if notice.code != "unchecked")
    lines = [built.check.summary] if built.check else []
    if conversion := built.conversion:
        line = f"Converted {plural(conversion.nodes, 'node')} to FP16"
        lines.append(f"{line}, and kept {plural(len(conversion.fp32_nodes), 'node')} in FP32.")
        if conversion.fp32_nodes and conversion.fp16_weights is not None:
            lines.append(f"{conversion.fp16_weights:.1%} of the weights are in FP16.")
    text = "".join(f"{textwrap.fill(visible(line), 79)}\n" for line in lines)
    size, seconds = format_bytes(built.size_bytes), time.monotonic() - start
    text += visible(f"Wrote {built.path} ({size}) in {seconds:.1f} s.")
    print_text(f"{text}\n", utf8=False)
    return 0


_ONE_SHAPE = {
    "shapes": ("Build for just these shapes: x:1x3x224x224,mask:1x128.", "SHAPES"),
    "dims": ("A named dimension's size, or its range: batch=1..8..64.", "NAME=SIZE"),
    "batch": ("Build for just this batch size; a decoder, for up to it.", "N"),
    "inputs": ("Real inputs to check FP16 on: all.npz, NAME=file.npy or a folder.", "NAME=VALUE"),
    "prompt_tokens": ("A decoder's longest prompt.", "N"),
    "new_tokens": ("The most tokens that it generates after that.", "N"),
}
_BUILDING = [
    replace(flag, help=own[0], metavar=own[1]) if (own := _ONE_SHAPE.get(flag.field)) else flag
    for flag in flags.FOR_BUILD
    if flag.group != "builder"
]
COMMAND = Command(
    build,
    {"Building": _BUILDING, "Advanced": flags.group("builder"), "Runtime": flags.group("runtime")},
    common="--output --precision --input --no-check --save-onnx "
    "--shapes --batch --dim --min-shapes --opt-shapes --max-shapes "
    "--opt-level --harness --runtime --plugin",
)
