"""Reading a pipeline file: [[stage]] tables in TOML, each with a model and its flags."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtbench.errors import InputError, TrtbenchError
from trtbench.spec.settings import RunSettings

MOST_STAGES, MOST_REPEATS = 64, 100_000
_OWN_KEYS = ("name", "model", "repeat")


@dataclass(frozen=True)
class StageEntry:
    """`links` has pairs of an input and an earlier `stage.output`. Its own are in `feed`."""

    name: str
    model: Path
    settings: RunSettings
    repeat: int
    links: tuple[tuple[str, str], ...]


def is_pipeline(path: Path) -> bool:
    return path.suffix.lower() == ".toml" and not os.path.isdir(path)


def read_pipeline(path: Path) -> list[StageEntry]:
    from trtbench.files.flag_tables import reading, tables_in  # late, since it needs NumPy

    with reading(path) as document:
        if "case" in document:
            raise InputError(
                "it is a suite, not a pipeline.", f"Run it with `trtbench suite {path}`."
            )
        defaults, tables = tables_in(document, "stage")
        if len(tables) > MOST_STAGES:
            raise InputError(f"it has {len(tables):,} stages, and the most is {MOST_STAGES}.")
        stages: dict[str, StageEntry] = {}
        for number, table in enumerate(tables, 1):
            stage = _stage(table, defaults, number, path.parent, list(stages))
            if stages.setdefault(stage.name, stage) is not stage:
                raise InputError(f"two stages are named '{stage.name}'.", "Give each its own name.")
    return list(stages.values())


def _stage(
    table: dict[str, Any], defaults: dict[str, Any], number: int, folder: Path, earlier: list[str]
) -> StageEntry:
    from trtbench.files.flag_tables import as_key, beside, layout_of, plain_key, read_table
    from trtbench.spec import flag_parsing, flags

    model, repeat = table.get("model"), table.get("repeat", 1)
    name = table.get("name", Path(model).stem if isinstance(model, str) else "")
    where = f"stage '{name}'" if name else f"stage {number}"
    groups = ("workload", "generation", "building", "builder", "advanced", "engine file")
    keys = {as_key(flag): flag for flag in (*flags.group(*groups), flags.BY_NAME["--plugin"])}
    for key in (x for x in {**defaults, **table} if f"--{plain_key(x)}" in flags.BY_NAME):
        if plain_key(key) not in (*keys, "name"):
            raise InputError(
                f"'{key}' in {where} is for the whole pipeline.",
                "Give it on the command line, or in the suite's case.",
            )
    feed = table.get("feed")
    own = {
        key: value
        for key, value in table.items()
        if value is not feed or not isinstance(feed, dict)
    }
    given = read_table(defaults, keys, folder, "[defaults]", ())
    given |= read_table(own, keys, folder, where, _OWN_KEYS)
    if not all(isinstance(text, str) and text for text in (model, name)):
        raise InputError(f"{where} needs a model and a name, as text.", layout_of("stage"))
    try:
        links, fed_back = _links(feed if isinstance(feed, dict) else {}, name, earlier)
        given |= {flags.BY_NAME["--feed"]: fed_back} if fed_back else {}
        settings, *others = flag_parsing.run_settings(
            {f: x for f, x in given.items() if x is not None}, as_key
        )
        if others or settings.opt_profile == "all":
            raise InputError(
                "a key has several values.", "Sweep on the command line, or in a suite."
            )
        if (
            isinstance(repeat, bool)
            or not isinstance(repeat, int)
            or not 0 < repeat <= MOST_REPEATS
        ):
            raise InputError(f"repeat must be a whole number from 1 to {MOST_REPEATS:,}.")
        if repeat > 1 and settings.generates:
            raise InputError(
                "repeat cannot be used with new-tokens, prompt-tokens or role, which generate.",
                "Set the number of steps with new-tokens.",
            )
        if is_pipeline(path := Path(beside(folder, str(model)))):
            raise InputError("the model is a pipeline.", "List that one's stages here instead.")
    except InputError as error:
        raise InputError(f"in {where}, {error.message}", error.remedy) from None
    return StageEntry(name, path, settings, repeat, links)


def _links(
    feed: dict[str, Any], name: str, earlier: list[str]
) -> tuple[tuple[tuple[str, str], ...], list[str]]:
    """Those from earlier stages, and its own as --feed takes them."""
    from trtbench.models.decoder.links import split_source

    links, fed_back = [], []
    for target, sources in _flat(feed):
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, str):
                raise InputError(f'feed takes text, as in {{ {target} = "STAGE.OUTPUT" }}.')
            stage, output = (
                split_source(source, [*earlier, name]) if "." in source else (name, source)
            )
            if stage == name:
                fed_back.append(f"{output}={target}")
            else:
                links.append((target, source))
    return tuple(links), fed_back


def _flat(table: dict[str, Any]) -> list[tuple[str, Any]]:
    """TOML takes a name with dots and no quotes for tables within tables."""
    return [
        (f"{key}.{inner}" if inner else key, item)
        for key, value in table.items()
        for inner, item in (_flat(value) if isinstance(value, dict) else [("", value)])
    ]


@contextlib.contextmanager
def naming_stage(name: str) -> Iterator[None]:
    try:
        yield
    except TrtbenchError as error:
        if name and not error.message.startswith("In the stage "):
            error.message = f"In the stage '{name}': {error.message}"
        raise
