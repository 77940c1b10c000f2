"""A result as it may be posted: with no path from outside the project, and no host's name."""

import dataclasses
import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from trtbench.spec.result import Result, Run

T = TypeVar("T")

# ONNX nodes have names such as /layer1/Conv, so a path is known by its first folder.
_ROOTS = "home|Users|root|tmp|var|mnt|media|opt|srv|usr|data|scratch|work|workspace|builds|private"
_REST = r"[^\s'\"`,;]*[^\s'\"`,;:.)]"
_PATH = re.compile(rf"(?<![\w/.])(?:(?:\.\./)+|~\w*/|/(?:{_ROOTS})/|[A-Za-z]:[\\/](?!/)){_REST}")
_NODE = re.compile(r"(?<=The node )\S+(?=:\w{4} )")
# Layers and samples are most of a result, and hold no paths.
_WITHOUT_PATHS = {"layers", "layer_profile", "processes", "metrics", "layer_changes"}
_WITHOUT_PATHS |= {"layer_findings", "conversion", "fingerprints", "shapes", "output_shapes"}


def for_posting(result: Result) -> Result:
    runs = [*result.runs, *result.base_runs]
    hosts = dict.fromkeys(run.environment.host for run in runs if run.environment.host)
    numbers = {host: f"host {number}" for number, host in enumerate(hosts, 1)}
    places = {(run.environment.host, run.environment.gpu_uuid) for run in runs}
    short = _short_names({path for run in runs for path in _paths_of(run)})

    @functools.cache
    def cleaned(text: str) -> str:
        if text in short or not re.search(r"[/\\]", text):
            return short.get(text, text)
        # A known path may hold spaces, or start anywhere.
        for path in sorted((path for path in short if path in text), key=len, reverse=True):
            text = text.replace(path, short[path])
        text = re.sub(rf"(?<![\w/.]){re.escape(os.getcwd() + os.sep)}", "", text)
        return _PATH.sub(lambda match: _short(match[0]), text)

    def without_host(run: Run) -> Run:
        host = numbers.get(run.environment.host or "") if len(places) > 1 else None
        return dataclasses.replace(run, environment=dataclasses.replace(run.environment, host=host))

    def unnamed(message: str) -> str:
        """Only what is said of several machines names one."""
        if "cores of their own" in message:
            for host, number in numbers.items():
                message = message.replace(f"'{host}'", number)
        return _NODE.sub("", message)

    result = dataclasses.replace(
        result,
        runs=list(map(without_host, result.runs)),
        base_runs=list(map(without_host, result.base_runs)),
        warnings=[dataclasses.replace(x, message=unnamed(x.message)) for x in result.warnings],
    )
    return _with_texts(result, cleaned)


def _paths_of(run: Run) -> Iterator[str]:
    """Those of its files that are not plainly within the project."""
    texts = [run.engine.path, *(stage.engine.path for stage in run.stages)]
    for value in (*run.settings.values(), *run.settings.get("load", {}).values()):
        texts += value if isinstance(value, list) else [value]
    for text in texts:
        path = text.rpartition("=")[2] if isinstance(text, str) else ""
        if PureWindowsPath(path).anchor or path.startswith(("..", "~")):
            yield path


def _short(path: str) -> str:
    """From the current folder if it lies within that, and else the file's name."""
    whole, here = Path(os.path.abspath(path)), Path.cwd()
    if os.path.isabs(path) and here != here.parent and whole.is_relative_to(here):
        return whole.relative_to(here).as_posix()
    return PureWindowsPath(path).name


def _short_names(paths: Iterable[str]) -> dict[str, str]:
    """Files of one name get numbers, so that they stay apart. A folder may be named for a user."""
    short = {path: _short(path) for path in sorted(paths) if len(PureWindowsPath(path).parts) > 1}
    uses, seen = Counter(short.values()), Counter[str]()
    for path, name in short.items():
        seen[name] += 1
        short[path] = f"{name} ({seen[name]})" if uses[name] > 1 else name
    return short


def _with_texts(value: T, change: Callable[[str], str]) -> T:
    """A copy, in which every text has been changed."""
    copy: Any = value
    if isinstance(value, str):
        copy = change(value)
    elif isinstance(value, list | tuple):
        copy = type(value)(_with_texts(item, change) for item in value)
    elif isinstance(value, dict):
        copy = {key: _with_texts(item, change) for key, item in value.items()}
    elif dataclasses.is_dataclass(value):
        names = (x.name for x in dataclasses.fields(value) if x.name not in _WITHOUT_PATHS)
        fields = {name: _with_texts(getattr(value, name), change) for name in names}
        copy = dataclasses.replace(copy, **fields)
    result: T = copy
    return result
