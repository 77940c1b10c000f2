"""From flags as they were typed to settings."""

import itertools
import math
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trtbench.errors import InputError

from . import flags
from .build_settings import QUANTISED_TYPES, precision_alternatives
from .check_settings import CompareSettings, Tolerance
from .declaration import Flag, from_paths
from .flags import DECLARED, Given
from .settings import RunSettings
from .shapes import Choices, combinations, count_combinations
from .tune_settings import TuneSettings
from .warnings import Notice, notice

MOST_CASES = 128

Spell = Callable[[Flag], str]  # how a flag was written, for messages


def _as_flag(flag: Flag) -> str:
    return flag.name


def run_settings(given: Given, spell: Spell = _as_flag) -> list[RunSettings]:
    """The settings of each case of the sweep."""
    values = _values(given, flags.RUN, spell)
    alternatives = values.pop("shapes", [{}])
    axes = {flag.field: values.pop(flag.field) for flag in flags.SWEPT if flag.field in values}
    count = sum(map(count_combinations, alternatives)) * math.prod(map(len, axes.values()))
    if count > MOST_CASES:
        raise InputError(
            f"This sweep has {count:,} cases, and the most is {MOST_CASES}.",
            "Give fewer alternatives, or run it in parts and merge them with `trtbench show`.",
        )
    distinct_shapes = []
    for choices in alternatives:
        for shapes in combinations(choices):
            if shapes not in distinct_shapes:
                distinct_shapes.append(shapes)
    axes = {"shapes": distinct_shapes, **axes}
    sweep = []
    for combination in itertools.product(*axes.values()):
        swept_values = dict(zip(axes, combination, strict=True))
        unused = _for_other_precisions(swept_values.get("build.precision", ()), axes)
        case = {field: value for field, value in values.items() if field not in unused}
        sweep.append(from_paths(RunSettings, case | swept_values))
    return sweep


def _for_other_precisions(precision: Sequence[str], axes: Mapping[str, Any]) -> set[str]:
    """The fields that are meant for other cases of a sweep of precisions."""
    swept = set(itertools.chain(*axes.get("build.precision", ())))
    needs: dict[str, set[str]] = {"calibration_cache": {"int8", "best"}, "weights_only": {*QUANTISED_TYPES}}
    needs |= dict.fromkeys(("layer_precisions", "layer_output_types"), swept - {"fp32"})
    return {f"build.{name}" for name, types in needs.items() if types & swept and types.isdisjoint(precision)}


def one_run_settings(given: Given, command: str) -> RunSettings:
    """The settings of a command that cannot sweep."""
    settings, *others = run_settings(given)
    if others or settings.opt_profile == "all":
        raise InputError(f"`{command}` takes one value for each flag, not a sweep.")
    return settings


def builder_sweep(given: Given, command: str) -> list[RunSettings]:
    """The settings of each case of a sweep that does the same work for its caller.

    Only the builder's options and the buckets may vary.
    """
    other_flags = {}
    for flag, texts in given.items():
        if DECLARED[flag.field].needs != "builder" and flag.field != "buckets":
            other_flags[flag] = texts
    one_run_settings(other_flags, command)  # to refuse a sweep of those
    return run_settings(given)


def compare_settings(given: Given, spell: Spell = _as_flag) -> CompareSettings:
    return from_paths(CompareSettings, _values(given, flags.COMPARE, spell))


def tune_settings(given: Given) -> TuneSettings:
    return from_paths(TuneSettings, _values(given, flags.TUNE, _as_flag))


def check_tolerance(settings: RunSettings) -> None:
    checks_batches = settings.largest_batch or settings.buckets or settings.pad
    if settings.tolerance != Tolerance() and not (settings.expect or checks_batches):
        raise InputError("--atol, --rtol and --min-cosine need --expect.")
    if settings.accuracy and not settings.expect:
        raise InputError(
            "--accuracy needs a reference to judge the outputs by.",
            "Give --expect, or set two models against each other with `compare` or a suite's base.",
        )


