"""`compare`: work out what each side is, get its runs, and have them judged."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from trtbench.analysis import comparison, pairing
from trtbench.errors import INTERRUPTED, InputError
from trtbench.execute.progress import Progress
from trtbench.files.options import flags_for
from trtbench.plan import load as stored
from trtbench.spec.result import Failure, Result, Sweep, Unjudged
from trtbench.spec.settings import (
    CompareSettings,
    PathLike,
    RunSettings,
    Tolerance,
    as_paths,
    changed,
    expected,
)


def compare(
    base: PathLike,
    new: PathLike | Sequence[PathLike],
    settings: RunSettings | None = None,
    compare_settings: CompareSettings | None = None,
) -> Result:
    """Whether each of `new` is slower than `base`. The result's `exit_code` is the command's.

    A side is an engine, an ONNX model, a folder of builds, a stored result or a folder of those.
    """
    return compare_paths(
        Path(expected(base, (str, os.PathLike), "path")),
        as_paths(new),
        expected(settings or RunSettings(), RunSettings, "RunSettings"),
        expected(compare_settings or CompareSettings(), CompareSettings, "CompareSettings"),
        Progress(),
    )


def compare_paths(
    base: Path,
    new: Sequence[Path],
    settings: RunSettings,
    verdict: CompareSettings,
    progress: Progress,
    typed: Collection[str] = (),
) -> Result:
    """`typed` names the fields that the user set, even if to their default values."""
    if settings.tolerance != Tolerance() and not verdict.check_outputs:
        raise InputError("--atol, --rtol and --min-cosine need --check-outputs.")
    is_stored = {path: stored.is_stored(path) for path in (base, *new)}
    if not any(is_stored.values()):
        from trtbench.plan.live_comparison import duel  # late: stored results do without NumPy

        if verdict.noise is not None:
            raise InputError("--noise is for stored results: a live comparison measures its own.")
        pairs = duel(base, new, settings, verdict, progress)
        cases = [comparison.Case(pair, verdict, settings.wants_layers) for pair in pairs]
        return comparison.compare_cases(cases, Result(runs=[]))
    if verdict.check_outputs:
        raise InputError("--check-outputs needs a model on each side: results hold no outputs.")
    results = {path: stored.load(path) for path, yes in is_stored.items() if yes}
    if all(is_stored.values()):
        unused = [path for path in changed(settings) if path != "layers"]
        if unused:
            raise InputError(
                f"{flags_for(unused)} cannot apply to results that are already stored."
            )
    else:
        from trtbench.plan.rerun import rerun

        template = results[base] if base in results else next(iter(results.values()))
        for path in (path for path, yes in is_stored.items() if not yes):
            results[path] = rerun(template, path, settings, typed, verdict, progress)
    sides = {str(path): results[path] for path in new}
    only_models = not any(is_stored[path] for path in new)
    result = _compare_results(results[base], sides, settings, verdict, only_models)
    _check_judged(result, verdict, {*typed, *changed(verdict)})
    return result


def _check_judged(result: Result, verdict: CompareSettings, asked: set[str]) -> None:
    """A comparison that judged nothing must not end as if it had passed."""
    if result.comparisons or any(failure.exit_code for failure in result.failures):
        return
    gates = asked & {"gate", "threshold", "noise"} or (
        "fail_on" in asked and verdict.fail_on != "never"
    )
    if result.layer_changes and not gates:
        return
    remedy = "Give each side a measurement of its own."
    if result.layer_changes:
        remedy = (
            "Give each side its trtexec log or --exportTimes file too. For the layers' changes "
            "alone, leave out --gate, --threshold, --noise and --fail-on."
        )
    cases: list[Failure | Unjudged] = [*result.unjudged, *result.failures]
    reasons = "".join(f"\n  {case.name}: {case.message}" for case in cases[:8])
    raise InputError(f"There is nothing to judge.{reasons}", remedy)


def _compare_results(
    base: Result,
    sides: dict[str, Result],
    settings: RunSettings,
    verdict: CompareSettings,
    only_models: bool,
) -> Result:
    """If the new sides were `only_models`, the base's cases of other models have not vanished."""
    if not base.runs:
        raise InputError("The base has no runs in it: all its cases had failed.")
    found = pairing.pair_by_name(
        base.runs, {label: side.runs for label, side in sides.items()}, strict=False
    )
    # A side that is itself a comparison remembers cases that vanished from its own base.
    lost = [f for side in sides.values() for f in side.failures if f.exit_code > 1]
    failures = [failure for failure in lost if failure.exit_code != INTERRUPTED]
    failures += [
        comparison.vanished(failure.name, verdict, "was interrupted on")
        for failure in lost
        if failure.exit_code == INTERRUPTED and failure.name in found.vanished
    ]
    failed = {failure.name for failure in failures}
    missing = [name for name in found.vanished if name not in failed]
    without_base = dict.fromkeys(run.name for run in found.added)
    unjudged = [comparison.unjudged(name, "it has no baseline", verdict) for name in without_base]
    warnings = comparison.unmatched(found)
    if only_models:
        warnings += comparison.left_out(missing, "another model or setting was named")
    else:
        failures += [comparison.vanished(name, verdict) for name in missing]
    paired_as = {id(run): pair.name for pair in found.pairs for run in pair.new}
    sweeps = [
        _renamed(sweep, {run.name: paired_as.get(id(run), run.name) for run in side.runs})
        for side in sides.values()
        for sweep in side.sweeps
    ]
    rest = Result(
        runs=found.added, failures=failures, unjudged=unjudged, warnings=warnings, sweeps=sweeps
    )
    cases = [comparison.Case(pair, verdict, settings.wants_layers) for pair in found.pairs]
    return comparison.compare_cases(cases, rest)


def _renamed(sweep: Sweep, names: dict[str, str]) -> Sweep:
    runs = [names.get(name, name) for name in sweep.runs]
    return dataclasses.replace(sweep, runs=runs, best=names.get(sweep.best or "", sweep.best))
