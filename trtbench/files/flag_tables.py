"""TOML tables whose keys are the command line's flags, as suites and pipelines have them."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtbench.errors import InputError, suggest
from trtbench.files import disk
from trtbench.files.inputs import parse_values
from trtbench.files.samples import split_input
from trtbench.spec.declaration import Flag

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SIZE_LIMIT = 4 << 20


def count_tables(path: Path, kind: str) -> int:
    """By their headings, which is many times quicker than parsing them."""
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


def tables_in(
    document: dict[str, Any], kind: str, keys: Collection[str] = ()
) -> tuple[dict[str, Any], list[Any]]:
    """Its [defaults], and its tables of one `kind`. `keys` are those that belong in a table."""
    for key in document.keys() - {"defaults", kind}:
        remedy = "Put it under [defaults]." if plain_key(key) in keys else None
        raise InputError(f"'{key}' is not known here.", remedy or suggest(key, ("defaults", kind)))
    defaults, tables = document.get("defaults", {}), document.get(kind)
    if not isinstance(defaults, dict):
        raise InputError("defaults must be one [defaults] table.")
    if not isinstance(tables, list) or not tables or not all(isinstance(x, dict) for x in tables):
        raise InputError(f"it has no [[{kind}]] tables.", layout_of(kind))
    return defaults, tables


def layout_of(kind: str) -> str:
    return f'Give each {kind} a [[{kind}]] table with name = "..." and model = "...".'


def as_key(flag: Flag) -> str:
    return flag.name[2:]


def plain_key(key: str) -> str:
    return key.replace("_", "-")


def read_table(
    table: dict[str, Any],
    keys: Mapping[str, Flag],
    folder: Path,
    where: str,
    others: tuple[str, ...],
) -> dict[Flag, Sequence[str] | None]:
    """Each flag's texts. None is a switch that is off, which overrides a default that is on."""
    found: dict[Flag, Sequence[str] | None] = {}
    for key, value in table.items():
        if key in others:
            continue
        if (flag := keys.get(plain_key(key))) is None:
            raise InputError(f"'{key}' in {where} is not known.", suggest(key, [*others, *keys]))
        if flag in found:
            raise InputError(f"'{key}' is given twice in {where}.")
        if isinstance(value, bool) != (flag.metavar is None):
            wanted = "true or false, with no quotes" if flag.metavar is None else flag.metavar
            raise InputError(f"'{key}' in {where} takes {wanted}.")
        if isinstance(value, list) and len(value) > 1 and not flag.repeats:
            raise InputError(f"'{key}' in {where} takes one value.", "Give each a case of its own.")
        if flag.metavar is None:
            found[flag] = [] if value else None
        else:
            found[flag] = [located(flag, text, folder) for text in _texts(flag, value)] or None
    return found


def _texts(flag: Flag, value: Any) -> list[str]:
    """A value as it would be typed: a list repeats the flag, and a table is NAME=VALUE pairs."""
    if isinstance(value, list):
        return [text for item in value for text in _texts(flag, item)]
    if not isinstance(value, dict):
        return [str(value)]
    if flag.metavar == "SHAPES":
        return [",".join(f"'{name}':{shape}" for name, shape in value.items())]
    return [f"{name}={item}" for name, own in value.items() for item in _texts(flag, own)]


def located(flag: Flag, text: str, folder: Path, moved: Callable[[str], str] = str) -> str:
    """A flag's value, with any path in it taken from the `folder`, and then `moved`."""
    if flag.field == "inputs":
        name, value = split_input(text)
        if value and not parse_values(value):
            return (f"{name}=" if name is not None else "") + moved(beside(folder, value))
    # A library's bare name is for the system's loader to find.
    elif (
        text
        and flag.file
        and text.strip().lower() not in flag.words
        and (flag.metavar != "LIB" or "/" in text or os.path.exists(beside(folder, text)))
    ):
        return moved(beside(folder, text))
    return text


def beside(folder: Path, path: str) -> str:
    if "\0" in path:
        raise InputError(f"the path {path} holds a NUL character.")
    return str(folder / os.path.expanduser(path))
