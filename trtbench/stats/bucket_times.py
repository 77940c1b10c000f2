"""The figures of traffic whose requests wait in a queue for each bucket."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trtbench.spec.result import Slice
from trtbench.spec.traffic import Served, Traffic

from . import request_times
from .request_times import Timeline
from .summary import Floats, rounded

_COLUMNS = ("size", "ready", "free", "start", "end", "blind")


class Part(NamedTuple):
    bucket: int | None  # its length
    timeline: Timeline  # its batches
    requests: NDArray[np.intp]  # the numbers of its requests, among all
    traffic: Traffic  # with its own count and rate


def served(parts: Sequence[Part], due: Floats, traffic: Traffic, arrivals: str) -> Served:
    """The figures of all requests, and of each bucket's. One overloaded bucket overloads all."""
    parts = [part for part in parts if part.timeline.size]  # an overload may leave one unserved
    by_bucket = {}
    overloaded = False
    for part in parts:
        own = request_times.served(part.timeline, due[part.requests], part.traffic, arrivals)
        by_bucket[str(part.bucket)] = own
        overloaded |= own.load.overloaded and (len(parts) == 1 or _has_backlog(part, due))
    timeline, requests = _merged(parts)
    counted = replace(traffic, count=requests.size)
    whole = request_times.served(timeline, due[requests], counted, arrivals, overloaded)
    ceiling = whole.load.achieved_per_s if not traffic.rate_per_s else None
    slices = []
    for name, own in by_bucket.items():
        slices.append(Slice(name=name, metrics=own.metrics, samples=own.load.requests))
    load = replace(
        whole.load, ceiling_per_s=ceiling and rounded(ceiling), buckets=list(traffic.buckets), by_bucket=slices
    )
    bucket_pools = {name: own.pools for name, own in by_bucket.items()}
    return replace(whole, load=load, bucket_pools=bucket_pools)


def _has_backlog(part: Part, due: Floats) -> bool:
    """A rare bucket whose few batches all waited for the others' may only seem to fall behind."""
    timeline, traffic = part.timeline, part.traffic
    in_time = np.asarray(timeline.start) <= due[part.requests[traffic.count - 1]]
    waiting = traffic.count - int(np.asarray(timeline.size)[in_time].sum())
    return timeline.gave_up or waiting > 2 + 2 * traffic.max_batch * traffic.streams


def _merged(parts: Sequence[Part]) -> tuple[Timeline, NDArray[np.intp]]:
    """All the batches in the order that they started, and the numbers of their requests."""
    columns = {}
    for name in _COLUMNS:
        columns[name] = np.concatenate([getattr(part.timeline, name) for part in parts])
    sizes, requests = [], []
    for part in parts:  # whose last batch may have been filled with requests that do not count
        ends = np.cumsum(part.timeline.size).astype(np.intp).clip(max=part.traffic.count)
        sizes.append(np.diff(ends, prepend=0))
        requests.append(part.requests[: ends[-1]])
    columns["size"] = np.concatenate(sizes)
    order = np.argsort(columns["start"], kind="stable")
    timeline = Timeline()
    for name, values in columns.items():
        setattr(timeline, name, array("d", values[order].astype(np.float64).tobytes()))
    rank_of_request = np.repeat(np.argsort(order), columns["size"])
    return timeline, np.concatenate(requests)[np.argsort(rank_of_request, kind="stable")]
