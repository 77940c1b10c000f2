"""Having a worker build an engine, unless the cache has it."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path

from trtbench.build import cache
from trtbench.build.recipe import Recipe
from trtbench.errors import MachineError, TrtbenchError, WrongOutputs
from trtbench.files.samples import as_typed
from trtbench.models.engine.locate import locate
from trtbench.models.source import ModelSource
from trtbench.spec.debug_command import debug_command, is_failed_build
from trtbench.spec.protocol import Build, Identify, ListGpus
from trtbench.spec.result import Engine
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice

from .prepared_model import PreparedModel
from .workspace import Workspace

# These warnings tell of this machine's state, which may be mended before the next command.
_PASSING_TROUBLE = ("unchecked", "log-not-saved", "cache-not-saved", "cache-rebuilt", "no-turns")


class Builder:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._identities: dict[tuple[str | None, str | None, int], list[str | None]] = {}

    def build(self, source: ModelSource, recipe: Recipe) -> PreparedModel:
        """An engine or the CPU's model, in a scratch file. It comes from the cache if it can."""
        target = self._workspace.new_file(".onnx" if recipe.settings.provider else ".engine")
        request = Build(model=str(source.path), target=str(target), settings=recipe.settings, linked=recipe.linked)
        source_digest = source.digest  # first, since the files may change during the build
        if not recipe.may_be_cached:
            return replace(self.run(request), source_digest=source_digest)
        identity = self._identity(source, recipe.settings)
        key = recipe.key(source_digest, identity)
        if report := cache.fetch(key, target):
            self._workspace.progress.stage(f"Using the cached engine of {source.path.name}")
            built = self._prepared(request, report.engine, report.notices)
        else:
            built = self.run(request)
            is_untroubled = all(notice.code not in _PASSING_TROUBLE for notice in built.notices)
            is_one_file = not Path(f"{target}.data").exists()
            if is_untroubled and is_one_file and recipe.key(source.digest, identity) == key:
                report = cache.BuildReport(built.engine.sha256 or "", built.build, built.notices)
                cache.store(key, target, report)
        built.source_digest = source_digest
        return built

    def run(self, request: Build) -> PreparedModel:
        """Build into the request's file, whatever the cache has."""
        workspace, model = self._workspace, Path(request.model)
        scratch = workspace.new_file("")
        scratch.mkdir()
        try:
            with workspace.brief_worker(model, request.settings) as worker:
                request = replace(request, scratch=str(scratch))
                answer = worker.send(request, stall_s=None)  # it can take hours
                workspace.progress.stage(f"Building {model.name}")
                engine = answer()
        except TrtbenchError as error:
            settings = request.settings  # of which `debug` takes no provider, and only FP16
            can_debug = not settings.provider and set(settings.build.lower_precisions) <= {"fp16"}
            if can_debug and (isinstance(error, WrongOutputs) or is_failed_build(error)):
                command = debug_command(request.model, as_typed(request.settings))
                error.remedy = f"{error.remedy or ''}\nTo find the cause: {command}".lstrip()
            raise
        finally:
            shutil.rmtree(scratch)
        log_notices = workspace.logs.notices(request.settings.log_file)
        return self._prepared(request, engine, [*dict.fromkeys(worker.notices), *log_notices])

    def _prepared(self, request: Build, engine: Engine, notices: list[Notice]) -> PreparedModel:
        if request.settings.provider:
            model, written = Path(request.model), Path(request.target)
            return PreparedModel(model, None, notices, build=engine, built_model=written)
        plan = locate(Path(request.target), None, self._workspace.scratch)
        # An engine that is built only to be timed stands for the one that `build` would write.
        names_only = not request.settings.build.embed_layer_details
        plan = replace(plan, source=request.model, names_only=names_only)
        return PreparedModel(Path(request.model), plan, notices, build=engine)

    def _identity(self, source: ModelSource, settings: RunSettings) -> list[str | None]:
        """The library that would build, and the model of GPU that it would build on."""
        choice = (settings.provider, settings.runtime, settings.device)
        if choice not in self._identities:
            with self._workspace.brief_worker(source.path, settings) as worker:
                library = worker.ask(Identify(settings))
                gpu = None
                with contextlib.suppress(MachineError, IndexError):  # TensorRT-RTX needs none
                    if not settings.provider:
                        gpu = worker.ask(ListGpus())[settings.device].gpu
            self._identities[choice] = [library.runtime, library.runtime_version, gpu]
        return self._identities[choice]
