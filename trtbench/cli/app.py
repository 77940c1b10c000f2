"""The commands, gathered into one program."""

import os
import re
from typing import Annotated

import typer

from trtbench.version import __version__

from . import build, capacity, compare, debug, doctor, help, init, inspect, run, show, suite, trtexec, tune
from .command import complain

# The commands' modules, under the question by which --help groups them.
COMMANDS_BY_QUESTION = {
    "How fast is it, and which layer is slow?": (run, trtexec),
    "Did this change make it slower or wrong?": (compare, suite, init),
    "Why is it wrong, or why does it not build?": (debug,),
    "Which is the fastest engine that is still right?": (tune, build),
    "How much traffic can one GPU take?": (capacity,),
    "What is this file, and is this machine ready?": (inspect, show, doctor),
}
_TRTEXEC_FLAG = re.compile(r"--([a-z]+[A-Z]\w*|onnx|fp16|bf16|int8|best)(?==|$)")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"trtbench {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Time, check and tune TensorRT engines, and catch regressions.

    trtbench run model.engine
    trtbench compare old.engine new.engine
    trtbench tune model.onnx --input samples/ --accuracy cosine=0.99
    trtbench run --help

    `trtbench --install-completion` has the Tab key complete commands and flags in your shell.
    """


def dispatch(arguments: list[str]) -> None:
    """Run the command that the arguments name, and exit with its code."""
    app = typer.Typer(
        cls=help.GroupHelp,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": help.NAMES},
    )
    app.callback()(_root)
    if arguments[:1] != ["trtexec"]:
        _refuse_trtexec_flags(arguments)
    in_use = arguments[:1]
    if os.environ.get("_TRTBENCH_COMPLETE"):  # bash sends its line in the first, others the second
        in_use = os.environ.get("COMP_WORDS", os.environ.get("_TYPER_COMPLETE_ARGS", "")).split()
        os.environ["TERMINAL_WIDTH"] = "1000"  # fish takes each line of a flag's help for a flag
    lists_all = "--help-all" in arguments
    for question, modules in COMMANDS_BY_QUESTION.items():
        for module in modules:
            command = module.COMMAND
            # Typer takes a millisecond for each flag, so only the command in use is given its own.
            command.register(app, question, command.name in in_use, lists_all)
    app(arguments, prog_name="trtbench")


def _refuse_trtexec_flags(arguments: list[str]) -> None:
    for word in arguments:
        if match := _TRTEXEC_FLAG.match(word):
            complain(
                f"error: {match[0]} is spelled as trtexec's flags are.\n"
                "`trtbench trtexec` takes those, and prints the native command that does the same."
            )
            raise SystemExit(2)
