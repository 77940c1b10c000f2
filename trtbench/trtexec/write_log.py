"""The lines of trtexec's console log that scripts read."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from trtbench.files.dtypes import Array, Arrays
from trtbench.measure.trace import Trace
from trtbench.spec.description import Contents
from trtbench.spec.result import Environment, Run
from trtbench.units import format_shape

from .write_exports import durations, layer_rows

_LINES = {
    "Latency": "latency",
    "Enqueue Time": "enqueue",
    "H2D Latency": "h2d",
    "GPU Compute Time": "pipelined_gpu",
    "D2H Latency": "d2h",
}
_AVERAGES_AT_EACH_END = 100  # of a trace. Those between are left out.
_LAYER_ROW = "{timeMs:11.2f}{averageMs:13.4f}{medianMs:13.4f}{percentage:10.1f}   {name}"


def banner(status: str, environment: Environment | None, command: str) -> str:
    """The &&&& line. In it 8.6.1 is v8601, and from 10.0 the minor takes two digits: v100300."""
    version = ""
    if environment and environment.runtime_version:
        major, minor, patch = map(int, [*environment.runtime_version.split("."), "0", "0"][:3])
        major_scale = 1000 if major == 8 else 10000
        version = f" [TensorRT v{major * major_scale + minor * 100 + patch}]"
    return f"&&&& {status} TensorRT.trtexec{version} # {command}"


def setup_lines(run: Run) -> Iterator[str]:
    environment = run.environment
    method = run.method
    settings = run.settings
    switch = {True: "Enabled", False: "Disabled"}
    yield "=== Inference Options ==="
    yield f"Iterations: {settings['iterations']}"
    yield f"Duration: {settings['duration_s']:g}s (+ {settings['warmup_s'] * 1e3:g}ms warm up)"
    yield f"Idle time: {method.idle_ms:g}ms"
    yield f"Inference Streams: {method.streams}"
    yield f"Data transfers: {switch[bool(method.transfers)]}"
    yield f"CUDA Graph: {switch[method.graph != 'off']}"
    yield f"Optimization Profile Index: {method.opt_profile}"
    yield "=== Device Information ==="
    yield f"SMs: {environment.sm_count}"
    yield f"Selected Device: {environment.gpu}"
    yield f"Selected Device UUID: {environment.gpu_uuid}"
    yield f"Compute Capability: {environment.compute_capability}"
    yield f"Device Global Memory: {(environment.gpu_memory_bytes or 0) >> 20} MiB"
    library = "TensorRT-RTX" if environment.runtime == "rtx" else "TensorRT"
    yield f"{library} version: {environment.runtime_version}"
    yield f"Engine deserialized in {run.cold_start_ms['deserialize'] / 1e3:g} sec."
    for kind, shapes in (("Input", run.shapes), ("Output", run.output_shapes)):
        for name, shape in shapes.items():
            yield f"{kind} binding for {name} with dimensions {format_shape(shape)} is created."


def profile_range_lines(contents: Contents) -> Iterator[str]:
    for tensor in contents.tensors:
        for index, allowed in enumerate(tensor.profiles):
            low, opt, high = map(format_shape, vars(allowed).values())
            yield f"Model input {tensor.name} (profile {index}): min={low}, opt={opt}, max={high}"


def summary_lines(trace: Trace, percentiles: Sequence[float], per_average: int) -> Iterator[str]:
    times = durations(trace)
    count = len(times["latency"])
    wall_s = trace.wall_ms / 1e3
    warm_up_ms = trace.run.settings["warmup_s"] * 1e3
    yield f"Warmup completed {trace.warm_up_count} queries over {warm_up_ms:g} ms"
    yield f"Timing trace has {count} queries over {wall_s:g} s"
    yield ""
    yield "=== Trace details ==="
    yield f"Trace averages of {per_average} runs:"
    starts = list(range(0, count - per_average + 1, per_average))
    del starts[_AVERAGES_AT_EACH_END:-_AVERAGES_AT_EACH_END]
    for start in starts:
        window = slice(start, start + per_average)
        gpu = times["pipelined_gpu"][window].mean()
        latency = times["latency"][window].mean()
        enqueue = times["enqueue"][window].mean()
        yield (
            f"Average on {per_average} runs - GPU latency: {gpu:g} ms - "
            f"Host latency: {latency:g} ms (enqueue {enqueue:g} ms)"
        )
    yield ""
    yield "=== Performance summary ==="
    yield f"Throughput: {count / wall_s:g} qps"
    for title, step in _LINES.items():
        yield f"{title}: {_statistics(times[step], percentiles)}"
    yield f"Total Host Walltime: {wall_s:g} s"
    yield f"Total GPU Compute Time: {times['pipelined_gpu'].sum() / 1e3:g} s"


def _statistics(times: Array, percentiles: Sequence[float]) -> str:
    ordered = np.sort(times)
    figures = {"min": ordered[0], "max": ordered[-1], "mean": times.mean(), "median": np.median(times)}
    for percent in percentiles:
        figures[f"percentile({percent:g}%)"] = rank_percentile(ordered, percent)
    return ", ".join(f"{name} = {value:g} ms" for name, value in figures.items())


def profile_lines(run: Run) -> Iterator[str]:
    head, *rows = layer_rows(run)
    total = {"name": "Total", "percentage": 100.0}
    for key in ("timeMs", "averageMs", "medianMs"):
        total[key] = sum(row[key] for row in rows)
    yield ""
    yield f"=== Profile ({head['count']} iterations ) ==="
    yield "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer"
    for row in (*rows, total):
        yield _LAYER_ROW.format(**row)


def output_lines(outputs: Arrays) -> Iterator[str]:
    yield "Output Tensors:"
    for name, array in outputs.items():
        yield f"{name}: ({format_shape(array.shape)})"
        yield " ".join(f"{value:g}" for value in array.ravel().tolist())


def rank_percentile(ordered: NDArray[np.float64], percent: float) -> float:
    """trtexec's percentile: one of the sorted samples, never a value between two."""
    beyond = int((1 - np.float32(percent) / 100) * np.float32(ordered.size))
    return float(ordered[max(ordered.size - beyond, 1) - 1])
