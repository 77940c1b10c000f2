"""Deciding which of trtexec's files belong to one run.

Content that disagrees keeps two files apart, whatever their names. Otherwise they join on the best
evidence there is, and where two claims are equally good, on neither.
"""

import dataclasses
import enum
import itertools
from collections import Counter, defaultdict
from pathlib import Path

from trtbench.models.engine.layer_info import describe
from trtbench.spec.result import Run
from trtbench.trtexec_logs.figures import COMPUTE
from trtbench.trtexec_logs.kinds import Kind
from trtbench.trtexec_logs.parts import RunPart

RunFiles = dict[Kind, RunPart]

# Both a log and its export give six digits. A median further off than this is another run's.
_SAME_MEDIAN, _OTHER_MEDIAN = 2e-5, 0.01
# The layers' total over the compute time. Profiling inflates it, and launch gaps shrink it.
_LEAST_LAYER_SHARE, _MOST_LAYER_SHARE = 0.05, 20.0


class Content(enum.IntEnum):
    DISAGREES = 0
    SILENT = 1
    AGREES = 2


class Naming(enum.IntEnum):
    UNRELATED = 0
    SAME_STEM = 1
    EXPORTED = 2


def group_parts(parts: list[RunPart]) -> list[RunFiles]:
    """The parts by run. A group's first part is its log, or else its times, or else its profile."""
    groups: list[RunFiles] = [{"log": part} for part in parts if part.kind == "log"]
    kinds: tuple[Kind, ...] = ("times", "profile", "layers")
    for kind in kinds:
        by_folder: defaultdict[Path, tuple[list[RunFiles], list[RunPart]]] = defaultdict(
            lambda: ([], [])
        )
        for group in groups:
            by_folder[leader(group).path.absolute().parent][0].append(group)
        for part in parts:
            if part.kind == kind:
                by_folder[part.path.absolute().parent][1].append(part)
        # Each folder of a history repeats the same file names, so neighbours have first claim.
        left = [
            part
            for near, own in by_folder.values()
            for part in _place(own, near, alone=len(own) == len(near) == 1)
        ]
        groups += [{kind: part} for part in _place(left, groups, alone=False)]
    return groups


def leader(group: RunFiles) -> RunPart:
    return next(iter(group.values()))


def described_run(group: RunFiles) -> Run:
    """The run that a group's log, profile and layer information tell of, without its samples."""
    run = leader(group).run
    if profile := group.get("profile"):
        layers = describe(profile.run.layers, run.layers)
        run = dataclasses.replace(run, layers=layers, layer_profile=profile.run.layer_profile)
    if info := group.get("layers"):
        layers = describe(run.layers, info.run.layers) or info.run.layers
        run = dataclasses.replace(run, layers=layers)
    return run


def _place(parts: list[RunPart], groups: list[RunFiles], *, alone: bool) -> list[RunPart]:
    """Put each part in the group with the best claim to it, and return those that are left."""
    claims = [
        (strength, part, index)
        for part in parts
        for index, group in enumerate(groups)
        if part.kind not in group and (strength := _strength(group, part, alone))
    ]
    claims.sort(key=lambda claim: claim[0], reverse=True)
    placed: set[RunPart] = set()
    settled: set[RunPart | int] = set()
    for _, equals in itertools.groupby(claims, key=lambda claim: claim[0]):
        pairs = [(part, index) for _, part, index in equals if settled.isdisjoint((part, index))]
        rivals: Counter[RunPart | int] = Counter(itertools.chain.from_iterable(pairs))
        for part, index in pairs:
            if rivals[part] == rivals[index] == 1:
                groups[index][part.kind] = part
                placed.add(part)
        settled.update(rivals)
    return [part for part in parts if part not in placed]


def _strength(group: RunFiles, part: RunPart, alone: bool) -> tuple[int, ...] | None:
    """How good a claim `group` has to `part`. `alone` means that neither has a rival nearby."""
    naming, content = _naming(group, part), _content(group, part)
    if content is Content.DISAGREES:
        return None
    unopposed = alone and not _named_apart(group, part)
    if naming is Naming.UNRELATED and content is Content.SILENT and not unopposed:
        return None
    # When runs in one log export to the same file, the last one overwrites the others.
    position = leader(group).position if naming is Naming.EXPORTED else 0
    return naming, content, any(part.stem == each.stem for each in group.values()), position


def _naming(group: RunFiles, part: RunPart) -> Naming:
    if leader(group).exports.get(part.kind) == part.path.name:
        return Naming.EXPORTED
    if part.stem and any(part.stem == each.stem for each in group.values()):
        return Naming.SAME_STEM
    return Naming.UNRELATED


def _named_apart(group: RunFiles, part: RunPart) -> bool:
    if log := group.get("log"):
        return part.kind not in log.exports
    return part.is_labelled and any(each.is_labelled for each in group.values())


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
    if part.kind == "profile" and not timed.run.layer_profile:  # the log only lists its layers
        is_listed = len(timed.layer_names & part.layer_names) >= 0.9 * len(part.layer_names)
        return _total_fits(group, part) if is_listed else Content.DISAGREES
    if len(timed.layer_names & part.layer_names) < 0.9 * len(timed.layer_names):
        return Content.DISAGREES
    if part.kind == "profile" and part.run.layer_profile != timed.run.layer_profile:
        return Content.DISAGREES
    return Content.AGREES


def _total_fits(group: RunFiles, part: RunPart) -> Content:
    first = leader(group)
    whole = first.times.median_ms(None) if first.times else first.run.median(COMPUTE)
    total = sum(layer.ms or 0 for layer in part.run.layers)
    if whole and total and not _LEAST_LAYER_SHARE <= total / whole <= _MOST_LAYER_SHARE:
        return Content.DISAGREES
    return Content.SILENT
