"""Deciding which of trtexec's files belong to one run.

Content that disagrees keeps two files apart, whatever their names. Otherwise they join on the best
evidence there is, and where two claims are equally good, on neither.
"""

import enum
import itertools
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trtbench.models.engine.layer_info import describe
from trtbench.spec.result import Run

from .figures import COMPUTE
from .kinds import Kind
from .parts import RunPart

RunFiles = dict[Kind, RunPart]

_SAME_MEDIAN = 2e-5  # both a log and its export give six digits
_OTHER_MEDIAN = 0.01  # a median that is further off than this is another run's
# The layers' total over the compute time. Profiling inflates it, and launch gaps shrink it.
_LEAST_LAYER_SHARE = 0.05
_MOST_LAYER_SHARE = 20.0


class Content(enum.IntEnum):
    """The evidence, in their figures and layers, that two files are of one run."""

    DISAGREES = 0
    SILENT = 1
    AGREES = 2


class Naming(enum.IntEnum):
    """The evidence, in their names, that two files are of one run."""

    UNRELATED = 0
    SAME_STEM = 1
    EXPORTED = 2  # the log's command line names the file


class _Claim(NamedTuple):
    strength: tuple[int, ...]  # the greater wins
    part: RunPart  # the export that is claimed
    group_index: int  # of the group that claims it


def group_parts(parts: list[RunPart]) -> list[RunFiles]:
    """The parts by run. A group's first part is its log, or else its times, or else its profile."""
    groups: list[RunFiles] = [{"log": part} for part in parts if part.kind == "log"]
    kinds: tuple[Kind, ...] = ("times", "profile", "layers")
    for kind in kinds:
        # Each folder of a history repeats the same file names, so its groups have first claim.
        left = _assign_within_folders([part for part in parts if part.kind == kind], groups)
        left = _assign(left, groups, alone=False)
        groups += [{kind: part} for part in left]
    return groups


def leader(group: RunFiles) -> RunPart:
    """The group's first part, which the others joined."""
    return next(iter(group.values()))


def described_run(group: RunFiles) -> Run:
    """The run that a group's log, profile and layer information tell of, without its samples."""
    run = leader(group).run
    if profile := group.get("profile"):
        layers = describe(profile.run.layers, run.layers)
        run = replace(run, layers=layers, layer_profile=profile.run.layer_profile)
    if info := group.get("layers"):
        layers = describe(run.layers, info.run.layers) or info.run.layers
        run = replace(run, layers=layers)
    return run


def _assign_within_folders(parts: list[RunPart], groups: list[RunFiles]) -> list[RunPart]:
    """Assign each part among the groups of its own folder, and return those that are left."""
    groups_in: defaultdict[Path, list[RunFiles]] = defaultdict(list)
    for group in groups:
        groups_in[leader(group).path.absolute().parent].append(group)
    parts_in: dict[Path, list[RunPart]] = {folder: [] for folder in groups_in}
    for part in parts:
        parts_in.setdefault(part.path.absolute().parent, []).append(part)
    left = []
    for folder, folder_parts in parts_in.items():
        alone = len(folder_parts) == len(groups_in[folder]) == 1
        left += _assign(folder_parts, groups_in[folder], alone=alone)
    return left


def _assign(parts: list[RunPart], groups: list[RunFiles], *, alone: bool) -> list[RunPart]:
    """Put each part in the group with the best claim to it, and return those that are left."""
    claims = []
    for part in parts:
        for index, group in enumerate(groups):
            if part.kind not in group and (strength := _strength(group, part, alone)):
                claims.append(_Claim(strength, part, index))
    claims.sort(key=lambda claim: claim.strength, reverse=True)
    assigned: set[RunPart] = set()
    settled: set[RunPart | int] = set()  # the parts and groups of the stronger claims
    for _, equals in itertools.groupby(claims, key=lambda claim: claim.strength):
        pairs = [(part, index) for _, part, index in equals if settled.isdisjoint((part, index))]
        claim_counts: Counter[RunPart | int] = Counter(itertools.chain.from_iterable(pairs))
        for part, index in pairs:
            if claim_counts[part] == claim_counts[index] == 1:
                groups[index][part.kind] = part
                assigned.add(part)
        settled.update(claim_counts)
    return [part for part in parts if part not in assigned]


def _strength(group: RunFiles, part: RunPart, alone: bool) -> tuple[int, ...] | None:
    """How good a claim `group` has to `part`. `alone` means that neither has a rival nearby."""
    naming = _naming(group, part)
    content = _content(group, part)
    if content is Content.DISAGREES:
        return None
    unopposed = alone and not _named_apart(group, part)
    if naming is Naming.UNRELATED and content is Content.SILENT and not unopposed:
        return None
    # When runs in one log export to the same file, the last one overwrites the others.
    position = leader(group).position if naming is Naming.EXPORTED else 0
    return naming, content, _shares_stem(group, part), position


def _shares_stem(group: RunFiles, part: RunPart) -> bool:
    return any(part.stem == member.stem for member in group.values())


def _naming(group: RunFiles, part: RunPart) -> Naming:
    if leader(group).exports.get(part.kind) == part.path.name:
        return Naming.EXPORTED
    if part.stem and _shares_stem(group, part):
        return Naming.SAME_STEM
    return Naming.UNRELATED


def _named_apart(group: RunFiles, part: RunPart) -> bool:
    """Whether the log exported no such file, or else both files are named for their runs."""
    if log := group.get("log"):
        return part.kind not in log.exports
    return part.is_labelled and any(member.is_labelled for member in group.values())


def _content(group: RunFiles, part: RunPart) -> Content:
    if part.times is not None:
        logged = leader(group).run.median(COMPUTE)
        if not logged:
            return Content.SILENT
        gap = abs(part.times.median_ms(leader(group).warm_up_in(part.times)) / logged - 1)
        if gap > _OTHER_MEDIAN:
            return Content.DISAGREES
        return Content.AGREES if gap <= _SAME_MEDIAN else Content.SILENT
    timed = group.get("profile") or leader(group)
    if not timed.layer_names:
        return _total_fits(group, part)
    # The console leaves out layers that took no time, and layer information covers every profile.
    shared_names = timed.layer_names & part.layer_names
    if part.kind == "profile" and not timed.run.layer_profile:  # the log only lists its layers
        is_listed = len(shared_names) >= 0.9 * len(part.layer_names)
        return _total_fits(group, part) if is_listed else Content.DISAGREES
    if len(shared_names) < 0.9 * len(timed.layer_names):
        return Content.DISAGREES
    if part.kind == "profile" and part.run.layer_profile != timed.run.layer_profile:
        return Content.DISAGREES
    return Content.AGREES


def _total_fits(group: RunFiles, part: RunPart) -> Content:
    """It disagrees if the part's layers add up to nothing like the group's compute time."""
    first = leader(group)
    compute_ms = first.times.median_ms(None) if first.times else first.run.median(COMPUTE)
    layers_ms = sum(layer.ms or 0 for layer in part.run.layers)
    if not compute_ms or not layers_ms:
        return Content.SILENT
    fits = _LEAST_LAYER_SHARE <= layers_ms / compute_ms <= _MOST_LAYER_SHARE
    return Content.SILENT if fits else Content.DISAGREES
