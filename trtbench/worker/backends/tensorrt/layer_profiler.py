"""Layer times from TensorRT's own profiler, which puts an event between every two layers."""

import statistics
from typing import Any

from trtbench.models.engine.layer_info import describe
from trtbench.spec.result import Layer, LayerProfile
from trtbench.worker.backends.tensorrt.context import Context
from trtbench.worker.backends.tensorrt.engine import LoadedEngine


def attach_profiler(engine: LoadedEngine, context: Context) -> list[tuple[str, float]]:
    """The list to which each enqueue now adds its layers. A profiler cannot be taken off again."""
    reports: list[tuple[str, float]] = []

    class Profiler(engine.trt.require(engine.trt.api, "IProfiler", "--layers")):  # type: ignore[misc]
        def report_layer_time(self, name: str, ms: float) -> None:
            reports.append((name, ms))

    profiler: Any = context.keep(Profiler())
    context.api.profiler = profiler
    return reports


def profile_layers(
    engine: LoadedEngine, context: Context, iterations: int
) -> tuple[list[Layer], LayerProfile]:
    """Always outside the graph: TensorRT-RTX cannot report on a graph's launch."""
    reports = attach_profiler(engine, context)
    times: dict[str, list[float]] = {}
    for iteration in range(-1, iterations):  # the first makes the events
        reports.clear()
        context.enqueue()
        context.stream.synchronize()
        totals: dict[str, float] = {}  # a layer in a loop reports once a trip
        for name, ms in reports:
            totals[name] = totals.get(name, 0.0) + ms
        for name, ms in totals.items() if iteration >= 0 else ():
            times.setdefault(name, []).append(ms)
    layers = [
        Layer(name=name, ms=round(statistics.median(ms), 7), mean_ms=round(statistics.fmean(ms), 7))
        for name, ms in times.items()
    ]
    profile = LayerProfile(method="profiler", iterations=iterations)
    return describe(layers, engine.layers(context.api)), profile
