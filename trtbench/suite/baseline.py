"""Saving a suite's runs as its baseline, without losing what it was not asked to drop."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import filelock

from trtbench.compare import history
from trtbench.compare.case_identity import owners, renamed_like
from trtbench.compare.pairing import by_case
from trtbench.compare.stored import load
from trtbench.errors import InputError, MachineError
from trtbench.files import disk, result_json
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Comparison, Result, Run, Saved
from trtbench.spec.warnings import Notice, notice
from trtbench.units import listed

from .suite_file import Entry

_LOCK_WAIT_S = 60

# What saving may drop. Each includes those before it: the `settings` that a sweep no longer has,
# the cases that were `removed` from the suite's file, and `all` that the suite lacks.
Drops = Literal["nothing", "settings", "removed", "all"]


class BaselineFile:
    def __init__(self, path: Path, suite: Path, entries: Sequence[Entry], drops: Drops) -> None:
        self.path = path
        self._entries = {entry.name: entry for entry in entries}
        self._drops = drops
        self._suite = Path(os.path.relpath(suite.resolve(), path.resolve().parent)).as_posix()

    def read(self) -> Result:
        """What the file holds now. Anything but a result is not ours to replace."""
        if not os.path.isfile(self.path) or not self.path.stat().st_size:
            return Result(runs=[])
        try:
            old = load(self.path)
        except InputError as error:
            raise InputError(
                f"--save-baseline would replace a file that is no baseline. {error.message}",
                "Remove it, or choose another path.",
            ) from None
        for suite, cases in cases_by_suite(old).items():
            shared = sorted(cases.intersection(self._entries))
            is_another = suite != self._suite and (self.path.resolve().parent / suite).is_file()
            if is_another and shared and self._drops in ("settings", "removed"):
                raise InputError(
                    f"{self.path} has {listed(shared)} from another suite, {suite}.",
                    "Rename the case, or save to another file. --prune replaces those cases.",
                )
        return old

    def save(self, result: Result) -> list[Notice]:
        """Merge the result into the file, under a lock, since shards may save to one file.

        The lock lies beside the file, since jobs may each have a temporary folder of their own. It
        is the system's, so it ends with the job that holds it, however that job ends.
        """
        path = self.path
        real = path.resolve()
        lock = filelock.FileLock(real.with_name(f".{real.name}.lock"))
        try:
            lock.acquire(timeout=_LOCK_WAIT_S)
        except (OSError, NotImplementedError) as error:
            aside = path.with_name(f"{path.stem}.unsaved-{os.urandom(3).hex()}{path.suffix}")
            alone, _ = self._merged(Result(runs=[]), result)
            disk.write_text(aside, result_json.render(alone))
            raise MachineError(
                f"Cannot lock {path}, so it is unchanged: {error}",
                f"This job's runs are in {aside}. Run it again, or merge them with `show`.",
            ) from None
        try:
            merged, notices = self._merged(self.read(), result)
            disk.write_text(path, result_json.render(merged))
        finally:
            lock.release()
        return notices

    def _merged(self, old: Result, result: Result) -> tuple[Result, list[Notice]]:
        """The new baseline. An old run stays if its case was not run, or not measured as well."""
        old = renamed_like(old, result)
        owner = owners(old, result)
        spoilt = self._spoilt(old, result, owner)
        failed = {failure.name for failure in result.failures if not failure.has_vanished}
        measured = {owner.get(run.name, run.name) for run in result.runs}
        for name in failed:
            # An unfinished run has no content to be known by, so all its sweep's old runs stay.
            measured -= {name[:i] for i, letter in enumerate(name) if letter == " "}
        fresh = {run.name: run for run in self._stamped(result) if run.name not in spoilt}
        unreplaced = failed | spoilt
        kept = []
        dropped = set()
        for run in old.runs:
            if run.name in fresh:
                continue
            case = owner.get(run.name, run.name)
            if self._is_dropped(run, case):
                dropped.add(case)
            elif case not in measured or run.name in unreplaced or self._drops == "nothing":
                kept.append(run)
            else:
                dropped.add(run.name)
        lacked = {owner.get(run.name, run.name) for run in kept} - self._entries.keys()
        merged = _with_runs([*kept, *fresh.values()], old, result)
        return merged, list(self._notices(dropped, lacked, spoilt))

    def _spoilt(self, old: Result, result: Result, owner: Mapping[str, str]) -> set[str]:
        """The names of the new runs that were measured less well than the old, without --force."""
        old_runs = {run.name: run for run in old.runs}
        spoilt = set()
        for run in result.runs:
            if run.name in old_runs and _is_spoilt(run, old_runs[run.name]):
                entry = self._entries[owner.get(run.name, run.name)]
                if not entry.verdict.force:
                    spoilt.add(run.name)
        return spoilt

    def _is_dropped(self, run: Run, case: str) -> bool:
        """Whether an old run goes because the suite lacks its case.

        A pattern's file may only be missing for now, and another suite's case is not ours.
        """
        if case in self._entries and self._entries[case].models:
            return False
        if self._drops == "removed" and run.saved:
            return run.saved.suite == self._suite and not run.saved.by_pattern
        return self._drops == "all"

    def _stamped(self, result: Result) -> Iterator[Run]:
        owner = owners(result)
        rows = by_case(result.comparisons)
        base_runs = by_case(result.base_runs)
        for run in result.runs:
            entry = self._entries[owner.get(run.name, run.name)]
            accepted = {}
            if run.name in rows and not entry.base:
                accepted = _accepted(rows[run.name], base_runs[run.name][-1])
            saved = Saved(suite=self._suite, by_pattern=entry.by_pattern, accepted=accepted)
            yield replace(run, saved=saved, rejected=None)

    def _notices(self, dropped: set[str], lacked: set[str], spoilt: set[str]) -> Iterator[Notice]:
        if dropped:
            gone = ", ".join(sorted(dropped))
            message = f"Dropped from {self.path}, since the suite lacks them: {gone}."
            yield notice("baseline-shrunk", message)
        if lacked and self._drops == "removed":
            yield notice(
                "baseline-kept",
                f"{self.path} keeps {listed(sorted(lacked))}, which this suite lacks. To drop that, add --prune.",
            )
        if spoilt:
            yield notice(
                "baseline-kept",
                f"{self.path} keeps its old runs of {listed(sorted(spoilt))}, since the new ones "
                "were overloaded, throttled or on a shared GPU. --force saves them all the same.",
            )


def cases_by_suite(baseline: Result) -> dict[str, set[str]]:
    """The names of its cases, by the path of the suite that saved them."""
    owner = owners(baseline)
    cases: dict[str, set[str]] = {}
    for run in baseline.runs:
        if run.saved:
            cases.setdefault(run.saved.suite, set()).add(owner.get(run.name, run.name))
    return cases


def _accepted(rows: Sequence[Comparison], base: Run) -> dict[str, float]:
    """For each judged figure that did not move, its value from before all such small steps."""
    if any(row.gated and row.verdict == "regressed" for row in rows):
        return {}  # the slowdown is accepted whole
    earlier = base.saved.accepted if base.saved else {}
    accepted = {}
    for row in rows:
        if (row.gated or row.fails_past) and row.verdict != "improved":
            name = Figure(row.metric, row.statistic).name
            accepted[name] = earlier.get(name) or row.base
    return accepted


def _is_spoilt(new: Run, old: Run) -> bool:
    overloads = new.overloaded and not old.overloaded
    return overloads or bool(history.disturbances(new) - history.disturbances(old))


def _with_runs(runs: list[Run], old: Result, new: Result) -> Result:
    owner = owners(old, new)
    members: dict[str | None, list[str]] = {}
    for run in runs:
        members.setdefault(owner.get(run.name), []).append(run.name)
    latest = {sweep.name: sweep for sweep in (*old.sweeps, *new.sweeps)}
    sweeps = []
    for name, sweep in latest.items():
        if name in members:
            sweeps.append(replace(sweep, runs=members[name]))
    placed = {placement.name: placement for placement in (*old.placements, *new.placements)}
    placements = [placed.pop(run.name) for run in runs if run.name in placed]
    version = new.trtbench_version
    return Result(trtbench_version=version, runs=runs, sweeps=sweeps, placements=placements)
