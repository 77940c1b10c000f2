"""From flags as they were typed to settings."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trtbench.errors import InputError
from trtbench.spec import flags
from trtbench.spec.flags import Flag, Typed
from trtbench.spec.settings import CompareSettings, RunSettings, S, Tolerance, from_paths
from trtbench.spec.shapes import Choices, combinations, count_combinations

MOST_CASES = 128

_SWEPT = ("opt_profile", "batch", "streams")


def flags_for(fields: Iterable[str]) -> str:
    """The flags behind these settings, for a message."""
    wanted = set(fields)
    return ", ".join(flag.name for flag in flags.RUN if flag.field in wanted)


def run_settings(typed: Typed) -> list[RunSettings]:
    """One for each case of the sweep."""
    values = {
        flag.field: _value(flag, texts)
        for flag, texts in typed.items()
        if flag not in flags.COMPARE
    }
    alternatives = values.pop("shapes", [{}])
    axes = {field: list(dict.fromkeys(values.pop(field))) for field in _SWEPT if field in values}
    count = sum(map(count_combinations, alternatives)) * math.prod(map(len, axes.values()))
    if count > MOST_CASES:
        raise InputError(
            f"This sweep has {count:,} cases, and the most is {MOST_CASES}.",
            "Give fewer alternatives, or run it in parts and merge them with `trtbench show`.",
        )
    shapes = [each for choices in alternatives for each in combinations(choices)]
    axes = {"shapes": [each for i, each in enumerate(shapes) if each not in shapes[:i]], **axes}
    return [
        _make(RunSettings, values | dict(zip(axes, pick, strict=True)), flags.RUN)
        for pick in itertools.product(*axes.values())
    ]


def one_run_settings(typed: Typed, command: str) -> RunSettings:
    settings, *others = run_settings(typed)
    if others or settings.opt_profile == "all":
        raise InputError(f"`{command}` takes one value for each flag, not a sweep.")
    return settings


def compare_settings(typed: Typed) -> CompareSettings:
    values = {f.field: _value(f, texts) for f, texts in typed.items() if f in flags.COMPARE}
    return _make(CompareSettings, values, flags.COMPARE)


def check_tolerance(settings: RunSettings) -> None:
    if settings.tolerance != Tolerance() and not settings.expect:
        raise InputError("--atol, --rtol and --min-cosine need --expect.")


def overridden(typed: Typed) -> list[str]:
    """Warnings of values that a later one replaces, as scripts do to override their defaults."""
    return [
        f"{flag.name} takes one value, so only the last counts: {texts[-1]}."
        for flag, texts in typed.items()
        if not flag.repeats and len(set(texts)) > 1
    ]


def _value(flag: Flag, texts: Sequence[str]) -> Any:
    if flag.metavar is None:
        return flag.value
    try:
        if not all(text.strip() for text in texts):
            raise InputError("the value is empty.")
        parsed = [flag.parse(text) for text in texts]
        if flag.field == "expect" and len(set(parsed)) > 1:
            raise InputError("only one file can be checked.", "Put all the outputs in one .npz.")
        if flag.field == "shapes":
            return _shape_alternatives(parsed)
        if flag.field == "provider_options":
            return _options(parsed)
    except InputError as error:
        raise InputError(f"{flag.name}: {error.message}", error.remedy) from None
    if not flag.repeats:
        return parsed[-1]
    return [item for each in parsed for item in (each if isinstance(each, list) else [each])]


def _shape_alternatives(given: Sequence[dict[str, Choices]]) -> list[dict[str, Choices]]:
    """Repeats for other inputs add up, and repeats for the same inputs are the cases of a sweep."""
    groups: defaultdict[frozenset[str], list[dict[str, Choices]]] = defaultdict(list)
    for choices in given:
        if choices not in groups[frozenset(choices)]:
            groups[frozenset(choices)].append(choices)
    names = [name for group in groups for name in group]
    if len(set(names)) < len(names) or sum(len(each) > 1 for each in groups.values()) > 1:
        raise InputError(
            "an input has several shapes, and it is unclear which go with those of the others.",
            "Give all the inputs of a case together: --shapes a:1x8,b:1x8 --shapes a:4x8,b:4x8",
        )
    return [
        {name: shape for choices in pick for name, shape in choices.items()}
        for pick in itertools.product(*groups.values())
    ]


def _options(pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise InputError(f"'{key}' is given twice.", "Give each value a run of its own.")
    return found


def _make(cls: type[S], values: Mapping[str, Any], table: Sequence[Flag]) -> S:
    """Settings speak of their fields, and the user typed flags."""
    try:
        return from_paths(cls, values)
    except InputError as error:
        subject, _, rest = error.message.partition(" ")
        field = subject.partition("[")[0]
        for flag in table:
            if flag.field in values and field in (flag.field, flag.field.rpartition(".")[2]):
                raise InputError(f"{flag.name} {rest}", error.remedy) from None
        raise
