"""Which stage of a pipeline moved. Each is weighed as the whole is, on the same evidence."""

import dataclasses
from collections.abc import Sequence

from trtbench.compare.evidence import weigh
from trtbench.compare.pairing import Pair
from trtbench.spec import metrics
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.metrics import Figure
from trtbench.spec.result import Comparison, Process, Run, StageChange
from trtbench.stats import verdict

_RISK = 0.05  # of a wrong interval anywhere among a case's stages


def whole_of(rows: Sequence[Comparison]) -> Comparison | None:
    """The row of one case whose change its stages are to explain."""
    typical = {row.metric: row for row in rows if row.statistic in ("median", "mean")}
    return next((typical[key] for key in metrics.MAIN if key in typical), None)


def _as_runs(runs: Sequence[Run], name: str, figure: Figure) -> list[Run]:
    """Each of the runs that has the stage, with the stage's figures in place of its own."""
    each = (
        dataclasses.replace(
            run, metrics=stage.metrics, processes=[Process(metrics=x) for x in stage.by_process]
        )
        for run in runs
        for stage in run.stages
        if stage.name == name
    )
    return list(filter(figure.of, each))


def stage_changes(
    pair: Pair, rows: Sequence[Comparison], settings: CompareSettings
) -> list[StageChange]:
    before, after = ([stage.name for stage in side[-1].stages] for side in (pair.base, pair.new))
    if not before or not after or not (whole := whole_of(rows)):
        return []
    figure, names = Figure(whole.metric, whole.statistic), list(dict.fromkeys([*after, *before]))
    certain = whole.interval[0] > 1 or whole.interval[1] < 1
    found = []
    for name in names:
        base, new = (
            _as_runs(runs, name, figure) if name in own else []
            for runs, own in ((pair.base, before), (pair.new, after))
        )
        base_ms, new_ms = (figure.of(side[-1]) if side else None for side in (base, new))
        interval = None
        if base and new:
            own = dataclasses.replace(pair, base=base, new=new)
            estimate = weigh(own, figure, settings, 1 - _RISK / len(names)).estimate
            base_ms, new_ms = (float(f"{x:.9g}") for x in (estimate.base, estimate.new))
            interval = round(estimate.interval[0], 7), round(estimate.interval[1], 7)
        change = (new_ms or 0) - (base_ms or 0)
        found.append(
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
    return found
