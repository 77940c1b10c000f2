"""What two runs tell of their models: the same file, other names, or other outputs."""

import math
from collections.abc import Collection, Iterator, Sequence

from trtbench.compare.comparability import stored_setting
from trtbench.compare.pairing import Pair
from trtbench.spec.flags import DECLARED
from trtbench.spec.result import Fingerprint, ModelChange, OutputCheck, Run
from trtbench.units import listed

_CHANGED = 0.05  # of an output's size. Another precision or kernel moves it by less.
_SETTINGS = [path for path, declared in DECLARED.items() if declared.comparability != "ignored"]


def is_same_file(base: Run, new: Run) -> bool:
    """And run in the same way, so that only the machine can have made a difference."""
    return (
        bool(base.engine.sha256)
        and base.engine.sha256 == new.engine.sha256
        and base.environment.runtime_version == new.environment.runtime_version
        and all(stored_setting(base, path) == stored_setting(new, path) for path in _SETTINGS)
        and not _changed_outputs(base, new)  # an ONNX model's weights may lie in other files
    )


def renamed(base: Collection[str], new: Collection[str]) -> dict[str, str]:
    """The new name of each that was lost, if as many were gained."""
    lost, gained = [x for x in base if x not in new], [x for x in new if x not in base]
    return dict(zip(lost, gained, strict=True)) if len(lost) == len(gained) else {}


def changes_of(pair: Pair) -> Iterator[ModelChange]:
    base, new = pair.base[-1], pair.new[-1]
    if all(is_same_file(base, run) for run in pair.new):
        yield ModelChange(name=pair.name, kind="same-file", message="both sides are the same file")
    for noun, before, after in (
        ("input", base.shapes, new.shapes),
        ("output", base.output_shapes, new.output_shapes),
    ):
        is_known = before and after and base.method.tool == new.method.tool
        if is_known and before.keys() != after.keys():
            yield ModelChange(name=pair.name, kind="names", message=_renaming(noun, before, after))
    if not new.output_checks and (names := _changed_outputs(base, new)):
        message = f"the outputs changed ({listed(names)})"
        yield ModelChange(name=pair.name, kind="outputs", message=message)


def _renaming(noun: str, base: Collection[str], new: Collection[str]) -> str:
    if names := renamed(base, new):
        return f"the {noun} {listed(list(names))} was renamed {listed(list(names.values()))}"
    lost, gained = [x for x in base if x not in new], [x for x in new if x not in base]
    parts = [f"{listed(names)} {how}" for names, how in ((lost, "went"), (gained, "came")) if names]
    return f"of the {noun}s, {' and '.join(parts)}"


def _changed_outputs(base: Run, new: Run) -> list[str]:
    """None can be told unless both got the same inputs. Generated ones go by their names."""
    feeds = [
        (x.shapes, stored_setting(x, "seed"), stored_setting(x, "inputs")) for x in (base, new)
    ]
    if feeds[0] != feeds[1]:
        return []
    reshaped = [
        x for x, shape in new.output_shapes.items() if base.output_shapes.get(x, shape) != shape
    ]
    pairs = _fingerprints(base, new)
    return reshaped or [name for name, before, after in pairs if before and _differ(before, after)]


def _fingerprints(base: Run, new: Run) -> Iterator[tuple[str, Fingerprint | None, Fingerprint]]:
    old_names = {now: old for old, now in renamed(base.fingerprints, new.fingerprints).items()}
    for name, fingerprint in new.fingerprints.items():
        yield name, base.fingerprints.get(old_names.get(name, name)), fingerprint


def _differ(base: Fingerprint, new: Fingerprint) -> bool:
    if base.values != new.values or len(base.sums) != len(new.sums):
        return False  # they were taken over different samples
    size = max(math.hypot(*base.sums), math.hypot(*new.sums))
    return math.dist(base.sums, new.sums) > _CHANGED * size


def newly_not_finite(bases: Sequence[Run], new: Run) -> list[OutputCheck]:
    """A failed check for each output that has become NaN or infinite since any of the `bases`."""
    if not new.warns_of("non-finite-outputs"):
        return []
    known = [run for run in bases if run.method.tool == "trtbench"]
    finite = [run for run in known if not run.warns_of("non-finite-outputs")]
    if finite and not new.fingerprints:  # release 0.2.0 stored only the warning
        problem = "some values are NaN or infinite, and none of the base's were"
        return [OutputCheck(name=", ".join(new.output_shapes), passed=False, problem=problem)]
    problems = {}
    for base in finite[-1:] or [run for run in known if run.fingerprints]:
        for name, before, after in _fingerprints(base, new):
            nan, infinite = (before.nan, before.infinite) if before else (0, 0)
            # A mask's infinities, say, vary in number from build to build.
            if after.nan > 2 * nan or after.nan + after.infinite > 2 * (nan + infinite):
                problems[name] = (
                    f"{after.nan + after.infinite:,} of {after.values:,} values are NaN or "
                    f"infinite, where the base had {nan + infinite:,}"
                )
    return [OutputCheck(name=name, passed=False, problem=text) for name, text in problems.items()]
