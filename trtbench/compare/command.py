"""`compare`: work out what each side is, get its runs, and have them judged."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from trtbench.compare import case_identity, comparison, pairing
from trtbench.compare import stored as stored
from trtbench.errors import INTERRUPTED, InputError, expected
from trtbench.files.disk import PathLike, as_path, as_paths
from trtbench.measure.executor import Executor
from trtbench.measure.local import LocalExecutor
from trtbench.measure.prepared_model import is_onnx
from trtbench.measure.progress import Interrupted
from trtbench.measure.workspace import Workspace
from trtbench.models.overwriting import Source, check_not_read, written_by
from trtbench.spec.check_settings import CompareSettings, Tolerance
from trtbench.spec.declaration import changed
from trtbench.spec.flags import flags_for
from trtbench.spec.result import Failure, Result, Sweep, Unjudged
from trtbench.spec.settings import RunSettings


def compare(
    base: PathLike,
    new: PathLike | Sequence[PathLike] | None = None,
    settings: RunSettings | None = None,
    compare_settings: CompareSettings | None = None,
) -> Result:
    """Whether each of `new` is slower than `base`. The result's `exit_code` is the command's.

    A side is an engine, an ONNX model, a folder of builds, a stored result or a folder of those.
    With no `new`, an ONNX model at the precision of the `settings` is set against itself without.
    """
    with Workspace() as workspace:
        return compare_paths(
            as_path(base),
            [] if new is None else as_paths(new),
            expected(settings or RunSettings(), RunSettings, "RunSettings"),
            expected(compare_settings or CompareSettings(), CompareSettings, "CompareSettings"),
            LocalExecutor(workspace),
        )


def compare_paths(
    base: Path,
    new: Sequence[Path],
    settings: RunSettings,
    verdict: CompareSettings,
    executor: Executor,
    typed: Collection[str] = (),
) -> Result:
    """`typed` names the fields that the user set, even if to their default values."""
    if settings.load.together or isinstance(settings.load.rate_per_s, Mapping):
        raise InputError(
            "`compare` runs each model alone, so its --rate takes no name.",
            "To compare models that share a GPU, store a `run --together` of each side.",
        )
    if not new:
        if not settings.build.precision or not is_onnx(base, settings):
            raise InputError(
                f"There is nothing to compare {base} with.",
                "Name a second side, or give an ONNX model and --precision fp16.",
            )
        verdict = dataclasses.replace(verdict, check_outputs=True)
    if settings.tolerance != Tolerance() and not verdict.check_outputs:
        raise InputError("--atol, --rtol and --min-cosine need --check-outputs.")
    check_not_read(written_by(settings), sources_of_sides([base, *new], settings))
    is_stored = {path: stored.is_stored(path) for path in (base, *new)}
    if not any(is_stored.values()):
        from trtbench.compare.live import compare_live  # late, since it needs NumPy

        if verdict.noise is not None:
            raise InputError("--noise is for stored results: a live comparison measures its own.")
        return compare_live(base, new, settings, verdict, executor)
    if verdict.check_outputs:
        raise InputError("--check-outputs needs a model on each side: results hold no outputs.")
    if verdict.resolution is not None:
        raise InputError(
            "--resolution needs a model on each side: a stored result cannot be measured further.",
            "Compare the engines themselves, or leave it out.",
        )
    results = {path: stored.load(path) for path, yes in is_stored.items() if yes}
    models = [path for path, yes in is_stored.items() if not yes]
    if not models and (unused := [path for path in changed(settings) if path != "layers"]):
        raise InputError(f"{flags_for(unused)} cannot apply to results that are already stored.")
    template = results[base] if base in results else next(iter(results.values()))

    def judged(each: dict[Path, Result]) -> Result:
        sides = {str(path): each[path] for path in new if path in each}
        failed = [failure for path in models if path in each for failure in each[path].failures]
        only_models = not any(is_stored[path] for path in new)
        return _compare_results(each[base], sides, failed, settings, verdict, only_models)

    def so_far(path: Path, part: Result) -> Result:
        return judged(results | {path: part}) if part.runs else part

    for path in models:
        from trtbench.compare.rerun import rerun

        with Interrupted.finishing(functools.partial(so_far, path)):
            results[path] = rerun(template, path, settings, typed, verdict, executor)
    result = judged(results)
    _check_judged(result, verdict, {*typed, *changed(verdict)})
    return result


def sources_of_sides(sides: Sequence[Path], settings: RunSettings) -> Iterator[Source]:
    """A model that is set against a stored result also reads the inputs that were stored."""
    yield from stored.as_sources(sides, settings)
    results = [side for side in sides if stored.is_stored(side)]
    for model in (side for side in sides if results and side not in results):
        from trtbench.compare.rerun import stored_settings

        yield from ((model, stored_settings(run)) for run in stored.load(results).runs)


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
    just_failed: list[Failure],
    settings: RunSettings,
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
    found = pairing.pair_by_name(
        base.runs, {label: side.runs for label, side in sides.items()}, strict=False
    )
    # A side that is itself a comparison remembers cases that vanished from its own base.
    lost = [f for side in sides.values() for f in side.failures if not f.has_vanished]
    known, vanished = set(just_failed), set(found.vanished)
    lost = [failure for failure in lost if failure not in known]
    failures = [*just_failed, *(failure for failure in lost if failure.exit_code != INTERRUPTED)]
    failures += [
        comparison.vanished(failure.name, verdict, "was interrupted on")
        for failure in lost
        if failure.exit_code == INTERRUPTED and failure.name in vanished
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
    sweeps, placements = [], []
    for side in sides.values():
        names = {run.name: paired_as.get(id(run), run.name) for run in side.runs}
        sweeps += [_renamed(sweep, names) for sweep in side.sweeps]
        for each in side.placements:
            name = names.get(each.name, each.name)  # it may have gained its side's label
            case = each.case + name.removeprefix(each.name)
            placements.append(dataclasses.replace(each, name=name, case=case))
    gone = {failure.name for failure in failures} - {each.name for each in placements}
    placements += [each for each in base.placements if each.name in gone]
    rest = Result(runs=found.added, failures=failures, unjudged=unjudged, warnings=warnings)
    rest = dataclasses.replace(rest, sweeps=sweeps, placements=placements)
    cases = [comparison.PairToJudge(pair, verdict, settings.wants_layers) for pair in found.pairs]
    return comparison.compare_cases(cases, rest)


def _renamed(sweep: Sweep, names: dict[str, str]) -> Sweep:
    runs = [names.get(name, name) for name in sweep.runs]
    return dataclasses.replace(sweep, runs=runs, best=names.get(sweep.best or "", sweep.best))
