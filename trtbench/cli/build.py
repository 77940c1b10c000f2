"""`trtbench build`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from trtbench.cli.command import Command, complain
from trtbench.cli.output import print_text
from trtbench.spec import flags
from trtbench.spec.flags import Typed
from trtbench.text import visible
from trtbench.units import format_bytes


def build(
    typed: Typed,
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="PATH", help="The engine. Default: MODEL.engine, beside it."
        ),
    ] = None,
) -> int:
    """Build an engine from an ONNX model.

    trtbench build model.onnx
    trtbench build model.onnx -o model.engine --min-shapes x:1x3x224x224 \\
        --opt-shapes x:8x3x224x224 --max-shapes x:32x3x224x224

    A bound that is left out equals the opt shape, which defaults to --shapes and then to the max.
    TensorRT-RTX builds without a GPU.
    """
    from trtbench.cli.status import progress
    from trtbench.execute.workspace import Workspace
    from trtbench.files.options import one_run_settings
    from trtbench.plan import inspection as survey

    settings, start = one_run_settings(typed, "build"), time.monotonic()
    engine = output or model.parent / f"{model.stem}.engine"
    with progress() as shown, Workspace(shown) as workspace:
        built = survey.build(workspace, model, engine, settings)
    for notice in dict.fromkeys(built.notices):
        complain(f"warning: {notice.message}")
    assert built.plan
    size, seconds = format_bytes(built.plan.size), time.monotonic() - start
    print_text(visible(f"Wrote {engine} ({size}) in {seconds:.1f} s.") + "\n", utf8=False)
    return 0


COMMAND = Command(
    build,
    {
        "Building": (*flags.ONE_SHAPE, *flags.BUILDING, *flags.DLA),
        "Runtime": flags.RUNTIME,
    },
)
