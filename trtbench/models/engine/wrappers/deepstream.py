"""DeepStream's configs, in INI or YAML: one for nvinfer, or an application's that names several."""

import configparser
import os
import re
from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError

from . import inferserver
from .extent import Candidate, folder_of_config, printable, read_config

_ENGINE, _ONNX = "model-engine-file", "onnx-file"
_INFERS = re.compile(r"property|(?:primary|secondary)[-_]gie.*")
_GROUP = re.compile(r"^[ \t]*\[[ \t]*(.*?)[ \t]*\]|^[\"']?([\w-]+)[\"']?:[ \t]*(?:#.*)?$", re.M)
_VALUE = re.compile(r""""([^"]*)"|'([^']*)'|([^#].*?)(?:\s[#;]|$)""")

Group = dict[str, str]


def matches(text: str) -> bool:
    return any(_INFERS.fullmatch(_group_name(match)) for match in _GROUP.finditer(text))


def find(config: Path) -> list[Candidate]:
    """One candidate for each group that infers and is enabled, whether or not it has an engine."""
    groups = {name: group for name, group in _read(config).items() if _INFERS.fullmatch(name)}
    enabled = {name: group for name, group in groups.items() if _is_enabled(group)}
    if not enabled:
        raise InputError(
            f"{config} is a DeepStream config in which no inference group is enabled.",
            "Set enable=1 in one, or name its engine.",
        )
    plans = []
    for name, group in enabled.items():
        inner = _file(config, group, "config-file") or _file(config, group, "config-file-path")
        if inner and os.path.isfile(inner) and inferserver.matches(read_config(inner)):
            found = _served(inner, name)
        else:
            found = [_candidate(config, name, group, inner)]
        plans += [replace(plan, configs=(inner, *plan.configs)) if inner else plan for plan in found]
    return plans


def _is_enabled(group: Group) -> bool:
    return group.get("enable", "1").lower() in ("1", "true")


def _served(inner: Path, name: str) -> list[Candidate]:
    """What a group that uses nvinferserver runs, whatever engine the group itself names."""
    try:
        plans = inferserver.find(inner)
    except InputError as error:
        return [Candidate(name=name, content=error)]
    if len(plans) == 1:
        return [replace(plans[0], name=name)]
    return [replace(plan, name=f"{name}/{plan.name}") for plan in plans]


def _group_name(match: re.Match[str]) -> str:
    return printable((match[1] or match[2] or "").lower().encode())


def _read(config: Path) -> dict[str, Group]:
    # DeepStream's YAML is groups of keys too, so it is INI once its headings have brackets.
    text = _GROUP.sub(lambda match: f"[{_group_name(match)}]", read_config(config))
    parser = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
    try:
        parser.read_file(["[top]", *map(str.strip, text.split("\n"))])
    except configparser.Error:
        raise InputError(f"{config} is a DeepStream config with a line that has no key.") from None
    groups = {}
    for name in parser.sections():
        group = Group()
        for key, value in parser.items(name):
            if match := _VALUE.match(value or ""):  # without its quotes and its comment
                group[key.strip("\"'")] = "".join(match.groups("")).strip()
        groups[name] = group
    return groups


def _file(config: Path, group: Group, key: str) -> Path | None:
    return folder_of_config(config) / printable(group[key].encode()) if group.get(key) else None


def _candidate(config: Path, name: str, group: Group, inner: Path | None) -> Candidate:
    """A group's engine. An application's group overrides the `inner` config that it names."""
    engine = _file(config, group, _ENGINE)
    onnx = _file(config, group, _ONNX)
    if inner and os.path.isfile(inner):
        properties = _read(inner).get("property", {})
        engine = engine or _file(inner, properties, _ENGINE)
        onnx = onnx or _file(inner, properties, _ONNX)
    owner = str(config) if name == "property" else f"[{name}] of {config}"
    remedy = f"Set {_ENGINE}, or name the engine itself."
    if engine:
        remedy = "DeepStream builds it when it first runs. Do that, or copy it there."
    if onnx:
        lost = "" if os.path.exists(onnx) else ", which does not exist,"
        remedy = f"Give its ONNX model {onnx}{lost} to `trtbench run` or `trtbench build`."
    if engine and os.path.exists(engine):
        return Candidate(name=name, content=engine, metadata={"group": name, "file": str(engine)})
    if engine:
        problem = f"{owner} names the engine {engine}, which does not exist."
    elif inner and not os.path.isfile(inner):
        problem = f"{owner} names the config {inner}, which does not exist."
    else:
        problem = f"{owner} is a DeepStream config that names no engine."
    return Candidate(name=name, content=InputError(problem, remedy))
