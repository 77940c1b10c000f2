"""Pairs of runs turned into a result with verdicts."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from trtbench.analysis import advice, conclusion, layer_findings, likeness, noise, verdict
from trtbench.analysis.evidence import Weighed, weigh
from trtbench.analysis.layer_evidence import LayerEvidence, with_layers
from trtbench.analysis.pairing import Pair, Pairing
from trtbench.analysis.stage_changes import stage_changes
from trtbench.errors import InputError
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.metrics import GATES, TOKENS, Figure, gate_figures
from trtbench.spec.result import Comparison, Failure, Result, Run, Unjudged, Verdict
from trtbench.spec.warnings import Notice, notice
from trtbench.version import __version__

_RISK = 0.05  # of a wrong interval anywhere among the gated rows
_REQUEST = Figure("request_ms", "median")
_ONLY_LAYERS = "layer times alone give no verdict"
_OVERLOADS: dict[tuple[bool, bool], tuple[Verdict, str | None]] = {
    (False, True): ("regressed", None),
    (True, False): ("improved", None),
    (True, True): ("inconclusive", "Both sides are overloaded. Lower --rate."),
}


@dataclass(frozen=True)
class PairToJudge:
    """A pair, and the rules by which it is judged."""

    pair: Pair
    settings: CompareSettings
    layers: bool = False


def compare_cases(cases: Sequence[PairToJudge], rest: Result, keep_going: bool = False) -> Result:
    """`rest` has what could not be paired. With `keep_going`, a refused case becomes a failure."""
    lists: dict[str, Any] = {name: [*x] for name, x in vars(rest).items() if isinstance(x, list)}
    result = dataclasses.replace(rest, trtbench_version=__version__, **lists)
    plans: list[tuple[PairToJudge, dict[Figure, bool]]] = []
    for case in cases:
        pair = case.pair
        result.runs.extend(_named(pair.new, pair.name))
        if not pair.base:
            why = "its base is the same measurement"
            result.unjudged.append(unjudged(pair.name, why, case.settings))
            continue
        try:
            found = likeness.differences(pair, case.settings.force, case.layers)
            measures = _measures(case)
            if case.layers or not measures:
                with_layers(pair)
        except InputError as error:
            if not keep_going:
                raise
            refusal = Failure.of(pair.name, error)
            result.failures.append(refusal)
            continue
        plans.append((case, measures))
        result.differences.extend(found)
        result.base_runs.extend(_named(pair.base, pair.name))
        if not measures:
            result.unjudged.append(unjudged(pair.name, _ONLY_LAYERS, case.settings))
    gated = sum(sum(measures.values()) for _, measures in plans)
    for case, measures in plans:
        judged = [_row(case, measure, gated if gates else 0) for measure, gates in measures.items()]
        rows = [row for row, _ in judged]
        notices = [notice for row, own in judged if row.gated for notice in own.notices]
        result.comparisons.extend(rows)
        result.warnings.extend([*notices, *_hidden(case, rows)])
        result.stage_changes.extend(stage_changes(case.pair, rows, case.settings))
        if case.layers or not measures:
            _add_layer_changes(result, case, dict(judged))
    result = dataclasses.replace(result, warnings=list(dict.fromkeys(result.warnings)))
    return dataclasses.replace(result, conclusion=conclusion.conclude(result))


def _add_layer_changes(
    result: Result, case: PairToJudge, judged: dict[Comparison, Weighed]
) -> None:
    """Layers are weighed on the same runs, and with the same noise, as the whole was."""
    pair, settings = with_layers(case.pair), case.settings
    between_jobs = noise.GPU.fraction if settings.noise is None else settings.noise
    if whole := layer_findings.headline(list(judged)):
        level, between_jobs = set(map(id, judged[whole].level)), judged[whole].noise
        pair = dataclasses.replace(pair, base=[r for r in pair.base if id(r) in level or not level])
    if not pair.base:
        message = (
            f"The layers of '{pair.name}' were not compared: no job at the history's present level "
            "has layer times. Measure the base with --layers."
        )
        result.warnings.append(notice("layers-not-compared", message))
        return
    evidence = LayerEvidence(pair, settings.threshold, between_jobs)
    changes, findings = layer_findings.explain(pair.name, evidence, whole, settings.threshold)
    result.layer_changes.extend(changes)
    result.layer_findings.extend(findings)


def _named(runs: Sequence[Run], name: str) -> list[Run]:
    return [
        run if run.name == name else dataclasses.replace(run, name=name, original_name=run.name)
        for run in runs
    ]


def _measures(case: PairToJudge) -> dict[Figure, bool]:
    """What to compare, and whether each is gated.

    Latency is always shown. So is the engine's own memory beside the process's, and the time that
    layers are to explain.
    """
    runs, gates = [*case.pair.base, *case.pair.new], case.settings.gate
    if not any(run.metrics for run in runs) and all(run.layer_profile for run in runs):
        return {}  # trtexec's profiles hold layers and nothing else
    shown = ("engine-memory", "latency") if "memory" in gates else ("latency",)
    found: dict[Figure, bool] = {}
    served = all(run.load for run in runs)
    overloaded = served and (case.pair.base[-1].overloaded or case.pair.new[-1].overloaded)
    if overloaded:  # whatever the gate, and a run that gave up may be too short for a tail
        found[_REQUEST] = True
    for gate in (*gates, *["gpu"] * case.layers, *shown, *["p99"] * served):
        figures = gate_figures(gate)
        if served and figures[0].metric.of_requests:
            figures = [_REQUEST] if overloaded else figures[:1]
        elif gate == "gpu" and all(run.method.shared_with for run in runs):
            figures = [_REQUEST]
        shared = next((f for f in figures if all(f.of(run) for run in runs)), None)
        if shared and shared.key == "memory_bytes" and len({run.on_cpu for run in runs}) > 1:
            shared = None  # the host's memory against the GPU's
        if shared and shared.statistic == "median" and gate in GATES and not served:
            # Among unlike samples, the median says nothing of the longest.
            shared = Figure(shared.key, "mean") if all(x.mixes_shapes for x in runs) else shared
        if shared:
            found[shared] = found.get(shared, False) or gate in gates
        elif gate in gates:
            remedy = "Choose another --gate, or measure both sides with trtbench."
            raise InputError(
                f"The two sides of '{case.pair.name}' have no {gate} figure in common.",
                "p99 needs 100 samples or more." if gate.endswith("p99") else remedy,
            )
    # The whole's time would hide a slower prefill behind the steps, or the steps behind it.
    for figure in (Figure(key, "median") for key in TOKENS):
        if all(map(figure.of, runs)):
            found[figure] = found.get(figure, False) or not {"gpu", "latency"}.isdisjoint(gates)
    return found


def _row(case: PairToJudge, measure: Figure, gated_rows: int) -> tuple[Comparison, Weighed]:
    """The risk is shared among the `gated_rows` (Bonferroni). 0 marks a row that is not gated."""
    settings, confidence = case.settings, 1 - _RISK / max(gated_rows, 1)
    weighed = weigh(case.pair, measure, settings, confidence)
    estimate = weighed.estimate
    low, high = (round(bound, 7) for bound in estimate.interval)
    outcome = verdict.judge((low, high), settings.threshold, measure.metric.better == "higher")
    failing = {"regressed": ["regressed"], "inconclusive": ["regressed", "inconclusive"]}
    advice = verdict.advice(estimate, settings.threshold) if outcome == "inconclusive" else None
    failed = outcome in failing.get(settings.fail_on, [])
    before, after = case.pair.base[-1].overloaded, case.pair.new[-1].overloaded
    if measure.metric.of_requests and (before or after):
        # The latency of a queue that keeps growing has no level, so its interval means nothing.
        outcome, advice = _OVERLOADS[before, after]
        failed = after and settings.fail_on != "never"
    row = Comparison(
        name=case.pair.name,
        metric=measure.key,
        statistic=measure.statistic,
        base=float(f"{estimate.base:.9g}"),
        new=float(f"{estimate.new:.9g}"),
        ratio=round(estimate.ratio, 7),
        interval=(low, high),
        verdict=outcome,
        threshold=settings.threshold,
        confidence=round(confidence, 9),
        evidence=estimate.evidence,
        count=estimate.count,
        gated=bool(gated_rows),
        failed=bool(gated_rows) and failed,
        advice=advice,
    )
    # A step that is called a regression is no creep, though a line can be drawn through it.
    kept = [n for n in weighed.notices if n.code != "history-creep" or outcome != "regressed"]
    return row, dataclasses.replace(weighed, notices=kept)


def _hidden(case: PairToJudge, rows: Sequence[Comparison]) -> Iterator[Notice]:
    """Regressions that the gated figure does not show."""
    outcomes = {
        row.metric: row.verdict for row in rows if row.statistic in (None, "median", "mean")
    }
    held = outcomes.get("gpu_ms", "regressed") != "regressed"
    if held and outcomes.get("latency_ms") == "regressed":
        bound = any(map(advice.is_launch_bound, case.pair.new))
        cause = "It is launch-bound, so look for added launches" if bound else "Look at its copies"
        yield notice(
            "latency-regressed",
            f"The latency of '{case.pair.name}' got worse while its GPU time held. "
            f"{cause}. --gate gpu,latency fails on this.",
        )
    waits = [row for row in rows if row.metric == "request_ms"]
    if not any(row.failed for row in rows) and any(
        row.verdict == "regressed" and not row.gated for row in waits
    ):
        yield notice(
            "latency-regressed",
            f"The requests of '{case.pair.name}' waited longer, and that is not gated. "
            "--gate latency,p99 fails on this.",
        )
    held = outcomes.get("memory_bytes", "regressed") != "regressed"
    if held and outcomes.get("engine_memory_bytes") == "regressed":
        yield notice(
            "engine-memory-regressed",
            f"The engine's own memory grew in '{case.pair.name}', but CUDA's overhead "
            "hides that in the total. --gate engine-memory fails on this.",
        )


def unjudged(name: str, why: str, settings: CompareSettings) -> Unjudged:
    failed = settings.fail_on == "inconclusive"
    return Unjudged(name=name, message=f"It was not judged: {why}.", failed=failed)


def vanished(name: str, settings: CompareSettings, how: str = "has vanished from") -> Failure:
    message = f"It is in the base, but {how} the new side."
    return Failure(name=name, message=message, exit_code=int(settings.fail_on != "never"))


def left_out(names: Sequence[str], why: str) -> list[Notice]:
    return [
        notice("case-left-out", f"'{name}' of the base was not compared: {why}.") for name in names
    ]


def unmatched(found: Pairing) -> list[Notice]:
    return left_out(found.retired, "its later jobs do not have it either") + [
        notice("no-baseline", f"'{name}' is new: the base has no case of that name.")
        for name in dict.fromkeys(run.name for run in found.added)
    ]
