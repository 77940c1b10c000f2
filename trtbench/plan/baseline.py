"""Saving a suite's runs as its baseline, without losing the cases that were not run this time."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import filelock

from trtbench.analysis.case_identity import owners, renamed_like
from trtbench.errors import InputError, MachineError
from trtbench.files import disk
from trtbench.plan.load import load
from trtbench.spec.result import Result
from trtbench.spec.warnings import Notice, notice

_LOCK_WAIT_S = 60


def check_baseline(path: Path) -> Result:
    """What the file holds now. Anything but a result is not ours to replace."""
    if not os.path.isfile(path) or not path.stat().st_size:
        return Result(runs=[])
    try:
        return load(path)
    except InputError as error:
        raise InputError(
            f"--save-baseline would replace a file that is no baseline. {error.message}",
            "Remove it, or choose another path.",
        ) from None


def save(
    path: Path, result: Result, cases: Sequence[str], render: Callable[[Result], str]
) -> list[Notice]:
    """`cases` are all the suite's. Shards may save to one file, so it is locked meanwhile.

    The lock lies beside the file, since jobs may each have a temporary folder of their own. It is
    the system's, so it ends with the job that holds it, however that job ends.
    """
    real = path.resolve()
    lock = filelock.FileLock(real.with_name(f".{real.name}.lock"))
    try:
        lock.acquire(timeout=_LOCK_WAIT_S)
    except (OSError, NotImplementedError) as error:
        aside = path.with_name(f"{path.stem}.unsaved-{os.urandom(3).hex()}{path.suffix}")
        disk.write_text(aside, render(_merged(Result(runs=[]), result, cases)))
        raise MachineError(
            f"Cannot lock {path}, so it is unchanged: {error}",
            f"This job's runs are in {aside}. Run it again, or merge them with `trtbench show`.",
        ) from None
    try:
        old = check_baseline(path)
        disk.write_text(path, render(_merged(old, result, cases)))
    finally:
        lock.release()
    owner = owners(old)
    gone = ", ".join(sorted({owner.get(run.name, run.name) for run in old.runs} - set(cases)))
    message = f"Dropped from {path}, since the suite lacks them: {gone}."
    return [notice("baseline-shrunk", message)] if gone else []


def _merged(old: Result, result: Result, cases: Sequence[str]) -> Result:
    """An old run stays if its case was not run this time, or could not be finished."""
    old = renamed_like(old, result)
    owner = owners(old, result)
    failed = {failure.name for failure in result.failures if not failure.has_vanished}
    fresh = {run.name for run in result.runs}
    waiting = set(cases) - {owner.get(name, name) for name in fresh}
    # A run that did not finish has no content to be known by, so its whole sweep's old runs stay.
    starts = {name[:i] for name in failed for i, letter in enumerate(name) if letter == " "}
    waiting |= starts.intersection(cases)
    kept = [r for r in old.runs if r.name in failed or owner.get(r.name, r.name) in waiting]
    runs = [*(run for run in kept if run.name not in fresh), *result.runs]
    members: dict[str | None, list[str]] = {}
    for run in runs:
        members.setdefault(owner.get(run.name), []).append(run.name)
    sweeps = [
        dataclasses.replace(sweep, runs=own)
        for sweep in {sweep.name: sweep for sweep in (*old.sweeps, *result.sweeps)}.values()
        if (own := members.get(sweep.name))
    ]
    placed = {each.name: each for each in (*old.placements, *result.placements)}
    placements = [placed.pop(run.name) for run in runs if run.name in placed]
    version = result.trtbench_version
    return Result(trtbench_version=version, runs=runs, sweeps=sweeps, placements=placements)
