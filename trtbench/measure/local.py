"""Running rounds in worker processes on this machine."""

import contextlib
import dataclasses
import functools
import itertools
import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from trtbench.errors import GpuMemoryError, MachineError, TrtbenchError
from trtbench.files.paths import files_named
from trtbench.files.samples import files_in, folder_of
from trtbench.measure.fallback import Fallback
from trtbench.measure.job import Pool
from trtbench.measure.journal import Journal
from trtbench.measure.prepared_model import is_onnx
from trtbench.measure.sampler import Sampler
from trtbench.measure.serving import Serving
from trtbench.measure.wave import Wave
from trtbench.measure.workspace import Workspace
from trtbench.models.pipeline import is_pipeline
from trtbench.spec import gate
from trtbench.spec.description import Contents, Tensor
from trtbench.spec.protocol import Identify
from trtbench.spec.result import Environment
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import Record, Round, Trial
from trtbench.spec.warnings import notice


class LocalExecutor:
    """`meanwhile` is work for this process to do while it waits for a load.

    Where a command is spread over several `cards`, a round that any of them ran can be resumed.
    """

    def __init__(
        self,
        workspace: Workspace,
        journal: Journal | None = None,
        meanwhile: Callable[[], None] = lambda: None,
        cards: Collection[str] = (),
    ) -> None:
        self._cards = cards
        self.workspace, self._journal, self._meanwhile = workspace, journal, meanwhile
        self.will_use, self.has_used = workspace.will_use, workspace.has_used
        self.progress = workspace.progress
        self._environments: dict[str, Environment] = {}
        self._reused: set[str] = set()  # the models of rounds that were done before
        self._fallbacks: defaultdict[str, Fallback] = defaultdict(Fallback)
        self._room: dict[str, int] = {}  # how many rounds of some models fit in a wave

    def gpus(self) -> Pool:
        from trtbench.measure.pools.local_gpus import Devices

        return Devices(self, self._journal)

    def contents(self, engine: Path, settings: RunSettings) -> Contents:
        return self.workspace.contents(self.workspace.target(engine, settings), settings)

    def tensors(self, model: Path, settings: RunSettings) -> list[Tensor]:
        return self.workspace.tensors(model, settings)

    @contextlib.contextmanager
    def serving(self, trial: Trial, label: str) -> Iterator[Serving]:
        """A loaded worker for a search, which keeps no record."""
        workspace = self.workspace
        target = workspace.target(Path(trial.model), trial.settings)
        workspace.progress.stage(label)
        try:
            sampler = Sampler(workspace, target, trial)
            sampler.wait_for_load()
            name, notices = Path(trial.model).stem, sampler.worker.notices
            gate.check_sizes(dataclasses.replace(sampler.run, name=name, warnings=notices))
            yield Serving(workspace, sampler)
        finally:
            workspace.release_workers()

    def run(self, round: Round) -> list[Record]:
        return self.run_wave([round])[0]

    def run_wave(self, rounds: Sequence[Round]) -> list[list[Record]]:
        journal = self._journal
        if journal is None:
            return self._measure(rounds, lambda index: None)
        entry = functools.cache(lambda index: journal.entry(rounds[index].trials, self._content))
        if journal.resuming:
            found = (
                journal.find(entry(index), each.trials, self._ran_here)
                for index, each in enumerate(rounds)
            )
            if records := next(found):
                journal.reuse(entry(0), Path(rounds[0].trials[-1].model).name)
                self.workspace.progress.stage(f"{rounds[0].label}: done before")
                self._reused |= {trial.model for trial in rounds[0].trials}
                return [records]
            rounds = rounds[: 1 + len(list(itertools.takewhile(lambda own: not own, found)))]
        measured = self._measure(rounds, entry)
        for index, records in enumerate(measured):
            journal.add(entry(index), rounds[index].trials, records)
            for trial in rounds[index].trials:
                built = is_onnx(Path(trial.model), trial.settings) and not trial.settings.provider
                if built and trial.model in self._reused:
                    self._reused.remove(trial.model)
                    message = f"{trial.model} was built again, so its figures are of two builds."
                    journal.notices.append(notice("resumed-build", message))
        return measured

    def _measure(
        self, rounds: Sequence[Round], note: Callable[[int], object]
    ) -> list[list[Record]]:
        """`note` is called with the index of each round as it loads."""
        workspace, start = self.workspace, time.monotonic()
        for model, settings in (x for each in rounds for t in each.trials for x in t.models):
            workspace.target(Path(model), settings)  # a build needs the GPU to itself
        key = repr(sorted(repr((trial.model, trial.settings)) for trial in rounds[0].trials))
        workspace.progress.stage(rounds[0].label)
        fallback = self._fallbacks[key]

        def load(wave: Wave, count: int) -> None:
            workspace.progress.update("loading" if count == 1 else f"loading {count} rounds")
            wave.load(
                list(map(fallback.round, rounds[len(wave.rounds) : count])),
                lambda: (self._meanwhile(), [*map(note, range(count))]),
            )

        while True:
            wave = Wave(workspace)
            try:
                if len(rounds) > 1 and key not in self._room:
                    load(wave, 1)  # this also fills the kernel cache for the others
                    self._room[key] = wave.room()
                load(wave, min(len(rounds), self._room.get(key, 1)))
                workspace.progress.wave(len(wave.rounds))
                measured = wave.measure()
                workspace.release_workers()
                seconds = (time.monotonic() - start) / sum(map(len, measured))
                return [[_timed(fallback.record(x), seconds) for x in own] for own in measured]
            except GpuMemoryError:
                if len(wave.rounds) < 2:
                    raise
                self._room[key] = len(wave.rounds) // 2
            except TrtbenchError as error:
                if not fallback.give_up(error, rounds[0]):
                    raise
            finally:
                workspace.release_workers()

    def _content(self, trial: Trial) -> Sequence[str]:
        """The digests of all the bytes that a trial reads."""
        return [x for model, settings in trial.models for x in self._digests(Path(model), settings)]

    def _digests(self, model: Path, settings: RunSettings) -> Sequence[str]:
        named = [Path(path) for path in files_named(settings, "read") if os.path.isfile(path)]
        folders = filter(None, map(folder_of, settings.inputs))
        named += [path for folder in folders for path in files_in(folder).values()]
        if is_pipeline(model):
            stages = self.workspace.stages(model, settings)
            own = [self.workspace.digest(model)]
            own += [x for stage in stages for x in self._digests(stage.model, stage.settings)]
        elif is_onnx(model, settings):
            own = self.workspace.sources(model, settings)
        else:
            own = [self.workspace.target(model, settings).engine.sha256 or ""]
        return [*own, *map(self.workspace.digest, named)]

    def _ran_here(self, trial: Trial, past: Environment) -> bool:
        """Two cards of one model can differ by a threshold, and so can two drivers."""
        try:
            now = self._environment(trial)
        except MachineError:  # measuring will do without what failed, or else report it
            return False
        alike = ("gpu", "cpu", "board", "power_mode", "runtime", "runtime_version")
        return (
            all(getattr(past, name) == getattr(now, name) for name in alike)
            and past.gpu_uuid in (now.gpu_uuid, *self._cards)
            and past.driver in (now.driver, None)
        )

    def _environment(self, trial: Trial) -> Environment:
        """Where the trial would run now, which takes a worker the first time."""
        model, settings, workspace = Path(trial.model), trial.settings, self.workspace
        header = None if is_onnx(model, settings) else workspace.target(model, settings).header
        key = repr((settings.provider, settings.runtime, settings.held_devices, header))
        if key not in self._environments:
            try:
                request = Identify(settings, header, with_device=True)
                self._environments[key] = workspace.worker(model, settings).ask(request)
            finally:
                workspace.release_workers()
        return self._environments[key]


def _timed(record: Record, seconds: float) -> Record:
    processes = [dataclasses.replace(x, wall_s=round(seconds, 3)) for x in record.run.processes]
    return dataclasses.replace(record, run=dataclasses.replace(record.run, processes=processes))