def overridden(given: Given) -> list[Notice]:
    """Warnings of values that a later one replaces, as scripts do to override their defaults."""
    notices = []
    for flag, texts in given.items():
        if not flag.repeats and len(set(texts)) > 1:
            message = f"{flag.name} takes one value, so only the last counts: {texts[-1]}."
            notices.append(notice("no-effect", message))
    return notices


def _values(given: Given, table: Sequence[Flag], spell: Spell) -> dict[str, Any]:
    """The values of the table's flags, by field. One that sweeps has a list, as --shapes does."""
    values: dict[str, Any] = {}
    for flag, texts in given.items():
        if flag not in table:
            continue
        declaration = DECLARED[flag.field]
        where = spell(flag)
        try:
            value = _parsed(flag, texts)
        except InputError as error:
            raise InputError(f"{where}: {error.message}", error.remedy) from None
        if flag.sweeps:
            distinct = {repr(alternative): alternative for alternative in value}  # some cannot hash
            value = [declaration.checked(alternative, where) for alternative in distinct.values()]
        elif flag.field != "shapes":
            value = declaration.checked(value, where, typed=True)
        values[flag.field] = value
    return values


def _parsed(flag: Flag, texts: Sequence[str]) -> Any:
    """What all the uses of a flag come to, not yet checked."""
    declaration = DECLARED[flag.field]
    if flag.metavar is None:
        return not declaration.default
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
    items = []
    for value in parsed:
        items += value if isinstance(value, list) else [value]
    if flag.field == "load.rate_per_s":
        return _rate_alternatives(items)
    if flag.field == "dims":
        return _named_alternatives(items)
    return _mapping(items) if typing.get_origin(declaration.hint) is Mapping else items


def _shape_alternatives(given: Sequence[dict[str, Choices]]) -> list[dict[str, Choices]]:
    """Repeats for other inputs add up, and repeats for the same inputs are the cases of a sweep."""
    uses_by_inputs: defaultdict[frozenset[str], list[dict[str, Choices]]] = defaultdict(list)
    for choices in given:
        uses = uses_by_inputs[frozenset(choices)]
        if choices not in uses:
            uses.append(choices)
    names = list(itertools.chain(*uses_by_inputs))
    sweep_count = sum(len(uses) > 1 for uses in uses_by_inputs.values())
    if len(set(names)) < len(names) or sweep_count > 1:
        raise InputError(
            "an input has several shapes, and it is unclear which go with those of the others.",
            "Give all the inputs of a case together: --shapes a:1x8,b:1x8 --shapes a:4x8,b:4x8",
        )
    alternatives = []
    for combination in itertools.product(*uses_by_inputs.values()):
        for_all_inputs: dict[str, Choices] = {}
        for choices in combination:
            for_all_inputs |= choices
        alternatives.append(for_all_inputs)
    return alternatives


def _rate_alternatives(pairs: Sequence[tuple[str, float]]) -> list[float | dict[str, float]]:
    """Each case's rates by their models' names, or a plain number where no model is named."""
    checked = [(name, DECLARED["load.rate_per_s"].checked(rate, "a rate")) for name, rate in pairs]
    alternatives = []
    for rates in _named_alternatives(checked):
        alternatives.append(rates["*"] if list(rates) == ["*"] else rates)
    return alternatives


def _named_alternatives(pairs: Sequence[tuple[str, Any]]) -> list[dict[str, Any]]:
    """Values for other names add up, and several for the same one are the cases of a sweep."""
    values_by_name: defaultdict[str, list[Any]] = defaultdict(list)
    for name, value in dict.fromkeys(pairs):
        values_by_name[name].append(value)
    # A sweep this large is refused anyway, so it need not be made whole.
    cases = itertools.islice(itertools.product(*values_by_name.values()), 100 * MOST_CASES)
    return [dict(zip(values_by_name, values, strict=True)) for values in cases]


def _mapping(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise InputError(f"'{key}' is given twice.", "Give each value a run of its own.")
    return mapping
