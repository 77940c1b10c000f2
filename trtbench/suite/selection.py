"""Which of a suite's cases to run: --filter and --shard."""

import dataclasses
import fnmatch
import functools
from collections.abc import Sequence

from trtbench.errors import InputError, suggest
from trtbench.spec.result import Result
from trtbench.suite.suite_file import Entry
from trtbench.units import listed


@dataclasses.dataclass(frozen=True)
class Selection:
    """What one job runs of a suite's `entries`. Shards take turns, to spread out alike cases."""

    entries: Sequence[Entry]
    patterns: Sequence[str]
    shard: tuple[int, int]

    def __post_init__(self) -> None:
        if not 1 <= self.shard[0] <= self.shard[1]:
            raise InputError(
                f"There is no shard {self.shard[0]}/{self.shard[1]}.", "I/N counts from 1 to N."
            )
        names = [entry.name for entry in self.entries]
        for pattern in self.patterns:
            if not any(_matches(name, pattern) for name in names):
                raise InputError(f"--filter '{pattern}' matches no case.", suggest(pattern, names))

    def passes(self, name: str) -> bool:
        """Whether the filter lets it through."""
        return not self.patterns or any(_matches(name, pattern) for pattern in self.patterns)

    @functools.cached_property
    def chosen(self) -> list[Entry]:
        filtered = [entry for entry in self.entries if self.passes(entry.name)]
        return filtered[self.shard[0] - 1 :: self.shard[1]]

    def check_overlap(self, baseline: Result, path: str) -> None:
        """A job that has nothing to compare must not end as if it had passed."""
        names = {run.name for run in baseline.runs} | {sweep.name for sweep in baseline.sweeps}
        if names.isdisjoint(entry.name for entry in self.entries):
            raise InputError(
                f"{path} has no case in common with this suite.",
                "Make a baseline for it with --save-baseline.",
            )
        filtered = [entry for entry in self.entries if self.passes(entry.name)]
        if not any(entry.name in names or entry.base for entry in filtered):
            raise InputError(
                f"There is nothing to judge: {path} lacks {listed([x.name for x in filtered])}, "
                "and --filter leaves no other case.",
                "If a case is new or was renamed, save its baseline with no --baseline.",
            )


def _matches(name: str, pattern: str) -> bool:
    return pattern in name or fnmatch.fnmatchcase(name, pattern)
