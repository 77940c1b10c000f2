"""Pairs of runs turned into a result with verdicts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trtbench.errors import InputError
from trtbench.layers.evidence import LayerEvidence, timed_layers
from trtbench.layers.findings import explain, headline
from trtbench.spec import gate
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.result import Failure, Result, Run, Unjudged
from trtbench.spec.warnings import Notice, notice
from trtbench.version import __version__

from . import comparability, conclusion, history, model_changes, noise
from .case_identity import owners
from .case_rows import Rows, hidden_regressions, rows_of
from .measures import measures_of
from .pairing import Pair, Pairing
from .stage_changes import stage_changes

_ONLY_LAYERS = "layer times alone give no verdict"


@dataclass(frozen=True)
class PairToJudge:
    pair: Pair  # the case's runs on both sides
    settings: CompareSettings  # its gates and its threshold
    layers: bool = False  # whether its layers are compared too


def compare_cases(
    cases: Sequence[PairToJudge], rest: Result, keep_going: bool = False, groups: int | None = None
) -> Result:
    """Judge the cases, and add them to a copy of `rest`, which has what could not be paired.

    With `keep_going`, a refused case becomes a failure.
    The risk of a false alarm is shared equally among the `groups`: the sweeps and the lone cases,
    by default those that are here. So no case's settings move another's verdict.
    """
    lists: dict[str, Any] = {name: list(value) for name, value in vars(rest).items() if isinstance(value, list)}
    result = replace(rest, trtbench_version=__version__, **lists)
    owner = owners(rest)
    sizes = Counter(owner.get(case.pair.name, case.pair.name) for case in cases)
    for case in cases:
        name = case.pair.name
        case = replace(case, pair=_prepared(case.pair, result.warnings))
        result.runs.extend(_named(case.pair.new, name))
        try:
            _add_case(result, case, (groups or len(sizes)) * sizes[owner.get(name, name)])
        except InputError as error:
            if not keep_going:
                raise
            result.failures.append(Failure.of(name, error))
    failed = gate.failed_cases(result)
    runs = [replace(run, rejected=run.name in failed or None) for run in result.runs]
    if any(failure.has_vanished and failure.exit_code for failure in result.failures):
        runs = [replace(run, partial=True) for run in runs]  # so it retires no case
    result = replace(result, runs=runs, warnings=list(dict.fromkeys(result.warnings)))
    return replace(result, conclusion=conclusion.conclude(result))


def _prepared(pair: Pair, warnings: list[Notice]) -> Pair:
    """The pair with only the past jobs that can be trusted, and checks that outputs are finite."""
    base = pair.base if pair.live else history.trusted(pair.base)
    if left := len(pair.base) - len(base):
        message = (
            f"The base leaves out {left} of the {len(pair.base)} past results of '{pair.name}', "
            "for being overloaded, throttled, on a shared GPU, or failed by their own comparison."
        )
        warnings.append(notice("history-outlier", message))
    new = []
    for run in pair.new:
        checked = {check.name for check in run.output_checks}
        not_finite = model_changes.newly_not_finite(base, run)
        faults = [check for check in not_finite if check.name not in checked]
        new.append(replace(run, output_checks=[*run.output_checks, *faults]))
    return replace(pair, base=base, new=new)


def _add_case(result: Result, case: PairToJudge, cases: int) -> None:
    pair = case.pair
    settings = case.settings
    if not pair.base:
        result.unjudged.append(unjudged(pair.name, "its base is the same measurement", settings))
        return
    differences = comparability.differences(pair, settings.force, case.layers)
    if not pair.live and not settings.force:
        gate.check_sizes(pair.new[-1])
    measures = measures_of(pair, settings, case.layers)
    if case.layers or not measures:
        _with_layers(pair)  # to refuse it before anything is added to the result
    judged = rows_of(pair, measures, settings, cases)
    rows = list(judged)
    result.differences.extend(differences)
    result.model_changes.extend(model_changes.changes_of(pair))
    result.base_runs.extend(_named(pair.base, pair.name))
    if not measures:
        result.unjudged.append(unjudged(pair.name, _ONLY_LAYERS, settings))
    result.comparisons.extend(rows)
    for row, weighed in judged.items():
        if row.gated:
            result.warnings.extend(weighed.notices)
    result.warnings.extend(hidden_regressions(pair, rows))
    result.stage_changes.extend(stage_changes(pair, rows, settings))
    if case.layers or not measures:
        _add_layer_changes(result, case, judged)


def _with_layers(pair: Pair) -> Pair:
    """The pair with only the runs that have layer times. A side that has none is refused."""
    base = [run for run in pair.base if timed_layers(run)]
    new = [run for run in pair.new if timed_layers(run)]
    if not base or not new:
        raise InputError(
            f"The {'new' if base else 'base'} side of '{pair.name}' has no layer times.",
            "Measure it with --layers, or give trtexec's --exportProfile file.",
        )
    return replace(pair, base=base, new=new)


def _add_layer_changes(result: Result, case: PairToJudge, judged: Rows) -> None:
    """Compare the layers, on the same runs and with the same noise as the whole was."""
    pair = _with_layers(case.pair)
    settings = case.settings
    between_jobs = noise.GPU.fraction if settings.noise is None else settings.noise
    if whole := headline(list(judged)):
        between_jobs = judged[whole].noise
        if level := {id(run) for run in judged[whole].level}:
            pair = replace(pair, base=[run for run in pair.base if id(run) in level])
    if not pair.base:
        message = (
            f"The layers of '{pair.name}' were not compared: no job at the history's present level "
            "has layer times. Measure the base with --layers."
        )
        result.warnings.append(notice("layers-not-compared", message))
        return
    evidence = LayerEvidence(pair.base, pair.new, live=pair.live, threshold=settings.threshold, noise=between_jobs)
    changes, findings = explain(pair.name, evidence, whole, settings.threshold)
    result.layer_changes.extend(changes)
    result.layer_findings.extend(findings)


def _named(runs: Sequence[Run], name: str) -> Iterator[Run]:
    for run in runs:
        if run.name != name:
            run = replace(run, name=name, original_name=run.name)
        yield run


def unjudged(name: str, why: str, settings: CompareSettings) -> Unjudged:
    failed = gate.fails("inconclusive", settings.fail_on)
    return Unjudged(name=name, message=f"It was not judged: {why}.", failed=failed)


def vanished(name: str, settings: CompareSettings, how: str = "has vanished from") -> Failure:
    message = f"It is in the base, but {how} the new side."
    failed = gate.fails("regressed", settings.fail_on)
    return Failure(name=name, message=message, exit_code=int(failed))


def left_out(names: Sequence[str], why: str) -> list[Notice]:
    return [notice("case-left-out", f"'{name}' of the base was not compared: {why}.") for name in names]


def unmatched(pairing: Pairing) -> list[Notice]:
    """A warning for each case that is retired or new."""
    notices = left_out(pairing.retired, "its later jobs do not have it either")
    for name in dict.fromkeys(run.name for run in pairing.added):
        message = f"'{name}' is new: the base has no case of that name."
        notices.append(notice("no-baseline", message))
    return notices
