"""Turning models and settings into named cases, and refusing the ones that cannot work."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trtbench.errors import InputError
from trtbench.execute.workspace import Workspace, is_onnx
from trtbench.files import disk
from trtbench.files.inputs import split_input
from trtbench.files.options import MOST_CASES, flags_for
from trtbench.spec.settings import RunSettings, changed, from_paths
from trtbench.units import format_shapes


@dataclass(frozen=True)
class Case:
    """`needs_tail` is set where p99 will be judged, so that there must be samples enough for it."""

    name: str
    model: Path
    settings: RunSettings
    needs_tail: bool = False


def model_names(models: Sequence[Path], given: str | None) -> list[str]:
    """Each file's name without its extension, or its whole path where that is ambiguous."""
    if given:
        return [f"{given} {own}" for own in model_names(models, None)] if models[1:] else [given]
    names = [
        Path(os.path.abspath(model)).name if os.path.isdir(model) else model.stem
        for model in models
    ]
    names = [n if names.count(n) == 1 else str(m) for n, m in zip(names, models, strict=True)]
    return [
        f"{name} #{names[:i].count(name) + 1}" if names.count(name) > 1 else name
        for i, name in enumerate(names)
    ]


def check_models(models: Sequence[Path], settings: RunSettings) -> None:
    """Fail before anything is measured, on a flag that no model can use or a path that is wrong."""
    onnx = [is_onnx(model, settings) for model in models]
    if not any(onnx):
        unused = list(filter(_is_for_onnx, changed(settings)))
        if unused:
            raise InputError(
                f"{flags_for(unused)} can only be used with an ONNX model, not with an engine."
            )
    elif all(onnx) and settings.pick is not None:
        raise InputError("--pick chooses among the plans in a file, and an ONNX model has none.")
    values = [os.path.expanduser(split_input(text)[1]) for text in settings.inputs]
    inputs = [*map(str, models), *values, *settings.plugins, *filter(None, [settings.expect])]
    for path in filter(None, (settings.save_outputs, settings.log_file)):
        disk.check_writable(Path(path), inputs)
    if folder := settings.context.debug_tensors:
        disk.check_writable(Path(folder, "tensor.npy"))


def check_apart(cases: Sequence[Case]) -> None:
    """No case may overwrite what another has written, or take its name."""
    owners: dict[tuple[str, str], Case] = {}
    for case in cases:
        settings = case.settings
        for flag, path in (
            ("--save-outputs", settings.save_outputs),
            ("--debug-tensors", settings.context.debug_tensors),
        ):
            other = owners.setdefault((flag, os.path.realpath(path)), case) if path else case
            if other is not case:
                raise InputError(
                    f"'{other.name}' and '{case.name}' would both write {path}.",
                    f"{flag} names one place, so it needs one model and no sweep.",
                )
        if owners.setdefault(("name", case.name), case) is not case:
            raise InputError(f"Two cases are named '{case.name}'.", "Give each its own name.")


def settings_for(onnx: bool, settings: RunSettings) -> RunSettings:
    """Where engines and ONNX models are named together, each takes the flags that apply to it."""
    values = changed(settings)
    if not onnx:
        return from_paths(RunSettings, {k: v for k, v in values.items() if not _is_for_onnx(k)})
    dropped: tuple[str, ...] = ("pick",)
    if settings.provider:
        dropped += ("context.", "runtime", "use_runtime", "plugins", "allow_host_code", "log_file")
        dropped += ("layer_method", "opt_profile")
    if settings.provider == "cpu":
        dropped += ("device", "cuda_graph", "require_graph", "transfers", "flush_l2")
    return from_paths(RunSettings, {k: v for k, v in values.items() if not k.startswith(dropped)})


def _is_for_onnx(path: str) -> bool:
    return path.startswith(("build.", "provider"))


def expand(workspace: Workspace, name: str, model: Path, each: Sequence[RunSettings]) -> list[Case]:
    """One case for each of the settings, named by what sets it apart."""
    if any(settings.opt_profile == "all" for settings in each):
        profiles = range(_count_profiles(workspace, model, each[0]))
        each = [
            dataclasses.replace(settings, opt_profile=profile)
            for settings in each
            for profile in (profiles if settings.opt_profile == "all" else [settings.opt_profile])
        ]
    if len(each) > MOST_CASES:
        raise InputError(f"This sweep has {len(each):,} cases, and the most is {MOST_CASES}.")
    varying = [
        tensor
        for tensor in dict.fromkeys(tensor for settings in each for tensor in settings.shapes)
        if len({settings.shapes.get(tensor) for settings in each}) > 1
    ]
    labels = [_labels(settings, varying) for settings in each]
    shared = set.intersection(*map(set, labels))
    names = [" ".join([name, *(label for label in own if label not in shared)]) for own in labels]
    if len({settings.name for settings in each} - {None}) == len(each) > 1:
        names = [name.replace(str(each[0].name), str(settings.name), 1) for settings in each]
    if len(set(names)) < len(names):
        names = [f"{name} #{number}" for number, name in enumerate(names, 1)]
    return [Case(name, model, settings) for name, settings in zip(names, each, strict=True)]


def _labels(settings: RunSettings, tensors: Sequence[str]) -> list[str]:
    """Inputs that move together have the same shape, and one of them stands for all."""
    firsts = {settings.shapes[t]: t for t in reversed(tensors) if t in settings.shapes}
    return [
        *([f"profile={settings.opt_profile}"] if settings.opt_profile is not None else []),
        *([f"batch={settings.batch}"] if settings.batch else []),
        *([format_shapes({t: s for s, t in reversed(firsts.items())})] if firsts else []),
        f"streams={settings.streams}",
    ]


def _count_profiles(workspace: Workspace, model: Path, settings: RunSettings) -> int:
    if is_onnx(model, settings):
        build = settings.build
        return max(1, *map(len, (build.min_shapes, build.opt_shapes, build.max_shapes)))
    contents = workspace.contents(workspace.target(model, settings), settings)
    return len(contents.activations_bytes_by_profile)
