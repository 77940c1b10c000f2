"""Triton's folders: `<repository>/<model>/<version>/model.plan`, entered at any of the three.

A model's config leads to its plans too.
"""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtbench.errors import InputError

from . import text_proto
from .extent import Candidate, printable, read_config

_CONFIG = "config.pbtxt"
_SETTING = re.compile(r"""^(?:platform|backend|default_model_filename) *: *["']|^max_batch_size *: *\d""", re.M)


def find(folder: Path) -> list[Candidate]:
    """The plans in a model's folder, or else in a version's, or else in a repository."""
    plans = _in_model(folder, _versions(folder))
    if not plans and _is_version(folder):
        plans = _in_model(folder.resolve().parent, [folder])
    if not plans:
        for model in sorted(folder.iterdir()):
            for plan in _in_model(model, _versions(model)):
                plans.append(replace(plan, name=f"{_name(model)}/{plan.name}"))
    if not plans:
        raise _no_plan(folder)
    return plans


def matches(path: Path, text: str) -> bool:
    is_named = path.name.lower() == _CONFIG and not text.lstrip().startswith(("<", "version http"))
    return is_named or bool(_SETTING.search(text))


def find_by_config(config: Path) -> list[Candidate]:
    """The plans of a config's model, which keeps any other configs in a folder `configs`."""
    model = config.parent
    if _name(model) == "configs" and config.name != _CONFIG:
        model = model.resolve().parent
    if plans := _in_model(model, _versions(model), config):
        return plans
    raise _model_without_plan(config, model, config)


def find_version(source: Path, model: Path, number: int | None) -> list[Candidate]:
    """The plans of one version of the model that `source` names. None is the latest."""
    versions = _versions(model)
    if number is not None:
        versions = [version for version in versions if int(version.name) == number]
        if not versions:
            raise InputError(f"{source} names version {number} of {model}, which does not exist.")
    if plans := _in_model(model, versions[-1:]):
        return plans
    error = _model_without_plan(model, model, model / _CONFIG)
    raise InputError(f"{source} names a model that cannot be timed. {error.message}", error.remedy)


def _name(path: Path) -> str:
    return printable(os.fsencode(os.path.basename(os.path.abspath(path))))


def _is_version(folder: Path) -> bool:
    return _name(folder).isdecimal() and os.path.isdir(folder)


def _versions(model: Path) -> list[Path]:
    if not os.path.isdir(model) or not os.access(model, os.R_OK):
        return []
    return sorted(filter(_is_version, model.iterdir()), key=lambda version: int(version.name))


def _in_model(model: Path, versions: list[Path], config: Path | None = None) -> list[Candidate]:
    if not versions:
        return []
    config = config or model / _CONFIG
    settings, by_capability = _settings(config)
    if _other_backend(settings):
        return []
    names = [settings.get("default_model_filename") or "model.plan", *by_capability.values()]
    plans = []
    for version in versions:
        # Names from the configuration are only looked up in the listing, so none leads outside.
        files = {path.name: path for path in version.iterdir()}
        for name in dict.fromkeys(names):
            if path := files.get(name) or files.get(f"{name}.rank0"):
                metadata: dict[str, Any] = {
                    "model": settings.get("name") or _name(model),
                    "version": int(_name(version)),
                    "file": name,
                }
                if capabilities := [key for key, file in by_capability.items() if file == name]:
                    metadata["compute_capabilities"] = capabilities
                label = f"{_name(version)}/{name}"
                plans.append(Candidate(name=label, content=path, metadata=metadata, configs=(config,)))
    return plans


def _settings(config: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The top-level values of config.pbtxt, and its file names by compute capability."""
    if not os.path.isfile(config):
        return {}, {}
    top = text_proto.parse(read_config(config))
    by_capability = {}
    for entry in top.messages.get("cc_model_filenames", []):
        by_capability[entry.value("key")] = entry.value("value")
    return {name: top.value(name) for name in top.values}, by_capability


def _other_backend(settings: dict[str, str]) -> str | None:
    backend = settings.get("backend") or settings.get("platform")
    return None if backend in ("tensorrt", "tensorrt_plan") else backend


def _model_without_plan(source: Path, model: Path, config: Path) -> InputError:
    settings, _ = _settings(config)
    if backend := _other_backend(settings):
        return InputError(
            f"{source} is a Triton model for '{backend}', not for TensorRT.", "Name an engine or an ONNX model."
        )
    expected = model / "1" / (settings.get("default_model_filename") or "model.plan")
    return InputError(
        f"{source} is a Triton model with no plan: its engine is missing.",
        f"Triton expects one in a version folder, such as {expected}.",
    )


def _no_plan(folder: Path) -> InputError:
    if os.path.isfile(folder / _CONFIG):
        return _model_without_plan(folder, folder, folder / _CONFIG)
    suffixes = (".engine", ".plan", ".trt", ".onnx")
    inside = sorted(path for path in folder.iterdir() if path.suffix in suffixes)
    return InputError(
        f"{folder} is a folder, and holds no Triton model with a plan.",
        f"Name a file, such as {inside[0]}." if inside else "Name an engine file.",
    )
