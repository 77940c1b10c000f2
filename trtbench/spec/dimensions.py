"""Named dimensions, and sums of them such as `past_sequence_length + 1`."""

import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from trtbench.errors import InputError
from trtbench.units import COUNT, parse_int

Span = tuple[int, int, int]  # min, opt and max
Sizes = Mapping[str, int]

# A hyphen within a word is part of a name.
_SIGN = re.compile(r"(\+|(?<=\s)-(?=\s)|-(?=\s*\d+\s*(?:$|[+-])))")
_DIVIDED = re.compile(r"(.*?)//?\s*([1-9]\d{0,8})\s*", re.DOTALL)
_TIMES = re.compile(r"\*|(?<=\w) x (?=\w)")  # Optimum writes `batch_size x num_heads`
_LONGEST = 200
_FAR = 720_720  # every divisor up to 16 goes into it, so a slope is not rounded
# ONNX Runtime GenAI gives this sum a name of its own.
_SUMS = {"total_sequence_length": "past_sequence_length + sequence_length"}


class _Term(NamedTuple):
    """One product of a sum, such as `2 * past // 4`."""

    factor: int  # its numbers multiplied together, with its sign
    names: tuple[str, ...]  # the dimensions that it multiplies
    divisor: int = 1  # the division rounds towards 0


@functools.cache
def _terms(text: str) -> tuple[_Term, ...]:
    """The terms of a sum of products. Any other text is one name, however odd."""
    one_name = (_Term(1, (text,)),)
    if len(text) > _LONGEST or re.search(r"[()]", text):
        return one_name
    pieces = ["+", *_SIGN.split(text)]
    terms = []
    for sign, product in zip(pieces[::2], pieces[1::2], strict=True):
        divisor = 1
        if division := _DIVIDED.fullmatch(product):
            product = division[1]
            divisor = int(division[2])
        words = [word.strip() for word in _TIMES.split(product)]
        if not all(words):
            return one_name
        factor = math.prod(int(word) for word in words if word.isdecimal())
        names = tuple(word for word in words if not word.isdecimal())
        terms.append(_Term(-factor if sign == "-" else factor, names, divisor))
    return tuple(terms)


def names_in(texts: Iterable[str]) -> list[str]:
    """The names in these dimensions, in the order that they first appear."""
    names: list[str] = []
    for text in filter(None, texts):  # an unnamed dimension is the empty text
        for term in _terms(text):
            names += term.names
    return list(dict.fromkeys(names))


def expanded(text: str, names: Iterable[str]) -> str:
    """The sum that a name stands for, in a model that has these `names`."""
    return _SUMS[text] if text in _SUMS and set(names_in([_SUMS[text]])) <= set(names) else text


def value_of(text: str, sizes: Sizes) -> int | None:
    """What a name or a sum comes to, or None if a name in it has no size."""
    if text in sizes or not text:
        return sizes.get(text)
    if not sizes.keys() >= set(names_in([text])):
        return None
    total = 0
    for term in _terms(text):
        value = abs(term.factor) * math.prod(sizes[name] for name in term.names) // term.divisor
        total += value if term.factor >= 0 else -value
    return total


def solved(equations: Iterable[tuple[str, int]], known: Sizes) -> dict[str, int]:
    """`known`, and every name that follows from dimensions of these sizes."""
    sizes = dict(known)
    named = [(text, size) for text, size in dict.fromkeys(equations) if text]
    named.sort(key=lambda equation: len(_terms(equation[0])))
    for text, size in named * 2:  # the second time, more names are known
        unknown = [name for name in names_in([text]) if name not in sizes]
        if len(unknown) != 1:
            continue
        # Take the sum for a straight line in that name, and check the answer.
        name = unknown[0]
        at_zero = value_of(text, sizes | {name: 0}) or 0
        at_far = value_of(text, sizes | {name: _FAR}) or 0
        if at_far != at_zero:
            guess = (size - at_zero) * _FAR // (at_far - at_zero)
            if guess >= 0 and value_of(text, sizes | {name: guess}) == size:
                sizes[name] = guess
    return sizes


def parse_dims(text: str) -> list[tuple[str, int | Span]]:
    """Read `past=128,1024` or `batch=1..8..64`. A name holds until the next one."""
    dims: list[tuple[str, int | Span]] = []
    name = ""
    for item in text.split(","):
        named, equals, size = item.rpartition("=")
        if equals:
            name = named.strip().strip("'\"")
        if not name:
            raise InputError(f"'{text}' is not NAME=SIZE.", "Write it like sequence_length=128.")
        low, *others = map(parse_int, size.split(".."))
        if len(others) > 2:
            raise InputError(f"'{size}' is no range.", "Write MIN..MAX or MIN..OPT..MAX.")
        dims.append((name, (low, others[0], others[-1]) if others else low))
    return dims


def check_dims(dims: Mapping[str, int | Span]) -> None:
    for name, size in dims.items():
        bounds = list(size) if isinstance(size, tuple) else [size]
        if bounds != sorted(bounds) or not 0 <= bounds[0] <= bounds[-1] <= COUNT:
            raise InputError(
                f"The dimension '{name}' cannot be {format_size(size)}.",
                "Sizes count from 0, and a range is MIN..OPT..MAX.",
            )


def format_size(size: int | Sequence[int]) -> str:
    return str(size) if isinstance(size, int) else "..".join(map(str, size))


def at_bound(dims: Mapping[str, int | Span], bound: int = 1) -> dict[str, int]:
    """The sizes, with each range as its min (0), opt (1) or max (2)."""
    sizes = {}
    for name, size in dims.items():
        sizes[name] = size[bound] if isinstance(size, tuple) else size
    return sizes


def sized(shapes: Mapping[str, Sequence[int | str]], sizes: Sizes) -> dict[str, tuple[int, ...]]:
    """The shapes, with numbers for the names that they were typed with."""

    def size_of(size: int | str) -> int:
        if isinstance(size, int):
            return size
        value = value_of(size, sizes)
        if value is None:
            name = next(name for name in names_in([size]) if name not in sizes)
            raise InputError(f"--shapes uses the name '{name}', which has no size.", f"Add --dim {name}=N.")
        return value

    return {name: tuple(map(size_of, shape)) for name, shape in shapes.items()}
