"""Knowing a case by what it ran, since a sweep's cases are named by what sets them apart.

Adding a batch size to a case, or another list to its sweep, renames its runs.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from trtbench.compare.comparability import stored_setting
from trtbench.spec.flags import DECLARED
from trtbench.spec.result import Result, Run

_CONTENT = [path for path, declared in DECLARED.items() if declared.comparability != "ignored"]
_CONTENT.remove("layer_method")  # it is the same case with and without its layers


def owners(*results: Result) -> dict[str, str]:
    """For each run of a sweep, the name that the user gave to the whole."""
    return {name: sweep.name for each in results for sweep in each.sweeps for name in sweep.runs}


def _identities(*results: Result) -> Iterator[tuple[Run, object]]:
    owner = owners(*results)
    kinds = {each.name: each.gpu_kind for result in results for each in result.placements}
    for run in (run for result in results for run in result.runs):
        content = (stored_setting(run, path) for path in _CONTENT)
        yield run, (owner.get(run.name, run.name), kinds.get(run.name), *content)


def renamed_like(base: Result, *new: Result) -> Result:
    """`base`, with each case under the name that it has on the new side."""
    return next(each_renamed_like([base], *new))


def each_renamed_like(bases: Sequence[Result], *new: Result) -> Iterator[Result]:
    swept = any(each.sweeps for each in new)
    names: defaultdict[object, set[str]] = defaultdict(set)
    if swept or any(each.sweeps for each in bases):
        for run, identity in _identities(*new):
            if run.settings:
                names[identity].add(run.name)
    only = {identity: own.pop() for identity, own in names.items() if len(own) == 1}
    return (_renamed(base, only) if swept or base.sweeps else base for base in bases)


def _renamed(base: Result, names: dict[object, str]) -> Result:
    runs, members, owner, called = [], defaultdict(list), owners(base), {}
    for run, identity in _identities(base):
        called[run.name] = name = names.get(identity, run.name)
        runs.append(dataclasses.replace(run, name=name))
        members[owner.get(run.name)].append(name)
    sweeps = [dataclasses.replace(each, runs=members[each.name]) for each in base.sweeps]
    placed = [dataclasses.replace(x, name=called.get(x.name, x.name)) for x in base.placements]
    return dataclasses.replace(base, runs=runs, sweeps=sweeps, placements=placed)
