"""What is run call by call, and each stage's share of a command's settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtbench.errors import InputError
from trtbench.files.samples import has_samples, split_input
from trtbench.models.narrowing import Narrowing, names_something, with_array_names
from trtbench.models.pipeline import StageEntry, is_pipeline, read_pipeline
from trtbench.spec.declaration import changed, from_paths
from trtbench.spec.description import Tensor
from trtbench.spec.roles import Role
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import matches

Tensors = Callable[[Path, RunSettings], Sequence[Tensor]]

FOLDER = "a folder of samples"  # the one kind that can have several streams
_TOKENS = ("prompt_tokens", "new_tokens")


def why_staged(model: Path, settings: RunSettings) -> str | None:
    """What it is, for a message, if it is more than one call on fixed buffers."""
    kinds = {
        "a pipeline": is_pipeline(model),
        "generation": settings.generates,
        "--feed": bool(settings.feed),
        FOLDER: has_samples(settings.inputs),
    }
    return next((kind for kind, applies in kinds.items() if applies), None)


def check_staged(kind: str, settings: RunSettings) -> None:
    context = settings.context
    for flag, given in (
        ("--streams", settings.streams > 1 and kind != FOLDER),
        ("--together", settings.load.together),
        ("--flush-l2", settings.flush_l2),
        ("--input-consumed", context.input_consumed),
        ("--debug-sync", context.debug_sync),
        ("--debug-tensors", context.debug_tensors),
        ("--allocation shapes", context.allocation == "shapes"),
        ("--opt-profile all", settings.opt_profile == "all" and kind == "a pipeline"),
    ):
        if given:
            where = "" if kind == FOLDER else " on one stream"
            raise InputError(f"{flag} cannot be used with {kind}, which runs call by call{where}.")


def stages_of(pipeline: Path, settings: RunSettings, tensors_of: Tensors) -> list[StageEntry]:
    """A pipeline's stages, each with its share of the command's flags, which win over the file.

    A flag that names something goes to the stages that have it, and one that does not to the first.
    Roles and numbers of tokens go to those that generate.
    """
    entries = read_pipeline(pipeline)
    roles = _roles_by_generator(pipeline, entries, settings, tensors_of)
    inputs = tuple(with_array_names(settings.inputs))
    settings = replace(settings, inputs=inputs, roles={})
    settings = replace(settings, accuracy=(), labels=None)  # they judge the whole
    narrowing = Narrowing(settings, "stage")
    stages = []
    for entry in entries:
        is_first = entry is entries[0]
        withheld = [] if entry.name in roles else list(_TOKENS)
        if names_something(settings):
            tensors = _unfed(entry, tensors_of(entry.model, _loading(entry, settings)))
            values = narrowing.values_for(tensors, f"{entry.name}.", takes_unnamed=is_first)
        else:
            values = changed(settings)
            withheld += [] if is_first else ["shapes", "inputs"]
        for path in withheld:
            values.pop(path, None)
        if entry.name in roles:
            values["roles"] = roles[entry.name]
        merged = from_paths(RunSettings, _merged(changed(entry.settings), values))
        stages.append(replace(entry, settings=merged))
    narrowing.check()
    return stages


def _unfed(entry: StageEntry, tensors: Sequence[Tensor]) -> list[Tensor]:
    """A stage's tensors, without the inputs that earlier stages give it."""
    names = [tensor.name for tensor in tensors]
    fed: set[str] = set()
    for pattern, _ in entry.links:
        fed.update(matches(pattern, names))
    return [tensor for tensor in tensors if tensor.mode == "output" or tensor.name not in fed]


def _roles_by_generator(
    pipeline: Path, entries: Sequence[StageEntry], settings: RunSettings, tensors_of: Tensors
) -> dict[str, Mapping[str, Role]]:
    """For each stage that generates, its share of the command's roles."""
    from trtbench.models.decoder.shapes import looks_like_decoder

    asked = RunSettings(roles=settings.roles)

    def share(entry: StageEntry, narrowing: Narrowing) -> Mapping[str, Role]:
        tensors = tensors_of(entry.model, _loading(entry, settings)) if asked.roles else []
        return dict(narrowing.values_for(tensors, f"{entry.name}.").get("roles", {}))

    def is_decoder(entry: StageEntry) -> bool:
        tensors = tensors_of(entry.model, _loading(entry, settings))
        stated = share(entry, Narrowing(asked, "stage"))
        return looks_like_decoder(tensors, RunSettings(roles=stated))

    generating = [entry for entry in entries if entry.settings.generates]
    if settings.generates and not generating:
        generating = [entry for entry in entries if entry.repeat == 1 and is_decoder(entry)]
        if not generating:
            raise InputError(
                f"No stage of {pipeline} is a decoder with no repeat, so none can generate.",
                "Give new-tokens, and any role or feed, to the stage that should.",
            )
    narrowing = Narrowing(asked, "stage that generates")
    shares = {entry.name: share(entry, narrowing) for entry in generating}
    narrowing.check()
    return shares


def _loading(entry: StageEntry, settings: RunSettings) -> RunSettings:
    """Enough to open the stage's model."""
    return from_paths(RunSettings, changed(settings) | changed(entry.settings))


def _merged(of_stage: dict[str, Any], of_command: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**of_stage, **of_command}
    for path in of_stage.keys() & of_command.keys():
        if isinstance(of_stage[path], Mapping):
            merged[path] = {**of_stage[path], **of_command[path]}
        elif path in ("resident", "plugins"):
            merged[path] = [*of_stage[path], *of_command[path]]
        elif path == "inputs":
            both = (*of_stage[path], *of_command[path])
            merged[path] = list({split_input(text)[0]: text for text in both}.values())
    return merged
