"""A report for a browser, in one file that needs no network."""

import base64
import hashlib
from importlib import resources

import jinja2

from trtbench.report.sections.title import finding, title
from trtbench.spec.result import Result
from trtbench.text import visible

from .sections import blocks


def _read(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _shown(value: object) -> object:
    """A value made visible. The template applies it to all that it prints, so no name misses it."""
    return visible(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def render(result: Result) -> str:
    environment = jinja2.Environment(
        autoescape=True, finalize=_shown, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    script = _read("tables.js") + _read("icicle.js")
    return environment.from_string(_read("report.html.j2")).render(
        title=title(result),
        finding=finding(result),
        blocks=list(blocks(result)),
        version=result.trtbench_version,
        style=_read("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
