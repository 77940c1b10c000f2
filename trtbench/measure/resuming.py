"""Which of the journal's rounds still stand: those of the same bytes, from the same device."""

from collections.abc import Collection, Sequence
from pathlib import Path

from trtbench.errors import MachineError
from trtbench.files.digests import file_digest
from trtbench.files.paths import files_read
from trtbench.models.source import model_source
from trtbench.spec.protocol import Identify
from trtbench.spec.result import Environment
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import Record, Round, Trial
from trtbench.spec.warnings import notice

from .journal import Journal
from .model_store import ModelStore
from .workspace import Workspace

_SAME_MACHINE = ("gpu", "cpu", "board", "power_mode", "runtime", "runtime_version")


class JournalledRounds:
    """The journal, for rounds that run on this machine.

    Where a command is spread over several `cards`, a round that any of them ran can be resumed.
    """

    def __init__(self, journal: Journal, workspace: Workspace, store: ModelStore, cards: Collection[str]) -> None:
        self.is_resuming = journal.resuming
        self._journal = journal
        self._workspace = workspace
        self._store = store
        self._cards = cards
        self._environments: dict[str, Environment] = {}
        self._reused_engines: dict[str, str | None] = {}  # the digest for each side of a case

    def entry(self, round: Round) -> Path:
        return self._journal.entry(round.trials, self._content)

    def find(self, entry: Path, round: Round) -> list[Record] | None:
        return self._journal.find(entry, round.trials, self._ran_here)

    def reuse(self, entry: Path, round: Round) -> list[Record] | None:
        """Find the round's records, and count them as this command's."""
        records = self.find(entry, round)
        if records:
            self._journal.reuse(entry, Path(round.trials[-1].model).name)
            for trial, record in zip(round.trials, records, strict=True):
                self._reused_engines[_side_of(trial)] = record.run.engine.sha256
        return records

    def add(self, entry: Path, round: Round, records: Sequence[Record]) -> None:
        self._journal.add(entry, round.trials, records)
        for trial, record in zip(round.trials, records, strict=True):
            engine = record.run.engine.sha256
            if self._reused_engines.pop(_side_of(trial), engine) != engine:
                message = f"{trial.model} was built again, so its figures are of two builds."
                self._journal.notices.append(notice("resumed-build", message))

    def _content(self, trial: Trial) -> list[str]:
        digests = []
        for model, settings in trial.models:
            digests += self._digests(Path(model), settings, trial.build_number)
        return digests

    def _digests(self, model: Path, settings: RunSettings, build_number: int) -> list[str]:
        source = model_source(model, settings.provider)
        if source.kind == "pipeline":
            digests = [source.digest]
            for stage in self._store.stages(model, settings):
                digests += self._digests(stage.model, stage.settings, build_number)
        elif source.is_engine:
            digests = [self._store.prepare(model, settings).engine.sha256 or ""]
        else:
            digests = [self._store.source_digest(source, settings, build_number)]
        return [*digests, *map(file_digest, files_read(settings))]

    def _ran_here(self, trial: Trial, past: Environment) -> bool:
        """Two cards of one model can differ by a threshold, and so can two drivers."""
        try:
            now = self._environment(trial)
        except MachineError:  # measuring will do without what failed, or else report it
            return False
        return (
            all(getattr(past, name) == getattr(now, name) for name in _SAME_MACHINE)
            and past.gpu_uuid in (now.gpu_uuid, *self._cards)
            and past.driver in (now.driver, None)
        )

    def _environment(self, trial: Trial) -> Environment:
        """Where the trial would run now, which takes a worker the first time."""
        model, settings, header = Path(trial.model), trial.settings, None
        if model_source(model, settings.provider).is_engine:
            header = self._store.prepare(model, settings).header
        key = repr((settings.provider, settings.runtime, settings.held_devices, header))
        if key not in self._environments:
            with self._workspace.brief_worker(model, settings) as worker:
                self._environments[key] = worker.ask(Identify(settings, header, with_device=True))
        return self._environments[key]


def _side_of(trial: Trial) -> str:
    return repr((trial.model, trial.settings, trial.side))
