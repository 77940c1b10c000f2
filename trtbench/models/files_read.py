"""All that a model and its settings have a command read."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files.paths import files_named
from trtbench.files.user_code import is_function
from trtbench.spec.settings import RunSettings

from .build_folders import is_plan_file
from .engine.locate import files_behind, locate
from .pipeline import read_pipeline
from .source import model_source


def sources_of(model: Path, settings: RunSettings, scratch: Path | None) -> Iterator[Path]:
    """Files and folders, which need not exist. Wrappers are opened only if there is a `scratch`."""
    yield model
    yield from (Path(path) for path in files_named(settings, "read") if path)
    with contextlib.suppress(InputError):  # which is reported where it is really read
        if os.path.isdir(model):
            yield from (_spelt_like(model, path) for path in files_behind(model))
        elif os.path.isfile(model) or is_function(model):
            yield from _named_by(model, settings, scratch)


def _spelt_like(model: Path, path: Path) -> Path:
    return path.absolute() if model.is_absolute() else Path(os.path.relpath(path))


def _named_by(model: Path, settings: RunSettings, scratch: Path | None) -> Iterator[Path]:
    try:
        source = model_source(model)
    except InputError:  # it may be a pipeline that lacks one stage's model, and the rest count
        yield from _read_by_stages(model, scratch)
        return
    if source.kind == "pipeline":
        yield from _read_by_stages(model, scratch)
    elif source.kind != "engine":
        yield from source.files[1:]
    elif behind := list(files_behind(model)):
        yield from (_spelt_like(model, path) for path in behind)
    elif scratch and not is_plan_file(model):  # a wrapper, whose plan may lie in another file
        plan = Path(locate(model, settings.pick, scratch).path)
        if plan.is_relative_to(scratch):
            plan.unlink()
        else:
            yield _spelt_like(model, plan)


def _read_by_stages(pipeline: Path, scratch: Path | None) -> Iterator[Path]:
    for stage in read_pipeline(pipeline):
        yield from sources_of(stage.model, stage.settings, scratch)
