"""Charging the time of kernels to layers, so that the rows add up."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from trtbench.spec.result import Layer, LayerProfile, Span

_MOST_SPANS = 20_000


class Traced(NamedTuple):
    """A kernel, memset or copy that was seen on the GPU."""

    name: str  # the kernel's, or what else it was
    layer: str | None  # that launched it, if that is known
    start_ns: int  # by the trace's clock
    end_ns: int  # by the same
    stream: int  # CUPTI's id of its stream


def shared_times(inference: Sequence[Traced]) -> list[float]:
    """Each kernel's nanoseconds. Those that run at once share that time equally."""
    edges = [(kernel.start_ns, 1) for kernel in inference]
    edges += [(kernel.end_ns, -1) for kernel in inference]
    earned: dict[int, float] = {}  # by one that had been running all along, at each edge
    total = 0.0
    running = last_time = 0
    for time, step in sorted(edges):
        if running > 0:
            total += (time - last_time) / running
        earned[time] = total
        running += step
        last_time = time
    return [earned[kernel.end_ns] - earned[kernel.start_ns] for kernel in inference]


def _length(inference: Sequence[Traced]) -> int:
    end = max(kernel.end_ns for kernel in inference)
    return end - min(kernel.start_ns for kernel in inference)


def _ms(nanoseconds: float) -> float:
    return round(nanoseconds / 1e6, 7)


def attribute(runs: Sequence[Sequence[Traced]]) -> tuple[list[Layer], LayerProfile]:
    """The layers' times in these traced inferences. Each is a median, and none is scaled to fit."""
    charged: defaultdict[str | None, list[float]] = defaultdict(lambda: [0.0] * len(runs))
    kernels: defaultdict[str | None, dict[str, None]] = defaultdict(dict)
    idle = []
    for index, inference in enumerate(runs):
        times = shared_times(inference)
        for kernel, time in zip(inference, times, strict=True):
            charged[kernel.layer][index] += time
            kernels[kernel.layer][kernel.name] = None
        idle.append(max(_length(inference) - sum(times), 0))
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


def _timeline(inference: Sequence[Traced], layers: Sequence[Layer]) -> list[Span]:
    ordered = sorted(inference, key=lambda kernel: kernel.start_ns)[:_MOST_SPANS]
    stream_ids = dict.fromkeys(kernel.stream for kernel in ordered)
    streams = {stream: index for index, stream in enumerate(stream_ids)}
    places: dict[str | None, int] = {layer.name: index for index, layer in enumerate(layers)}
    return [
        Span(
            name=kernel.name,
            start_ms=_ms(kernel.start_ns - ordered[0].start_ns),
            ms=_ms(kernel.end_ns - kernel.start_ns),
            stream=streams[kernel.stream],
            layer=places.get(kernel.layer),
        )
        for kernel in ordered
    ]
