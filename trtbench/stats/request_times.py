"""From the time stamps of a model's batches to the figures of its requests."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from trtbench.spec.result import Load
from trtbench.spec.traffic import Served, Traffic

from .summary import Floats, pool_of, rounded, summarize

_FEWEST_FOR_A_CEILING = 4


def _column() -> "array[float]":
    return array("d")


@dataclass
class Timeline:
    """A row for each batch, as they were sent, in seconds from the start of the traffic."""

    size: "array[float]" = field(default_factory=_column)  # its requests
    ready: "array[float]" = field(default_factory=_column)  # when the batcher's rule let it go
    free: "array[float]" = field(default_factory=_column)  # when its execution context came free
    start: "array[float]" = field(default_factory=_column)  # when its own service began
    end: "array[float]" = field(default_factory=_column)  # when it had ended
    blind: "array[float]" = field(default_factory=_column)  # how much earlier it may have ended
    gave_up: bool = False  # since the queue kept growing
    first_token_ms: Sequence[float] = ()  # from each one's start, if it generates


def served(
    timeline: Timeline, due: Floats | None, traffic: Traffic, arrivals: str, overloaded: bool | None = None
) -> Served:
    """The figures of the requests that these batches served.

    With no `due`, a full batch was always waiting, and counts from when its context was free.
    Whether it was `overloaded` is told from the batches, unless that is known.
    """
    sizes = np.asarray(timeline.size).astype(np.int64)
    ready, free = np.asarray(timeline.ready), np.asarray(timeline.free)
    start, end = np.asarray(timeline.start), np.asarray(timeline.end)
    count = int(sizes.sum())
    if due is not None:
        count = min(count, traffic.count)

    def per_request(values: Floats) -> Floats:
        return np.repeat(values, sizes)[:count]

    arrived = per_request(free) if due is None else due[:count]
    loop_late = start - np.maximum(ready, free) + np.asarray(timeline.blind)  # trtbench's own doing
    behind = (ready <= free) & (sizes == traffic.max_batch)  # it had to wait for a context
    cycles = (end - free)[behind]
    ceiling = None
    if cycles.size >= _FEWEST_FOR_A_CEILING and 2 * cycles.size > sizes.size:
        ceiling = traffic.streams * traffic.max_batch / float(np.median(cycles))
    offered = traffic.rate_per_s
    if offered and overloaded is None:
        is_past_ceiling = offered > (ceiling or np.inf)
        overloaded = timeline.gave_up or is_past_ceiling or _falls_behind(behind, end, traffic)

    request_ms = per_request(end)
    request_ms -= arrived
    request_ms *= 1e3
    if overloaded or due is None or not offered:
        elapsed = float(end.max())
        late_share = float(loop_late.sum()) / (elapsed * traffic.streams)
    else:
        # Every request takes some time, and only what the last took more than the first is lost.
        lost = (end.max() - arrived.max()) - (end[0] - due[0])
        elapsed = count / offered + max(float(lost), 0.0)
        late = _inherited(loop_late, free - ready, sizes == traffic.max_batch)
        late_share = _share_of_tail(request_ms, per_request(late))
    metrics, pools = {}, {}
    for metric, values in _parts(request_ms, per_request((end - start) * 1e3)):
        metrics[metric] = summarize(values, deep=True)
        pools[metric] = pool_of(values)
    if timeline.first_token_ms:
        request_ms += per_request(np.asarray(timeline.first_token_ms))  # it holds the queue's by now
        metrics["request_first_token_ms"] = summarize(request_ms, deep=True)
        pools["request_first_token_ms"] = pool_of(request_ms)
    load = Load(
        arrivals=arrivals,
        offered_per_s=rounded(offered) if offered else None,
        achieved_per_s=rounded(count / elapsed),
        requests=count,
        overloaded=bool(overloaded),
        max_batch=traffic.max_batch,
        max_delay_ms=rounded(traffic.max_delay_s * 1e3),
        mean_batch=rounded(float(sizes.mean())),
        busy=round(_covered(start, end) / float(end.max()), 4),
        late_p99_ms=rounded(float(np.percentile(loop_late, 99)) * 1e3),
        late_share=round(min(late_share, 1.0), 4),
        ceiling_per_s=rounded(ceiling) if ceiling else None,
    )
    return Served(load=load, metrics=metrics, pools=pools)


def _parts(request_ms: Floats, service_ms: Floats) -> Iterator[tuple[str, Floats]]:
    """Each metric with its values. The queue's overwrite the requests', to spare memory."""
    yield "request_ms", request_ms
    request_ms -= service_ms
    yield "queue_ms", request_ms.clip(min=0, out=request_ms)
    yield "service_ms", service_ms


def _falls_behind(behind: NDArray[np.bool_], end: Floats, traffic: Traffic) -> bool:
    """Whether it never caught up in the second half, and lost ground in both of its quarters.

    One stall does not do that, but service that is often slow does, though its median is not.
    """
    quarter = behind.size // 4
    if quarter < 2 * traffic.streams or not behind[-2 * quarter : -1].all():
        return False
    marks = np.sort(end)[[-2 * quarter - 1, -quarter - 1, -1]]
    return bool((np.diff(marks) * (traffic.rate_per_s or 0) > quarter * traffic.max_batch).all())


def _inherited(loop_late: Floats, waited: Floats, full: NDArray[np.bool_]) -> Floats:
    """How late each batch was in all. If it waited for a context, it inherits from the one before.

    One that was not full emptied the queue, and passes on only its own lateness.
    """
    waited[1:] = np.where(full[:-1], waited[1:], np.minimum(waited[1:], loop_late[:-1]))

    def totals() -> Iterator[float]:
        total = 0.0
        for late, wait in zip(loop_late.data, waited.clip(min=0).data, strict=True):
            total = late + min(total, wait)
            yield total

    return np.fromiter(totals(), np.float64, loop_late.size)


def _share_of_tail(request_ms: Floats, late_s: Floats) -> float:
    """How much lower the mean of the slowest hundredth would be, had the loop never been late."""
    slowest = max(request_ms.size // 100, 1)

    def tail_mean(values: Floats) -> float:
        return float(np.partition(values, -slowest)[-slowest:].mean())

    on_time_ms = np.multiply(late_s, -1e3, out=late_s)  # in place, to spare memory
    on_time_ms += request_ms
    return 1 - max(tail_mean(on_time_ms), 0) / tail_mean(request_ms)


def _covered(start: Floats, end: Floats) -> float:
    """The length of the union of these intervals."""
    order = np.argsort(start, kind="stable")
    start, reached = start[order], np.maximum.accumulate(end[order])
    return float(reached[-1] - start[0] - (start[1:] - reached[:-1]).clip(min=0).sum())
