"""Which of a suite's cases to run: --filter and --shard."""

import fnmatch
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from trtbench.errors import InputError, suggest
from trtbench.spec.result import Result
from trtbench.units import listed

from .suite_file import Entry


@dataclass(frozen=True)
class Selection:
    """The part of a suite that one command runs."""

    entries: Sequence[Entry]  # all of the suite's
    patterns: Sequence[str]  # of --filter
    shard: tuple[int, int]  # I of N, from 1. Shards take turns, to spread out alike cases.

    def __post_init__(self) -> None:
        index, count = self.shard
        if not 1 <= index <= count:
            raise InputError(f"There is no shard {index}/{count}.", "I/N counts from 1 to N.")
        names = [entry.name for entry in self.entries]
        for pattern in self.patterns:
            if not any(_matches(name, pattern) for name in names):
                raise InputError(f"--filter '{pattern}' matches no case.", suggest(pattern, names))

    def passes(self, name: str) -> bool:
        """Whether the filter lets it through."""
        return not self.patterns or any(_matches(name, pattern) for pattern in self.patterns)

    @functools.cached_property
    def _filtered(self) -> list[Entry]:
        return [entry for entry in self.entries if self.passes(entry.name)]

    @functools.cached_property
    def chosen(self) -> list[Entry]:
        index, count = self.shard
        return self._filtered[index - 1 :: count]

    def check_overlap(self, baseline: Result, path: str) -> None:
        """Refuse a baseline that leaves nothing to compare, which would end as a pass."""
        names = {run.name for run in baseline.runs} | {sweep.name for sweep in baseline.sweeps}
        if names.isdisjoint(entry.name for entry in self.entries):
            raise InputError(
                f"{path} has no case in common with this suite.", "Make a baseline for it with --save-baseline."
            )
        if not any(entry.name in names or entry.base for entry in self._filtered):
            lacked = listed([entry.name for entry in self._filtered])
            raise InputError(
                f"There is nothing to judge: {path} lacks {lacked}, and --filter leaves no other case.",
                "If a case is new or was renamed, save its baseline with no --baseline.",
            )


def _matches(name: str, pattern: str) -> bool:
    return pattern in name or fnmatch.fnmatchcase(name, pattern)
