"""From the time stamps of a model's batches to the figures of its requests."""

import itertools
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from trtbench.spec.result import Load
from trtbench.spec.traffic import Served, Traffic
from trtbench.stats.summary import pool_of, rounded, summarize

Floats = NDArray[np.float64]

_FEWEST_FOR_A_CEILING = 4


def _column() -> "array[float]":
    return array("d")


@dataclass
class Timeline:
    """Each batch, in the order that they started, in seconds from the start of the traffic.

    It was `ready` by the batcher's rule, and its lane had been `free` since some time. It was seen
    to `end`, which it may have done at any time in the `blind` seconds before.
    """

    size: "array[float]" = field(default_factory=_column)
    ready: "array[float]" = field(default_factory=_column)
    free: "array[float]" = field(default_factory=_column)
    start: "array[float]" = field(default_factory=_column)
    end: "array[float]" = field(default_factory=_column)
    blind: "array[float]" = field(default_factory=_column)
    gave_up: bool = False  # since the queue kept growing
    first_token_ms: Sequence[float] = ()  # from each one's start, if it generates


def served(timeline: Timeline, due: Floats | None, traffic: Traffic, arrivals: str) -> Served:
    """With no `due`, a full batch was always waiting, and counts from when its lane was free."""
    sizes = np.asarray(timeline.size).astype(np.int64)
    ready, free, start, end, blind = (
        np.asarray(getattr(timeline, name)) for name in ("ready", "free", "start", "end", "blind")
    )
    count = int(sizes.sum()) if due is None else min(int(sizes.sum()), traffic.count)

    def each(values: Floats) -> Floats:
        return np.repeat(values, sizes)[:count]

    arrived = each(free) if due is None else due[:count]
    own_late = start - np.maximum(ready, free) + blind
    behind = (ready <= free) & (sizes == traffic.max_batch)  # it had to wait for a lane
    cycles = (end - free)[behind]
    ceiling = None
    if cycles.size >= _FEWEST_FOR_A_CEILING and 2 * cycles.size > sizes.size:
        ceiling = traffic.streams * traffic.max_batch / float(np.median(cycles))
    offered = traffic.rate_per_s
    overloaded = bool(offered) and (
        timeline.gave_up
        or (ceiling or np.inf) < (offered or 0)
        or _falls_behind(behind, end, traffic)
    )

    request_ms = each(end)
    request_ms -= arrived
    request_ms *= 1e3
    if overloaded or due is None or not offered:
        elapsed = float(end.max())
        late_share = float(own_late.sum()) / (elapsed * traffic.streams)
    else:
        # Every request takes some time, and only what the last took more than the first is lost.
        lost = (end.max() - due[count - 1]) - (end[0] - due[0])
        elapsed = count / offered + max(float(lost), 0.0)
        late = _inherited(own_late, free - ready, sizes == traffic.max_batch)
        late_share = _share_of_tail(request_ms, each(late))
    metrics, pools = {}, {}
    for metric, values in _parts(request_ms, each((end - start) * 1e3)):
        metrics[metric], pools[metric] = summarize(values, deep=True), pool_of(values)
    if timeline.first_token_ms:
        request_ms += each(np.asarray(timeline.first_token_ms))  # it holds the queue's by now
        key = "request_first_token_ms"
        metrics[key], pools[key] = summarize(request_ms, deep=True), pool_of(request_ms)
    load = Load(
        arrivals=arrivals,
        offered_per_s=rounded(offered) if offered else None,
        achieved_per_s=rounded(count / elapsed),
        requests=count,
        overloaded=overloaded,
        max_batch=traffic.max_batch,
        max_delay_ms=rounded(traffic.max_delay_s * 1e3),
        mean_batch=rounded(float(sizes.mean())),
        busy=round(_covered(start, end) / float(end.max()), 4),
        late_p99_ms=rounded(float(np.percentile(own_late, 99)) * 1e3),
        late_share=round(min(late_share, 1.0), 4),
        ceiling_per_s=rounded(ceiling) if ceiling else None,
    )
    return Served(load=load, metrics=metrics, pools=pools)


def _parts(request_ms: Floats, service_ms: Floats) -> Iterator[tuple[str, Floats]]:
    """The queue's times take the place of the requests', to spare memory."""
    yield "request_ms", request_ms
    request_ms -= service_ms
    yield "queue_ms", request_ms.clip(min=0, out=request_ms)
    yield "service_ms", service_ms


def _falls_behind(behind: NDArray[np.bool_], end: Floats, traffic: Traffic) -> bool:
    """It never caught up in the second half, and lost ground in both of that half's halves.

    One stall does not do that, but service that is often slow does, though its median is not.
    """
    quarter = behind.size // 4
    if quarter < 2 * traffic.streams or not behind[-2 * quarter : -1].all():
        return False
    marks = np.sort(end)[[-2 * quarter - 1, -quarter - 1, -1]]
    return bool((np.diff(marks) * (traffic.rate_per_s or 0) > quarter * traffic.max_batch).all())


def _inherited(own_late: Floats, waited: Floats, full: NDArray[np.bool_]) -> Floats:
    """A batch that waited for a lane is also late by what made the one before it late.

    One that was not full emptied the queue, and passes on only its own lateness.
    """
    waited[1:] = np.where(full[:-1], waited[1:], np.minimum(waited[1:], own_late[:-1]))
    steps = zip(own_late.data, waited.clip(min=0).data, strict=True)
    totals = itertools.accumulate(steps, lambda late, at: at[0] + min(late, at[1]), initial=0.0)
    return np.fromiter(totals, np.float64, own_late.size + 1)[1:]


def _share_of_tail(request_ms: Floats, late_s: Floats) -> float:
    """How much lower the mean of the slowest hundredth would be, had the loop never been late."""
    few = max(request_ms.size // 100, 1)
    late_s *= -1e3
    late_s += request_ms
    tail, excused = (float(np.partition(x, -few)[-few:].mean()) for x in (request_ms, late_s))
    return 1 - max(excused, 0) / tail


def _covered(start: Floats, end: Floats) -> float:
    """The length of the union of intervals that are in order of their starts."""
    reached = np.maximum.accumulate(end)
    return float(reached[-1] - start[0] - (start[1:] - reached[:-1]).clip(min=0).sum())
