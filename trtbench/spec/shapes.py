"""Shapes in trtexec's grammar and as people type them, and names with wildcards."""

import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from trtbench.errors import InputError, suggest
from trtbench.units import format_shape

T = TypeVar("T")

Shape = tuple[int, ...]
Shapes = Mapping[str, Shape]
NamedShapes = Mapping[str, tuple[int | str, ...]]  # a dimension may be a name, or a sum with names
Choices = tuple[tuple[int | str, ...], ...]  # for each dimension, its alternatives: 1/8x128

_FORM = "Write NAME:1x3x224x224, with commas between inputs."
_SIZE = r"-?\d{1,18}(?:\s*/\s*-?\d{1,18})*"
_SIZES = rf"{_SIZE}(?:\s*[xX×,]\s*{_SIZE})*"
_NAMED = r"\[[^\[\]]*[A-Za-z_][^\[\]]*\]"
_PLAIN = rf"\[\s*(?:{_SIZES},?)?\s*\]|\(\s*(?:{_SIZES},?)?\s*\)|{_SIZES}|(?i:scalar)"
_DIMS = f"{_PLAIN}|{_NAMED}"
_FEWEST_FOLDED = 4
_END = r"\s*(?:[,;]\s*|$)"
# A name is as short as it can be, so `in:0:1x3` is `in:0`. The digits in `a:1x3,0:2` are tried
# as a dimension first, and are given back when a colon follows them.
_ITEM = re.compile(
    rf"""(?:'(?P<single>[^']+)'|"(?P<double>[^"]+)"|(?P<bare>[^,;\s][^,;]*?))\s*[:=]\s*"""
    rf"(?:(?P<dims>{_DIMS})(?:{_END}|\s+(?=[^\s:=]+\s*[:=]))|{_END})",
    re.ASCII,
)


def parse_choices(text: str) -> dict[str, Choices]:
    """Each name's dimensions. Dimensions without a name are for every input."""
    text = text.strip()
    if re.fullmatch(_DIMS, text, re.ASCII):
        return {"*": _dimensions(text)}
    choices: dict[str, Choices] = {}
    position = 0
    while position < len(text) or not choices:
        match = _ITEM.match(text, position)
        if not match:
            raise InputError(f"Cannot read a shape from '{text[position:]}'.", _FORM)
        name = match["single"] or match["double"] or match["bare"]
        if name in choices:
            raise InputError(f"The shape of '{name}' is given twice.")
        choices[name] = _dimensions(match["dims"] or "")
        position = match.end()
    return choices


def _dimensions(text: str) -> Choices:
    if text and not re.fullmatch(_PLAIN, text, re.ASCII):  # it has names, within brackets
        sizes = [size.strip(" \t'\"") for size in text[1:-1].split(",")]
    else:
        sizes = re.findall(_SIZE, text)
    dimensions: list[tuple[int | str, ...]] = []
    for size in sizes:
        if re.fullmatch(_SIZE, size):
            dimensions.append(tuple(map(int, size.split("/"))))
        elif size:
            dimensions.append((size,))
    return tuple(dimensions)


def parse_shapes(text: str) -> dict[str, Shape]:
    """One shape for each name."""
    choices = parse_choices(text)
    if count_combinations(choices) > 1:
        raise InputError(f"'{text}' has alternatives, which only --shapes takes.")
    shapes = combinations(choices)[0]
    if any(isinstance(size, str) for size in itertools.chain(*shapes.values())):
        raise InputError(
            f"'{text}' has names, which only --shapes takes.", "Give them a range with --dim NAME=MIN..OPT..MAX."
        )
    return {name: tuple(map(int, shape)) for name, shape in shapes.items()}


def _axes(choices: Mapping[str, Choices]) -> list[tuple[int | str, ...]]:
    """The distinct sets of alternatives. Dimensions with the same set move together."""
    return list(dict.fromkeys(itertools.chain(*choices.values())))


