"""Turning models and settings into named cases, and refusing the ones that cannot work."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import get_args

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.paths import files_named
from trtbench.files.samples import each_sample
from trtbench.measure.executor import Executor
from trtbench.measure.job import Case
from trtbench.measure.prepared_model import is_onnx
from trtbench.measure.stages import check_staged, why_staged
from trtbench.measure.traffic_budget import traffic_of
from trtbench.models.overwriting import check_not_read, written_by
from trtbench.models.pipeline import is_pipeline, naming_stage, read_pipeline
from trtbench.spec import flags
from trtbench.spec.backends import all_backends
from trtbench.spec.declaration import Capability, changed, from_paths, value_at
from trtbench.spec.flag_parsing import MOST_CASES
from trtbench.spec.flags import DECLARED, flags_for
from trtbench.spec.settings import RunSettings
from trtbench.units import format_shapes

ONNX_ONLY = ("builder", "provider")


def model_names(models: Sequence[Path], given: str | None) -> list[str]:
    """Each file's name without its extension, or its whole path where that is ambiguous."""
    if given:
        return [f"{given} {own}" for own in model_names(models, None)] if models[1:] else [given]
    places = (model.parent if model.name == "config.pbtxt" else model for model in models)
    names = [
        Path(os.path.abspath(each)).name if os.path.isdir(each) else each.stem for each in places
    ]
    names = [n if names.count(n) == 1 else str(m) for n, m in zip(names, models, strict=True)]
    return [
        f"{name} #{names[:i].count(name) + 1}" if names.count(name) > 1 else name
        for i, name in enumerate(names)
    ]


def check_models(models: Sequence[Path], settings: RunSettings) -> None:
    """Fail before anything is measured, on a flag that no model can use or a path that is wrong."""
    for model in models:
        if kind := why_staged(model, settings):
            check_staged(kind, settings)
    stages = [x for model in models if is_pipeline(model) for x in read_pipeline(model)]
    for stage in stages:
        with naming_stage(stage.name):
            check_staged("a pipeline", stage.settings)
            check_models(
                [stage.model], dataclasses.replace(stage.settings, provider=settings.provider)
            )
    each_sample(settings.inputs)
    onnx = [is_onnx(model, settings) for model in models]
    if not any(onnx) and any(isinstance(size, tuple) for size in settings.dims.values()):
        raise InputError(
            "A range in --dim is for building an ONNX model, and an engine runs at one size.",
            "To sweep, list the sizes, as in --dim batch=1,8,64.",
        )
    if not stages:  # whose own keys may have the sizes
        settings.sized_shapes()
    if not any(onnx) and (unused := _needing(settings, ONNX_ONLY)):
        raise InputError(
            f"{flags_for(unused)} can only be used with an ONNX model, not with an engine."
        )
    if all(onnx) and settings.pick is not None:
        raise InputError("--pick chooses among the plans in a file, and an ONNX model has none.")
    if any(onnx) and settings.provider:
        _check_provider(settings if all(onnx) else settings_for(True, settings))
    settings.load.check_has_rate()
    if settings.load.serves and not isinstance(settings.load.rate_per_s, Mapping):
        traffic_of(settings, 1)
    inputs = [
        *map(str, models),
        *(str(stage.model) for stage in stages),
        *files_named(settings, "read"),
    ]
    for flag in flags.RUN:
        if flag.file in ("written", "log") and (path := value_at(settings, flag.field)):
            disk.check_writable(Path(path, "file" if flag.metavar == "DIR" else ""), inputs)
    check_not_read(written_by(settings), [(model, settings) for model in models])


def _needing(settings: RunSettings, capabilities: Collection[str]) -> list[str]:
    """The settings that were changed, and that need one of these."""
    return [p for p in changed(settings) if p in DECLARED and DECLARED[p].needs in capabilities]


def _lacking(settings: RunSettings) -> set[str]:
    """What an ONNX model does without, on the backend that these settings choose."""
    return set(get_args(Capability)) - {"provider", *all_backends()[settings.provider].capabilities}


def _check_provider(settings: RunSettings) -> None:
    translated = all_backends()[settings.provider].translates
    if refused := set(_needing(settings, _lacking(settings))) - translated:
        raise InputError(
            f"--provider {settings.provider} cannot honour {flags_for(refused)}.",
            "Leave that out. --provider-option KEY=VALUE passes any option that it does have.",
        )


def check_apart(cases: Sequence[Case]) -> None:
    """No case may overwrite what another has written, or take its name."""
    owners: dict[tuple[str, str], Case] = {}
    for case in cases:
        for flag in (flag for flag in flags.RUN if flag.file == "written"):
            path = value_at(case.settings, flag.field)
            other = owners.setdefault((flag.name, os.path.realpath(path)), case) if path else case
            if other is not case:
                raise InputError(
                    f"'{other.name}' and '{case.name}' would both write {path}.",
                    f"{flag.name} names one place, so it needs one model and no sweep.",
                )
        if owners.setdefault(("name", case.name), case) is not case:
            raise InputError(f"Two cases are named '{case.name}'.", "Give each its own name.")


def settings_for(onnx: bool, settings: RunSettings) -> RunSettings:
    """Where engines and ONNX models are named together, each takes the flags that apply to it."""
    # No engine could take a builder's option, and unlike streams would make the sides unlike.
    dropped = _needing(settings, _lacking(settings) - {"builder", "streams"} if onnx else ONNX_ONLY)
    return from_paths(RunSettings, {k: v for k, v in changed(settings).items() if k not in dropped})


def expand(executor: Executor, name: str, model: Path, each: Sequence[RunSettings]) -> list[Case]:
    """One case for each of the settings, named by what sets it apart."""
    if any(settings.opt_profile == "all" for settings in each):
        profiles = range(_count_profiles(executor, model, each[0]))
        each = [
            dataclasses.replace(settings, opt_profile=profile)
            for settings in each
            for profile in (profiles if settings.opt_profile == "all" else [settings.opt_profile])
        ]
        each = list({repr(settings): settings for settings in each}.values())
    if len(each) > MOST_CASES:
        raise InputError(f"This sweep has {len(each):,} cases, and the most is {MOST_CASES}.")
    return [
        Case(own, model, settings)
        for own, settings in zip(case_names(name, each), each, strict=True)
    ]


def case_names(name: str, each: Sequence[RunSettings]) -> list[str]:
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
    return names


def _labels(settings: RunSettings, tensors: Sequence[str]) -> list[str]:
    """Inputs that move together have the same shape, and one of them stands for all."""
    firsts = {settings.shapes[t]: t for t in reversed(tensors) if t in settings.shapes}
    labels = [format_shapes({t: s for s, t in reversed(firsts.items())})] if firsts else []
    for flag in flags.SWEPT:
        if (value := value_at(settings, flag.field)) is not None:
            # Those that choose the shapes, and so have no default, come before them.
            place = len(labels) if DECLARED[flag.field].default else len(labels) - bool(firsts)
            place = len(labels) if flag.group in ("load", "generation") else place
            own = value.items() if isinstance(value, Mapping) else [("*", value)]
            labels[place:place] = (
                f"{flag.sweeps if key == '*' else key}={flag.show(item)}" for key, item in own
            )
    return labels


def _count_profiles(executor: Executor, model: Path, settings: RunSettings) -> int:
    if is_onnx(model, settings):
        return settings.build.profiles
    return len(executor.contents(model, settings).activations_bytes_by_profile)
