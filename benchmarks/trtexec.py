"""trtexec as a peer, where it is on the PATH: how long it takes, and how far two logs differ."""

import shutil
import statistics
import subprocess
import time

from benchmarks.harness import median_us

_RUNS = 5


def measure(bench):
    if not shutil.which("trtexec"):
        bench.say("\ntrtexec is not on the PATH, so it was not run.")
        return
    engine, log = bench.engine("ResNet-18"), bench.folder / "trtexec.log"
    plan = engine
    if _trtexec(log, f"--loadEngine={plan}", "--duration=0") is None:  # it has another TensorRT
        plan = bench.folder / "trtexec.engine"
        _trtexec(
            log, f"--onnx={engine.with_suffix('.onnx')}", "--stronglyTyped", f"--saveEngine={plan}"
        )
    theirs, ours = [], []
    for _ in range(_RUNS):
        if (seconds := _trtexec(log, f"--loadEngine={plan}", "--useCudaGraph")) is None:
            raise RuntimeError(f"trtexec failed:\n{log.read_text()[-2000:]}")
        theirs.append((seconds, median_us(bench.json("show", log)["runs"][0], "pipelined_gpu_ms")))
        done = bench.cli("run", engine, "--require-graph", "-o", kept := bench.folder / "own.json")
        ours.append((done.seconds, median_us(bench.json("show", kept)["runs"][0], "gpu_ms")))
    title = f"Beside trtexec: ResNet-18 under a graph, {_RUNS} runs each"
    bench.table(title, "Tool", "Seconds", "GPU time, µs", "Furthest two runs")
    for tool, runs in (
        ("trtexec" + ", its own build" * (plan != engine), theirs),
        ("trtbench", ours),
    ):
        seconds, times = zip(*runs, strict=True)
        bench.row(
            tool,
            f"{statistics.median(seconds):.2f}",
            f"{statistics.median(times):.1f}",
            f"{max(times) / min(times) - 1:.2%}",
        )


def _trtexec(log, *flags):
    """The seconds that it took, or None if it failed."""
    start = time.perf_counter()
    with log.open("wb") as file:
        failed = subprocess.run(["trtexec", *flags], stdout=file, stderr=file).returncode
    return None if failed else time.perf_counter() - start
