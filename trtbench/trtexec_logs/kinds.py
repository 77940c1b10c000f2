"""Telling stored files apart by their content, whatever a terminal or a CI system added to it."""

import itertools
import re
from pathlib import Path
from typing import Literal

from trtbench.files import disk
from trtbench.spec.result import Run

from .grammar import squeezed
from .margins import PREFIX, without_colour

Kind = Literal["result", "log", "times", "profile", "layers"]

_HEAD = 16 << 10
_CHUNK = 1 << 20
_OVERLAP = 4096
_SEARCHED = 64 << 20  # a CI job can print a great deal before trtexec starts

# Wrapping and quoting can break a line anywhere, so these are sought in text without its spaces.
_SIGNS_OF_A_LOG = [
    re.compile(sign)
    for sign in (
        r"&&&&(?:RUNNING|PASSED|FAILED)[\w.-]{0,40}(?:trtexec|rtx|RTX)[\w.-]{0,40}[\[#]",
        r"\[I\](?:===Performancesummary===|LayerInformation:)",
        r"===Performancesummary===.{0,120}Throughput:\d",
        r"===Profile\(\d+iterations",
        r"Latency:min=[\d.e+-]+ms",
        r"Time(?::min=[\d.e+-]+ms|\(ms\)Avg\.(?:Time)?\(ms\))",
        r"GPU[Cc]ompute.{0,120}(?:min|median):[\d.e+-]+ms",
        r"Host[Ll]atency.{0,120}(?:min|median):[\d.e+-]+ms",
        r"Layers:Name:.{1,2000}?,LayerType:",
    )
]
_STRING = re.compile(r'".*')
_RESULT = re.compile(r'"schema"\s*:\s*"trtbench\.result/')
_OBJECT = re.compile(r'\s*\{\s*"')
_OPENING = re.compile(r"^[\[{]", re.M)
_EXPORTS: dict[Kind, re.Pattern[str]] = {
    "times": re.compile(r'\s*\[\s*\{[^{}]*"(?:startEnqMs|computeMs)"'),
    "profile": re.compile(r'\s*\[\s*\{(?: "count" : |\s*"count"[^{}]*\}\s*,\s*\{.*?"timeMs")', re.DOTALL),
    "layers": re.compile(r'\s*\{\s*"(?:Layers|Bindings|I/O Tensors)"\s*:\s*\['),
}

_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19]")


def is_timed(run: Run) -> bool:
    """Whether a run has any time in it, as one that only lists its layers has not."""
    return bool(run.metrics or run.throughput_per_s or run.layer_profile)


def bare_json(text: str) -> str:
    """JSON without the colours and the line prefixes that it gained by being printed."""
    text = without_colour(text)
    return PREFIX.sub("", text) if PREFIX.match(text) else text


def kind_of_text(text: str) -> Kind | None:
    head = bare_json(text[:_HEAD])
    for kind, start in _EXPORTS.items():
        if start.match(head):
            return kind
    is_object = bool(_OBJECT.match(head))
    if is_object and _RESULT.search(without_colour(text)):
        return "result"
    for offset in range(0, len(text), _CHUNK):
        chunk = text[max(offset - _OVERLAP, 0) : offset + _CHUNK]
        if chunk_kind := _kind_of_chunk(chunk, is_object):
            return chunk_kind
    return None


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
    """The kind, from a few KiB. More is read only of text that has not yet shown what it is."""
    with disk.open_input(path) as file:
        stream = disk.as_text(file, file.read(4))
        file.seek(0)
        text = head = stream.read(_HEAD)
        kind = kind_of_text(head)
        if kind:
            return kind
        if len(_CONTROL.findall(head)) > len(head) / 100:  # a binary file
            return None
        is_object = bool(_OBJECT.match(bare_json(head)))
        while not kind and file.tell() < _SEARCHED and (more := stream.read(_CHUNK)):
            text = text[-_OVERLAP:] + more
            kind = _kind_of_chunk(text, is_object)
        return kind


def _kind_of_chunk(text: str, is_object: bool) -> Kind | None:
    """What a stretch of a file shows it to be. `is_object` is whether the file starts as JSON."""
    text = without_colour(text)
    if is_object:
        if _RESULT.search(text):
            return "result"
        # A log may follow a line of JSON, but one that a JSON string quotes is not a log.
        text = _STRING.sub("", text.partition("\n")[2])
    text = squeezed(PREFIX.sub("", text))
    return "log" if any(sign.search(text) for sign in _SIGNS_OF_A_LOG) else None
