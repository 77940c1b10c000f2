"""Knowing a case by what it ran, since a sweep's cases are named by what sets them apart.

Adding a batch size to a case, or another list to its sweep, renames its runs.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtbench.spec.flags import DECLARED
from trtbench.spec.result import Result, Run

from .comparability import stored_setting

_CONTENT = [path for path, declared in DECLARED.items() if declared.comparability != "ignored"]
_CONTENT.remove("layer_method")  # it is the same case with and without its layers


def owners(*results: Result) -> dict[str, str]:
    """For each run of a sweep, the name that the user gave to the whole."""
    owner = {}
    for result in results:
        for sweep in result.sweeps:
            owner.update(dict.fromkeys(sweep.runs, sweep.name))
    return owner


def _identities(*results: Result) -> Iterator[tuple[Run, object]]:
    """Each run, with what it is known by: its sweep, its kind of GPU and its settings."""
    owner = owners(*results)
    kinds = {}
    for result in results:
        kinds.update({placement.name: placement.gpu_kind for placement in result.placements})
    for result in results:
        for run in result.runs:
            content = (stored_setting(run, path) for path in _CONTENT)
            yield run, (owner.get(run.name, run.name), kinds.get(run.name), *content)


def renamed_like(base: Result, *new: Result) -> Result:
    """`base`, with each case under the name that it has on the new side."""
    return next(each_renamed_like([base], *new))


def each_renamed_like(bases: Sequence[Result], *new: Result) -> Iterator[Result]:
    """As `renamed_like`, for several bases."""
    new_has_sweeps = any(result.sweeps for result in new)
    names: defaultdict[object, list[str]] = defaultdict(list)
    if new_has_sweeps or any(base.sweeps for base in bases):
        for run, identity in _identities(*new):
            if run.settings:
                names[identity].append(run.name)
    unique = {identity: called[0] for identity, called in names.items() if len(set(called)) == 1}
    for base in bases:
        yield _renamed(base, unique) if new_has_sweeps or base.sweeps else base


def _renamed(base: Result, names: dict[object, str]) -> Result:
    owner = owners(base)
    runs = []
    members = defaultdict(list)
    new_names = {}
    for run, identity in _identities(base):
        name = names.get(identity, run.name)
        new_names[run.name] = name
        runs.append(replace(run, name=name))
        members[owner.get(run.name)].append(name)
    sweeps = [replace(sweep, runs=members[sweep.name]) for sweep in base.sweeps]
    placements = [
        replace(placement, name=new_names.get(placement.name, placement.name)) for placement in base.placements
    ]
    return replace(base, runs=runs, sweeps=sweeps, placements=placements)
