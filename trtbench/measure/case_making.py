"""Turning models and a sweep of settings into cases. Each model takes the flags that fit it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError, suggest
from trtbench.models.narrowing import Narrowing, names_something
from trtbench.models.source import ModelSource, model_source
from trtbench.spec.declaration import from_paths
from trtbench.spec.flag_parsing import MOST_CASES
from trtbench.spec.settings import RunSettings
from trtbench.spec.traffic_settings import LoadSettings
from trtbench.spec.trial import ColocatedModel

from .backend_settings import settings_for
from .case import Case
from .case_names import case_names
from .harness import Harness

Sweeps = dict[str, list[RunSettings]]  # by the name of the model


def cases_by_model(harness: Harness, models: Mapping[str, Path], sweep: Sequence[RunSettings]) -> dict[str, list[Case]]:
    sources = {name: model_source(path, sweep[0].provider) for name, path in models.items()}
    all_sources = list(sources.values())
    sweeps: Sweeps = {}
    for name, source in sources.items():
        at_rate = (_at_its_rate(name, list(models), settings) for settings in sweep)
        sweeps[name] = [settings_for(source, settings, all_sources) for settings in at_rate]
    if len(set(models.values())) > 1 and any(map(names_something, sweep)):
        sweeps = _narrowed(harness, models, sweeps)
    if not sweep[0].load.together:
        return {name: _cases(harness, name, sources[name], sweeps[name]) for name in models}
    _check_together(sweeps)
    cases = {name: _cases(harness, f"{name} alone", sources[name], sweeps[name]) for name in models}
    for index, labels in enumerate(case_names("", sweep)):
        members = [ColocatedModel(name, str(models[name]), sweeps[name][index]) for name in models]
        for member in members:
            others = tuple(other for other in members if other is not member)
            settings = replace(member.settings, limits=member.settings.limits.shared())
            name = f"{member.name} shared{labels}"
            cases[member.name].append(Case(name, Path(member.model), settings, colocated=others))
    return cases


def _cases(harness: Harness, name: str, source: ModelSource, sweep: Sequence[RunSettings]) -> list[Case]:
    if any(settings.opt_profile == "all" for settings in sweep):
        sweep = _for_each_profile(sweep, _count_profiles(harness, source, sweep[0]))
    distinct = list({repr(settings): settings for settings in sweep}.values())
    if len(distinct) > MOST_CASES:
        raise InputError(f"This sweep has {len(distinct):,} cases, and the most is {MOST_CASES}.")
    named = zip(case_names(name, distinct), distinct, strict=True)
    return [Case(case_name, source.path, settings) for case_name, settings in named]


def _for_each_profile(sweep: Sequence[RunSettings], count: int) -> list[RunSettings]:
    expanded = []
    for settings in sweep:
        if settings.opt_profile == "all":
            expanded += [replace(settings, opt_profile=i) for i in range(count)]
        else:
            expanded.append(settings)
    return expanded


def _count_profiles(harness: Harness, source: ModelSource, settings: RunSettings) -> int:
    if not source.is_engine:
        return settings.build.profiles
    contents, _ = harness.models.contents(harness.models.prepare(source.path, settings), settings)
    return len(contents.activations_bytes_by_profile)


def _check_together(sweeps: Sweeps) -> None:
    all_settings = [settings for sweep in sweeps.values() for settings in sweep]
    if len(sweeps) < 2:
        raise InputError("--together needs two models or more.", "--streams runs one at once.")
    if any(settings.opt_profile == "all" for settings in all_settings):
        raise InputError("--together takes no --opt-profile all.")
    if len({settings.backend.uses_gpu for settings in all_settings}) > 1:
        raise InputError("--together needs every model on the GPU, or every one on the CPU.")


def _at_its_rate(name: str, names: Sequence[str], settings: RunSettings) -> RunSettings:
    """A model that is given no rate runs in a closed loop, and so has no batcher."""
    rates = settings.load.rate_per_s
    if not isinstance(rates, Mapping):
        return settings

    def models_named(key: str) -> list[str]:
        """With --name, or in a suite, a model's own name comes last in its runs'."""
        return [model for model in names if key in (model, model.rpartition(" ")[2])]

    for key in rates.keys() - {"*"}:
        if not models_named(key):
            raise InputError(f"--rate names '{key}', which is no model here.", suggest(key, names))
    rate = next((rates[key] for key in rates if name in models_named(key)), rates.get("*"))
    load = replace(settings.load, rate_per_s=rate)
    if not load.is_open:
        load = LoadSettings(together=load.together)
    return replace(settings, load=load)


def _narrowed(harness: Harness, models: Mapping[str, Path], sweeps: Sweeps) -> Sweeps:
    """Each model keeps the flags that name something of its own. No name may be left over."""
    tensors = {name: harness.models.tensors(path, sweeps[name][0]) for name, path in models.items()}
    narrowed: Sweeps = {name: [] for name in models}
    for name, sweep in sweeps.items():
        for settings in sweep:
            narrowing = Narrowing(settings, "model")
            values = {model: narrowing.values_for(tensors[model]) for model in models}
            narrowing.check()
            narrowed[name].append(from_paths(RunSettings, values[name]))
    return narrowed
