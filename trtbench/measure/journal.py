"""Records on disk as they arrive, so that `--resume` measures only what is missing.

Each round is one file, named by a hash of all that its trials depend on. So an entry is never
mistaken for another's, whichever command left it, and a damaged one costs only itself.
"""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import TypeVar

from trtbench import codec
from trtbench.errors import TrtbenchError
from trtbench.files import disk
from trtbench.files.paths import files_named
from trtbench.spec.result import Environment
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import Record, Trial
from trtbench.spec.warnings import Notice, notice
from trtbench.units import listed, plural
from trtbench.version import __version__

T = TypeVar("T")

_KEPT_S = 7 * 86400
_KEPT_BYTES = 1 << 30


class Journal:
    """One that cannot be written never fails a command: `notices` then says so."""

    def __init__(self, resuming: bool) -> None:
        self.resuming, self.kept = resuming, 0  # the rounds that it holds of this command
        self.notices: list[Notice] = []
        self._taken: set[Path] = set()
        self._entries: list[Path] = []
        self._reused: list[tuple[float, str]] = []  # when each was written, and what it is of

    @functools.cached_property
    def _folder(self) -> Path:
        folder = disk.cache_folder() / "journal"
        with contextlib.suppress(OSError):  # what is old is measured again
            most_bytes = sys.maxsize if self.resuming else _KEPT_BYTES
            disk.prune(folder.iterdir(), most_bytes, most_s=_KEPT_S)
        return folder

    def entry(self, trials: Sequence[Trial], content: Callable[[Trial], Sequence[str]]) -> Path:
        """A round's file."""
        own = (dataclasses.replace(trial, settings=essence(trial.settings)) for trial in trials)
        pairs = sorted(zip(own, trials, strict=True), key=lambda pair: pair[0].side)
        return self.entry_for([[codec.encode(bare), content(trial)] for bare, trial in pairs])

    def entry_for(self, described: object) -> Path:
        """A command that repeats something gets another file for each time."""
        whole = [__version__, os.environ.get("NVIDIA_TF32_OVERRIDE"), described]
        key = hashlib.sha256(json.dumps(whole).encode()).hexdigest()[:32]
        paths = (self._folder / f"{key}-{number}.json" for number in itertools.count(1))
        self._entries.append(next(path for path in paths if path not in self._taken))
        return self._entries[-1]

    def find(
        self, entry: Path, trials: Sequence[Trial], ran_here: Callable[[Trial, Environment], bool]
    ) -> list[Record] | None:
        """The round's records, if they are whole and are from this same device."""
        written = [path for trial in trials for path in files_named(trial.settings, "written")]
        by_side = self.read(entry, dict[str, Record], written) or {}
        records = [by_side[side] for trial in trials if (side := str(trial.side)) in by_side]
        outputs = [record.outputs for record in records if record.outputs]
        if len(records) < len(trials) or not _are_as_left(outputs, entry):
            return None
        for trial, record in zip(trials, records, strict=True):
            if not ran_here(trial, record.run.environment):
                return None
        return records

    def read(self, entry: Path, kind: type[T], written: Iterable[str]) -> T | None:
        """None if it is damaged, or if another command has since replaced a file that it wrote."""
        with contextlib.suppress(OSError, ValueError, TrtbenchError):
            if self.resuming and _are_as_left(written, entry):
                return codec.decode(kind, json.loads(entry.read_bytes()), "entry")
        return None

    def reuse(self, entry: Path, label: str) -> None:
        self._taken.add(entry)
        self.kept += 1
        self._reused.append((entry.stat().st_mtime, label))

    def reuse_notices(self) -> list[Notice]:
        if not self._reused:
            return []
        oldest = datetime.fromtimestamp(min(self._reused)[0], timezone.utc)
        labels = list(dict.fromkeys(label for _, label in self._reused))
        message = (
            f"--resume reused {plural(len(self._reused), 'round')} of {listed(labels)} from an "
            f"earlier try, of which the oldest is from {oldest:%Y-%m-%d %H:%M} UTC."
        )
        return [notice("resumed", message)]

    def add(self, entry: Path, trials: Sequence[Trial], records: Sequence[Record]) -> None:
        stored = {}
        self._taken.add(entry)
        with self._saving():
            for trial, record in zip(trials, records, strict=True):
                if record.outputs:
                    kept = entry.with_suffix(f".{trial.side}.npz")
                    disk.write_bytes(kept, Path(record.outputs).read_bytes())
                    record = dataclasses.replace(record, outputs=str(kept))
                stored[str(trial.side)] = record
            self.write(entry, stored)

    def write(self, entry: Path, value: object) -> None:
        with self._saving():
            disk.write_text(entry, json.dumps(codec.encode(value)))
            self.kept += 1

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except TrtbenchError as error:
            message = f"--resume will not work for this command. {error.message}"
            if all(each.code != "journal-not-saved" for each in self.notices):
                self.notices.append(notice("journal-not-saved", message))

    def clear(self) -> None:
        """The command has delivered all that it was asked for."""
        stems = {entry.stem for entry in self._entries}
        for path in self._folder.glob("*") if stems else ():
            if path.name.partition(".")[0] in stems:
                with contextlib.suppress(OSError):
                    path.unlink()


def essence(settings: RunSettings) -> RunSettings:
    """Without what a user adds to a job that has failed, which changes nothing that is measured."""
    return dataclasses.replace(settings, timeout_s=None, log_level=None, log_file=None)


def _are_as_left(written: Iterable[str], entry: Path) -> bool:
    with contextlib.suppress(OSError):
        return all(os.path.getmtime(path) <= os.path.getmtime(entry) for path in written)
    return False
