"""Types and memory formats as a builder is told them, in trtexec's grammar."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from trtbench.errors import InputError, suggest
from trtbench.units import parse_word, plural

TYPES = ("fp32", "fp16", "bf16", "fp8", "int8", "int4", "int32", "int64", "uint8", "bool")
FORMATS = (
    *("chw", "chw2", "chw4", "chw16", "chw32", "cdhw32", "hwc", "hwc8", "hwc16", "dhwc", "dhwc8"),
    *("dla_linear", "dla_hwc4"),
)


class IoFormat(NamedTuple):
    """The type and the memory formats that are asked of an input or an output."""

    dtype: str | None  # with None, the tensor keeps the model's
    formats: list[str]  # the builder chooses among them


def _among(word: str, choices: Collection[str], noun: str) -> str:
    if word not in choices:
        raise InputError(f"'{word}' is not a {noun}.", suggest(word, choices))
    return word


def io_format(text: str) -> IoFormat:
    """Read `fp16:chw+hwc8`, or either half alone."""
    if text in TYPES:
        text += ":chw"
    dtype, _, formats = text.rpartition(":")
    return IoFormat(
        _among(dtype, TYPES, "type") if dtype else None,
        [_among(word, FORMATS, "format") for word in formats.split("+")],
    )


def io_formats(texts: Sequence[str], names: Sequence[str], flag: str) -> dict[str, IoFormat]:
    """Each tensor's format. One entry is for them all, and several are in the model's order."""
    if len(texts) > 1 and len(texts) != len(names):
        raise InputError(
            f"{flag} has {len(texts)} entries, for {plural(len(names), 'tensor')}.",
            f"Give one for all, or one for each of: {', '.join(names)}.",
        )
    return dict(zip(names, map(io_format, list(texts) * len(names)), strict=False))


def types_of(text: str) -> list[str]:
    """Read `fp32`, or one type for each of a layer's outputs: `fp32+fp16`."""
    return [_among(word, TYPES, "type") for word in text.split("+")]


def parse_layer_types(text: str) -> list[tuple[str, str]]:
    """Read `NAME:TYPE,...`. A name may hold colons, and `*` stands for anything."""
    items = [item.rpartition(":") for item in text.split(",")]
    if not all(name.strip() for name, _, _ in items):
        raise InputError(f"'{text}' is not NAME:TYPE.", "Write it like '/head/*:fp32'.")
    return [(name.strip().strip("'\""), parse_word(kind)) for name, _, kind in items]
