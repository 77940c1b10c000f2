"""`trtbench trtexec`"""

import textwrap
from typing import Annotated

import typer

from .command import Command, complain
from .help import NAMES
from .output import print_text


def trtexec(
    context: typer.Context, arguments: Annotated[list[str] | None, typer.Argument(metavar="TRTEXEC_FLAGS...")] = None
) -> int:
    """Take trtexec's own flags, and print and export what it would.

    trtbench trtexec --loadEngine=model.engine --shapes=x:8x3x224x224
    trtbench trtexec --loadEngine=model.engine --exportTimes=times.json
    trtbench trtexec --onnx=model.onnx --saveEngine=model.engine

    It knows every flag of trtexec 8.6 to 11.1. Each is honoured, harmless with a notice, or
    refused with the reason. The defaults are those of the installed TensorRT's trtexec.
    docs/reference.md lists the flags.
    """
    from trtbench.trtexec.flags import ACCEPTED
    from trtbench.trtexec.script import Printer, Script

    script = Script(arguments or [], Printer(print_text, complain))
    if set(NAMES).isdisjoint(arguments or []):
        return script.run()
    script.announce()
    taken = textwrap.fill(" ".join(f"--{name}" for name in sorted(ACCEPTED)), 79)
    print_text(f"{context.get_help()}\n\nFlags that are taken\n{taken}\n")
    return 0


COMMAND = Command(trtexec, takes_foreign_flags=True)
