"""Knowing a case by what it ran, since a sweep's cases are named by what sets them apart.

Adding a batch size to a case, or another list to its sweep, renames its runs.
"""

import dataclasses
from collections import defaultdict

from trtbench.analysis.likeness import stored_setting
from trtbench.spec.flags import DECLARED
from trtbench.spec.result import Result, Run

_CONTENT = [path for path, declared in DECLARED.items() if declared.likeness != "ignored"]
_CONTENT.remove("layer_method")  # it is the same case with and without its layers


def owners(*results: Result) -> dict[str, str]:
    """For each run of a sweep, the name that the user gave to the whole."""
    return {name: sweep.name for each in results for sweep in each.sweeps for name in sweep.runs}


def _identity(run: Run, owner: dict[str, str]) -> tuple[object, ...]:
    return owner.get(run.name, run.name), *(stored_setting(run, path) for path in _CONTENT)


def renamed_like(base: Result, *new: Result) -> Result:
    """`base`, with each case under the name that it has on the new side."""
    if not any(each.sweeps for each in (base, *new)):
        return base
    names: defaultdict[object, set[str]] = defaultdict(set)
    ours, theirs = owners(*new), owners(base)
    for run in (run for each in new for run in each.runs if run.settings):
        names[_identity(run, ours)].add(run.name)
    runs, members = [], defaultdict(list)
    for run in base.runs:
        name, *others = names.get(_identity(run, theirs)) or [run.name]
        runs.append(run if others else dataclasses.replace(run, name=name))
        members[theirs.get(run.name)].append(runs[-1].name)
    sweeps = [dataclasses.replace(each, runs=members[each.name]) for each in base.sweeps]
    return dataclasses.replace(base, runs=runs, sweeps=sweeps)