def count_combinations(choices: Mapping[str, Choices]) -> int:
    return math.prod(map(len, _axes(choices)))


def combinations(choices: Mapping[str, Choices]) -> list[NamedShapes]:
    axes = _axes(choices)
    all_shapes: list[NamedShapes] = []
    for sizes in itertools.product(*axes):
        size_of = dict(zip(axes, sizes, strict=True))
        shapes = {}
        for name, dimensions in choices.items():
            shapes[name] = tuple(size_of[alternatives] for alternatives in dimensions)
        all_shapes.append(shapes)
    return all_shapes


def fits(shape: Sequence[int], declared: Sequence[int]) -> bool:
    """Whether a tensor that is `declared` with -1 for its dynamic dimensions can have a shape."""
    pairs = zip(declared, shape, strict=False)
    return len(shape) == len(declared) and all(fixed in (-1, size) for fixed, size in pairs)


def with_size(shape: Sequence[T], axis: int, size: T) -> tuple[T, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def misfit(name: str, shape: Sequence[int], declared: Sequence[int]) -> InputError:
    return InputError(
        f"'{name}' is {format_shape(declared)} in the model (-1 is dynamic), so it cannot be {format_shape(shape)}."
    )


def common_batch(shapes: Iterable[Sequence[int]]) -> int | None:
    """The first dimension, if all the shapes that have a second one agree on it."""
    leading = {shape[0] for shape in shapes if len(shape) > 1}
    if len(leading) != 1:
        return None
    return leading.pop() or None


def matches(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that fit a pattern. Only `*` is special, since names often hold `[` and `?`."""
    expression = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.DOTALL)
    return [name for name in names if expression.fullmatch(name)]


def by_name(given: Mapping[str, T], names: Sequence[str], noun: str = "input") -> dict[str, T]:
    """Give each input, or other `noun`, its value. An exact name wins, then the longest pattern."""
    values: dict[str, T] = {}
    for pattern in sorted(given, key=lambda pattern: (pattern in names, len(pattern))):
        matched = [pattern] if pattern in names else matches(pattern, names)
        if not matched:
            remedy = suggest(pattern, names) if names else f"The model has no {noun}s."
            raise InputError(f"No {noun} is named '{pattern}'.", remedy)
        values |= dict.fromkeys(matched, given[pattern])
    return values


def all_matching(patterns: Iterable[str], names: Sequence[str], noun: str) -> set[str]:
    """The names that fit any of the patterns, each of which must match something."""
    return set(by_name(dict.fromkeys(patterns), names, noun))


def folded(values: Mapping[str, T], among: Iterable[str] = ()) -> dict[str, T]:
    """`values`, with one pattern for like names of one value. None matches the others `among`."""
    names = list(dict.fromkeys([*values, *among]))
    # By their value, and then by their text apart from its numbers.
    alike: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, value in values.items():
        alike[repr(value)][re.sub(r"\d+", "0", name)].append(name)
    patterns: dict[str, str] = {}
    for families in alike.values():
        numbered = [family for family in families.values() if len(family) > 1]
        if together := _patterns(list(itertools.chain(*numbered)), names):
            patterns |= together
        else:
            for family in numbered:
                patterns |= _patterns(family, names)
    return {patterns.get(name, name): value for name, value in values.items()}


def _patterns(group: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """For each of the group, a pattern that matches no other of the `names`. Empty if none does."""
    if len(group) < _FEWEST_FOLDED:
        return {}
    start = os.path.commonprefix(group).rstrip("0123456789")
    end = os.path.commonprefix([name[len(start) :][::-1] for name in group])[::-1]
    # It ends at a word's edge, which `key` and `query` do not share.
    pattern = start + "*" + re.sub(r"^[^\W_]*", "", end)
    if len(pattern) > 2 and len(matches(pattern, names)) == len(group):
        return dict.fromkeys(group, pattern)
    return {}
