"""A candidate while the search goes on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trtbench.build.kept import KeptBuild
from trtbench.errors import TrtbenchError
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.result import Comparison, Run
from trtbench.spec.trial import OutputVerdict
from trtbench.spec.tuning import Outcome


@dataclass(frozen=True)
class Change:
    """One thing to build otherwise than the start."""

    name: str  # for the report
    values: Mapping[str, Any]  # by the field of BuildSettings. Rewrites and mappings add up
    nodes: frozenset[int] = frozenset()  # those that a rewrite replaces, which may have no names

    def applied_to(self, build: BuildSettings) -> BuildSettings:
        values = dict(self.values)
        for name, value in values.items():
            if isinstance(value, Mapping):
                values[name] = {**value, **getattr(build, name)}
            elif name == "rewrites":
                values[name] = (*build.rewrites, *value)
        return replace(build, **values)


@dataclass(eq=False)
class Entry:
    """A way to build the model, with all that is known of it so far."""

    name: str  # its changes' names, or the start's own
    build: BuildSettings  # what it is built with
    changes: tuple[Change, ...] = ()  # to the start
    kept: KeptBuild | None = None  # once it is built
    verdict: OutputVerdict | None = None  # on the tuning samples
    held_out: OutputVerdict | None = None  # only the start and the finalists get one
    run: Run | None = None  # its latest timing
    ratio: float | None = None  # its time over the start's
    confirmation: Comparison | None = None  # the same, from fresh processes
    loss: tuple[Outcome, str] | None = None  # once it is out of the running, with why
    error: TrtbenchError | None = field(default=None, repr=False)  # if that is what put it out

    def changed(self, *changes: Change) -> "Entry":
        """A new one, with these changes on top of its own."""
        build = self.build
        for change in changes:
            build = change.applied_to(build)
        changes = (*self.changes, *changes)
        return Entry(" + ".join(change.name for change in changes), build, changes)
