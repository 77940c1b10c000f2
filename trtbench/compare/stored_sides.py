"""Judging sides that are whole results, whose cases pair off by name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from trtbench.errors import INTERRUPTED, InputError
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.result import Failure, Placement, Result, Sweep, Unjudged

from . import case_identity, comparison, pairing


def without_runners_up(result: Result) -> Result:
    """Those of `capacity` were only probed, so they lack the figures that are judged."""
    runs = [run for run in result.runs if run.latency_metric or not run.is_of_capacity]
    dropped = {run.name for run in result.runs} - {run.name for run in runs}
    sweeps = [replace(sweep, runs=[name for name in sweep.runs if name not in dropped]) for sweep in result.sweeps]
    return replace(result, runs=runs, sweeps=sweeps)


def compare_results(
    base: Result,
    sides: dict[str, Result],
    just_failed: list[Failure],
    layers: bool,
    verdict: CompareSettings,
    only_models: bool,
) -> Result:
    """If the new sides were `only_models`, the base's cases of other models have not vanished."""
    if not base.runs:
        raise InputError("The base has no runs in it: all its cases had failed.")
    base = case_identity.renamed_like(base, *sides.values())
    if len(sides) > 1:  # they may each have a name of their own for one case
        renamed = case_identity.each_renamed_like(list(sides.values()), base)
        sides = dict(zip(sides, renamed, strict=True))
    runs_by_side = {label: side.runs for label, side in sides.items()}
    paired = pairing.pair_by_name(base.runs, runs_by_side, strict=False)
    failures = _failures(sides.values(), just_failed, set(paired.vanished), verdict)
    failed = {failure.name for failure in failures}
    missing = [name for name in paired.vanished if name not in failed]
    warnings = comparison.unmatched(paired)
    if only_models:
        warnings += comparison.left_out(missing, "another model or setting was named")
    else:
        failures += [comparison.vanished(name, verdict) for name in missing]
    sweeps, placements = _under_paired_names(sides.values(), paired.pairs)
    unplaced = {failure.name for failure in failures} - {placed.name for placed in placements}
    without_base = dict.fromkeys(run.name for run in paired.added)
    rest = Result(
        runs=paired.added,
        failures=failures,
        unjudged=[comparison.unjudged(name, "it has no baseline", verdict) for name in without_base],
        warnings=warnings,
        sweeps=sweeps,
        placements=placements + [placed for placed in base.placements if placed.name in unplaced],
    )
    cases = [comparison.PairToJudge(pair, verdict, layers) for pair in paired.pairs]
    return comparison.compare_cases(cases, rest)


def _failures(
    sides: Iterable[Result], just_failed: list[Failure], vanished: set[str], verdict: CompareSettings
) -> list[Failure]:
    """This command's own, and those that the new sides had stored."""
    known = set(just_failed)
    stored, interrupted = [], []
    for side in sides:
        for failure in side.failures:
            # A side that is itself a comparison remembers cases that vanished from its own base.
            if failure.has_vanished or failure in known:
                continue
            if failure.exit_code != INTERRUPTED:
                stored.append(failure)
            elif failure.name in vanished:
                interrupted.append(comparison.vanished(failure.name, verdict, "was interrupted on"))
    return [*just_failed, *stored, *interrupted]


def _under_paired_names(sides: Iterable[Result], pairs: Sequence[pairing.Pair]) -> tuple[list[Sweep], list[Placement]]:
    """The sides' sweeps and placements, whose runs may have gained their side's label."""
    pair_names = {id(run): pair.name for pair in pairs for run in pair.new}
    sweeps, placements = [], []
    for side in sides:
        names = {run.name: pair_names.get(id(run), run.name) for run in side.runs}
        for sweep in side.sweeps:
            runs = [names.get(name, name) for name in sweep.runs]
            best = names.get(sweep.best or "", sweep.best)
            sweeps.append(replace(sweep, runs=runs, best=best))
        for placed in side.placements:
            name = names.get(placed.name, placed.name)
            case = placed.case + name.removeprefix(placed.name)
            placements.append(replace(placed, name=name, case=case))
    return sweeps, placements


def check_judged(result: Result, verdict: CompareSettings, asked: set[str]) -> None:
    """A comparison that judged nothing must not end as if it had passed."""
    if result.comparisons or any(failure.exit_code for failure in result.failures):
        return
    asks_to_fail = "fail_on" in asked and verdict.fail_on != "never"
    is_a_gate = asks_to_fail or asked & {"gate", "threshold", "noise"}
    if result.layer_changes and not is_a_gate:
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
