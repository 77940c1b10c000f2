"""The `trtbench` command."""

import contextlib
import os
import re
import signal
import sys
from typing import Annotated

import typer

from trtbench.cli import build, compare, doctor, inspect, run, show, suite, trtexec
from trtbench.cli.command import complain
from trtbench.cli.help import GroupHelp
from trtbench.version import __version__

_COMMANDS = [
    module.COMMAND for module in (run, compare, show, inspect, build, suite, trtexec, doctor)
]
_TRTEXEC_FLAG = re.compile(r"--([a-z]+[A-Z]\w*|onnx|fp16|bf16|int8|best)(?==|$)")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"trtbench {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Benchmark TensorRT engines and catch regressions.

    trtbench run model.engine
    trtbench compare old.engine new.engine
    trtbench run --help
    """


def _leave_ascii() -> None:
    """In an ASCII locale, paths and names from files would never equal those that were typed."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        variables = {"PYTHONIOENCODING": "ascii", **os.environ, "PYTHONUTF8": "1"}
        os.execve(sys.executable, sys.orig_argv, variables)


def _end_on_signals() -> None:
    """CI cancels a job with SIGTERM, and a dropped connection sends SIGHUP. Both are as Ctrl-C."""
    terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]

    def hang_up(*_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the shell sends it again
        for descriptor in terminals:  # writing to them would now fail, before the files are saved
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, hang_up)


def main() -> None:
    _leave_ascii()
    if sys.stderr is None:  # it was closed, and print would take stdout in its place
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):  # names stay printable in an ASCII locale
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _end_on_signals()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy starts a busy thread on each core
    app = typer.Typer(
        cls=GroupHelp,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    arguments = sys.argv[1:] or ["--help"]
    foreign = [match[0] for word in arguments if (match := _TRTEXEC_FLAG.match(word))]
    if foreign and arguments[0] != "trtexec":
        complain(
            f"error: {foreign[0]} is spelled as trtexec's flags are.\n"
            "`trtbench trtexec` takes those, and prints the native command that does the same."
        )
        raise SystemExit(2)
    for command in _COMMANDS:
        # Typer takes a millisecond for each flag, so only the command in use is given its own.
        command.register(app, with_flags=command.name == arguments[0])
    app(arguments, prog_name="trtbench")
