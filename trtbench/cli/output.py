"""Where a command's result goes: stdout, and the files that -o names."""

import importlib
import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trtbench.errors import InputError, MachineError, TrtbenchError
from trtbench.files import disk

if TYPE_CHECKING:
    from trtbench.models.overwriting import Source
    from trtbench.report.page import Part
    from trtbench.spec.description import Inspection
    from trtbench.spec.result import Result

FormatOption = Annotated[
    str,
    typer.Option(
        "--format",
        metavar="NAME",
        help="What to print: table (the default), json, markdown, csv, layers-csv, junit, "
        "github-benchmark, bencher, html, perfetto, dot or triton.",
    ),
]
FilesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        help="Also write a file: .json, .md, .csv, .xml, .html, .trace.json, .dot, "
        ".pbtxt or .txt, or FORMAT:PATH. May repeat.",
    ),
]
GraphFilesOption = Annotated[
    list[str] | None, typer.Option("--output", "-o", metavar="PATH", help="Also write its graph: .dot or .gv.")
]
DetailsOption = Annotated[bool, typer.Option("--details", help="Print every run and layer in full.")]
OnnxOption = Annotated[Path | None, typer.Option("--save-onnx", metavar="FILE", help="Write that engine's model.")]
ResumeOption = Annotated[bool, typer.Option("--resume", help="Measure only what an earlier try did not finish.")]
PlainFormatOption = Annotated[
    str, typer.Option("--format", metavar="NAME", help="table (the default), json or markdown.")
]
PLAIN_FORMATS = ("table", "json", "markdown")


class Output:
    """The format to print a result in, and the files to write it to.

    It is made before any measuring, so that a path that cannot be written costs nothing.
    """

    def __init__(self, format: str, files: Sequence[str] | None, details: bool, inputs: Iterable[Path]) -> None:
        from trtbench.report.formats import registry

        self._format = registry.check_name(format)
        self._details = details
        self._files = [registry.destination(text) for text in files or ()]
        self._formats = [self._format, *(file.format for file in self._files)]
        why_taken = {os.path.realpath(path): "is also an input, or another flag's file" for path in inputs}
        for file in self._files:
            real = os.path.realpath(file.path)
            if real in why_taken:
                raise InputError(f"-o {file.path} {why_taken[real]}.", "Give it a path of its own.")
            why_taken[real] = "is given twice"
            disk.check_writable(file.path)
            if file.format == "triton":
                from trtbench.report.formats import triton

                triton.check_replaceable(file.path)
            elif _is_baseline(file.path):
                remedy = "Update it with `suite --save-baseline`, or give -o another path."
                raise InputError(f"-o {file.path} would replace a baseline.", remedy)
        self._taken = list(why_taken)

    def check_not_read(self, sources: "Iterable[Source]") -> None:
        """Refuse a file that one of these models or folders has the command read."""
        if existing := [file.path for file in self._files if os.path.isfile(file.path)]:
            from trtbench.models.overwriting import check_not_read

            check_not_read(existing, sources)

    def require_layers(self, has_layers: bool) -> None:
        """Refuse a format that needs layer times, unless the result will have them."""
        from trtbench.report.formats.registry import NEED_LAYERS

        for name in self._formats:
            if name in NEED_LAYERS and not has_layers:
                raise InputError(f"The {name} format holds layer times.", "Add --layers.")

    def require_traffic(self, has_traffic: bool) -> None:
        """Refuse the format that needs one model's traffic, unless the result will have it."""
        if "triton" in self._formats and not has_traffic:
            raise InputError(
                "The triton format holds the settings that serve one model.",
                "Use it with `trtbench capacity`, or with `run` and --rate.",
            )

    def refuse(self, *names: str) -> None:
        """Refuse formats that this command has nothing to put in."""
        for name in set(names).intersection(self._formats):
            raise InputError(f"This command's result has no {name} form.")

    def write(self, result: "Result") -> None:
        """Write to every destination, so that one that fails does not lose the measurement."""
        from trtbench.report.formats import registry
        from trtbench.report.sections.result import result_parts

        errors = []
        for file in self._files:
            try:
                if file.format == "triton":
                    from trtbench.report.formats import triton

                    triton.write(result, file.path, self._taken)
                    continue
                disk.write_text(file.path, registry.render(result, file.format, self._details))
            except TrtbenchError as error:
                errors.append(error)
        if self._format == "table":
            print_parts(result_parts(result, self._details), "table")
        else:
            print_text(registry.render(result, self._format, self._details))
        if errors:
            raise errors[0]


class GraphFiles(Output):
    """What -o names for `inspect`, which has a graph to write but no result."""

    def __init__(self, files: Sequence[str] | None, model: Path) -> None:
        from trtbench.spec.settings import RunSettings

        super().__init__("table", files, False, [model])
        self.check_not_read([(model, RunSettings())])
        for file in self._files:
            if file.format != "dot":
                raise InputError(
                    f"inspect writes only a graph to a file, and {file.path} would be {file.format}.",
                    "End it in .dot or .gv. --format chooses what is printed.",
                )

    def write_graph(self, inspection: "Inspection") -> None:
        for file in self._files:
            from trtbench.report.formats.dot import render_inspection

            disk.write_text(file.path, render_inspection(inspection))


def _is_baseline(path: Path) -> bool:
    """Whether --save-baseline wrote it. A comparison's result only quotes such runs."""
    if not os.path.isfile(path):
        return False
    from trtbench.files.results import SIZE_LIMIT

    try:
        document = json.loads(disk.read_text(path, SIZE_LIMIT))
        return any("saved" in run for run in document["runs"]) and not document.get("comparisons")
    except (InputError, ValueError, LookupError, TypeError, RecursionError):
        return False


def import_terminal() -> None:
    """Import what prints a table, at a time when this process can only wait."""
    for name in ("formats.terminal", "sections.result"):
        importlib.import_module(f"trtbench.report.{name}")


def print_parts(parts: "Iterable[Part]", format: str) -> None:
    from rich.console import Console

    from trtbench.report.formats import markdown, terminal

    if format == "markdown":
        print_text(markdown.render(parts))
        return
    console = Console(color_system=None if os.environ.get("NO_COLOR") else "auto")
    if console.legacy_windows:  # it would print the captured colour codes as text
        console = Console(color_system=None)
    with console.capture() as capture:
        terminal.show(parts, console)
    print_text(capture.get(), utf8=False)


def print_text(text: str, utf8: bool = True) -> None:
    """Print on stdout, for programs in `utf8` whatever the locale. A closed pipe is no error."""
    if sys.stdout is None:
        return
    try:
        if utf8:
            sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace"))
        else:
            sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exiting would fail too
        if not isinstance(error, BrokenPipeError):
            raise MachineError(f"Cannot write to stdout: {error.strerror}.") from None
