"""Refusing cases that cannot work, before anything is measured."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.paths import files_named
from trtbench.files.samples import has_samples, list_samples
from trtbench.files.user_code import file_of
from trtbench.models.overwriting import check_not_read, written_by
from trtbench.models.pipeline import StageEntry, naming_stage, read_pipeline
from trtbench.models.source import model_source
from trtbench.spec import flags
from trtbench.spec.declaration import value_at
from trtbench.spec.settings import RunSettings

from .backend_settings import check_backends
from .case import Case
from .stages import check_staged, why_staged
from .traffic_budget import traffic_of


def check_rounds(settings: RunSettings) -> None:
    if settings.rounds == 1:
        raise InputError("One round gives no interval.", "Use --rounds 2 or more; 10 is usual.")


def check_models(models: Sequence[Path], settings: RunSettings) -> None:
    """Fail on a flag that no model can use, or on a path that is wrong."""
    for model in models:
        if kind := why_staged(model, settings):
            check_staged(kind, settings)
    list_samples(settings.inputs)
    check_metric_files(settings)
    sources = [model_source(model, settings.provider) for model in models]
    stages: list[StageEntry] = []
    for source in sources:
        if source.kind == "pipeline":
            stages += read_pipeline(source.path)
    for stage in stages:
        with naming_stage(stage.name):
            check_staged("a pipeline", stage.settings)
            on_provider = replace(stage.settings, provider=settings.provider)
            check_models([stage.model], on_provider)
    has_ranges = any(isinstance(size, tuple) for size in settings.dims.values())
    if has_ranges and all(source.is_engine for source in sources):
        raise InputError(
            "A range in --dim is for building an ONNX model, and an engine runs at one size.",
            "To sweep, list the sizes, as in --dim batch=1,8,64.",
        )
    if not stages:  # whose own keys may have the sizes
        settings.sized_shapes()
    check_backends(sources, settings)
    settings.load.check_has_rate()
    if settings.load.names_lengths and has_samples(settings.inputs):
        raise InputError("--arrivals-length and the samples of --input both give the lengths.")
    if settings.load.serves and not isinstance(settings.load.rate_per_s, Mapping):
        traffic_of(settings, 1)
    _check_written_files([*models, *(stage.model for stage in stages)], settings)
    check_not_read(written_by(settings), [(model, settings) for model in models])


def check_metric_files(settings: RunSettings) -> None:
    """Fail on labels that do not fit the samples, or on a metric's file that is not there."""
    for goal in settings.goals:
        if goal.is_code:
            disk.open_input(file_of(goal.metric)).close()
    if settings.labels:
        from trtbench.files.labels import labels_of  # late, since it needs NumPy

        labels_of(settings)


def _check_written_files(models: Sequence[Path], settings: RunSettings) -> None:
    read = [*map(str, models), *files_named(settings, "read")]
    for flag in flags.RUN:
        path = value_at(settings, flag.field) if flag.file in ("written", "log") else None
        if path:
            disk.check_writable(Path(path, "file") if flag.metavar == "DIR" else Path(path), read)


def check_apart(cases: Sequence[Case]) -> None:
    """No case may overwrite what another has written, or take its name."""
    writing_flags = [flag for flag in flags.RUN if flag.file == "written"]
    writers: dict[tuple[str, str], Case] = {}
    names: set[str] = set()
    for case in cases:
        for flag in writing_flags:
            path = value_at(case.settings, flag.field)
            if not path:
                continue
            writer = writers.setdefault((flag.name, os.path.realpath(path)), case)
            if writer is not case:
                raise InputError(
                    f"'{writer.name}' and '{case.name}' would both write {path}.",
                    f"{flag.name} names one place, so it needs one model and no sweep.",
                )
        if case.name in names:
            raise InputError(f"Two cases are named '{case.name}'.", "Give each its own name.")
        names.add(case.name)
