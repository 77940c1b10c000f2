"""Charging the time of kernels to layers, so that the rows add up."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from trtbench.spec.result import Layer, LayerProfile, Span

_MOST_SPANS = 20_000


class Traced(NamedTuple):
    """A kernel, memset or copy, and its layer if that is known."""

    name: str
    layer: str | None
    start_ns: int
    end_ns: int
    stream: int


def shared_times(run: Sequence[Traced]) -> list[float]:
    """Each one's nanoseconds. Those that run at once share that time equally."""
    edges = [(each.start_ns, 1) for each in run] + [(each.end_ns, -1) for each in run]
    earned: dict[int, float] = {}  # by one that had been running all along, at each edge
    total, running, last = 0.0, 0, 0
    for time, step in sorted(edges):
        total += (time - last) / running if running > 0 else 0
        earned[time], running, last = total, running + step, time
    return [earned[each.end_ns] - earned[each.start_ns] for each in run]


def _length(run: Sequence[Traced]) -> int:
    return max(each.end_ns for each in run) - min(each.start_ns for each in run)


def _ms(nanoseconds: float) -> float:
    return round(nanoseconds / 1e6, 7)


def attribute(runs: Sequence[Sequence[Traced]]) -> tuple[list[Layer], LayerProfile]:
    """Each figure is its median over the traced inferences. Nothing is scaled to fit."""
    charged: defaultdict[str | None, list[float]] = defaultdict(lambda: [0.0] * len(runs))
    kernels: defaultdict[str | None, dict[str, None]] = defaultdict(dict)
    idle = []
    for index, run in enumerate(runs):
        times = shared_times(run)
        for each, time in zip(run, times, strict=True):
            charged[each.layer][index] += time
            kernels[each.layer][each.name] = None
        idle.append(max(_length(run) - sum(times), 0))
    layers = [
        Layer(
            name=name,
            ms=_ms(statistics.median(times)),
            mean_ms=_ms(statistics.fmean(times)),
            kernels=list(kernels[name]),
        )
        for name, times in charged.items()
        if name is not None
    ]
    profile = LayerProfile(
        method="cupti",
        iterations=len(runs),
        idle_ms=_ms(statistics.median(idle)),
        unattributed_ms=_ms(statistics.median(charged[None])),
        timeline=_timeline(sorted(runs, key=_length)[len(runs) // 2], layers),
    )
    return layers, profile


def _timeline(run: Sequence[Traced], layers: Sequence[Layer]) -> list[Span]:
    ordered = sorted(run, key=lambda each: each.start_ns)[:_MOST_SPANS]
    streams = {stream: i for i, stream in enumerate(dict.fromkeys(e.stream for e in ordered))}
    places: dict[str | None, int] = {layer.name: index for index, layer in enumerate(layers)}
    return [
        Span(
            name=each.name,
            start_ms=_ms(each.start_ns - ordered[0].start_ns),
            ms=_ms(each.end_ns - each.start_ns),
            stream=streams[each.stream],
            layer=places.get(each.layer),
        )
        for each in ordered
    ]
