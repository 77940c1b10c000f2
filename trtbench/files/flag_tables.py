"""TOML tables whose keys are the command line's flags, as suites and pipelines have them."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtbench.errors import InputError, suggest
from trtbench.spec.accuracy_goal import with_metric_file
from trtbench.spec.declaration import Flag

from . import disk
from .inputs import parse_values
from .samples import join_input, split_input

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SIZE_LIMIT = 4 << 20


def count_tables(path: Path, kind: str) -> int:
    """Count the [[kind]] headings, which is many times quicker than parsing the file."""
    heading = re.compile(rf"^[ \t]*\[\[[ \t]*{kind}[ \t]*\]\]", re.MULTILINE)
    return len(heading.findall(disk.read_text(path, _SIZE_LIMIT)))


@contextlib.contextmanager
def reading(path: Path) -> Iterator[dict[str, Any]]:
    """The file's document. An error within names the file."""
    text = disk.read_text(path, _SIZE_LIMIT)
    try:
        yield tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        remedy = 'Text and quantities need quotes, as in max-p99 = "5ms".'
        if "\\" in text:
            remedy += " Put a path with backslashes in single quotes."
        raise InputError(f"{path} is not valid TOML: {error}.", remedy) from None
    except InputError as error:
        raise InputError(f"{path}: {error.message}", error.remedy) from None


def tables_in(document: dict[str, Any], kind: str, keys: Collection[str] = ()) -> tuple[dict[str, Any], list[Any]]:
    """The [defaults], and the tables of one `kind`. `keys` are those that belong in a table."""
    unknown = [key for key in document if key not in ("defaults", kind)]
    if unknown:
        key = unknown[0]
        remedy = suggest(key, ("defaults", kind))
        if plain_key(key) in keys:
            remedy = "Put it under [defaults]."
        raise InputError(f"'{key}' is not known here.", remedy)
    defaults = document.get("defaults", {})
    if not isinstance(defaults, dict):
        raise InputError("defaults must be one [defaults] table.")
    tables = document.get(kind, [])
    are_tables = isinstance(tables, list) and all(isinstance(table, dict) for table in tables)
    if not tables or not are_tables:
        raise InputError(f"it has no [[{kind}]] tables.", layout_remedy(kind))
    return defaults, tables


def layout_remedy(kind: str) -> str:
    """The remedy that says how such a table is written."""
    return f'Give each {kind} a [[{kind}]] table with name = "..." and model = "...".'


def as_key(flag: Flag) -> str:
    return flag.name[2:]


def plain_key(key: str) -> str:
    return key.replace("_", "-")


def read_table(
    table: dict[str, Any], keys: Mapping[str, Flag], folder: Path, where: str, others: tuple[str, ...]
) -> dict[Flag, Sequence[str] | None]:
    """Each flag's texts. None is a switch that is off, which overrides a default that is on.

    `where` names the table in errors, and `others` are its keys that are no flags.
    """
    typed: dict[Flag, Sequence[str] | None] = {}
    for key, value in table.items():
        if key in others:
            continue
        flag = keys.get(plain_key(key))
        if flag is None:
            raise InputError(f"'{key}' in {where} is not known.", suggest(key, [*others, *keys]))
        if flag in typed:
            raise InputError(f"'{key}' is given twice in {where}.")
        is_switch = flag.metavar is None
        if isinstance(value, bool) != is_switch:
            wanted = "true or false, with no quotes" if is_switch else flag.metavar
            raise InputError(f"'{key}' in {where} takes {wanted}.")
        if flag.field == "buckets" and isinstance(value, list) and value:
            cases = value if isinstance(value[0], list | str) else [value]  # numbers are one set
            value = [",".join(_texts(flag, sizes)) for sizes in cases]
        if isinstance(value, list) and len(value) > 1 and not flag.repeats:
            if not flag.sweeps:
                remedy = "Give each a case of its own."
                raise InputError(f"'{key}' in {where} takes one value.", remedy)
            value = ",".join(map(str, value))
        if is_switch:
            typed[flag] = [] if value else None
        else:
            typed[flag] = [resolve_paths(flag, text, folder) for text in _texts(flag, value)] or None
    return typed


def _texts(flag: Flag, value: Any) -> list[str]:
    """A value as it would be typed: a list repeats the flag, and a table is NAME=VALUE pairs."""
    texts = []
    if isinstance(value, list):
        for item in value:
            texts += _texts(flag, item)
    elif not isinstance(value, dict):
        texts.append(str(value))
    elif flag.metavar == "SHAPES":
        texts.append(",".join(f"'{name}':{shape}" for name, shape in value.items()))
    else:
        for name, item in value.items():
            texts += [f"{name}={text}" for text in _texts(flag, item)]
    return texts


def resolve_paths(flag: Flag, text: str, folder: Path, moved: Callable[[str], str] = str) -> str:
    """A flag's value, with any path in it taken from the `folder`, and then `moved`."""
    if flag.field == "inputs":
        name, value = split_input(text)
        if not value or parse_values(value):
            return text
        return join_input(name, moved(beside(folder, value)))
    if flag.field == "accuracy":
        return with_metric_file(text, lambda path: moved(beside(folder, path)))
    if not text or not flag.file or text.strip().lower() in flag.words:
        return text
    path = beside(folder, text)
    if flag.metavar == "LIB" and "/" not in text and not os.path.exists(path):
        return text  # a library's bare name is for the system's loader to find
    return moved(path)


def beside(folder: Path, path: str) -> str:
    if "\0" in path:
        raise InputError(f"the path {path} holds a NUL character.")
    return str(folder / os.path.expanduser(path))
