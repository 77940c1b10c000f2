"""Logs and exports in trtexec's layouts, with figures that tests can work out in their heads."""

import json
from collections.abc import Sequence
from pathlib import Path

from trtbench.compare.stored import load
from trtbench.spec.result import Run

SAMPLES = Path(__file__).resolve().parents[2] / "shared" / "samples"
LAYERS = (("stem + relu", 0.75), ("Reformatting CopyNode for Input Tensor 0 to head", 0.25), ("head", 1.0))


def statistics(label: str, median: float) -> str:
    factors = {"min": 0.5, "max": 2, "mean": 1.25, "median": 1}
    factors |= {"percentile(90%)": 1.5, "percentile(95%)": 1.625, "percentile(99%)": 1.75}
    figures = (f"{name} = {median * factor:g} ms" for name, factor in factors.items())
    return f"{label}: {', '.join(figures)}"


def summary(median: float = 2.0, *, copy: float = 0.25, count: int = 5) -> list[str]:
    return [
        f"Timing trace has {count} queries over 3.001 s",
        "=== Performance summary ===",
        f"Throughput: {1000 / median:g} qps",
        statistics("Latency", median + 2 * copy),
        statistics("End-to-End Host Latency", 40),
        statistics("Enqueue Time", 0.125),
        statistics("H2D Latency", copy),
        statistics("GPU Compute Time", median),
        statistics("D2H Latency", copy),
        "Total Host Walltime: 3.001 s",
        "Total GPU Compute Time: 2.9 s",
    ]


def table(*, name_first: bool = False, medians: bool = True) -> list[str]:
    """The profile table. Averages are twice the medians."""
    rows = [("Layer", ["Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)"])]
    for name, ms in (*LAYERS, ("Total", 2.0)):
        rows.append((name, [f"{ms * 80:.2f}", f"{ms * 2:.4f}", f"{ms:.4f}", f"{ms * 50:.1f}"]))
    lines = ["=== Profile (40 iterations ) ==="]
    for name, cells in rows:
        figures = "".join(cell.rjust(12) for cell in (cells if medians else cells[:2] + cells[3:]))
        lines.append(name.rjust(60) + figures if name_first else f"{figures}   {name}")
    return lines


def listing(*, detailed: bool = True, release: int = 10) -> list[str]:
    """What --dumpLayerInfo prints. The list is one message, so its rows have no time stamp."""
    half = {8: "Location: Device, Dimensions: [8,3], Format/Datatype: Row major linear FP16 format"}
    half |= {10: "Dimensions: [8,3], Format/Datatype: Half"}
    half |= {11: "Dimensions: [8,3], Format: Linear, Datatype: Half"}
    rows = [
        f"Name: {name}, LayerType: kgen, Inputs: [ {{ Name: x, {half[release]} }}], Outputs: [ "
        f"{{ Name: y, Dimensions: [8,10], Format/Datatype: Float }}], TacticName: sm80_{index}, "
        f"StreamId: 0, Metadata: [ONNX Layer: a{index}]\x1e[ONNX Layer: b]"
        if detailed
        else name
        for index, (name, _) in enumerate(LAYERS)
    ]
    ending = ["", "I/O Tensors:" if release == 11 else "Bindings:", "pixels:0", "scores"]
    return ["Layer Information:", "[I] [TRT] Init CUDA", "\n".join(["Layers:", *rows, *ending])]


SET_UP = (
    "Duration: 3s (+ 200ms warm up)",
    "Selected Device: NVIDIA L4",
    "Compute Capability: 8.9",
    "Input binding for pixels:0 with dimensions 8x3x32x32 and type fp16 is created.",
    "Output binding for scores with dimensions 8x10 and type fp32 is created.",
)


def log(
    flags: str = "--loadEngine=models/net.engine",
    body: Sequence[str] | None = None,
    *,
    set_up: Sequence[str] = SET_UP,
    version: str | None = "100300",
    status: str | None = "PASSED",
    day: int = 14,
) -> str:
    """A run's console output. A line that does not begin with its level is information."""
    banner = f"TensorRT.trtexec{f' [TensorRT v{version}]' if version else ''} # trtexec {flags}"
    lines = [
        f"[03/{day:02}/2025-09:26:53] {'' if line.startswith('[') else '[I] '}{line}"
        for line in (*set_up, *(summary() if body is None else body))
    ]
    ending = [f"&&&& {status} {banner}"] if status else []
    return "\n".join([f"&&&& RUNNING {banner}", *lines, *ending, ""])


def times(compute: Sequence[float] = (1.0, 2.0, 2.0, 3.0, 2.0), *, copy: float = 0.25, start: float = 200) -> str:
    """One inference after another, the first at `start`."""
    rows = []
    for ms in compute:
        edges = (start, start + copy, start + copy + ms, start + 2 * copy + ms)
        row = {"startEnqMs": start, "endEnqMs": start + 0.01}
        for index, step in enumerate(("H2d", "Compute", "D2h")):
            row |= {f"start{step}Ms": edges[index], f"end{step}Ms": edges[index + 1]}
        row |= {"h2dMs": copy, "computeMs": ms, "d2hMs": copy, "latencyMs": ms + 2 * copy}
        rows.append(", ".join(f'"{key}" : {value:g}' for key, value in row.items()))
        start = edges[-1]
    return _array(rows)


def profile(layers: Sequence[tuple[str, float]] = LAYERS, count: int = 40) -> str:
    """Names go in unescaped, as they do in trtexec."""
    rows = (
        f'"name" : "{name}", "timeMs" : {ms * 2 * count:g}, "averageMs" : {ms * 2:g}, '
        f'"medianMs" : {ms:g}, "percentage" : {ms * 50:g}'
        for name, ms in layers
    )
    return _array([f'"count" : {count}', *rows])


def layer_info(names: Sequence[str] = tuple(name for name, _ in LAYERS)) -> str:
    tensors = [{"Name": "t", "Format/Datatype": "Half"}]
    layers = [{"Name": name, "LayerType": "kgen", "Inputs": tensors} for name in names]
    return json.dumps({"Layers": layers, "Bindings": ["pixels:0", "scores"]}, indent=2)


def _array(rows: Sequence[str]) -> str:
    return "[\n  " + "\n, ".join(f"{{ {row} }}" for row in rows) + "\n]\n"


def write(folder: Path, files: dict[str, str | bytes]) -> list[Path]:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [folder / name for name in files]


def runs_of(folder: Path, content: str | bytes) -> list[Run]:
    return load(*write(folder, {"saved.txt": content})).runs


def run_of(folder: Path, content: str | bytes) -> Run:
    (run,) = runs_of(folder, content)
    return run
