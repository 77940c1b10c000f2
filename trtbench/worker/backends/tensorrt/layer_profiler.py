"""Layer times from TensorRT's own profiler, which puts an event between every two layers."""

import statistics
from typing import TYPE_CHECKING, Any

from trtbench.models.engine.layer_info import describe
from trtbench.spec.result import Layer, LayerProfile

if TYPE_CHECKING:
    from .engine_runner import EngineRunner


def attach_profiler(runner: "EngineRunner") -> list[tuple[str, float]]:
    """The list to which each enqueue now adds its layers. A profiler cannot be taken off again."""
    trt = runner.engine.trt
    reports: list[tuple[str, float]] = []

    class Profiler(trt.require(trt.api, "IProfiler", "--layers")):  # type: ignore[misc]
        def report_layer_time(self, name: str, ms: float) -> None:
            reports.append((name, ms))

    profiler: Any = runner.keep(Profiler())
    runner.api.profiler = profiler
    return reports


def profile_layers(runner: "EngineRunner", iterations: int) -> tuple[list[Layer], LayerProfile]:
    """Time each layer, outside any graph: TensorRT-RTX cannot report on a graph's launch."""
    reports = attach_profiler(runner)
    times: dict[str, list[float]] = {}
    for iteration in range(-1, iterations):  # the first makes the events
        reports.clear()
        runner.launch()
        runner.stream.synchronize()
        if iteration < 0:
            continue
        totals: dict[str, float] = {}  # a layer in a loop reports once a trip
        for name, ms in reports:
            totals[name] = totals.get(name, 0.0) + ms
        for name, ms in totals.items():
            times.setdefault(name, []).append(ms)
    layers = [
        Layer(name=name, ms=round(statistics.median(ms), 7), mean_ms=round(statistics.fmean(ms), 7))
        for name, ms in times.items()
    ]
    profile = LayerProfile(method="profiler", iterations=iterations)
    return describe(layers, runner.engine.layers(runner.api)), profile
