"""Reading a pipeline file: [[stage]] tables in TOML, each with a model and its flags."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtbench.errors import InputError, TrtbenchError
from trtbench.spec.declaration import Flag
from trtbench.spec.settings import RunSettings

MOST_STAGES = 64
MOST_REPEATS = 100_000
_NOT_FLAGS = ("name", "model", "repeat")  # the other keys of a stage's table
_STAGE_GROUPS = ("workload", "generation", "building", "builder", "advanced", "engine file")


@dataclass(frozen=True)
class StageEntry:
    name: str  # by default its model's stem
    model: Path  # as seen from the working folder
    settings: RunSettings  # their `feed` has the outputs that go back into this same stage
    repeat: int  # how many times it runs in one request
    links: tuple[tuple[str, str], ...]  # pairs of an input and an earlier `stage.output`


def is_pipeline(path: Path) -> bool:
    return path.suffix.lower() == ".toml" and not os.path.isdir(path)


def read_pipeline(path: Path) -> list[StageEntry]:
    from trtbench.files.flag_tables import reading, tables_in  # late, since it needs NumPy

    with reading(path) as document:
        if "case" in document:
            raise InputError("it is a suite, not a pipeline.", f"Run it with `trtbench suite {path}`.")
        defaults, tables = tables_in(document, "stage")
        if len(tables) > MOST_STAGES:
            raise InputError(f"it has {len(tables):,} stages, and the most is {MOST_STAGES}.")
        stages: dict[str, StageEntry] = {}
        for number, table in enumerate(tables, 1):
            stage = _stage(table, defaults, number, path.parent, list(stages))
            if stage.name in stages:
                raise InputError(f"two stages are named '{stage.name}'.", "Give each its own name.")
            stages[stage.name] = stage
    return list(stages.values())


def _stage(
    table: dict[str, Any], defaults: dict[str, Any], number: int, folder: Path, earlier: list[str]
) -> StageEntry:
    """The stage that a table describes, after the `earlier` ones."""
    from trtbench.files.flag_tables import beside, layout_remedy

    model = table.get("model")
    name = table.get("name", Path(model).stem if isinstance(model, str) else "")
    where = f"stage '{name}'" if name else f"stage {number}"
    given = _flags_given(table, defaults, folder, where)
    if not all(isinstance(text, str) and text for text in (model, name)):
        raise InputError(f"{where} needs a model and a name, as text.", layout_remedy("stage"))
    feed = table.get("feed")
    repeat = table.get("repeat", 1)
    try:
        links, fed_back = _links(feed if isinstance(feed, dict) else {}, name, earlier)
        settings = _settings(given, fed_back)
        _check_repeat(repeat, settings)
        path = Path(beside(folder, str(model)))
        if is_pipeline(path):
            raise InputError("the model is a pipeline.", "List that one's stages here instead.")
    except InputError as error:
        raise InputError(f"in {where}, {error.message}", error.remedy) from None
    return StageEntry(name, path, settings, repeat, links)


def _flags_given(
    table: dict[str, Any], defaults: dict[str, Any], folder: Path, where: str
) -> dict[Flag, Sequence[str] | None]:
    """The texts of a stage's flags, over the defaults. None is a switch that is off."""
    from trtbench.files.flag_tables import as_key, plain_key, read_table
    from trtbench.spec import flags

    stage_flags = (*flags.group(*_STAGE_GROUPS), flags.BY_NAME["--plugin"])
    flags_by_key = {as_key(flag): flag for flag in stage_flags}
    for key in {**defaults, **table}:
        is_flag = f"--{plain_key(key)}" in flags.BY_NAME
        if is_flag and plain_key(key) not in (*flags_by_key, "name"):
            raise InputError(
                f"'{key}' in {where} is for the whole pipeline.", "Give it on the command line, or in the suite's case."
            )
    # As a table, `feed` links stages. As text, it is the flag.
    if isinstance(table.get("feed"), dict):
        table = {key: value for key, value in table.items() if key != "feed"}
    given = read_table(defaults, flags_by_key, folder, "[defaults]", ())
    return given | read_table(table, flags_by_key, folder, where, _NOT_FLAGS)


def _settings(given: dict[Flag, Sequence[str] | None], fed_back: list[str]) -> RunSettings:
    from trtbench.files.flag_tables import as_key
    from trtbench.spec import flag_parsing, flags

    if fed_back:
        given = given | {flags.BY_NAME["--feed"]: fed_back}
    switched_on = {flag: texts for flag, texts in given.items() if texts is not None}
    settings, *others = flag_parsing.run_settings(switched_on, as_key)
    if others or settings.opt_profile == "all":
        raise InputError("a key has several values.", "Sweep on the command line, or in a suite.")
    return settings


def _check_repeat(repeat: object, settings: RunSettings) -> None:
    if isinstance(repeat, bool) or not isinstance(repeat, int) or not 0 < repeat <= MOST_REPEATS:
        raise InputError(f"repeat must be a whole number from 1 to {MOST_REPEATS:,}.")
    if repeat > 1 and settings.generates:
        raise InputError(
            "repeat cannot be used with new-tokens, prompt-tokens or role, which generate.",
            "Set the number of steps with new-tokens.",
        )


def _links(feed: dict[str, Any], name: str, earlier: list[str]) -> tuple[tuple[tuple[str, str], ...], list[str]]:
    """The links from earlier stages, and those from this stage itself as --feed takes them."""
    from .decoder.links import split_source

    links = []
    fed_back = []
    for target, value in _flat(feed):
        sources = value if isinstance(value, list) else [value]
        for source in sources:
            if not isinstance(source, str):
                raise InputError(f'feed takes text, as in {{ {target} = "STAGE.OUTPUT" }}.')
            if "." not in source:
                fed_back.append(f"{source}={target}")
                continue
            stage, output = split_source(source, [*earlier, name])
            if stage == name:
                fed_back.append(f"{output}={target}")
            else:
                links.append((target, source))
    return tuple(links), fed_back


def _flat(table: dict[str, Any]) -> list[tuple[str, Any]]:
    """Its values by their dotted names, which TOML takes for nested tables unless quoted."""
    pairs = []
    for key, value in table.items():
        if not isinstance(value, dict):
            pairs.append((key, value))
            continue
        for inner_key, inner_value in _flat(value):
            pairs.append((f"{key}.{inner_key}" if inner_key else key, inner_value))
    return pairs


@contextlib.contextmanager
def naming_stage(name: str) -> Iterator[None]:
    """Have an error within say which stage it is of."""
    try:
        yield
    except TrtbenchError as error:
        if name and not error.message.startswith("In the stage "):
            error.message = f"In the stage '{name}': {error.message}"
        raise
