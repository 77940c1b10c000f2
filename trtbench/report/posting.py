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
_ENDINGS += "|py|pt[h2]?|safetensors|ya?ml|md|html|xml"
_ROOTS = "home|Users|root|tmp|var|mnt|media|opt|srv|usr|nfs|lustre|gpfs|scratch|work|workspace"
_ROOTS += "|builds|__w|efs|fsx|Volumes"
_WORD = r"[^\s/\\'\"`,;:()]+"
_ELSEWHERE = r"(?:\.\./)+|~\w*/|[A-Za-z]:[\\/](?!/)"
_FILE = rf"(?:/|{_ELSEWHERE})(?:{_WORD}(?: {_WORD}){{0,2}}[/\\])+{_WORD}\.(?:{_ENDINGS})\b"
_FOLDER = rf"(?:/(?:{_ROOTS})/|{_ELSEWHERE})(?:{_WORD}[/\\])*{_WORD}(?<!\.)"
_MISSING = rf"(?:/{_WORD}(?: {_WORD}){{0,2}})+(?= does not exist)"
_PATH = re.compile(rf"(?<![\w/.])(?:{_MISSING}|{_FILE}|{_FOLDER})")
_NODE = re.compile(r"(?<=The node )\S+(?=:\w{4} )")
# Layers and samples are most of a result, and hold no paths.
_WITHOUT_PATHS = {"layers", "layer_profile", "processes", "metrics", "layer_changes", "contents"}
_WITHOUT_PATHS |= {"layer_findings", "conversion", "fingerprints", "shapes", "output_shapes"}


def for_posting(result: Result) -> Result:
    """A copy with its paths shortened, and its hosts numbered or left out."""
    runs = [*result.runs, *result.base_runs]
    hosts = dict.fromkeys(run.environment.host for run in runs if run.environment.host)
    aliases = {host: f"host {number}" for number, host in enumerate(hosts, 1)}
    devices = {(run.environment.host, run.environment.gpu_uuid) for run in runs}

    def without_host(run: Run) -> Run:
        host = aliases.get(run.environment.host or "") if len(devices) > 1 else None
        return dataclasses.replace(run, environment=dataclasses.replace(run.environment, host=host))

    warnings = []
    for notice in result.warnings:
        message = notice.message
        if "cores of their own" in message:  # the one warning that quotes a host's name
            for host, alias in aliases.items():
                message = message.replace(f"'{host}'", alias)
        warnings.append(dataclasses.replace(notice, message=_NODE.sub("", message)))
    result = dataclasses.replace(
        result,
        runs=list(map(without_host, result.runs)),
        base_runs=list(map(without_host, result.base_runs)),
        warnings=warnings,
    )
    paths: list[str] = []
    for run in runs:
        paths += _paths_of(run)
    return _with_texts(result, _Shortener(paths).cleaned)


def inspection_for_posting(inspection: Inspection) -> Inspection:
    return _with_texts(inspection, _Shortener([inspection.path]).cleaned)


def _paths_of(run: Run) -> Iterator[str]:
    """The texts of a run that may be paths: its files, and its settings' values."""
    texts = [run.engine.path, *(stage.engine.path for stage in run.stages)]
    for value in (*run.settings.values(), *run.settings.get("load", {}).values()):
        texts += value if isinstance(value, list) else [value]
    return (text.rpartition("=")[2] for text in texts if isinstance(text, str))


class _Shortener:
    """A rewriter of the paths in texts.

    A path within the current folder becomes relative to it, and any other becomes its file's name.
    The `known` paths are found in a text whatever they look like.
    """

    def __init__(self, known: Iterable[str]) -> None:
        self._here = Path.cwd()
        self._name_uses = Counter[str]()
        self._short: dict[str, str] = {}  # by the whole path
        self._unusual: list[str] = []  # known paths that _PATH would miss, longest first
        for path in sorted(set(known), key=lambda path: (-len(path), path)):
            may_be_outside = PureWindowsPath(path).anchor or path.startswith(("..", "~"))
            if may_be_outside and len(path) > 1:
                self._shortened(path)
                if not _PATH.fullmatch(path):
                    self._unusual.append(path)

    def cleaned(self, text: str) -> str:
        if text in self._short or ("/" not in text and "\\" not in text):
            return self._short.get(text, text)
        for path in self._unusual:
            text = text.replace(path, self._short[path])
        here = re.escape(f"{self._here}{os.sep}")
        text = re.sub(rf"(?<![\w/.]){here}", "", text)
        return _PATH.sub(lambda match: self._shortened(match[0]), text)

    def _shortened(self, path: str) -> str:
        if path in self._short:
            return self._short[path]
        whole = Path(os.path.normpath(path))
        if self._here != self._here.parent and whole.is_relative_to(self._here):
            short = whole.relative_to(self._here).as_posix()
        else:
            # A folder may be a user's name, so files of one name are kept apart by numbers.
            name = PureWindowsPath(path).name
            self._name_uses[name] += 1
            uses = self._name_uses[name]
            short = f"{name} ({uses})" if uses > 1 else name
        self._short[path] = short
        return short


def _with_texts(value: T, change: Callable[[str], str]) -> T:
    """`value` with `change` applied to every text. An unchanged dataclass is not copied."""
    copy: Any = value
    if isinstance(value, str):
        copy = change(value)
    elif isinstance(value, list | tuple):
        copy = type(value)([_with_texts(item, change) for item in value])
    elif isinstance(value, dict):
        copy = {key: _with_texts(item, change) for key, item in value.items()}
    elif dataclasses.is_dataclass(value):
        changed = {}
        for field in dataclasses.fields(value):
            old = getattr(value, field.name)
            if old and field.name not in _WITHOUT_PATHS:
                new = _with_texts(old, change)
                if new != old:
                    changed[field.name] = new
        if changed:
            copy = dataclasses.replace(copy, **changed)
    result: T = copy
    return result
