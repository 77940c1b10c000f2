"""Records on disk as they arrive, so that `--resume` measures only what is missing.

Each round is one file, named by a hash of all that its trials depend on. So an entry is never
mistaken for another's, whichever command left it, and a damaged one costs only itself.
"""

import functools
import hashlib
import itertools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import TypeVar

from trtbench import codec
from trtbench.errors import TrtbenchError
from trtbench.files import disk
from trtbench.files.paths import files_named
from trtbench.files.samples import as_typed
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
    """One command's entries in the cache folder, each a file that holds a finished round.

    One that cannot be written never fails a command: `notices` then says so.
    """

    def __init__(self, resuming: bool) -> None:
        self.resuming = resuming
        self.kept = 0  # the rounds that it holds of this command
        self.notices: list[Notice] = []
        self._taken: set[Path] = set()  # the entries that this command has added or reused
        self._entries: list[Path] = []  # all that it has named
        self._reused: list[tuple[float, str]] = []  # when each was written, and what it is of

    @functools.cached_property
    def _folder(self) -> Path:
        folder = disk.cache_folder() / "journal"
        with suppress(OSError):  # what is old is measured again
            most_bytes = sys.maxsize if self.resuming else _KEPT_BYTES
            disk.prune(folder.iterdir(), most_bytes, most_s=_KEPT_S)
        return folder

    def entry(self, trials: Sequence[Trial], content: Callable[[Trial], Sequence[str]]) -> Path:
        """A round's file. `content` gives the digests of all that a trial reads."""
        described = []
        for trial in sorted(trials, key=lambda trial: trial.side):
            bare_trial = replace(trial, settings=lasting_part(trial.settings))
            described.append([codec.encode(bare_trial), content(trial)])
        return self.entry_for(described)

    def entry_for(self, described: object) -> Path:
        """The file for the work that is so described. Work that is repeated gets one each time."""
        whole = [__version__, os.environ.get("NVIDIA_TF32_OVERRIDE"), described]
        key = hashlib.sha256(json.dumps(whole).encode()).hexdigest()[:32]
        paths = (self._folder / f"{key}-{number}.json" for number in itertools.count(1))
        entry = next(path for path in paths if path not in self._taken)
        self._entries.append(entry)
        return entry

    def find(
        self, entry: Path, trials: Sequence[Trial], ran_here: Callable[[Trial, Environment], bool]
    ) -> list[Record] | None:
        """The round's records, if they are whole and are from this same device."""
        written = []
        for trial in trials:
            written += files_named(trial.settings, "written")
        by_side = self.read(entry, dict[str, Record], written) or {}
        sides = [str(trial.side) for trial in trials]
        if not all(side in by_side for side in sides):
            return None
        records = [by_side[side] for side in sides]
        outputs = [record.outputs for record in records if record.outputs]
        if not _are_as_left(outputs, entry):
            return None
        for trial, record in zip(trials, records, strict=True):
            if not ran_here(trial, record.run.environment):
                return None
        return records

    def read(self, entry: Path, kind: type[T], written: Iterable[str]) -> T | None:
        """What an entry holds. None if it is damaged, or a `written` file has been replaced."""
        with suppress(OSError, ValueError, TrtbenchError):
            if self.resuming and _are_as_left(written, entry):
                return codec.decode(kind, json.loads(entry.read_bytes()), "entry")
        return None

    def reuse(self, entry: Path, label: str) -> None:
        """Count an earlier command's entry as this one's."""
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
        """Store a round's records, with copies of their outputs."""
        by_side = {}
        self._taken.add(entry)
        with self._saving():
            for trial, record in zip(trials, records, strict=True):
                if record.outputs:
                    copy = entry.with_suffix(f".{trial.side}.npz")
                    disk.write_bytes(copy, Path(record.outputs).read_bytes())
                    record = replace(record, outputs=str(copy))
                by_side[str(trial.side)] = record
            self.write(entry, by_side)

    def write(self, entry: Path, value: object) -> None:
        with self._saving():
            disk.write_text(entry, json.dumps(codec.encode(value)))
            self.kept += 1

    @contextmanager
    def _saving(self) -> Iterator[None]:
        """Turn a failure to write into a warning, which is given once."""
        try:
            yield
        except TrtbenchError as error:
            message = f"--resume will not work for this command. {error.message}"
            if all(earlier.code != "journal-not-saved" for earlier in self.notices):
                self.notices.append(notice("journal-not-saved", message))

    def clear(self) -> None:
        """Remove the command's entries, once it has delivered all that it was asked for."""
        if not self._entries:
            return
        stems = {entry.stem for entry in self._entries}
        for path in self._folder.glob("*"):
            if path.name.partition(".")[0] in stems:
                with suppress(OSError):
                    path.unlink()


def lasting_part(settings: RunSettings) -> RunSettings:
    """Without scratch paths, and without the diagnostics that a user adds to a job that failed."""
    return replace(as_typed(settings), timeout_s=None, log_level=None, log_file=None)


def _are_as_left(written: Iterable[str], entry: Path) -> bool:
    """Whether these files are all still there, and none is newer than the entry."""
    with suppress(OSError):
        return all(os.path.getmtime(path) <= os.path.getmtime(entry) for path in written)
    return False
