"""Records on disk as they arrive, so that `--resume` measures only what is missing.

Each round is one file, named by a hash of all that its trials depend on. So an entry is never
mistaken for another's, whichever command left it, and a damaged one costs only itself.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from trtbench import codec
from trtbench.errors import TrtbenchError
from trtbench.files import disk
from trtbench.spec.result import Environment
from trtbench.spec.trial import Record, Trial
from trtbench.spec.warnings import Notice, notice
from trtbench.version import __version__

_KEPT_S = 7 * 86400
_KEPT_BYTES = 1 << 30


class Journal:
    """One that cannot be written never fails a command: `notices` then says so."""

    def __init__(self, resuming: bool) -> None:
        self.resuming, self.kept = resuming, 0  # the rounds that it holds of this command
        self.notices: list[Notice] = []
        self._seen: Counter[str] = Counter()
        self._entries: list[Path] = []

    @functools.cached_property
    def _folder(self) -> Path:
        folder = disk.cache_folder() / "journal"
        if not self.resuming:
            _prune(folder)
        return folder

    def entry(self, trials: Sequence[Trial], content: Callable[[Trial], Sequence[str]]) -> Path:
        """A round's file. A command that repeats a round gets another file for each time."""
        described = [[_essence(t), content(t)] for t in sorted(trials, key=lambda t: t.side)]
        key = hashlib.sha256(json.dumps([__version__, described]).encode()).hexdigest()[:32]
        self._seen[key] += 1
        self._entries.append(self._folder / f"{key}-{self._seen[key]}.json")
        return self._entries[-1]

    def find(
        self, entry: Path, trials: Sequence[Trial], here: Callable[[Trial], Environment]
    ) -> list[Record] | None:
        """The round's records, if they are whole and are from a machine like this one."""
        from trtbench.files.inputs import files_named

        try:
            by_side = codec.coerce(dict[str, Record], json.loads(entry.read_bytes()), "entry")
            records: list[Record] = [by_side[str(trial.side)] for trial in trials]
        except (OSError, ValueError, KeyError, TrtbenchError):
            return None
        for trial, record in zip(trials, records, strict=True):
            written = [record.outputs, *files_named(trial.settings, "written")]
            if not all(map(os.path.exists, filter(None, written))):
                return None
            if _kind(record.run.environment) != _kind(here(trial)):
                return None
        self.kept += 1
        return records

    def add(self, entry: Path, trials: Sequence[Trial], records: Sequence[Record]) -> None:
        stored = {}
        try:
            for trial, record in zip(trials, records, strict=True):
                if record.outputs:
                    kept = entry.with_suffix(f".{trial.side}.npz")
                    disk.write_bytes(kept, Path(record.outputs).read_bytes())
                    record = dataclasses.replace(record, outputs=str(kept))
                stored[str(trial.side)] = codec.encode(record)
            disk.write_text(entry, json.dumps(stored))
            self.kept += 1
        except TrtbenchError as error:
            message = f"--resume will not work for this command. {error.message}"
            self.notices = self.notices or [notice("journal-not-saved", message)]

    def clear(self) -> None:
        """The command has delivered all that it was asked for."""
        stems = {entry.stem for entry in self._entries}
        for path in self._folder.glob("*") if stems else ():
            if path.name.partition(".")[0] in stems:
                with contextlib.suppress(OSError):
                    path.unlink()


def _essence(trial: Trial) -> object:
    """Without what a user adds to a job that has failed, which changes nothing that is measured."""
    settings = dataclasses.replace(trial.settings, timeout_s=None, log_level=None, log_file=None)
    return codec.encode(dataclasses.replace(trial, settings=settings))


def _kind(environment: Environment) -> tuple[object, ...]:
    return environment.gpu or environment.cpu, environment.runtime, environment.runtime_version


def _prune(folder: Path) -> None:
    """What was never resumed goes when it is old, or the oldest when there is too much."""
    total = 0
    with contextlib.suppress(OSError):  # another command may be clearing its own
        files = [(path.stat(), path) for path in folder.iterdir()]
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total += status.st_size
            if total > _KEPT_BYTES or time.time() - status.st_mtime > _KEPT_S:
                path.unlink()
