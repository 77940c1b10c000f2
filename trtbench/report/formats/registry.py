"""The formats that a result can be written in, by name and by file extension."""

import importlib
from dataclasses import dataclass
from pathlib import Path

from trtbench.errors import InputError, nearest, suggest
from trtbench.files import result_json
from trtbench.spec.result import Result

# Each format's module and function. They are imported on use, so none pays for another's library.
_RENDERERS = {
    "csv": ("formats.csv", "render"),
    "layers-csv": ("formats.csv", "render_layers"),
    "junit": ("formats.junit", "render"),
    "github-benchmark": ("formats.github_benchmark", "render"),
    "bencher": ("formats.bencher", "render"),
    "bencher-v1": ("formats.bencher", "render_v1"),
    "perfetto": ("formats.perfetto", "render"),
    "dot": ("formats.dot", "render"),
    "html": ("html", "render"),
    "triton": ("formats.triton", "render"),
}
NAMES = ("table", "markdown", "github-summary", "json", *_RENDERERS)
NEED_LAYERS = ("perfetto", "layers-csv", "dot")
_POSTED = ("markdown", "github-summary", "html", "junit")  # these name no path or host
_EXTENSIONS = {
    ".trace.json": "perfetto",
    ".json": "json",
    ".csv": "csv",
    ".xml": "junit",
    ".md": "markdown",
    ".html": "html",
    ".dot": "dot",
    ".gv": "dot",
    ".pbtxt": "triton",
    ".txt": "table",
}


@dataclass(frozen=True)
class Destination:
    format: str  # one of NAMES
    path: Path  # with ~ expanded


def check_name(name: str, names: tuple[str, ...] = NAMES) -> str:
    """The format's name in lower case, or an InputError if it is none of `names`."""
    if name.lower() not in names:
        raise InputError(f"There is no format named '{name}' here.", suggest(name, names))
    return name.lower()


def destination(text: str) -> Destination:
    """`FORMAT:PATH`, or a path whose extension tells."""
    name, colon, path = text.partition(":")
    if colon and name.lower() in NAMES:
        if not path:
            raise InputError(f"-o {text} names no file.")
        return Destination(name.lower(), Path(path).expanduser())
    if colon and len(name) > 1 and nearest(name, NAMES):
        check_name(name)  # raises, since it looks like a mistyped format
    for extension, name in _EXTENSIONS.items():
        if text.lower().endswith(extension):
            return Destination(name, Path(text).expanduser())
    raise InputError(
        f"Cannot tell a format from the name '{text}'.", f"End it in {', '.join(_EXTENSIONS)}, or write -o FORMAT:PATH."
    )


def render(result: Result, name: str, details: bool = False) -> str:
    if name == "json":
        return result_json.render(result)
    if name in _POSTED:
        from trtbench.report.posting import for_posting

        result = for_posting(result)
    if name in _RENDERERS:
        module_name, function_name = _RENDERERS[name]
        module = importlib.import_module(f"trtbench.report.{module_name}")
        text: str = getattr(module, function_name)(result)
        return text
    from trtbench.report.sections.result import result_parts

    from . import comment, terminal

    if name == "markdown":
        return comment.render(result, details)
    if name == "github-summary":
        return comment.render_summary(result, details)
    return terminal.render(result_parts(result, details))
