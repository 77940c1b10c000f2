"""Making a command from a function and the flags that it takes, and ending it with an exit code."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer

from trtbench.cli import help
from trtbench.errors import INTERRUPTED, TrtbenchError
from trtbench.spec import flag_parsing, flags
from trtbench.spec.declaration import Flag
from trtbench.spec.warnings import Notice
from trtbench.text import visible_lines

Panels = Mapping[str, Sequence[Flag]]

LOADING: Panels = {
    "Runtime": flags.group("runtime", "devices", "engine file", "runtime cache", "provider"),
    "Building an ONNX model": flags.group("building"),
    "Advanced: the builder": flags.group("builder"),
    "Advanced: the execution context": flags.group("advanced"),
}


@dataclass(frozen=True)
class Command:
    """`function` returns the exit code. It gets the panels' flags together, as `typed`.

    `--help` lists only the `common` flags, if it has any.
    """

    function: Callable[..., int]
    panels: Panels = field(default_factory=dict)
    common: str = ""
    takes_foreign_flags: bool = False  # and so answers --help itself

    @property
    def name(self) -> str:
        return self.function.__name__

    def register(self, app: typer.Typer, with_flags: bool, lists_all: bool) -> None:
        own = dict(inspect.signature(self.function).parameters)
        takes_flags = own.pop("typed", None) is not None
        table = {
            flag.name[2:].replace("-", "_"): (flag, panel)
            for panel, members in self.panels.items()
            for flag in members
        }

        def callback(**given: Any) -> None:
            values = {flag: given.pop(key) for key, (flag, _) in table.items()}
            if takes_flags:
                given["typed"] = {
                    flag: [] if value is True else list(value)
                    for flag, value in values.items()
                    if value
                }
                warn(flag_parsing.overridden(given["typed"]))
            raise SystemExit(guarded(lambda: self.function(**given)))

        parameters = [*own.values(), *(_parameter(key, *entry) for key, entry in table.items())]
        parameters = parameters if with_flags else []
        callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        callback.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(
            self.name,
            cls=help.CommandHelp,
            help=inspect.getdoc(self.function),
            context_settings={
                "ignore_unknown_options": self.takes_foreign_flags,
                "obj": [] if lists_all else self.common.split(),
            },
            add_help_option=not self.takes_foreign_flags,
        )(callback)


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
    try:
        print(visible_lines(message), file=sys.stderr, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
