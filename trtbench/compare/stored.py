"""`load`: trtbench's stored results and trtexec's, one at a time or by the folder."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.disk import PathLike, as_paths
from trtbench.files.results import SIZE_LIMIT, read_result
from trtbench.models.build_folders import is_plan_file
from trtbench.models.overwriting import Source
from trtbench.models.pipeline import is_pipeline
from trtbench.models.source import has_model_suffix
from trtbench.spec.result import Result
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import notice
from trtbench.text import natural
from trtbench.trtexec_logs import kinds

from .merging import merged

if TYPE_CHECKING:
    from trtbench.trtexec_logs.parts import RunPart

# What a file holds: a result of trtbench's, or parts of trtexec's runs that are yet to be joined.
_Content: TypeAlias = "Result | list[RunPart]"

_DOCUMENT = re.compile(r"readme.*|.*\.(?:md|markdown|rst|adoc|html?)", re.IGNORECASE)

_WHAT_IS_READ = (
    "Give a JSON result of trtbench's, a trtexec console log, "
    "or what trtexec's --exportTimes, --exportProfile or --exportLayerInfo wrote."
)


def load(*paths: PathLike | Sequence[PathLike]) -> Result:
    """The results in these files and folders, as one.

    trtbench's own JSON and trtexec's logs and exports are told apart by content, and the several
    files of one trtexec run are joined. Anything unreadable raises InputError.
    """
    if not paths:
        raise InputError("No results were named.", _WHAT_IS_READ)
    contents: dict[str, _Content] = {}  # by each file's real path
    for argument in paths:
        for path in as_paths(argument):
            _read_into(contents, path)
    parts = _parts_in(contents.values())
    runs_by_part = {}
    if parts:
        from trtbench.trtexec_logs.runs import runs_of  # late, since it imports NumPy

        runs_by_part = runs_of(parts)
    results = []
    for content in contents.values():
        if isinstance(content, Result):
            results.append(content)
        else:
            runs = [runs_by_part[part] for part in content if part in runs_by_part]
            results.append(Result(runs=runs))
    return merged(results)


def _read_into(contents: dict[str, _Content], path: Path) -> None:
    """Add a file, or all the results in a folder."""
    if os.path.isdir(path):
        in_folder = {_key(file): _read_once(contents, file) for file in _stored_files(path)}
        if not any(in_folder.values()):
            raise InputError(f"{path} holds no results.", _WHAT_IS_READ)
        contents.update(_as_history(in_folder))
    elif not _read_once(contents, path):
        raise InputError(
            f"{path} is a trtexec log with no timings in it.",
            "Use the log of a run without --skipInference, --buildOnly or --help.",
        )


def _parts_in(contents: Iterable[_Content]) -> "list[RunPart]":
    parts = []
    for content in contents:
        if isinstance(content, list):
            parts += content
    return parts


def is_stored(path: Path) -> bool:
    """Whether `path` is for `load`, and not an engine, a model or a folder of engines.

    Logs often lie beside the engines that they built, so engines directly in a folder decide.
    """
    if is_pipeline(path):
        return False
    try:
        if os.path.isdir(path):
            return not any(map(is_plan_file, path.iterdir())) and any(_stored_files(path))
        if os.path.isfile(path):
            return kinds.kind_of_file(path) is not None
    except (InputError, OSError):
        return False
    return os.path.exists(path)  # a pipe can be read only once, and an engine is read many times


def as_sources(paths: Iterable[Path], settings: RunSettings) -> Iterator[Source]:
    """The paths as sources, with each folder of results as the files that `load` would read."""
    for path in paths:
        files = _stored_files(path) if os.path.isdir(path) and is_stored(path) else [path]
        yield from ((file, settings) for file in files)


def _stored_files(folder: Path) -> Iterator[Path]:
    """The results and logs under a folder, in natural order. Hidden entries are skipped."""

    def refuse(error: OSError) -> NoReturn:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted((name for name in folders if name[0] != "."), key=natural)
        for name in sorted((name for name in names if name[0] != "."), key=natural):
            path = Path(parent, name)
            if path.is_file() and (kinds.kind_of_file(path) or _is_lost_result(path)):
                yield path


def _as_history(contents: dict[str, _Content]) -> "dict[str, list[RunPart]]":
    """A folder's logs, without the runs in them that would pass for jobs of another file's case.

    A run that a document quotes becomes a case of its own. One that only lists the layers of a
    case that was timed is that case's build, and is left out as other builds are.
    """
    parts = _parts_in(contents.values())
    quoted = {part for part in parts if _DOCUMENT.fullmatch(part.path.name)}
    jobs = [part.run for part in parts if part not in quoted]
    for content in contents.values():
        if isinstance(content, Result):
            jobs += content.runs
    timed_cases = {run.name for run in jobs if kinds.is_timed(run)}

    logs: dict[str, list[RunPart]] = {}
    for key, content in contents.items():
        if isinstance(content, Result):
            continue
        logs[key] = []
        for part in content:
            is_listing = part.kind == "log" and not kinds.is_timed(part.run)
            if is_listing and part.run.name in timed_cases:
                continue
            if jobs and part in quoted:
                part = _named_after_its_file(part)
            logs[key].append(part)
    return logs


def _named_after_its_file(part: "RunPart") -> "RunPart":
    file = part.path
    name = file.name if part.run.name == file.stem else f"{part.run.name} in {file.name}"
    message = f"{file.name} only quotes this run, so it is no job of a history."
    warnings = [*part.run.warnings, notice("quoted-run", message)]
    run = replace(part.run, name=name, warnings=warnings)
    return replace(part, run=run)


def _is_lost_result(path: Path) -> bool:
    """Whether it is a JSON file that is empty, or that starts with other text.

    `> result.json` leaves nothing if the command fails, and also catches a container's banner.
    Skipping such a file would shorten a history in silence.
    """
    if path.suffix != ".json":
        return False
    head = kinds.head_of(path)
    return not head.strip() or kinds.line_of_late_json(head) is not None


def _key(path: Path) -> str:
    return os.path.realpath(path) if os.path.exists(path) else str(path)


def _read_once(contents: dict[str, _Content], path: Path) -> _Content:
    """What a file holds. One that is named twice is still one piece of evidence."""
    key = _key(path)
    if key not in contents:
        contents[key] = _read(path)
    return contents[key]


def _read(path: Path) -> _Content:
    is_model = is_plan_file(path) or (os.path.isfile(path) and has_model_suffix(path))
    if is_model and not kinds.kind_of_file(path):
        raise InputError(f"{path} is a model, not a result.", "Time it with `trtbench run`.")
    text = disk.read_text(path, SIZE_LIMIT)
    kind = kinds.kind_of_text(text)
    if kind is None:
        if line := kinds.line_of_late_json(text):
            raise InputError(
                f"{path} has other text before its JSON, which starts at line {line}.",
                "Remove that text. `-o PATH` writes a result without what else goes to the console.",
            )
        problem = "is empty" if not text or text.isspace() else "is not a result"
        raise InputError(f"{path} {problem}.", _WHAT_IS_READ)
    try:
        if kind == "result":
            return read_result(kinds.bare_json(text))
        from trtbench.trtexec_logs.parts import read_parts  # late, since it imports NumPy

        return read_parts(path, kind, text)
    except InputError as error:
        raise InputError(f"Cannot use {path}: {error.message}", error.remedy) from None
