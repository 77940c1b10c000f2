"""A report as it may be posted: with no path from outside the project, and no host's name."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from trtbench.spec.description import Inspection
from trtbench.spec.result import Result, Run

T = TypeVar("T")

# ONNX nodes have names such as /layer1/Conv, so a path is known by its ending or its first folder.
_ENDINGS = "onnx|engine|plan|trt|jsonl?|np[yz]|toml|csv|txt|pbtxt|log|so|dll|bin|cache|data"
_ROOTS = "home|Users|root|tmp|var|mnt|media|opt|srv|usr|nfs|lustre|gpfs|scratch|work|workspace"
_WORD = r"[^\s/\\'\"`,;:()]+"
_ELSEWHERE = r"(?:\.\./)+|~\w*/|[A-Za-z]:[\\/](?!/)"
_FILE = rf"(?:/|{_ELSEWHERE})(?:{_WORD}(?: {_WORD}){{0,2}}[/\\])+{_WORD}\.(?:{_ENDINGS})\b"
_FOLDER = rf"(?:/(?:{_ROOTS})/|{_ELSEWHERE})(?:{_WORD}[/\\])*{_WORD}(?<!\.)"
_PATH = re.compile(rf"(?<![\w/.])(?:{_FILE}|{_FOLDER})")
_NODE = re.compile(r"(?<=The node )\S+(?=:\w{4} )")
# Layers and samples are most of a result, and hold no paths.
_WITHOUT_PATHS = {"layers", "layer_profile", "processes", "metrics", "layer_changes", "contents"}
_WITHOUT_PATHS |= {"layer_findings", "conversion", "fingerprints", "shapes", "output_shapes"}


def for_posting(result: Result) -> Result:
    runs = [*result.runs, *result.base_runs]
    hosts = dict.fromkeys(run.environment.host for run in runs if run.environment.host)
    numbers = {host: f"host {number}" for number, host in enumerate(hosts, 1)}
    places = {(run.environment.host, run.environment.gpu_uuid) for run in runs}

    def without_host(run: Run) -> Run:
        host = numbers.get(run.environment.host or "") if len(places) > 1 else None
        return dataclasses.replace(run, environment=dataclasses.replace(run.environment, host=host))

    def unnamed(message: str) -> str:
        """Only what is said of several machines names one."""
        for host, number in numbers.items() if "cores of their own" in message else ():
            message = message.replace(f"'{host}'", number)
        return _NODE.sub("", message)

    result = dataclasses.replace(
        result,
        runs=list(map(without_host, result.runs)),
        base_runs=list(map(without_host, result.base_runs)),
        warnings=[dataclasses.replace(x, message=unnamed(x.message)) for x in result.warnings],
    )
    return _with_texts(result, _Shortener(path for run in runs for path in _paths_of(run)).cleaned)


def inspection_for_posting(found: Inspection) -> Inspection:
    return _with_texts(found, _Shortener([found.path]).cleaned)


def _paths_of(run: Run) -> Iterator[str]:
    texts = [run.engine.path, *(stage.engine.path for stage in run.stages)]
    for value in (*run.settings.values(), *run.settings.get("load", {}).values()):
        texts += value if isinstance(value, list) else [value]
    return (text.rpartition("=")[2] for text in texts if isinstance(text, str))


class _Shortener:
    """A path within the current folder becomes relative to it, and any other its file's name.

    The `known` paths are found in a text whatever they look like.
    """

    def __init__(self, known: Iterable[str]) -> None:
        outside = (x for x in set(known) if PureWindowsPath(x).anchor or x.startswith(("..", "~")))
        self._known = sorted((x for x in outside if len(x) > 1), key=lambda x: (-len(x), x))
        self._here, self._uses = Path.cwd(), Counter[str]()
        self._short: dict[str, str] = {}
        self._odd = [path for path in self._known if not _PATH.fullmatch(path)]
        for path in self._known:
            self._shortened(path)

    def cleaned(self, text: str) -> str:
        if text in self._short or ("/" not in text and "\\" not in text):
            return self._short.get(text, text)
        for path in self._odd:
            text = text.replace(path, self._short[path])
        text = re.sub(rf"(?<![\w/.]){re.escape(f'{self._here}{os.sep}')}", "", text)
        return _PATH.sub(lambda match: self._shortened(match[0]), text)

    def _shortened(self, path: str) -> str:
        """Files of one name get numbers, so that they stay apart. A folder may be a user's name."""
        if path not in self._short:
            whole, here, name = Path(os.path.normpath(path)), self._here, PureWindowsPath(path).name
            if here != here.parent and whole.is_relative_to(here):
                self._short[path] = whole.relative_to(here).as_posix()
            else:
                self._uses[name] += 1
                self._short[path] = f"{name} ({self._uses[name]})" if self._uses[name] > 1 else name
        return self._short[path]


def _with_texts(value: T, change: Callable[[str], str]) -> T:
    """With every text changed. What holds none that changes is not copied."""
    copy: Any = value
    if isinstance(value, str):
        copy = change(value)
    elif isinstance(value, list | tuple):
        copy = type(value)([_with_texts(item, change) for item in value])
    elif isinstance(value, dict):
        copy = {key: _with_texts(item, change) for key, item in value.items()}
    elif dataclasses.is_dataclass(value):
        fields = {
            field.name: changed
            for field in dataclasses.fields(value)
            if field.name not in _WITHOUT_PATHS and (own := getattr(value, field.name))
            if (changed := _with_texts(own, change)) != own
        }
        copy = dataclasses.replace(copy, **fields) if fields else value
    result: T = copy
    return result
