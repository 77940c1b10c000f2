"""From flags as they were typed to settings."""

import itertools
import math
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trtbench.errors import InputError
from trtbench.spec import flags
from trtbench.spec.build_settings import precision_alternatives
from trtbench.spec.check_settings import CompareSettings, Tolerance
from trtbench.spec.declaration import Flag, from_paths
from trtbench.spec.flags import DECLARED, Given
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Choices, combinations, count_combinations
from trtbench.spec.warnings import Notice, notice

MOST_CASES = 128

Spell = Callable[[Flag], str]  # how a flag was written, for messages


def _as_flag(flag: Flag) -> str:
    return flag.name


def run_settings(given: Given, spell: Spell = _as_flag) -> list[RunSettings]:
    """One for each case of the sweep."""
    values = _values(given, flags.RUN, spell)
    alternatives = values.pop("shapes", [{}])
    axes = {flag.field: values.pop(flag.field) for flag in flags.SWEPT if flag.field in values}
    count = sum(map(count_combinations, alternatives)) * math.prod(map(len, axes.values()))
    if count > MOST_CASES:
        raise InputError(
            f"This sweep has {count:,} cases, and the most is {MOST_CASES}.",
            "Give fewer alternatives, or run it in parts and merge them with `trtbench show`.",
        )
    shapes = [each for choices in alternatives for each in combinations(choices)]
    axes = {"shapes": [each for i, each in enumerate(shapes) if each not in shapes[:i]], **axes}
    return [
        from_paths(RunSettings, values | dict(zip(axes, pick, strict=True)))
        for pick in itertools.product(*axes.values())
    ]


def one_run_settings(given: Given, command: str) -> RunSettings:
    settings, *others = run_settings(given)
    if others or settings.opt_profile == "all":
        raise InputError(f"`{command}` takes one value for each flag, not a sweep.")
    return settings


def builder_sweep(given: Given, command: str) -> list[RunSettings]:
    """One for each case of a sweep in which nothing but the builder's options varies."""
    of_the_work = {flag: given[flag] for flag in given if DECLARED[flag.field].needs != "builder"}
    one_run_settings(of_the_work, command)
    return run_settings(given)


def compare_settings(given: Given, spell: Spell = _as_flag) -> CompareSettings:
    return from_paths(CompareSettings, _values(given, flags.COMPARE, spell))


def check_tolerance(settings: RunSettings) -> None:
    if settings.tolerance != Tolerance() and not settings.expect:
        raise InputError("--atol, --rtol and --min-cosine need --expect.")


def overridden(given: Given) -> list[Notice]:
    """Warnings of values that a later one replaces, as scripts do to override their defaults."""
    return [
        notice("no-effect", f"{flag.name} takes one value, so only the last counts: {texts[-1]}.")
        for flag, texts in given.items()
        if not flag.repeats and len(set(texts)) > 1
    ]


def _values(given: Given, table: Sequence[Flag], spell: Spell) -> dict[str, Any]:
    """By field. A flag that sweeps has a list of values, and so does --shapes."""
    found: dict[str, Any] = {}
    for flag in (flag for flag in given if flag in table):
        declared, where = DECLARED[flag.field], spell(flag)
        try:
            value = _parsed(flag, given[flag])
        except InputError as error:
            raise InputError(f"{where}: {error.message}", error.remedy) from None
        if flag.sweeps:
            value = [declared.checked(each, where) for each in {repr(x): x for x in value}.values()]
        elif flag.field != "shapes":
            value = declared.checked(value, where, typed=True)
        found[flag.field] = value
    return found


def _parsed(flag: Flag, texts: Sequence[str]) -> Any:
    declared = DECLARED[flag.field]
    if flag.metavar is None:
        return not declared.default
    if not all(text.strip() for text in texts):
        raise InputError("the value is empty.")
    parsed = [flag.parse(text) for text in texts]
    if not flag.repeats:
        if flag.file == "read" and len(set(parsed)) > 1:
            raise InputError("only one file can be read.", "Put it all in one.")
        return parsed[-1]
    if flag.field == "build.precision":
        return precision_alternatives(texts)
    if flag.field == "shapes":
        return _shape_alternatives(parsed)
    if flag.field == "load.rate_per_s":
        return _rate_alternatives([pair for each in parsed for pair in each])
    items = [item for each in parsed for item in (each if isinstance(each, list) else [each])]
    if flag.field == "dims":
        return _named_alternatives(items)
    return _mapping(items) if typing.get_origin(declared.hint) is Mapping else items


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


def _rate_alternatives(pairs: Sequence[tuple[str, float]]) -> list[float | dict[str, float]]:
    checked = [(name, DECLARED["load.rate_per_s"].checked(rate, "a rate")) for name, rate in pairs]
    return [own["*"] if list(own) == ["*"] else own for own in _named_alternatives(checked)]


def _named_alternatives(pairs: Sequence[tuple[str, Any]]) -> list[dict[str, Any]]:
    """Values for other names add up, and several for the same one are the cases of a sweep."""
    values: defaultdict[str, list[Any]] = defaultdict(list)
    for name, value in dict.fromkeys(pairs):
        values[name].append(value)
    picks = itertools.islice(itertools.product(*values.values()), 100 * MOST_CASES)
    return [dict(zip(values, pick, strict=True)) for pick in picks]


def _mapping(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise InputError(f"'{key}' is given twice.", "Give each value a run of its own.")
    return found
