"""Several models in one command: each takes the flags that apply to it. They may run at once."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from trtbench.errors import InputError, suggest
from trtbench.measure.cases import case_names, expand, settings_for
from trtbench.measure.executor import Executor
from trtbench.measure.job import Case
from trtbench.measure.prepared_model import is_onnx
from trtbench.models.narrowing import Narrowing, names_something
from trtbench.spec.backends import is_on_cpu
from trtbench.spec.declaration import from_paths
from trtbench.spec.settings import RunSettings
from trtbench.spec.traffic_settings import LoadSettings
from trtbench.spec.trial import ColocatedModel


def groups_of(
    executor: Executor, models: Mapping[str, Path], each: Sequence[RunSettings]
) -> dict[str, list[Case]]:
    """The cases of each model, by its name."""
    own = {name: [_at_its_rate(name, list(models), one) for one in each] for name in models}
    kinds = {name: is_onnx(model, each[0]) for name, model in models.items()}
    if len(set(kinds.values())) > 1:
        own = {name: [settings_for(kinds[name], one) for one in own[name]] for name in models}
    if len(set(models.values())) > 1 and any(map(names_something, each)):
        own = _narrowed(executor, models, own)
    distinct = {name: list({repr(one): one for one in own[name]}.values()) for name in models}
    if not each[0].load.together:
        return {name: expand(executor, name, models[name], distinct[name]) for name in models}
    _check_together(own)
    groups = {name: expand(executor, f"{name} alone", models[name], distinct[name]) for name in own}
    for index, labels in enumerate(case_names("", each)):
        members = [ColocatedModel(name, str(models[name]), own[name][index]) for name in models]
        for member in members:
            others = tuple(other for other in members if other is not member)
            name = f"{member.name} shared{labels}"
            settings = dataclasses.replace(member.settings, limits=member.settings.limits.shared())
            groups[member.name].append(Case(name, Path(member.model), settings, (), others))
    return groups


def _check_together(own: Mapping[str, Sequence[RunSettings]]) -> None:
    every = [settings for each in own.values() for settings in each]
    if len(own) < 2:
        raise InputError("--together needs two models or more.", "--streams runs one at once.")
    if any(settings.opt_profile == "all" for settings in every):
        raise InputError("--together takes no --opt-profile all.")
    if len({is_on_cpu(settings.provider) for settings in every}) > 1:
        raise InputError("--together needs every model on the GPU, or every one on the CPU.")


def _at_its_rate(name: str, names: Sequence[str], settings: RunSettings) -> RunSettings:
    """A model that is given no rate runs in a closed loop, and so has no batcher."""
    rates, load = settings.load.rate_per_s, settings.load
    if not isinstance(rates, Mapping):
        return settings

    def named(key: str) -> list[str]:
        """With --name, or in a suite, a model's own name comes last in its runs'."""
        return [own for own in names if key in (own, own.rpartition(" ")[2])]

    for key in rates.keys() - {"*"}:
        if not named(key):
            raise InputError(f"--rate names '{key}', which is no model here.", suggest(key, names))
    rate = next((rates[key] for key in rates if name in named(key)), rates.get("*"))
    load = dataclasses.replace(load, rate_per_s=rate)
    return dataclasses.replace(
        settings, load=load if load.is_open else LoadSettings(together=load.together)
    )


def _narrowed(
    executor: Executor, models: Mapping[str, Path], own: Mapping[str, Sequence[RunSettings]]
) -> dict[str, list[RunSettings]]:
    tensors = {name: executor.tensors(model, own[name][0]) for name, model in models.items()}
    for settings in (settings for each in own.values() for settings in each):
        narrowing = Narrowing(settings, "model")
        for name in models:
            narrowing.values_for(tensors[name])
        narrowing.check()
    return {
        name: [
            from_paths(RunSettings, Narrowing(settings, "model").values_for(tensors[name]))
            for settings in own[name]
        ]
        for name in models
    }
