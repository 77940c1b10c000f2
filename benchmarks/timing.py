"""`run` beside a C loop and Polygraphy, and its own speed and memory figures."""

import statistics
import subprocess
import threading

from .harness import ROOT, median_us

_MODELS = ("one kernel", "ResNet-18", "BERT", "ResNet-50")
_PROCESSES = 3


def measure(bench):
    library = bench.folder / "launch_loop.so"
    source = ROOT / "benchmarks" / "launch_loop.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    figures = {name: _figures(bench, name, library) for name in _MODELS}
    bench.table("Timing, in µs", "", *_MODELS)
    for title, cell in {
        "Polygraphy, mean with copies": lambda f: "{:.0f}, CV {:.0f}%".format(*f["polygraphy"]),
        "`latency_ms`, with copies": lambda f: _spread(f["plain"], "latency_ms"),
        "`pipelined_gpu_ms` (trtexec's method)": lambda f: _spread(f["plain"], "pipelined_gpu_ms"),
        "`gpu_ms`": lambda f: _spread(f["plain"], "gpu_ms"),
        "`gpu_ms` under a graph": lambda f: f"{f['gpu']:.1f}",
        "Period under a graph": lambda f: f"{f['period']:.2f}",
        "Period of the C loop": lambda f: f"{f['c']:.2f}",
    }.items():
        bench.row(title, *map(cell, figures.values()))
    bench.table("Targets of `run`", "Figure", "Target", "Measured")
    for name, each in figures.items():
        least, ratio = 0.6 if name == "one kernel" else 0.99, each["c"] / each["period"]
        bench.target(f"Throughput against the C loop, {name}", f"at least {least}", f"{ratio:.3f}", ratio >= least)
    for name in _MODELS[1:]:
        period, gap = figures[name]["c"], figures[name]["gpu"] - figures[name]["c"]
        allowed = 0.01 * period + 1.5
        bench.target(
            f"`gpu_ms` against the C loop's period, {name}",
            f"within {allowed:.1f} µs",
            f"{gap:+.1f} µs",
            abs(gap) <= allowed,
        )
    for name in ("ResNet-18", "BERT"):
        spread = figures[name]["plain"]["metrics"]["gpu_ms"]["cv_percent"]
        bench.target(f"CV of `gpu_ms` with no graph, {name}", "at most 1%", f"{spread:.2f}%", spread <= 1)
    _memory(bench, figures)
    seconds = statistics.median(bench.cli("run", "--help").seconds for _ in range(5))
    bench.target("`run --help`", "at most 0.3 s", f"{seconds:.2f} s", seconds <= 0.3)


def _spread(run, metric):
    return f"{median_us(run, metric):.1f}, CV {run['metrics'][metric]['cv_percent']:.1f}%"


def _figures(bench, name, library):
    """trtbench and the C loop take turns, and each figure is the median over their processes."""
    engine, runs, loops = bench.engine(name), [], []
    for _ in range(_PROCESSES):
        runs.append(bench.run(engine, "--require-graph", "--no-transfers"))
        loops.append(float(bench.python("-m", "benchmarks.peers", "c", engine, library).stdout))
    peer = bench.python("-m", "benchmarks.peers", "polygraphy", engine).stdout.split()[-2:]
    return {
        "plain": bench.run(engine),
        "gpu": statistics.median(median_us(run, "gpu_ms") for run in runs),
        "period": statistics.median(1e6 / run["throughput_per_s"] for run in runs),
        "c": statistics.median(loops),
        "polygraphy": [float(word) for word in peer],
    }


def _memory(bench, figures):
    wrong = []
    for name, each in figures.items():
        own, ours = (bench.json("inspect", bench.engine(name))["contents"], each["plain"]["memory_bytes"])
        for key, theirs in (
            ("weights", own["weights_bytes"]),
            ("activations", max(own["activations_bytes_by_profile"])),
        ):
            if ours[key] != theirs:
                wrong.append(f"{name} {key} {ours[key]:,} against {theirs:,}")
    bench.target(
        "Weights and activations against TensorRT's figures",
        "exact",
        ", ".join(wrong) or "exact for all four",
        not wrong,
    )
    seen, done = [0], threading.Event()

    def watch():
        query = ["nvidia-smi", "--query-compute-apps=used_memory", "--format=csv,noheader,nounits"]
        while not done.wait(0.1):
            seen.extend(map(int, subprocess.check_output(query).split()))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        total = bench.run(bench.engine("ResNet-50"), "--duration", "2s")["memory_bytes"]["total"]
    finally:
        done.set()
        watcher.join()
    gap = total / (max(seen) << 20) - 1
    bench.target("Total memory against nvidia-smi, ResNet-50", "within 2%", f"{gap:+.2%}", abs(gap) <= 0.02)
