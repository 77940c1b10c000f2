"""Absolute limits, and the best run of a sweep within them."""

from collections.abc import Sequence

from trtbench.spec.result import Limit, Run, Summary, Sweep
from trtbench.spec.settings import Limits


def memory_figure(run: Run) -> int | None:
    """What memory is judged by: the process's total on the GPU, or on the CPU its host peak."""
    return run.memory_bytes.get("host_peak" if run.method.provider == "cpu" else "total")


def engine_memory(run: Run) -> int | None:
    """What the engine itself takes, without CUDA's overhead. Only TensorRT's own can be counted."""
    parts = ("weights", "activations", "io", "context", "temporary")
    memory = run.memory_bytes
    return sum(memory.get(part, 0) for part in parts) if "weights" in memory else None


def check(run: Run, limits: Limits) -> list[Limit]:
    latency = run.metrics.get("latency_ms", Summary())
    return [
        Limit(
            metric=metric,
            statistic=statistic,
            bound=bound,
            value=value,
            passed=value is not None
            and (value >= bound if metric == "throughput_per_s" else value <= bound),
        )
        for metric, statistic, bound, value in (
            ("gpu_ms", "median", limits.gpu_ms, run.median("gpu_ms")),
            ("latency_ms", "median", limits.latency_ms, latency.median),
            ("latency_ms", "p99", limits.p99_ms, latency.p99),
            ("throughput_per_s", None, limits.throughput_per_s, run.throughput_per_s),
            ("memory_bytes", None, limits.memory_bytes, memory_figure(run)),
        )
        if bound is not None
    ]


def sweep_of(name: str, runs: Sequence[Run]) -> Sweep:
    """The best does the most samples a second, so that batch sizes can be set side by side."""
    within = [run for run in runs if run.limits and all(limit.passed for limit in run.limits)]
    rate = "samples_per_s" if all(run.samples_per_s for run in within) else "throughput_per_s"
    best = max(within, key=lambda run: getattr(run, rate) or 0, default=None)
    return Sweep(name=name, runs=[run.name for run in runs], best=best.name if best else None)
