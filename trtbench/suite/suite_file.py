"""Reading a suite file: named cases in TOML, whose keys are the command line's flags."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trtbench.errors import InputError
from trtbench.files.flag_tables import as_key, beside, count_tables, layout_remedy, read_table, reading, tables_in
from trtbench.files.patterns import count_matches, matches
from trtbench.files.user_code import output_stem
from trtbench.spec import flag_parsing, flags
from trtbench.spec.backends import is_on_cpu
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.declaration import Flag
from trtbench.spec.settings import RunSettings

_LIVE = ("resolution", "check outputs")  # the groups of flags that only a live comparison takes
_OF_OUTPUTS = ("tolerance", "accuracy")  # those that need a reference
_FLAGS = (*flags.RUN, *flags.group("verdict", *_LIVE))
_KEYS = {as_key(flag): flag for flag in _FLAGS if flag.field != "name"}
_OWN_KEYS = ("model", "base", "gpus")  # those that are no flag
_MOST_CASES = 100_000
_TOO_MANY = f"it has over {_MOST_CASES:,} cases."


@dataclass(frozen=True)
class Entry:
    """One [[case]], for one file of its pattern and one kind of GPU."""

    name: str  # with its file's part of a pattern, and its kind of GPU
    models: list[Path]  # several only if they run together, and none if only its base is left
    settings: list[RunSettings]  # several for a sweep
    verdict: CompareSettings  # how it is judged
    verdict_flags: tuple[str, ...] = ()  # those given, which need a baseline or a `base`
    base: Path | None = None  # a model to compare it with, live
    lacks_base: bool = False  # the pattern of bases has no file for it
    gpu_kind: str | None = None  # words that the name of its GPU must have
    by_pattern: bool = False  # its model was found by a pattern
    # The verdict without its own keys, as for a case that has left the suite.
    suite_verdict: CompareSettings = field(default_factory=CompareSettings)

    @property
    def models_and_base(self) -> list[Path]:
        return [*self.models, self.base] if self.base else self.models


Overrides = Mapping[Flag, Sequence[str] | None]  # None turns a default off


def as_overrides(table: Mapping[str, object]) -> Overrides:
    """The flags of a table like the file's, whose paths are relative to the current folder."""
    return read_table(dict(table), _KEYS, Path(), "overrides", ())


def read_suite(path: Path, overrides: Overrides) -> list[Entry]:
    """The entries of a suite file. `overrides` are from the command line, and win over it."""
    if os.path.isfile(path) and count_tables(path, "case") > _MOST_CASES:  # a pipe is read once
        raise InputError(f"{path}: {_TOO_MANY}", "Split it.")
    with reading(path) as document:
        return _entries(document, path.parent, overrides)


def _entries(document: dict[str, Any], folder: Path, overrides: Overrides) -> list[Entry]:
    if "stage" in document:
        raise InputError("it is a pipeline, not a suite.", "Give it to `trtbench run`, or as a case's model.")
    defaults, cases = tables_in(document, "case", _KEYS)
    _check_count(cases, defaults, folder)
    shared = read_table(defaults, _KEYS, folder, "[defaults]", _OWN_KEYS)
    fail_on = {**shared, **overrides}.get(_KEYS["fail-on"])
    suite_flags = {_KEYS["fail-on"]: fail_on} if fail_on else {}
    entries: dict[str, Entry] = {}
    some_check_outputs = any("expect" in case or "base" in case for case in cases)
    for number, case in enumerate(cases, 1):
        model, base, kinds = (case.get(key, defaults.get(key)) for key in _OWN_KEYS)
        models = model if isinstance(model, list) and model else [model]
        stems = [output_stem(Path(text)) for text in models if isinstance(text, str)]
        name = case.get("name", "+".join(stems))
        where = f"case '{name}'" if name else f"case {number}"
        case_flags = read_table(case, _KEYS, folder, where, ("name", *_OWN_KEYS))
        if not all(isinstance(text, str) and text for text in (*models, name)):
            raise InputError(f"{where} needs a model and a name, as text.", layout_remedy("case"))
        typed = _merged(shared, case_flags, overrides, bool(base), some_check_outputs)
        if _is_on_cpu(typed):
            typed = {flag: texts for flag, texts in typed.items() if flag.field != "devices"}
            kinds = case.get("gpus")  # and not the default
        try:
            entry = _entry(name, [Path(beside(folder, text)) for text in models], typed, base)
            entry = replace(entry, suite_verdict=flag_parsing.compare_settings(suite_flags, as_key))
            for of_file in _for_each_file(entry, folder, models[0], base, "name" in case):
                for of_kind in _for_each_kind(of_file, kinds):
                    _add(entries, of_kind)
        except InputError as error:
            raise InputError(f"in {where}, {error.message}", error.remedy) from None
    return list(entries.values())


