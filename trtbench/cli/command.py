"""Making a command from a function and the flags that it takes, and ending it with an exit code."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import typer

from trtbench.errors import INTERRUPTED, TrtbenchError
from trtbench.spec import flag_parsing, flags
from trtbench.spec.declaration import Flag
from trtbench.spec.warnings import Notice
from trtbench.text import visible_lines

from . import help

Panels = Mapping[str, Sequence[Flag]]  # flags, by their heading in --help

# Those of every command that loads a model.
LOADING: Panels = {
    "Runtime": flags.group("runtime", "devices", "engine file", "runtime cache", "provider"),
    "Building an ONNX model": flags.group("building"),
    "Advanced: the builder": flags.group("builder"),
    "Advanced: the execution context": flags.group("advanced"),
}


def reworded(members: Iterable[Flag], helps: Mapping[str, str]) -> list[Flag]:
    """The flags, with a command's own help for those that it names."""
    return [replace(flag, help=helps.get(flag.name, flag.help)) for flag in members]


@dataclass(frozen=True)
class Command:
    """One command: a function, and the flags that it takes besides its own parameters."""

    function: Callable[..., int]  # returns the exit code; its docstring is the help
    panels: Panels = field(default_factory=dict)  # it gets these flags together, as `typed`
    common: str = ""  # the names of the only flags that --help lists, if it has any
    takes_foreign_flags: bool = False  # and so answers --help itself

    @property
    def name(self) -> str:
        return self.function.__name__

    def register(self, app: typer.Typer, heading: str, with_flags: bool, lists_all: bool) -> None:
        """Add it to `app` under a heading, with or without flags. `lists_all` is for --help-all."""
        parameters = dict(inspect.signature(self.function).parameters)
        takes_flags = parameters.pop("typed", None) is not None
        flags_by_key = {}
        for panel, members in self.panels.items():
            for flag in members:
                key = flag.name[2:].replace("-", "_") + "_"  # a flag may be a keyword of Python
                flags_by_key[key] = flag
                if with_flags:
                    parameters[key] = _parameter(key, flag, panel)

        def callback(**arguments: Any) -> None:
            typed = _take_flags(arguments, flags_by_key)
            if takes_flags:
                arguments["typed"] = typed
                warn(flag_parsing.overridden(typed))
            raise SystemExit(guarded(lambda: self.function(**arguments)))

        # Typer reads the flags from the signature.
        declared = list(parameters.values()) if with_flags else []
        callback.__signature__ = inspect.Signature(declared)  # type: ignore[attr-defined]
        callback.__annotations__ = {parameter.name: parameter.annotation for parameter in declared}
        app.command(
            self.name,
            cls=help.CommandHelp,
            rich_help_panel=heading,
            help=inspect.getdoc(self.function),
            context_settings={
                "ignore_unknown_options": self.takes_foreign_flags,
                "obj": [] if lists_all else self.common.split(),
            },
            add_help_option=not self.takes_foreign_flags,
        )(callback)


def _take_flags(arguments: dict[str, Any], flags_by_key: Mapping[str, Flag]) -> flags.Given:
    """Remove these flags from Typer's arguments, and return those that were given."""
    typed: dict[Flag, list[str]] = {}
    for key, flag in flags_by_key.items():
        value = arguments.pop(key)
        if value is True:  # a switch
            typed[flag] = []
        elif value:
            typed[flag] = list(value)
    return typed


def _parameter(key: str, flag: Flag, panel: str) -> inspect.Parameter:
    option = typer.Option(flag.name, help=flag.help, metavar=flag.metavar, rich_help_panel=panel)
    kind: Any = bool if flag.metavar is None else list[str] | None
    return inspect.Parameter(
        key,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if flag.metavar is None else None,
        annotation=Annotated[kind, option],
    )


def guarded(work: Callable[[], int]) -> int:
    """The one place where an error becomes a message and an exit code."""
    try:
        return work()
    except TrtbenchError as error:
        complain(f"error: {error}")
        return error.exit_code
    except KeyboardInterrupt:
        complain("Interrupted.")
        return INTERRUPTED
    except MemoryError:
        complain("error: The host is out of memory.")
        return 3
    except Exception:  # Python's own exit code, 1, would read as a regression
        import traceback

        complain(f"{traceback.format_exc()}This is a bug in trtbench. Please report it.")
        return 3


def warn(notices: Iterable[Notice]) -> None:
    for notice in dict.fromkeys(notices):
        complain(f"warning: {notice.message}")


def complain(message: str) -> None:
    """Print on stderr. If that fails, so would all later lines, and they are discarded."""
    try:
        print(visible_lines(message), file=sys.stderr, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
