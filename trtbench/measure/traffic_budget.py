"""How many requests a trial's traffic has."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

from trtbench.errors import InputError
from trtbench.spec.metrics import METRICS, SAMPLES_NEEDED
from trtbench.spec.settings import RunSettings
from trtbench.spec.traffic import Traffic
from trtbench.spec.traffic_settings import MOST_REQUESTS

if TYPE_CHECKING:
    from trtbench.files.traces.trace import Trace

# The least seconds; the requests that are wanted; and the seconds that those may take.
_RUN, _ROUND = (2.0, 1000, 10.0), (0.3, 200, 1.0)
_FEWEST, _MOST_UNASKED = 10, 1_000_000
_LONGEST_UNASKED_S = 3600


def requests_for_tails(needs_tail: Collection[str]) -> int:
    """The fewest that give every percentile that is to be judged."""
    own = [name for name in needs_tail if METRICS[name.partition(".")[0]].of_requests]
    return max((SAMPLES_NEEDED[name.partition(".")[2] or "p99"] for name in own), default=1)


def trace_of(settings: RunSettings) -> "Trace | None":
    if not settings.load.trace:
        return None
    from trtbench.files.traces.trace import read_trace  # late, since it needs numpy

    return read_trace(settings.load.trace, settings.load.trace_form, settings.seed)


def _rate_of_first(count: int, trace: "Trace", duration_s: float | None) -> float:
    """Requests that all came at once have no gaps to give a rate, so the time after them does."""
    seconds = trace.seconds
    if count == len(seconds):
        return trace.rate_per_s
    if seconds[count - 1]:
        return (count - 1) / float(seconds[count - 1])
    next_s = float(seconds[seconds.searchsorted(0, "right")])
    return count / min(next_s, duration_s or math.inf)


def traffic_of(
    settings: RunSettings,
    loaded_batch: int,
    in_round: bool = False,
    fewest: int = 1,
    seed: tuple[int, ...] = (),
) -> Traffic:
    """It also checks the settings, for which any `loaded_batch` will do."""
    load, duration_s, iterations = settings.load, settings.duration_s, settings.iterations
    trace = trace_of(settings)
    rate = load.rate_per_s or (trace.rate_per_s if trace else None)
    assert not isinstance(rate, dict)
    batch = load.max_batch or loaded_batch
    least_s, wanted, most_s = _ROUND if in_round else _RUN
    asked = duration_s is not None or bool(iterations)
    if (iterations or 0) > MOST_REQUESTS:
        raise InputError(f"Under load, --iterations counts requests, {MOST_REQUESTS:,} at most.")
    if not isinstance(rate, float):
        return Traffic(
            count=min(max(iterations or _FEWEST, fewest) * batch, MOST_REQUESTS),
            seconds=duration_s or 0.0 if asked else least_s,
            max_batch=batch,
            streams=settings.streams,
        )
    count = math.ceil(rate * (duration_s or 0))
    if trace and duration_s is not None and not load.rate_per_s:
        count = int(trace.seconds.searchsorted(duration_s, "right"))
    if not asked:
        count = round(min(max(rate * least_s, min(wanted, rate * most_s), _FEWEST), _MOST_UNASKED))
    count = min(max(count, iterations or 0, fewest), MOST_REQUESTS)
    speed = 1.0
    if trace:
        if len(trace.seconds) < fewest:
            raise InputError(
                f"{load.trace} has {len(trace.seconds):,} requests, and the percentile that is to "
                f"be judged needs {fewest:,}."
            )
        count = min(count, len(trace.seconds)) if asked else len(trace.seconds)
        # What is replayed has the rate that is reported: its own, or the one that was asked for.
        own_rate = _rate_of_first(count, trace, duration_s)
        rate = rate if load.rate_per_s else own_rate
        speed = rate / own_rate
    if not asked and count / rate > _LONGEST_UNASKED_S:
        remedy = "Set the length with --duration, or raise --rate."
        if trace:
            remedy += " If the stamps are in another unit, give that with --arrivals-unit."
        raise InputError(
            f"{count:,} requests at {rate:.3g}/s would take {count / rate / 3600:,.1f} hours.",
            remedy,
        )
    return Traffic(
        rate_per_s=rate,
        count=count,
        arrivals=load.arrivals,
        form=load.trace_form,
        speed=speed,
        seed=(settings.seed, *seed),
        max_batch=batch,
        max_delay_s=load.max_delay_s,
        streams=settings.streams,
    )