def _merged(
    shared: Overrides, case: Overrides, overrides: Overrides, has_base: bool, some_check_outputs: bool
) -> flags.Given:
    """All the flags of a case. A default that only some cases can use is for those."""
    merged = {flag: texts for flag, texts in shared.items() if has_base or flag.group not in _LIVE}
    merged.update(case)
    merged.update(overrides)
    checking_keys = ["expect", "check-outputs", *(["accuracy"] if has_base else [])]
    checks_outputs = any(merged.get(_KEYS[key]) is not None for key in checking_keys)
    skips_tolerance = some_check_outputs and not checks_outputs
    typed = {}
    for flag, texts in merged.items():
        is_for_others = skips_tolerance and flag.group in _OF_OUTPUTS and flag not in case
        if texts is not None and not is_for_others:
            typed[flag] = texts
    return typed


def _is_on_cpu(typed: flags.Given) -> bool:
    providers = typed.get(_KEYS["provider"]) or [""]
    return is_on_cpu(providers[-1].strip().lower())


def _add(entries: dict[str, Entry], entry: Entry) -> None:
    if entry.name in entries:
        raise InputError(f"two cases are named '{entry.name}'.", "Give each its own name.")
    entries[entry.name] = entry


def _check_count(cases: Sequence[dict[str, Any]], defaults: dict[str, Any], folder: Path) -> None:
    """Refuse too many cases before any is read, which takes far longer than to count it."""
    total = 0
    for case in cases:
        model, base, kinds = (case.get(key, defaults.get(key)) for key in _OWN_KEYS)
        files = max(count_matches(folder, model), count_matches(folder, base), 1)
        total += files * (max(len(kinds), 1) if isinstance(kinds, list) else 1)
        if total > _MOST_CASES:
            raise InputError(_TOO_MANY, "Split it.")


def _entry(name: str, models: list[Path], typed: flags.Given, base: object) -> Entry:
    settings = flag_parsing.run_settings(typed, as_key)
    verdict = flag_parsing.compare_settings(typed, as_key)
    if models[1:] and not settings[0].load.together:
        raise InputError("several models need together = true.", "Or give each a case.")
    if base is not None and not (isinstance(base, str) and base and not settings[0].load.together):
        raise InputError("base takes one path, as text, and does not go with together.")
    live = [as_key(flag) for flag in typed if flag.group in _LIVE]
    if live and not base:
        raise InputError(f"{live[0]} needs a base to compare with.")
    if base and verdict.noise is not None:
        raise InputError("noise is for a baseline: a case with a base measures its own.")
    if base and settings[0].accuracy:
        verdict = replace(verdict, check_outputs=True)
    if not verdict.check_outputs:
        flag_parsing.check_tolerance(settings[0])
    verdict_flags = tuple(flag.name for flag in typed if flag.group == "verdict")
    return Entry(name, models, settings, verdict, verdict_flags)


def _for_each_file(entry: Entry, folder: Path, model: str, base: str | None, is_named: bool) -> Iterator[Entry]:
    """The entry for each file that its patterns match, or itself if it has none.

    Files pair off by what the patterns' wildcards stand for. One base may serve them all.
    """
    models = matches(folder, model) if len(entry.models) == 1 else None
    bases = matches(folder, base) if base else None
    if base and bases is None:
        entry = replace(entry, base=Path(beside(folder, base)))
    if models is None and bases is not None:
        raise InputError("base is a pattern, so the model must be one too.")
    if models is None:
        yield entry
        return
    for part in {**models, **(bases or {})}:
        name = f"{entry.name} {part}" if is_named else part
        files = [models[part]] if part in models else []
        matched = replace(entry, name=name, models=files, by_pattern=True)
        if bases is not None:
            matched = replace(matched, base=bases.get(part), lacks_base=part not in bases)
        yield matched


def _for_each_kind(entry: Entry, given: object) -> list[Entry]:
    """The entry for each kind of GPU that its `gpus` key gives, or itself if it gives none."""
    if given is None or given == []:
        return [entry]
    kinds = given if isinstance(given, list) else [given]
    if not all(isinstance(kind, str) and re.search(r"[a-zA-Z]", kind) for kind in kinds):
        raise InputError('gpus takes kinds of GPU, as in ["H100", "L4"].', "devices takes indices.")
    if is_on_cpu(entry.settings[0].provider):
        raise InputError("gpus does not go with the CPU provider.")
    distinct = dict.fromkeys(str(kind).strip() for kind in kinds)
    return [replace(entry, name=f"{entry.name} on {kind}", gpu_kind=kind) for kind in distinct]
