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
    factor: int
    names: tuple[str, ...]
    divisor: int = 1


@functools.cache
def _terms(text: str) -> tuple[_Term, ...]:
    """What is no sum of products is one name, however odd."""
    whole = (_Term(1, (text,)),)
    if len(text) > _LONGEST or re.search(r"[()]", text):
        return whole
    pieces, terms = ["+", *_SIGN.split(text)], []
    for sign, piece in zip(pieces[::2], pieces[1::2], strict=True):
        divided = _DIVIDED.fullmatch(piece)
        factors = [each.strip() for each in _TIMES.split(divided[1] if divided else piece)]
        if not all(factors):
            return whole
        factor = math.prod(int(each) for each in factors if each.isdecimal())
        own = tuple(each for each in factors if not each.isdecimal())
        terms.append(
            _Term(-factor if sign == "-" else factor, own, int(divided[2]) if divided else 1)
        )
    return tuple(terms)


def names_in(texts: Iterable[str]) -> list[str]:
    """In the order that they first appear. An unnamed dimension is the empty text."""
    each = (name for text in texts if text for term in _terms(text) for name in term.names)
    return list(dict.fromkeys(each))


def expanded(text: str, names: Iterable[str]) -> str:
    """The sum that a name stands for, in a model that has these `names`."""
    return _SUMS[text] if text in _SUMS and set(names_in([_SUMS[text]])) <= set(names) else text


def value_of(text: str, sizes: Sizes) -> int | None:
    if text in sizes or not text:
        return sizes.get(text)
    if not sizes.keys() >= set(names_in([text])):
        return None
    return sum(
        (1 if factor >= 0 else -1) * (abs(factor) * math.prod(map(sizes.__getitem__, names)) // by)
        for factor, names, by in _terms(text)
    )


def solved(equations: Iterable[tuple[str, int]], known: Sizes) -> dict[str, int]:
    """`known`, and every name that follows from dimensions of these sizes."""
    sizes = dict(known)
    open_ones = [each for each in dict.fromkeys(equations) if each[0]]
    open_ones.sort(key=lambda each: len(_terms(each[0])))
    for text, size in open_ones * 2:
        unknown = [name for name in names_in([text]) if name not in sizes]
        if len(unknown) == 1:
            base, far = (value_of(text, sizes | {unknown[0]: x}) or 0 for x in (0, _FAR))
            guess = (size - base) * _FAR // (far - base) if far != base else -1
            if guess >= 0 and value_of(text, sizes | {unknown[0]: guess}) == size:
                sizes[unknown[0]] = guess
    return sizes


def parse_dims(text: str) -> list[tuple[str, int | Span]]:
    """`past=128,1024` or `batch=1..8..64`. A name holds until the next one."""
    found: list[tuple[str, int | Span]] = []
    name = ""
    for item in text.split(","):
        named, equals, size = item.rpartition("=")
        if not (name := named.strip().strip("'\"") if equals else name):
            raise InputError(f"'{text}' is not NAME=SIZE.", "Write it like sequence_length=128.")
        low, *others = map(parse_int, size.split(".."))
        if len(others) > 2:
            raise InputError(f"'{size}' is no range.", "Write MIN..MAX or MIN..OPT..MAX.")
        found.append((name, (low, others[0], others[-1]) if others else low))
    return found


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
    """Each range as its min (0), opt (1) or max (2)."""
    return {name: size[bound] if isinstance(size, tuple) else size for name, size in dims.items()}


def sized(shapes: Mapping[str, Sequence[int | str]], sizes: Sizes) -> dict[str, tuple[int, ...]]:
    """Shapes that were typed with names."""

    def size_of(size: int | str) -> int:
        if (found := size if isinstance(size, int) else value_of(size, sizes)) is None:
            name = next(name for name in names_in([str(size)]) if name not in sizes)
            raise InputError(
                f"--shapes uses the name '{name}', which has no size.", f"Add --dim {name}=N."
            )
        return found

    return {name: tuple(map(size_of, shape)) for name, shape in shapes.items()}
