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
    found: dict[str, Choices] = {}
    position = 0
    while position < len(text) or not found:
        match = _ITEM.match(text, position)
        if not match:
            raise InputError(f"Cannot read a shape from '{text[position:]}'.", _FORM)
        name = match["single"] or match["double"] or match["bare"]
        if name in found:
            raise InputError(f"The shape of '{name}' is given twice.")
        found[name] = _dimensions(match["dims"] or "")
        position = match.end()
    return found


def _dimensions(text: str) -> Choices:
    named = text and not re.fullmatch(_PLAIN, text, re.ASCII)
    sizes = [x.strip(" \t'\"") for x in text[1:-1].split(",")] if named else re.findall(_SIZE, text)
    return tuple(
        tuple(map(int, size.split("/"))) if re.fullmatch(_SIZE, size) else (size,)
        for size in filter(None, sizes)
    )


def parse_shapes(text: str) -> dict[str, Shape]:
    """One shape for each name."""
    choices = parse_choices(text)
    if count_combinations(choices) > 1:
        raise InputError(f"'{text}' has alternatives, which only --shapes takes.")
    shapes = combinations(choices)[0]
    if any(isinstance(size, str) for shape in shapes.values() for size in shape):
        raise InputError(
            f"'{text}' has names, which only --shapes takes.",
            "Give them a range with --dim NAME=MIN..OPT..MAX.",
        )
    return {name: tuple(map(int, shape)) for name, shape in shapes.items()}


def _axes(choices: Mapping[str, Choices]) -> list[tuple[int | str, ...]]:
    """Dimensions with the same alternatives move together, wherever they are."""
    return list(dict.fromkeys(size for shape in choices.values() for size in shape))


def count_combinations(choices: Mapping[str, Choices]) -> int:
    return math.prod(map(len, _axes(choices)))


def combinations(choices: Mapping[str, Choices]) -> list[NamedShapes]:
    axes = _axes(choices)
    picks = (dict(zip(axes, pick, strict=True)) for pick in itertools.product(*axes))
    return [
        {name: tuple(pick[size] for size in shape) for name, shape in choices.items()}
        for pick in picks
    ]


def fits(shape: Sequence[int], declared: Sequence[int]) -> bool:
    """Whether a tensor that is `declared` with -1 for its dynamic dimensions can have a shape."""
    pairs = zip(declared, shape, strict=False)
    return len(shape) == len(declared) and all(fixed in (-1, size) for fixed, size in pairs)


def with_size(shape: Sequence[T], axis: int, size: T) -> tuple[T, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def misfit(name: str, shape: Sequence[int], declared: Sequence[int]) -> InputError:
    return InputError(
        f"'{name}' is {format_shape(declared)} in the model (-1 is dynamic), so it cannot be "
        f"{format_shape(shape)}."
    )


def common_batch(shapes: Iterable[Sequence[int]]) -> int | None:
    """The first dimension, if all the shapes that have a second one agree on it."""
    leading = {shape[0] for shape in shapes if len(shape) > 1}
    return leading.pop() or None if len(leading) == 1 else None


def matches(pattern: str, names: Iterable[str]) -> list[str]:
    """Only `*` is special: brackets and question marks are common in tensor names."""
    expression = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.DOTALL)
    return [name for name in names if expression.fullmatch(name)]


def by_name(given: Mapping[str, T], names: Sequence[str], noun: str = "input") -> dict[str, T]:
    """Give each input, or other `noun`, its value. An exact name wins, then the longest pattern."""
    found: dict[str, T] = {}
    for pattern in sorted(given, key=lambda pattern: (pattern in names, len(pattern))):
        matched = [pattern] if pattern in names else matches(pattern, names)
        if not matched:
            remedy = suggest(pattern, names) if names else f"The model has no {noun}s."
            raise InputError(f"No {noun} is named '{pattern}'.", remedy)
        found |= dict.fromkeys(matched, given[pattern])
    return found


def all_matching(patterns: Iterable[str], names: Sequence[str], noun: str) -> set[str]:
    """Each pattern must match something."""
    return set(by_name(dict.fromkeys(patterns), names, noun))


def folded(values: Mapping[str, T], among: Iterable[str] = ()) -> dict[str, T]:
    """Like names with one value as a pattern that matches them, and none of the others `among`."""
    names, patterns = [*dict.fromkeys([*values, *among])], {}

    def fold(group: Sequence[str]) -> bool:
        start = os.path.commonprefix(group).rstrip("0123456789")
        end = os.path.commonprefix([name[len(start) :][::-1] for name in group])[::-1]
        # It ends at a word's edge, which `key` and `query` do not share.
        pattern = start + "*" + re.sub(r"^[^\W_]*", "", end)
        folds = len(group) >= _FEWEST_FOLDED and len(pattern) > 2
        if folds := folds and len(matches(pattern, names)) == len(group):
            patterns.update(dict.fromkeys(group, pattern))
        return folds

    alike: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, value in values.items():
        alike[repr(value)][re.sub(r"\d+", "0", name)].append(name)
    for families in alike.values():
        numbered = [family for family in families.values() if family[1:]]
        if not fold([name for family in numbered for name in family]):
            for family in numbered:
                fold(family)
    return {patterns.get(name, name): value for name, value in values.items()}
