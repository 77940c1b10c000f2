"""`capacity`: search in one worker for the best way to serve a model, and confirm it in another."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtbench.errors import InputError, expected
from trtbench.files.checkout import checkout
from trtbench.files.disk import PathLike, as_path
from trtbench.measure.backend_settings import settings_for
from trtbench.measure.case_checks import check_models
from trtbench.measure.harness import Harness
from trtbench.models.source import model_source
from trtbench.spec.result import Result
from trtbench.spec.settings import RunSettings
from trtbench.units import format_delay

from .confirmation import Confirmed, Confirmer
from .finalists import Finalist, Finalists
from .goal import Goal
from .result import result_of
from .samples import SamplePlanner
from .space import Choices, spaces


def capacity(
    model: PathLike,
    settings: RunSettings | None = None,
    *,
    max_batch: int | Sequence[int] = (),
    max_delay_s: float | Sequence[float] = (),
    streams: int | Sequence[int] = (),
    choose_buckets: bool = True,
) -> Result:
    """The highest rate that keeps the settings' limits, as `runs[0].load.capacity_per_s`.

    With a rate in the settings, it finds the lowest latency at that rate, and `load.gpus_needed`.
    The keywords are the command's flags: several values are those to try, and one batch or delay
    is the most to try. To keep to one stream, give `streams=1` here: it is the settings' default.
    Requests that differ in length get buckets, unless `choose_buckets` is false.
    """
    settings = expected(settings or RunSettings(), RunSettings, "RunSettings")
    batches, delays, counts = map(_as_several, (max_batch, max_delay_s, streams))
    choices = Choices(batches, delays, counts, choose_buckets).resolved(settings)
    with Harness() as harness:
        return find_capacity(harness, as_path(model), settings, choices)


def _as_several(value: Any) -> Any:
    return value if isinstance(value, Iterable) else [value]


def find_capacity(harness: Harness, model: Path, settings: RunSettings, choices: Choices) -> Result:
    wanted_rate = settings.load.rate_per_s
    if not isinstance(wanted_rate, float | None) or settings.load.together:
        raise InputError("`capacity` is for one model, so its --rate takes no name.")
    if settings.devices:
        raise InputError("`capacity` measures one GPU.", "Choose it with --device.")
    if settings.batch or settings.opt_profile == "all":
        raise InputError(
            "`capacity` searches the batches and the profiles itself.",
            "--max-batch bounds the batch, and --opt-profile N keeps to one profile.",
        )
    if settings.accuracy:
        raise InputError("`capacity` judges no outputs.", "Give --accuracy to `run` or `compare`.")
    settings = harness.with_samples(settings)
    # Any rate will do to load with, since each probe brings its own.
    traffic = replace(settings.load, rate_per_s=wanted_rate or 1000.0, max_batch=None)
    settings = replace(settings, load=traffic)
    check_models([model], settings)
    settings = settings_for(model_source(model, settings.provider), settings)
    _check_delays(choices.max_delay_s, settings)
    goal = Goal(model, settings, wanted_rate)
    here = checkout()  # not that of a branch that is switched to meanwhile
    planner = SamplePlanner(harness, goal, choices)
    to_search = planner.spaces(settings) or list(spaces(harness, model, settings, choices))
    finalists = Finalists(harness, goal, to_search)
    confirmed = _search_and_confirm(harness, goal, finalists, planner.rivals)
    run = planner.explained(confirmed.run, confirmed.finalists[0].loaded)
    result = result_of(goal, confirmed._replace(run=run))
    return replace(result, runs=here.stamped(result.runs))


def _search_and_confirm(harness: Harness, goal: Goal, finalists: Finalists, rivals: list[Finalist]) -> Confirmed:
    confirmer = Confirmer(harness, goal, finalists)
    finalists.highest += rivals
    finalists.search(goal.wanted_rate)
    if finalists.holding:
        if confirmed := confirmer.confirm_holder():
            return confirmed
        finalists.search(None)  # one GPU does not hold that rate after all
    elif goal.is_hurried and rivals and rivals[0].rate >= max(each.rate for each in finalists.highest):
        finalists.search(None)  # a CPU's slow spell is the likeliest reason for buckets to lose
    return confirmer.confirm_highest()


def _check_delays(delays: Sequence[float], settings: RunSettings) -> None:
    """Refuse a list of delays that reaches a limit on waiting.

    Heavy traffic fills every batch in time, which would hide that until the traffic fell.
    """
    if len(delays) < 2:
        return
    for figure, bound_ms in settings.limits.bounds(under_load=True):
        if figure.key in ("request_ms", "queue_ms") and max(delays) * 1e3 >= bound_ms:
            raise InputError(
                f"With --max-delay {format_delay(max(delays))}, light traffic would break the "
                f"limit of {bound_ms:g} ms.",
                "List shorter delays.",
            )
