"""Telling stored files apart by their content, whatever a terminal or a CI system added to it."""

import itertools
import re
from pathlib import Path
from typing import Literal

from trtbench.files import disk

Kind = Literal["result", "log", "times", "profile", "layers"]

_HEAD = 16 << 10
_CHUNK = 1 << 20
_SEARCHED = 64 << 20  # a CI job can print a great deal before trtexec starts

BANNER = re.compile(
    r"&&&& (?P<status>RUNNING|PASSED|FAILED) (?P<tool>\S*(?:trtexec|rtx|RTX)\S*)"
    r"(?: \[(?P<library>[\w -]+) v(?P<version>\d{1,9})\])?(?: \[b\d+\])? # ?(?P<command>.*)"
)
_SUMMARY = re.compile(r"\[I\] === Performance summary ===")
_RESULT = re.compile(r'"schema"\s*:\s*"trtbench\.result/')
_OBJECT = re.compile(r'\s*\{\s*"')
_OPENING = re.compile(r"^[\[{]", re.M)
_EXPORTS: dict[Kind, re.Pattern[str]] = {
    "times": re.compile(r'\s*\[\s*\{[^{}]*"(?:startEnqMs|computeMs)"'),
    "profile": re.compile(
        r'\s*\[\s*\{(?: "count" : |\s*"count"[^{}]*\}\s*,\s*\{.*?"timeMs")', re.DOTALL
    ),
    "layers": re.compile(r'\s*\{\s*"(?:Layers|Bindings|I/O Tensors)"\s*:\s*\['),
}

_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19]")
_CLOCK = r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_SERVICE = r"[\w.-]+ +\| "
_PREFIX = re.compile(rf"^(?:\[{_CLOCK}\] ?|{_CLOCK}(?: \d\d[OE][ +]| |$)|{_SERVICE})+", re.M)


def without_colour(text: str) -> str:
    if "\x1b" not in text:
        return text
    from rich.ansi import re_ansi

    return re_ansi.sub("", text)


def bare_json(text: str) -> str:
    """JSON without the colours and the line prefixes that it gained by being printed."""
    text = without_colour(text)
    return _PREFIX.sub("", text) if _PREFIX.match(text) else text


def kind_of_text(text: str) -> Kind | None:
    head = bare_json(text[:_HEAD])
    for kind, start in _EXPORTS.items():
        if start.match(head):
            return kind
    return _marked(text, bool(_OBJECT.match(head)))


def line_of_late_json(text: str) -> int | None:
    """Where a result or an export starts, if a banner, a comment or the like comes before it."""
    head = bare_json(text[:_HEAD])
    for opening in itertools.islice(_OPENING.finditer(head, 1), 200):
        if kind_of_text(head[opening.start() :]) not in (None, "log"):
            return head.count("\n", 0, opening.start()) + 1
    return None


def head_of(path: Path) -> str:
    with disk.open_input(path) as file:
        return disk.decode_text(file.read(_HEAD))


def kind_of_file(path: Path) -> Kind | None:
    """Reads a few KiB, and goes on only in text that has not yet shown what it is."""
    with disk.open_input(path) as file:
        stream = disk.as_text(file, file.read(4))
        file.seek(0)
        text = head = stream.read(_HEAD)
        kind = kind_of_text(head)
        if kind or len(_CONTROL.findall(head)) > len(head) / 100:
            return kind
        is_object = bool(_OBJECT.match(bare_json(head)))
        while not kind and file.tell() < _SEARCHED and (more := stream.read(_CHUNK)):
            kind = _marked(text := text[-1024:] + more, is_object)
        return kind


def _marked(text: str, is_object: bool) -> Kind | None:
    text = without_colour(text)
    if is_object:
        return "result" if _RESULT.search(text) else None
    return "log" if BANNER.search(text) or _SUMMARY.search(text) else None
