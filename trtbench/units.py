"""Quantities with their units, as people type and read them."""

import math
import re
from collections.abc import Mapping, Sequence

from trtbench.errors import InputError

COUNT = 2**31 - 1  # the largest that a count may be
SIZES = (0, 2**62)  # the range of a size in bytes

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(\S*)")
_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0}
_SECONDS |= {"m": 60.0, "min": 60.0, "h": 3600.0}
_RATES = dict.fromkeys(("/s", "/sec", "req/s", "requests/s", "qps", "rps", "fps", "hz"), 1.0)
_RATES |= {"k/s": 1e3, "/min": 1 / 60, "/h": 1 / 3600}
_BYTES = {"b": 1.0, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
_BYTES |= {"kib": 2.0**10, "mib": 2.0**20, "gib": 2.0**30, "tib": 2.0**40}
_BYTES |= {"k": 2.0**10, "m": 2.0**20, "g": 2.0**30, "t": 2.0**40}


def _quantity(text: str, scales: Mapping[str, float], kind: str, examples: str) -> float:
    """The number in `text` times the scale of its unit. Only zero needs no unit."""
    remedy = f"Write it like {examples}."
    match = _QUANTITY.fullmatch(text.strip().lower())
    if match and not match[2]:
        if float(match[1]) == 0:
            return 0.0
        raise InputError(f"'{text}' has no unit.", remedy)
    if not match or match[2] not in scales:
        raise InputError(f"'{text}' is not {kind}.", remedy)
    value = float(match[1]) * scales[match[2]]
    if value < 0:
        raise InputError(f"'{text}' is negative.")
    if not math.isfinite(value):
        raise InputError(f"'{text}' is too large.")
    return value


def parse_seconds(text: str) -> float:
    return _quantity(text, _SECONDS, "a time", "200ms or 3s")


def parse_ms(text: str) -> float:
    return round(parse_seconds(text) * 1e3, 9)


def parse_fraction(text: str) -> float:
    """`2%` as 0.02."""
    return _quantity(text, {"%": 1.0}, "a percentage", "2%") / 100


def parse_bytes(text: str) -> int:
    return round(_quantity(text, _BYTES, "a size", "512MiB or 2GiB"))


def parse_rate(text: str) -> float:
    return _quantity(text, _RATES, "a rate", "1000/s")


def parse_int(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InputError(f"'{text}' is not a whole number.") from None


def parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"'{text}' is not a number.", "Write it like 0.01 or 1e-3.") from None


def parse_word(text: str) -> str:
    return text.strip().lower()


def parse_words(text: str) -> list[str]:
    return list(map(parse_word, text.split(",")))


def parse_ints(text: str) -> list[int]:
    if re.search(r"\d,0\d\d\b", text):
        raise InputError(f"In '{text}', commas part the numbers.", "Write 1,024 as 1024.")
    return list(map(parse_int, parse_words(text)))


def parse_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"'{text}' is not KEY=VALUE.")
    return key.strip(), value


def format_number(value: float, digits: int = 4) -> str:
    """At least `digits` significant digits, never with an exponent."""
    if value == 0:
        return "0"
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{value:,.{min(max(decimals, 0), 6)}f}"


def format_ms(ms: float) -> str:
    return f"{format_number(ms / 1e3, 3)} s" if ms >= 1e3 else f"{format_number(ms)} ms"


def format_time(ms: float) -> str:
    """Three significant digits, in the unit that suits them."""
    ms = float(f"{ms:.3g}")
    if ms >= 1e3:
        return f"{format_number(ms / 1e3, 3)} s"
    if ms >= 1:
        return f"{format_number(ms, 3)} ms"
    return f"{format_number(ms / 1e-3, 3)} µs"


def format_rate(rate: float) -> str:
    """As it would be typed."""
    return f"{rate:.10g}/s"


def format_delay(seconds: float) -> str:
    """As it would be typed."""
    return f"{seconds * 1e3:.10g}ms"


def format_bytes(count: float) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(count) >= size:
            return f"{format_number(count / size, 3)} {unit}"
    return f"{count:.0f} B"


def _prefixed(value: float) -> tuple[str, str]:
    """Three significant digits and their SI prefix. Rounding comes first: 999,999 is 1.00 M."""
    rounded = float(f"{value:.3g}")
    for power, prefix in reversed(list(enumerate("kMGTPE", 1))):
        if abs(rounded) >= 1000**power:
            return format_number(rounded / 1000**power, 3), prefix
    return f"{value:.0f}", ""


def format_count(count: float) -> str:
    """As in `25.6 M`."""
    return " ".join(_prefixed(count)).strip()


def format_flops(count: float) -> str:
    """As in `8.18 GFLOP`. Append `/s` for a rate."""
    return " ".join(_prefixed(count)) + "FLOP"


def format_shape(shape: Sequence[int | str]) -> str:
    if any(isinstance(size, str) for size in shape):
        return f"[{','.join(map(str, shape))}]"
    return "x".join(map(str, shape)) or "scalar"


def format_shapes(shapes: Mapping[str, Sequence[int | str]]) -> str:
    quoted = {f"'{name}'" if "," in name else name: shape for name, shape in shapes.items()}
    return ",".join(f"{name}:{format_shape(shape)}" for name, shape in quoted.items())


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    """As in `1 run` or `2 runs`. `nouns` is a plural that is not made by adding an s."""
    if count != 1:
        noun = nouns or f"{noun}s"
    return f"{count:,} {noun}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """As in `'a', 'b' and 3 more`."""
    more = f" and {len(names) - most} more" if names[most:] else ""
    return ", ".join(f"'{name}'" for name in names[:most]) + more


def format_change(ratio: float, interval: tuple[float, float]) -> list[str]:
    """A ratio and its bounds as signed percentages, with digits enough to tell them apart."""
    digits = 2 if interval[1] - interval[0] < 0.003 and 0 < abs(ratio - 1) < 0.01 else 1
    return [f"{(value - 1) * 100:+.{digits}f}" for value in (ratio, *interval)]
