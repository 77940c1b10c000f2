"""The instruments that a run can do without, if one fails or crashes its worker."""

from typing import Literal

Instrument = Literal["sensors", "counter", "hold", "probe", "trial", "gpm", "tracer", "profiler"]

ENERGY_NEEDS_S = 2.0  # the card's counter moves only every 20 to 100 ms

# What each is called, and what a run loses with it.
INSTRUMENTS: dict[Instrument, tuple[str, str]] = {
    "sensors": ("reading the GPU's sensors", "clocks, power and total memory are absent"),
    "counter": ("counting TensorRT's memory", "the weights and temporary memory are absent"),
    "hold": ("holding the stream", "the GPU time is absent"),
    "probe": ("timing an empty kernel", "a verdict with no graph takes more rounds"),
    "trial": ("trying a CUDA graph", "what a graph would gain is not told"),
    "gpm": ("reading the GPU's use", "the use of its SMs, tensor cores and memory is absent"),
    "tracer": ("tracing kernels with CUPTI", "layers are left to the profiler, which inflates them"),
    "profiler": ("profiling the layers", "there are no layer times"),
}
