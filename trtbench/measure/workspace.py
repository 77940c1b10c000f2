"""What one command holds while it measures: workers, built engines, logs and scratch files."""

import contextlib
import dataclasses
import functools
import os
import shutil
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from trtbench.files import disk
from trtbench.files.scratch import remove_abandoned, scratch_folder
from trtbench.measure.log_file import LogFile
from trtbench.measure.prepared_model import PreparedModel, is_onnx, target_key, unwrapping_notices
from trtbench.measure.processes import interpreter
from trtbench.measure.processes.fork_server import ForkServer
from trtbench.measure.processes.worker import Worker, uninterrupted
from trtbench.measure.progress import Progress
from trtbench.measure.stages import stages_of, why_staged
from trtbench.models.engine.locate import locate
from trtbench.models.genai import is_tensorrt_llm, needs_its_runtime
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.models.onnx.weights import weight_files
from trtbench.models.pipeline import StageEntry, is_pipeline, naming_stage, read_pipeline
from trtbench.spec.description import Contents, Tensor
from trtbench.spec.protocol import Build, Inspect, LinkedShapes, Preload, StageSource
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes
from trtbench.spec.warnings import Notice


class Workspace(contextlib.ExitStack):
    """Leaving it, however that happens, ends every worker and removes every scratch file."""

    def __init__(self, progress: Progress | None = None) -> None:
        super().__init__()
        remove_abandoned()
        self.progress = progress or Progress()
        self._workers: list[Worker] = []
        self._servers: dict[Preload, ForkServer] = {}
        self._targets: dict[str, PreparedModel] = {}
        self._uses: Counter[str] = Counter()
        self._digests: dict[tuple[object, ...], str] = {}
        self._tensors: dict[tuple[object, ...], list[Tensor]] = {}
        self._logs: dict[str, LogFile] = {}
        self._waits: set[str] = set()
        self._visible: str | None = None
        self._stop, self._opening_log = threading.Event(), threading.Lock()
        self._files = 0
        self._open_logs = self.enter_context(contextlib.ExitStack())
        self._cleanups = self.enter_context(contextlib.ExitStack())
        self.callback(self._end_workers)

    def branch(
        self, progress: Progress, visible: str | None, stop: threading.Event | None = None
    ) -> "Workspace":
        """For another thread, whose workers see one GPU and end at `stop`. It shares the logs."""
        other = Workspace(progress)
        other._visible, other._stop = visible, stop or self._stop
        other._logs, other._open_logs, other._digests = self._logs, self._open_logs, self._digests
        other._opening_log = self._opening_log
        return other

    @functools.cached_property
    def scratch(self) -> Path:
        return self._cleanups.enter_context(scratch_folder())

    def new_file(self, suffix: str) -> Path:
        self._files += 1
        return self.scratch / f"{self._files}{suffix}"

    def fork_server(self, target: PreparedModel, settings: RunSettings) -> ForkServer | None:
        """The one that can fork this target's workers. The first call starts it."""
        if sys.platform != "linux":
            return None
        if (
            preload := Preload(settings.provider, settings.runtime, target.header)
        ) not in self._servers:
            with uninterrupted():
                self._servers[preload] = ForkServer(preload, self._visible)
        return self._servers[preload]

    def wait_for_servers(self) -> None:
        """Their imports must not compete with a timed pass for the CPU."""
        for server in self._servers.values():
            server.usable()

    def worker(
        self, subject: object, settings: RunSettings, server: ForkServer | None = None
    ) -> Worker:
        forks = server and server.usable()
        with uninterrupted():
            started = server.fork() if server and forks else None
            self._workers.append(
                worker := Worker(started or interpreter.start(visible=self._visible))
            )
        log = self.progress.log if settings.log_level else lambda line: None
        if settings.log_file:
            log = self.log_file(settings.log_file).write
        worker.assign(str(subject), settings.timeout_s, log)
        worker.on_wait, worker.stop = self._say_once, self._stop
        return worker

    def log_file(self, path: str) -> LogFile:
        with self._opening_log:
            if (real := os.path.realpath(path)) not in self._logs:
                self._logs[real] = LogFile(Path(path))
                self._open_logs.callback(self._logs[real].close)
        return self._logs[real]

    def _say_once(self, why: str) -> None:
        if why not in self._waits:
            self._waits.add(why)
            self.progress.log(why)

    def release_workers(self) -> None:
        """End the workers that are in use, all at once."""
        self._waits.clear()
        for worker in self._workers:
            worker.dismiss()
        while self._workers:
            self._workers[-1].close()
            self._workers.pop()

    def _end_workers(self) -> None:
        with contextlib.ExitStack() as servers:
            for server in self._servers.values():
                servers.callback(server.close)
            self.release_workers()

    def log_notices(self, settings: RunSettings) -> list[Notice]:
        log = self._logs.get(os.path.realpath(settings.log_file)) if settings.log_file else None
        return log.notices if log else []

    def target(self, path: Path, settings: RunSettings) -> PreparedModel:
        """What to load for `path`. An ONNX model is built, unless a provider is to run it."""
        if (key := target_key(path, settings)) not in self._targets:
            make = self._pipeline if is_pipeline(path) else self._model
            self._targets[key] = make(path, settings)
        return self._targets[key]

    def _model(
        self, path: Path, settings: RunSettings, linked: Sequence[Shapes] = ()
    ) -> PreparedModel:
        if is_tensorrt_llm(path):
            raise needs_its_runtime(path)
        if not is_onnx(path, settings):
            plan = locate(path, settings.pick, self.scratch)
            return PreparedModel(path, plan, unwrapping_notices(plan))
        if settings.provider:
            return PreparedModel(path)
        sources = self.sources(path, settings)  # first, as they may change meanwhile
        engine = str(self.new_file(".engine"))
        request = Build(model=str(path), target=engine, settings=settings, linked=tuple(linked))
        return dataclasses.replace(self.build(request), sources=sources)

    def _pipeline(self, path: Path, settings: RunSettings) -> PreparedModel:
        entries, targets = self.stages(path, settings), list[PreparedModel]()
        for entry in entries:
            earlier = _sources(entries, targets)
            with naming_stage(entry.name):
                linked = self._linked_shapes(earlier, entry)
                targets.append(self._model(entry.model, entry.settings, linked))
        return PreparedModel(
            path, notices=[x for own in targets for x in own.notices], stages=targets
        )

    def _linked_shapes(self, earlier: tuple[StageSource, ...], entry: StageEntry) -> list[Shapes]:
        """A stage is built for what the earlier ones give it, which only loading them tells."""
        if not entry.links or entry.settings.provider or not is_onnx(entry.model, entry.settings):
            return []
        inputs = tuple(x for x in onnx_tensors(entry.model) if x.mode == "input")
        (following,) = _sources([entry], [PreparedModel(entry.model)])
        worker = self.worker(entry.model, entry.settings)
        try:
            return worker.ask(LinkedShapes(earlier, following, inputs))
        finally:
            worker.close()

    def stages(self, pipeline: Path, settings: RunSettings) -> list[StageEntry]:
        return stages_of(pipeline, settings, self.tensors)

    def stage_sources(
        self, target: PreparedModel, settings: RunSettings
    ) -> tuple[StageSource, ...]:
        """None, if it is one call on fixed buffers."""
        if target.stages:
            return _sources(self.stages(target.path, settings), target.stages)
        staged = why_staged(target.path, settings)
        return (StageSource(source=target.source, settings=settings),) if staged else ()

    def tensors(self, model: Path, settings: RunSettings) -> list[Tensor]:
        """A pipeline's are those of all its stages. An ONNX model's have no profiles."""
        if is_pipeline(model):
            return [
                x for own in read_pipeline(model) for x in self.tensors(own.model, own.settings)
            ]
        if (key := (model, settings.pick, bool(settings.provider))) not in self._tensors:
            if is_onnx(model, settings):
                self._tensors[key] = onnx_tensors(model)
            else:
                self._tensors[key] = self.contents(self._model(model, settings), settings).tensors
        return self._tensors[key]

    def share_build(self, path: Path, settings: RunSettings, like: RunSettings) -> None:
        """Have `settings` run the engine that is built for `like`, which must serve for both."""
        self._targets[target_key(path, settings)] = self.target(path, like)

    def sources(self, model: Path, settings: RunSettings) -> list[str]:
        """The digests of an ONNX model and its weights: as they were built, or else as they are."""
        if not settings.provider and (built := self._targets.get(target_key(model, settings))):
            return built.sources
        return [*map(self.digest, (model, *weight_files(model)))]

    def digest(self, path: Path) -> str:
        status = path.stat()
        if (key := (path, status.st_size, status.st_mtime_ns)) not in self._digests:
            self._digests[key] = disk.digest(path)
        return self._digests[key]

    def will_use(self, path: Path, settings: RunSettings) -> None:
        self._uses[target_key(path, settings)] += 1

    def has_used(self, path: Path, settings: RunSettings) -> None:
        """After its last use, an engine that was built or unpacked here is removed."""
        self._uses[key := target_key(path, settings)] -= 1
        target = self._targets.pop(key, None) if self._uses[key] <= 0 else None
        for plan in (own.plan for own in (target, *target.stages)) if target else ():
            if plan and Path(plan.path).is_relative_to(self.scratch):
                os.remove(plan.path)

    def contents(self, target: PreparedModel, settings: RunSettings) -> Contents:
        """An engine's tensors and profiles, from a worker of its own."""
        assert target.plan
        worker = self.worker(target.path, settings)
        try:
            return worker.ask(Inspect(target.plan, settings))
        finally:
            worker.close()

    def build(self, request: Build) -> PreparedModel:
        model, settings = Path(request.model), request.settings
        worker = self.worker(model, settings)
        (scratch := self.new_file("")).mkdir()
        request = dataclasses.replace(request, scratch=str(scratch))
        built = worker.send(request, None)  # it can take hours
        self.progress.stage(f"Building {model.name}")
        try:
            making = built()
        finally:
            worker.close()
            shutil.rmtree(scratch)
        plan = locate(Path(request.target), None, self.scratch)
        notices = [*dict.fromkeys(worker.notices), *self.log_notices(settings)]
        # An engine that is built only to be timed stands for the one that `build` would write.
        names_only = not settings.build.embed_layer_details
        plan = dataclasses.replace(plan, source=str(model), names_only=names_only)
        return PreparedModel(model, plan, notices, making=making)


def _sources(
    entries: Sequence[StageEntry], targets: Sequence[PreparedModel]
) -> tuple[StageSource, ...]:
    return tuple(
        StageSource(
            name=x.name, source=own.source, settings=x.settings, repeat=x.repeat, links=x.links
        )
        for x, own in zip(entries, targets, strict=False)
    )
