"""How far two jobs of one unchanged model may differ, where too few are stored to measure it.

docs/benchmarks.md gives the measurements behind these figures, and `make bench` repeats them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from trtbench.measure.figure_warnings import is_launch_bound
from trtbench.spec.metrics import PERCENTS, TOKENS, Figure
from trtbench.spec.result import Run

from .model_changes import is_same_file


@dataclass(frozen=True)
class Noise:
    """The scatter between jobs that is assumed for one kind of figure."""

    kind: str  # in words, for a warning
    fraction: float  # the half-width of the interval


GPU = Noise("GPU-bound figures", 0.017)
MANY_LAUNCHES = Noise("the GPU time of a launch-bound engine", 0.04)
LATENCY = Noise("GPU-bound latency", 0.04)
RATE = Noise("GPU-bound throughput", 0.04)
TAIL = Noise("p99 of GPU-bound latency", 0.3)
LAUNCH_BOUND = Noise("launch-bound figures", 0.6)
CPU = Noise("latency on the CPU", 0.8)
SAME_FILE_ON_CPU = Noise("latency of one file on the CPU", 1.5)  # no change is likely
CPU_RATE = Noise("throughput on the CPU", 1.2)  # a mean, which every stall of the host moves
HOST_TAIL = Noise("p99 where the host sets the pace", 2.5)
HOST_MEMORY = Noise("host memory", 0.15)  # the heap keeps more or less of what loading freed
GPU_MEMORY = Noise("GPU memory", 0.0)
_MOST_USE = 0.8


def assumed(figure: Figure, runs: Sequence[Run]) -> Noise:
    """The noise of a figure of these runs.

    A queue multiplies a change in its service time by 1 / (1 - its use).
    """
    if not figure.metric.of_requests:
        return _in_a_closed_loop(figure, runs)
    service = _in_a_closed_loop(Figure("latency_ms", figure.statistic), runs)
    use = 0.0
    for run in runs:
        if run.load and run.samples_per_s:
            use = max(use, (run.load.offered_per_s or 0) / run.samples_per_s)
    use = min(use, _MOST_USE)
    return Noise(f"{service.kind} under this load", round(service.fraction / (1 - use), 3))


def between(figure: Figure, base: Sequence[Run], new: Sequence[Run]) -> Noise:
    """The noise between two sides.

    Its kind goes by the base, or becoming launch-bound would be its own excuse.
    """
    noise = assumed(figure, base)
    if noise is CPU and all(is_same_file(base[-1], run) for run in new):
        return SAME_FILE_ON_CPU
    if noise is MANY_LAUNCHES:  # most of it is each process's own luck
        processes = max(min(len(run.processes) for run in (*base, *new)), 1)
        return Noise(noise.kind, max(round(noise.fraction / processes**0.5, 3), GPU.fraction))
    return noise


def _waits_for_launches(run: Run) -> bool:
    """Whether a pipeline or a folder is launch-bound. With no enqueue time, the latency tells."""
    if run.generation:
        return False
    gpu, latency = run.median("gpu_ms"), run.median("latency_ms")
    return bool((run.stages or run.dataset) and latency and (not gpu or latency > 1.2 * gpu))


def _in_a_closed_loop(figure: Figure, runs: Sequence[Run]) -> Noise:
    metric = figure.metric
    on_cpu = any(run.on_cpu for run in runs)
    if metric.unit == "bytes":
        return HOST_MEMORY if on_cpu else GPU_MEMORY
    tail = figure.statistic in (*PERCENTS, "max")
    launch_bound = any(is_launch_bound(run) or _waits_for_launches(run) for run in runs)
    if metric.paced_by == "gpu" and not tail:
        return MANY_LAUNCHES if launch_bound else GPU
    if on_cpu and figure.statistic in (None, "mean") and not any(run.mixes_shapes for run in runs):
        return CPU_RATE
    if on_cpu or launch_bound or metric.paced_by == "host":
        if tail:
            return HOST_TAIL
        return CPU if on_cpu else LAUNCH_BOUND
    if metric.better == "higher":
        return RATE
    if tail:
        return TAIL
    return LATENCY if metric.key in ("latency_ms", *TOKENS) else GPU
