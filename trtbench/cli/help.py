"""`--help`: examples first, then the flags in panels. Typer's own would import most of Rich."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup

_INDENT = 28
NAMES = ["-h", "--help", "--help-all"]

Row = tuple[str, str]  # a name, and what it means

EXIT_CODES: list[Row] = [
    ("0", "Fine."),
    ("1", "A regression, a broken limit or wrong outputs."),
    ("2", "Bad usage or input."),
    ("3", "The machine cannot do it: no GPU, no TensorRT, a crash."),
    ("130", "Interrupted."),
]


class CommandHelp(TyperCommand):
    """A command that lays out its own help page."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Write the page. The context's `obj` names the flags to list, or is empty for all."""
        parameters: list[Any] = self.params
        usage = [ctx.command_path]
        panels: dict[str, list[Row]] = {}
        rows: dict[str, Row] = {}
        for parameter in parameters:
            if parameter.param_type_name == "argument":
                usage.append(parameter.metavar)
                continue
            names = ", ".join(sorted(parameter.opts, key=len))
            row = (f"{names} {parameter.metavar or ''}".strip(), parameter.help or "")
            rows[parameter.opts[0]] = row
            panels.setdefault(parameter.rich_help_panel or "Output", []).append(row)
        usage.append("[FLAGS]")
        if ctx.obj:
            common = [rows[name] for name in ctx.obj]
            panels = {"Common flags": [*common, ("--help-all", f"List all {len(rows)} flags.")]}
        formatter.write("\n".join(_page(" ".join(usage), self.help or "", panels)))


class GroupHelp(TyperGroup):
    """The whole program, whose help page lists the commands by question, and the exit codes."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        commands: dict[str, Any] = dict(self.commands)
        panels: dict[str, list[Row]] = {}
        for name, command in commands.items():
            summary = command.help.partition("\n")[0]
            panels.setdefault(command.rich_help_panel, []).append((name, summary))
        panels["Exit codes"] = EXIT_CODES
        usage = "trtbench COMMAND [FLAGS]  |  trtbench --version"
        formatter.write("\n".join(_page(usage, self.help or "", panels, indent=12)))


def _page(usage: str, doc: str, panels: dict[str, list[Row]], indent: int = _INDENT) -> Iterator[str]:
    """The lines of a page. `doc` is a summary, then examples, then any further paragraphs."""
    width = min(max(shutil.get_terminal_size().columns, 60), 100) - 1
    summary, examples, *notes = doc.split("\n\n")
    yield from (summary, "", _title("Examples"))
    yield textwrap.indent(textwrap.dedent(examples), "  ")
    yield from ("", f"{_title('Usage:')} {usage}")
    for note in notes:
        yield from ("", textwrap.fill(" ".join(note.split()), width, break_on_hyphens=False))
    for title, rows in panels.items():
        yield from ("", _title(title), *_rows(rows, width, indent))


def _title(text: str) -> str:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return f"\033[1m{text}\033[0m" if coloured else text


def _rows(rows: Sequence[Row], width: int, indent: int) -> Iterator[str]:
    for name, meaning in rows:
        lines = textwrap.wrap(meaning, width - indent, break_on_hyphens=False)
        if lines and len(name) + 4 <= indent:
            yield f"  {name}".ljust(indent) + lines.pop(0)
        else:
            yield f"  {name}"
        yield from (" " * indent + line for line in lines)
