"""`trtbench trtexec`"""

from typing import Annotated

import typer

from trtbench.cli.command import Command, complain
from trtbench.cli.output import print_text


def trtexec(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="TRTEXEC_FLAGS...")] = None,
) -> int:
    """Take trtexec's own flags, and print and export what it would.

    trtbench trtexec --loadEngine=model.engine --shapes=x:8x3x224x224
    trtbench trtexec --loadEngine=model.engine --exportTimes=times.json
    trtbench trtexec --onnx=model.onnx --saveEngine=model.engine

    It takes the inference and reporting flags of 10.x and 11.x, and the build flags that `trtbench
    build` has. One that cannot be honoured is an error. The defaults are those of the installed
    TensorRT's trtexec. docs/trtexec.md lists the flags.
    """
    from trtbench.trtexec.script import Printer, Script

    return Script(arguments or [], Printer(print_text, complain)).play()


COMMAND = Command(trtexec, passes_unknown_flags=True)
