"""The models that a command has made ready to load, each of which is prepared once."""

import os
from collections.abc import Container, Sequence
from pathlib import Path
from typing import NamedTuple

from trtbench.build.recipe import Recipe
from trtbench.models.engine.locate import bare_plan, locate
from trtbench.models.genai import is_tensorrt_llm, needs_its_runtime
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.models.pipeline import StageEntry, naming_stage, read_pipeline
from trtbench.models.source import ModelSource, model_source
from trtbench.spec.description import Contents, Tensor
from trtbench.spec.plan import Plan
from trtbench.spec.protocol import Inspect, LinkedShapes, StageSource
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes
from trtbench.spec.warnings import Notice, notice

from .backend_settings import for_pytorch, settings_for
from .builder import Builder
from .prepared_model import PreparedModel
from .stages import stages_of, why_staged
from .workspace import Workspace


class ModelKey(NamedTuple):
    """What tells prepared models apart. Cases with the same key load the same engine."""

    path: Path  # as the user named it
    provider: str | None  # what is to run it
    recipe: str  # its recipe's description

    @classmethod
    def of(cls, path: Path, settings: RunSettings, build_number: int = 0) -> "ModelKey":
        return cls(path, settings.provider, Recipe(settings, build_number).description)


class ModelStore:
    """A command's prepared models, and what it has learned of their tensors."""

    def __init__(self, workspace: Workspace, builder: Builder) -> None:
        self._workspace = workspace
        self._builder = builder
        self._prepared: dict[ModelKey, PreparedModel] = {}
        self._tensors: dict[tuple[object, ...], list[Tensor]] = {}

    def prepare(self, path: Path, settings: RunSettings, build_number: int = 0) -> PreparedModel:
        """Build or unwrap the model, unless that has been done for settings that are as good."""
        key = ModelKey.of(path, settings, build_number)
        if key not in self._prepared:
            source = model_source(path, settings.provider)
            prepare = self._pipeline if source.kind == "pipeline" else self._model
            self._prepared[key] = prepare(source, Recipe(settings, build_number))
        return self._prepared[key]

    def share(self, path: Path, settings: RunSettings, like: RunSettings) -> None:
        """Have `settings` run the engine that is built for `like`, which must serve for both."""
        self._prepared[ModelKey.of(path, settings)] = self.prepare(path, like)

    def keep_only(self, needed: Container[ModelKey]) -> None:
        """Remove the other engines that were built or unpacked, which could fill the disk."""
        for key in [key for key in self._prepared if key not in needed]:
            dropped = self._prepared.pop(key)
            for model in (dropped, *dropped.stages):
                if (model.plan or model.built_model) and self._workspace.is_scratch(model.file):
                    os.remove(model.file)

    def _model(self, source: ModelSource, recipe: Recipe) -> PreparedModel:
        if is_tensorrt_llm(source.path):
            raise needs_its_runtime(source.path)
        if source.is_engine:
            pick = recipe.settings.pick
            plan = bare_plan(source.path) if pick is None else None
            plan = plan or locate(source.path, pick, self._workspace.scratch)
            return PreparedModel(source.path, plan, _unwrapping_notices(plan))
        if source.kind == "module" and not recipe.settings.provider:
            locate(source.path, None, self._workspace.scratch)  # which says to build it first
        if source.is_built_with(recipe.settings.build):
            return self._builder.build(source, recipe)
        return PreparedModel(source.path)

    def _pipeline(self, pipeline: ModelSource, recipe: Recipe) -> PreparedModel:
        entries = self.stages(pipeline.path, recipe.settings)
        models: list[PreparedModel] = []
        notices: list[Notice] = []
        for entry in entries:
            with naming_stage(entry.name):
                source = model_source(entry.model, entry.settings.provider)
                linked: Sequence[Shapes] = ()
                if entry.links and source.is_built_with(entry.settings.build):
                    linked = self._linked_shapes(_stage_sources(entries, models), entry)
                model = self._model(source, Recipe(entry.settings, recipe.number, tuple(linked)))
            models.append(model)
            notices += model.notices
        return PreparedModel(pipeline.path, notices=notices, stages=models)

    def _linked_shapes(self, earlier: tuple[StageSource, ...], entry: StageEntry) -> list[Shapes]:
        """The shapes that earlier stages give to this one, which only loading them tells."""
        inputs = tuple(tensor for tensor in onnx_tensors(entry.model) if tensor.mode == "input")
        (following,) = _stage_sources([entry], [PreparedModel(entry.model)])
        with self._workspace.brief_worker(entry.model, entry.settings) as worker:
            return worker.ask(LinkedShapes(earlier, following, inputs))

    def stages(self, pipeline: Path, settings: RunSettings) -> list[StageEntry]:
        return stages_of(pipeline, settings, self.tensors)

    def stage_sources(self, model: PreparedModel, settings: RunSettings) -> tuple[StageSource, ...]:
        """What a worker is to run call by call. There are none for one call on fixed buffers."""
        if model.stages:
            return _stage_sources(self.stages(model.path, settings), model.stages)
        if why_staged(model.path, settings):
            return (StageSource(source=model.source, settings=settings),)
        return ()

    def tensors(self, path: Path, settings: RunSettings) -> list[Tensor]:
        """A model's inputs and outputs, or those of all its stages. Only engines have profiles."""
        key = (path, settings.pick, settings.provider)
        if key not in self._tensors:
            self._tensors[key] = self._read_tensors(model_source(path, settings.provider), settings)
        return self._tensors[key]

    def _read_tensors(self, source: ModelSource, settings: RunSettings) -> list[Tensor]:
        if source.kind == "pipeline":
            tensors = []
            for stage in read_pipeline(source.path):
                tensors += self.tensors(stage.model, stage.settings)
            return tensors
        if source.kind == "onnx":
            return onnx_tensors(source.path)
        if source.kind == "module":
            settings = for_pytorch(settings)
        settings = settings_for(source, settings)
        return self.contents(self._model(source, Recipe(settings)), settings)[0].tensors

    def contents(self, model: PreparedModel, settings: RunSettings) -> tuple[Contents, list[Notice]]:
        """A model's tensors, profiles and layers, and the warnings that loading it gave."""
        with self._workspace.brief_worker(model.path, settings) as worker:
            return worker.ask(Inspect(model.source, settings)), worker.notices

    def source_digest(self, source: ModelSource, settings: RunSettings, build_number: int) -> str:
        """Of a model that is no engine: as it was built, or else as it is now."""
        built = self._prepared.get(ModelKey.of(source.path, settings, build_number))
        return (built and built.source_digest) or source.digest


def _stage_sources(entries: Sequence[StageEntry], models: Sequence[PreparedModel]) -> tuple[StageSource, ...]:
    return tuple(
        StageSource(
            name=entry.name, source=model.source, settings=entry.settings, repeat=entry.repeat, links=entry.links
        )
        for entry, model in zip(entries, models, strict=False)
    )


def _unwrapping_notices(plan: Plan) -> list[Notice]:
    if not plan.wrapper:
        return []
    message = f"The engine was unwrapped from its {plan.wrapper} packaging, and is timed alone."
    note = plan.metadata.get("note")
    return [notice("unwrapped", f"{message} {note}" if note else message)]
