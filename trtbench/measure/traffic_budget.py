"""How many requests a trial's traffic has."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from trtbench.errors import InputError
from trtbench.spec.metrics import METRICS, SAMPLES_NEEDED
from trtbench.spec.settings import RunSettings
from trtbench.spec.traffic import Traffic
from trtbench.spec.traffic_settings import MOST_REQUESTS

if TYPE_CHECKING:
    from trtbench.files.traces.trace import Trace


class _Length(NamedTuple):
    """How long traffic goes on where the user has not said."""

    least_s: float  # whatever the rate
    requests: int  # how many are wanted
    most_s: float  # how long those may take

    def count_at(self, rate_per_s: float) -> int:
        wanted = min(self.requests, rate_per_s * self.most_s)
        return round(min(max(rate_per_s * self.least_s, wanted, _FEWEST), _MOST_UNASKED))


_IN_A_RUN = _Length(least_s=2.0, requests=1000, most_s=10.0)
_IN_A_ROUND = _Length(least_s=0.3, requests=200, most_s=1.0)
_FEWEST = 10
_MOST_UNASKED = 1_000_000
_LONGEST_UNASKED_S = 3600


def requests_for_tails(needs_tail: Collection[str]) -> int:
    """The fewest that give every percentile that is to be judged."""
    fewest = 1
    for figure in needs_tail:
        metric, _, percentile = figure.partition(".")
        if METRICS[metric].of_requests:
            fewest = max(fewest, SAMPLES_NEEDED[percentile or "p99"])
    return fewest


def trace_of(settings: RunSettings) -> "Trace | None":
    """The arrivals that `--arrivals` names, if it names a file."""
    if not settings.load.trace:
        return None
    from trtbench.files.traces.trace import read_trace  # late, since it needs numpy

    return read_trace(settings.load.trace, settings.load.trace_form, settings.seed)


def with_laps(settings: RunSettings, requests: float) -> RunSettings:
    """A short trace is repeated, or it would end before its queue had grown."""
    trace = trace_of(settings)
    laps = math.ceil(min(requests, MOST_REQUESTS) / trace.seconds.size) if trace else None
    return replace(settings, load=replace(settings.load, trace_laps=laps))


def _rate_of_first(count: int, trace: "Trace", duration_s: float | None) -> float:
    seconds = trace.seconds
    if count >= len(seconds):
        return trace.rate_per_s
    if seconds[count - 1]:
        return (count - 1) / float(seconds[count - 1])
    # Requests that all came at once have no gaps to give a rate, so the time after them does.
    next_s = float(seconds[seconds.searchsorted(0, "right")])
    return count / min(next_s, duration_s or math.inf)


def traffic_of(
    settings: RunSettings, loaded_batch: int, in_round: bool = False, fewest: int = 1, seed: tuple[int, ...] = ()
) -> Traffic:
    """The traffic that the settings ask for, with at least the `fewest` requests.

    It also checks the settings, for which any `loaded_batch` will do.
    """
    load = settings.load
    duration_s = settings.duration_s
    iterations = settings.iterations or 0
    trace = trace_of(settings)
    rate = load.rate_per_s
    if trace and not rate:
        rate = trace.rate_per_s
    assert not isinstance(rate, dict)
    max_batch = load.max_batch or loaded_batch
    default_length = _IN_A_ROUND if in_round else _IN_A_RUN
    has_length = duration_s is not None or iterations > 0
    if iterations > MOST_REQUESTS:
        raise InputError(f"Under load, --iterations counts requests, {MOST_REQUESTS:,} at most.")
    if not isinstance(rate, float):  # a full batch is always waiting
        return Traffic(
            count=min(max(iterations or _FEWEST, fewest) * max_batch, MOST_REQUESTS),
            seconds=(duration_s or 0.0) if has_length else default_length.least_s,
            max_batch=max_batch,
            streams=settings.streams,
            buckets=settings.buckets,
        )

    if not has_length:
        count = default_length.count_at(rate)
    elif trace and duration_s is not None and not load.rate_per_s:
        count = int(trace.seconds.searchsorted(duration_s, "right"))
    else:
        count = math.ceil(rate * (duration_s or 0))
    count = min(max(count, iterations, fewest), MOST_REQUESTS)

    speed = 1.0
    if trace:
        if len(trace.seconds) < fewest:
            raise InputError(
                f"{load.trace} has {len(trace.seconds):,} requests, and the percentile that is to "
                f"be judged needs {fewest:,}."
            )
        whole = len(trace.seconds) * (load.trace_laps or 1)
        count = min(count, whole) if has_length else whole
        # What is replayed has the rate that is reported: its own, or the one that was asked for.
        recorded_rate = _rate_of_first(count, trace, duration_s)
        if not load.rate_per_s:
            rate = recorded_rate
        speed = rate / recorded_rate
    if not has_length and count / rate > _LONGEST_UNASKED_S:
        raise _too_long(count, rate, is_replayed=trace is not None)
    return Traffic(
        rate_per_s=rate,
        count=count,
        arrivals=load.arrivals,
        form=load.trace_form,
        speed=speed,
        seed=(settings.seed, *seed),
        max_batch=max_batch,
        max_delay_s=load.max_delay_s,
        streams=settings.streams,
        buckets=settings.buckets,
    )


def _too_long(count: int, rate: float, is_replayed: bool) -> InputError:
    remedy = "Set the length with --duration, or raise --rate."
    if is_replayed:
        remedy += " If the stamps are in another unit, give that with --arrivals-unit."
    return InputError(f"{count:,} requests at {rate:.3g}/s would take {count / rate / 3600:,.1f} hours.", remedy)
