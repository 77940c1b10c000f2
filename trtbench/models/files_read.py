"""All that a model and its settings have a command read."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files.paths import files_named
from trtbench.models.build_folders import is_engine
from trtbench.models.engine.locate import is_onnx_model, locate
from trtbench.models.onnx.weights import weight_files
from trtbench.models.pipeline import is_pipeline, read_pipeline
from trtbench.spec.settings import RunSettings


def sources_of(model: Path, settings: RunSettings, scratch: Path | None) -> Iterator[Path]:
    """Files and folders, which need not exist. Wrappers are opened only if there is a `scratch`."""
    yield from (model, *map(Path, filter(None, files_named(settings, "read"))))
    with contextlib.suppress(InputError):
        if is_pipeline(model):
            for stage in read_pipeline(model):
                yield from sources_of(stage.model, stage.settings, scratch)
        elif is_onnx_model(model):
            yield from (*weight_files(model), model.with_name("genai_config.json"))
        elif scratch and os.path.isfile(model) and not is_engine(model):
            plan = Path(locate(model, settings.pick, scratch).path)  # it may lie in another file
            if plan.is_relative_to(scratch):
                plan.unlink()
            else:
                yield plan if model.is_absolute() else Path(os.path.relpath(plan))
