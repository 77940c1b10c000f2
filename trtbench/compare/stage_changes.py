"""Which stage of a pipeline moved. Each is weighed as the whole is, on the same evidence."""

from collections.abc import Sequence
from dataclasses import replace

from trtbench.spec import metrics
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Comparison, Process, Run, StageChange
from trtbench.stats import verdict

from .evidence import weigh
from .pairing import Pair

_RISK = 0.05  # of a wrong interval anywhere among a case's stages


def whole_of(rows: Sequence[Comparison]) -> Comparison | None:
    """The row of one case whose change its stages are to explain."""
    typical = {row.metric: row for row in rows if row.statistic in ("median", "mean")}
    return next((typical[key] for key in metrics.MAIN if key in typical), None)


def _as_runs(runs: Sequence[Run], name: str, figure: Figure) -> list[Run]:
    """Each of the runs that has the stage, with the stage's figures in place of its own."""
    stage_runs = []
    for run in runs:
        for stage in run.stages:
            if stage.name == name:
                processes = [Process(metrics=figures) for figures in stage.by_process]
                stage_runs.append(replace(run, metrics=stage.metrics, processes=processes))
    return [run for run in stage_runs if figure.of(run)]


def stage_changes(pair: Pair, rows: Sequence[Comparison], settings: CompareSettings) -> list[StageChange]:
    """The change in each stage that the newest run of either side has."""
    base_stages = [stage.name for stage in pair.base[-1].stages]
    new_stages = [stage.name for stage in pair.new[-1].stages]
    whole = whole_of(rows)
    if not base_stages or not new_stages or not whole:
        return []
    figure = Figure(whole.metric, whole.statistic)
    names = list(dict.fromkeys([*new_stages, *base_stages]))
    certain = whole.interval[0] > 1 or whole.interval[1] < 1
    changes = []
    for name in names:
        base = _as_runs(pair.base, name, figure) if name in base_stages else []
        new = _as_runs(pair.new, name, figure) if name in new_stages else []
        base_ms = figure.of(base[-1]) if base else None
        new_ms = figure.of(new[-1]) if new else None
        interval = None
        if base and new:
            stage_pair = replace(pair, base=base, new=new)
            estimate = weigh(stage_pair, figure, settings, 1 - _RISK / len(names)).estimate
            base_ms, new_ms = float(f"{estimate.base:.9g}"), float(f"{estimate.new:.9g}")
            interval = round(estimate.interval[0], 7), round(estimate.interval[1], 7)
        change = (new_ms or 0) - (base_ms or 0)
        changes.append(
            StageChange(
                name=pair.name,
                stage=name,
                metric=whole.metric,
                base_ms=base_ms,
                new_ms=new_ms,
                change_ms=round(change, 7),
                interval=interval,
                verdict=verdict.judge(interval, settings.threshold) if interval else None,
                share=round(change / (whole.new - whole.base), 4) if certain else None,
            )
        )
    return changes
