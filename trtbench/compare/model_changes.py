"""What two runs tell of their models: the same file, other names, or other outputs."""

import math
from collections.abc import Collection, Iterator, Sequence

from trtbench.spec.flags import DECLARED
from trtbench.spec.result import Fingerprint, ModelChange, OutputCheck, Run
from trtbench.units import listed

from .comparability import stored_setting
from .pairing import Pair

_CHANGED = 0.05  # of an output's size. Another precision or kernel moves it by less.
_LEAST_SPREAD = 0.2  # of its length, since rounding goes by that
_SETTINGS = [path for path, declared in DECLARED.items() if declared.comparability != "ignored"]


def is_same_file(base: Run, new: Run) -> bool:
    """Whether one file was run in one way, so that only the machine can have made a difference."""
    return (
        bool(base.engine.sha256)
        and base.engine.sha256 == new.engine.sha256
        and base.environment.runtime_version == new.environment.runtime_version
        and all(stored_setting(base, path) == stored_setting(new, path) for path in _SETTINGS)
        and not _changed_outputs(base, new)  # an ONNX model's weights may lie in other files
    )


def _only_in(names: Collection[str], others: Collection[str]) -> list[str]:
    return [name for name in names if name not in others]


def renamed(base: Collection[str], new: Collection[str]) -> dict[str, str]:
    """The new name of each that was lost, if as many were gained."""
    lost, gained = _only_in(base, new), _only_in(new, base)
    return dict(zip(lost, gained, strict=True)) if len(lost) == len(gained) else {}


def changes_of(pair: Pair) -> Iterator[ModelChange]:
    base, new = pair.base[-1], pair.new[-1]
    if all(is_same_file(base, run) for run in pair.new):
        yield ModelChange(name=pair.name, kind="same-file", message="both sides are the same file")
    for noun, before, after in (("input", base.shapes, new.shapes), ("output", base.output_shapes, new.output_shapes)):
        is_known = before and after and base.method.tool == new.method.tool
        if is_known and before.keys() != after.keys():
            yield ModelChange(name=pair.name, kind="names", message=_renaming(noun, before, after))
    if not new.has_output_verdict and (names := _changed_outputs(base, new)):
        message = f"the outputs changed ({listed(names)})"
        yield ModelChange(name=pair.name, kind="outputs", message=message)


def _renaming(noun: str, base: Collection[str], new: Collection[str]) -> str:
    if names := renamed(base, new):
        return f"the {noun} {listed(list(names))} was renamed {listed(list(names.values()))}"
    parts = []
    if lost := _only_in(base, new):
        parts.append(f"{listed(lost)} went")
    if gained := _only_in(new, base):
        parts.append(f"{listed(gained)} came")
    return f"of the {noun}s, {' and '.join(parts)}"


def _inputs_of(run: Run) -> object:
    """What decides the values of its inputs. Generated ones go by their names."""
    return run.shapes, stored_setting(run, "seed"), stored_setting(run, "inputs")


def _changed_outputs(base: Run, new: Run) -> list[str]:
    """The outputs whose shapes or values changed, which can be told only for the same inputs."""
    if _inputs_of(base) != _inputs_of(new):
        return []
    paddings = {run.dataset and run.dataset.padding_share for run in (base, new)}
    shapes = new.output_shapes.items() if len(paddings) == 1 else ()  # which are padded
    reshaped = [name for name, shape in shapes if base.output_shapes.get(name, shape) != shape]
    pairs = _fingerprints(base, new)
    return reshaped or [name for name, before, after in pairs if before and _differ(before, after)]


def _fingerprints(base: Run, new: Run) -> Iterator[tuple[str, Fingerprint | None, Fingerprint]]:
    old_names = {now: old for old, now in renamed(base.fingerprints, new.fingerprints).items()}
    for name, fingerprint in new.fingerprints.items():
        yield name, base.fingerprints.get(old_names.get(name, name)), fingerprint


def _differ(base: Fingerprint, new: Fingerprint) -> bool:
    if base.values != new.values or len(base.sums) != len(new.sums):
        return False  # they were taken over different samples
    length = max(math.hypot(*base.sums), math.hypot(*new.sums))
    # What all values share, as logits often do, would hide a change in their order.
    size = min(length, max(base.spread, new.spread, _LEAST_SPREAD * length))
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
