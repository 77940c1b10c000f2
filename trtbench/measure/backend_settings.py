"""Which settings apply to a model, given its kind and the backend that runs it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import get_args

from trtbench.errors import InputError
from trtbench.models.source import ModelSource, check_is_a_model
from trtbench.spec.backends import BY_PROVIDER
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.declaration import Capability, changed, from_paths
from trtbench.spec.flags import DECLARED, flags_for
from trtbench.spec.settings import RunSettings

NOT_FOR_ENGINES = ("builder", "provider")


def settings_for(source: ModelSource, settings: RunSettings, among: Sequence[ModelSource] = ()) -> RunSettings:
    """The settings that a model runs with. They name its backend, if the user did not.

    `among` models of other kinds, it takes only the flags that apply to it.
    """
    if any(other.model_kind != source.model_kind for other in among):
        lacking = _lacking(source)
        if not source.is_engine:
            # No engine could take a builder's option, and unlike streams would make unlike sides.
            lacking -= {"builder", "streams"}
        if not source.backend.provider:
            lacking.add("provider")
        settings = _without(settings, _needing(settings, lacking))
    if source.kind == "module" and settings.runtime and not settings.provider:
        return settings  # which ask for its engine
    if source.backend.provider and source.backend.provider != settings.provider:
        return replace(settings, provider=source.backend.provider)
    return settings


def for_pytorch(settings: RunSettings) -> RunSettings:
    """Without the settings that only a module's engine can use."""
    for_engines = set(_needing(settings, ("engine", "builder")))
    return _without(settings, for_engines - BY_PROVIDER["torch"].translates)


def _without(settings: RunSettings, dropped: Collection[str]) -> RunSettings:
    kept = {path: value for path, value in changed(settings).items() if path not in dropped}
    return from_paths(RunSettings, kept)


def check_backends(sources: Sequence[ModelSource], settings: RunSettings) -> None:
    """Refuse a flag that none of the models could use, or that a provider cannot honour."""
    if all(source.is_engine for source in sources):
        if unused := _needing(settings, NOT_FOR_ENGINES):
            check_is_a_model(sources[0].path)
            raise InputError(f"{flags_for(unused)} can only be used with an ONNX model, not with an engine.")
        return
    if settings.pick is not None and not any(source.is_engine for source in sources):
        raise InputError("--pick chooses among the plans in a file, and an ONNX model has none.")
    taken = {source.backend.provider for source in sources}
    if settings.provider and not {settings.provider, f"torch-{settings.provider}"} & taken:
        raise InputError(f"--provider {settings.provider} cannot run {sources[0].path}.", "Leave that out.")
    for source in sources:
        own_settings = settings_for(source, settings, sources)
        if not source.backend.provider or not own_settings.provider:
            continue
        asked = _needing(own_settings, _lacking(source))
        if source.kind == "module":
            _check_module(own_settings, set(asked) - source.backend.translates)
        if refused := set(asked) - source.backend.translates:
            raise InputError(
                f"--provider {source.backend.provider} cannot honour {flags_for(refused)}.",
                "Leave that out. --provider-option KEY=VALUE passes any option that it does have.",
            )
        if source.backend.provider == "cpu":
            _check_cpu_types(settings.build)


def _check_module(settings: RunSettings, refused: set[str]) -> None:
    flags = [flags_for(refused)] if refused else []
    flags += ["--provider-option"] if settings.provider_options else []
    flags += ["--layers"] if settings.layers else []
    if settings.build.lower_precisions not in ([], ["fp16"], ["bf16"]):
        flags.append(f"--precision {','.join(settings.build.precision)}")
    if flags:
        raise InputError(
            f"PyTorch cannot honour {flags[0]}.",
            "Leave that out. To run the module's engine, give --runtime rtx or tensorrt.",
        )


def _check_cpu_types(settings: BuildSettings) -> None:
    for name in settings.lower_precisions:
        if name not in ("int8", "int4"):
            raise InputError(
                f"--provider cpu cannot honour --precision {name}: it has no such kernels.", "It takes int8 and int4."
            )
    if settings.layer_precisions and not settings.quantised_types:
        raise InputError("--provider cpu takes --layer-precisions only with int8 or int4.")


def _lacking(source: ModelSource) -> set[str]:
    if source.is_engine:
        return set(NOT_FOR_ENGINES)
    return set(get_args(Capability)) - {"provider", *source.backend.capabilities}


def _needing(settings: RunSettings, capabilities: Collection[str]) -> list[str]:
    declared = [path for path in changed(settings) if path in DECLARED]
    return [path for path in declared if DECLARED[path].needs in capabilities]
