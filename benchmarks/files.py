"""Reading and writing large files. The inputs are made up, and no GPU is needed."""

import gc
import statistics
import time
from dataclasses import replace

import numpy as np

from trtbench import CompareSettings, compare, load
from trtbench.compare.stored import SIZE_LIMIT
from trtbench.files import result_json
from trtbench.report.formats import registry
from trtbench.spec import result as spec
from trtbench.spec.result import Layer, LayerProfile, Process, Result, Roofs, Run, Work
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice
from trtbench.stats import summary
from trtbench.suite.baseline import BaselineFile
from trtbench.suite.suite_file import Entry

from .graph import Graph

_METRICS = ("gpu_ms", "pipelined_gpu_ms", "latency_ms", "enqueue_ms", "h2d_ms", "d2h_ms")
_STEPS = ("Enq", "H2d", "Compute", "D2h")
_ROOFS = Roofs(tflops_per_s={"fp16": 700}, memory_gb_per_s=3e3, l2_gb_per_s=6e3, l2_bytes=1, floor_ms=1e-3)


def _result(path, metrics, samples, layers=0):
    rng = np.random.default_rng(0)
    times = {metric: rng.lognormal(0, 0.05, samples).round(5) for metric in metrics}
    summaries = {metric: summary.summarize(values) for metric, values in times.items()}
    run = Run(
        name="made-up",
        metrics=summaries,
        processes=[Process(metrics=summaries, samples={m: v.tolist() for m, v in times.items()})],
        layers=[
            Layer(
                name=f"/block{i // 10}/conv{i}/Conv_myl0_{i}",
                ms=round(ms, 6),
                type="conv",
                precision="fp16",
                onnx_nodes=[f"/block{i // 10}/conv{i}/{op}" for op in ("Conv", "Relu")],
                kernels=[f"sm90_xmma_fprop_implicit_gemm_f16f16_f16f32_nhwc_0x{i:032x}"],
                kind="convolution",
                flops=int(ms * 10 ** rng.uniform(9, 11)) + 1,
                bytes=int(ms * 10 ** rng.uniform(8, 9)) + 1,
                bound=("compute", "memory", "latency")[i % 3],
                roof_ms=round(ms * rng.uniform(), 7),
            )
            for i, ms in enumerate(rng.exponential(1e-3, layers).tolist())
        ],
        layer_profile=LayerProfile(method="cupti") if layers else None,
        work=Work(roofs=_ROOFS) if layers else None,
    )
    path.write_text(result_json.render(Result(runs=[run])))
    return path


def _times(path, rows):
    stamps = ", ".join(f'"{edge}{step}Ms" : %.6g' for step in _STEPS for edge in ("start", "end"))
    lengths = '"h2dMs" : 0.0131, "computeMs" : %.6g, "d2hMs" : 0.0042, "latencyMs" : %.6g'
    row = f"{{ {stamps}, {lengths} }}"
    times = np.random.default_rng(0).lognormal(0, 0.05, rows).tolist()
    lines = (row % (*[200 + i + step / 8 for step in range(8)], ms, ms + 0.0173) for i, ms in enumerate(times))
    path.write_text("[\n  " + "\n, ".join(lines) + "\n]\n")
    return path


def _suite(count, day):
    """Sweeps of two. On day 3, some regress, break a limit, fail or change their name."""
    runs, sweeps, failures = [], {}, []
    for i in range(count):
        fate = i // 2 % 10 if day == 3 else None
        case = f"{'added' if fate == 0 else 'net'}{i // 2}"
        name, ms = f"{case} batch={i % 2 + 1}", {1: 3.0, 2: 2.04}.get(fate, 2.0)
        if fate == 3:
            failures.append(spec.Failure(name=name, message="Out of memory.", exit_code=3))
            continue
        sweeps.setdefault(case, spec.Sweep(name=case, runs=[], strict=True)).runs.append(name)
        run = Run(
            name=name,
            created=f"2025-03-0{day}",
            settings={"batch": i % 2 + 1},
            metrics={"gpu_ms": spec.Summary(median=ms)},
            limits=[spec.Limit(metric="gpu_ms", bound=2, value=ms, passed=ms <= 2)],
            layers=[Layer(name="conv", ms=ms)],
            layer_profile=LayerProfile(method="cupti"),
            warnings=[Notice(code="throttled", message=f"It slowed by {i} MHz.")],
        )
        runs.append(run)
    return Result(runs=runs, sweeps=list(sweeps.values()), failures=failures)


def _steps(folder, count):
    """Does each step, then names it. In this process, no start-up hides their growth."""
    (past := folder / "past").mkdir(parents=True)
    new, old = _suite(count, 3), past / "2.json"
    for day in (1, 2):
        (past / f"{day}.json").write_text(result_json.render(_suite(count, day)))
    (path := folder / "new.json").write_text(result_json.render(new))
    entry = Entry("", [path], [RunSettings()], CompareSettings())
    entries = [replace(entry, name=sweep.name) for sweep in new.sweeps]
    yield None
    judged = compare(old, path, RunSettings(layers=True))
    yield "`compare`"
    compare(past, path)
    yield "`compare` with a history"
    load(past)
    yield "Merging"
    BaselineFile(old, folder / "suite.toml", entries, "removed").save(new)
    yield "Saving a baseline"
    for name in registry.NAMES:
        if name not in (*registry.NEED_LAYERS, "triton"):
            registry.render(new, name)
            registry.render(judged, name)
            yield f"`{name}`"


def growth(bench):
    gc.set_threshold(50_000)  # as the command does
    seconds = {}
    for count in (1000, 10000):
        start = 0
        for step in _steps(bench.folder / str(count), count):
            seconds.setdefault(step, []).append(time.process_time() - start)
            gc.collect()  # or a short step would pay for the garbage of a long one
            start = time.process_time()
    del seconds[None]
    for step, (few, many) in seconds.items():
        measured = f"{many / few:.1f} times: {many:.2f} s against {few:.2f} s"
        most = 12 if "compare" in step else 15
        what = f"{step}, 10,000 cases against 1,000"
        bench.target(what, f"at most {most}", measured, many <= most * few)


def outputs(bench):
    g = Graph(np.float32)
    g.output(g.op("Relu", g.input("x", [1, 16])), "y", [1, 16])
    run = ("run", g.save(bench.folder / "relu.onnx"), "--provider", "cpu", "--iterations", "1")
    seconds = {"--save-outputs": [], "--expect": []}
    for count in (1000, 10000):
        (folder := bench.folder / f"{count}-samples").mkdir()
        for index in range(count):
            np.save(folder / f"{index}.npy", np.full((1, 16), index, np.float32))
        for flag, times in seconds.items():
            times.append(bench.cli(*run, "--input", folder, flag, f"{folder}.npz").seconds)
    for flag, (few, many) in seconds.items():
        measured = f"{many / few:.1f} times: {many:.1f} s against {few:.1f} s"
        what = f"`run {flag}`, 10,000 samples against 1,000"
        bench.target(what, "at most 15", measured, many <= 15 * few)


def large_suite(bench):
    cases = (f'[[case]]\nname="c{index}"\nmodel="a.onnx"\n' for index in range(100_001))
    (path := bench.folder / "large.toml").write_text("".join(cases))
    seconds = bench.cli("suite", path, codes=(2,)).seconds
    bench.target("Refusing a suite of 100,001 cases", "under 3 s", f"{seconds:.2f} s", seconds < 3)


def measure(bench):
    bench.table("Targets for files", "Figure", "Target", "Measured")
    sides = [_result(bench.folder / f"{side}.json", _METRICS, summary.STORED_SAMPLES) for side in "ab"]
    seconds = statistics.median(bench.cli("compare", *sides).seconds for _ in range(5))
    bench.target("`compare` of two results of the largest size", "at most 0.6 s", f"{seconds:.2f} s", seconds <= 0.6)
    times = _times(bench.folder / "times.json", 10**6)
    done = bench.cli("show", times)
    bench.target(
        f"A trtexec times file of a million rows, {times.stat().st_size / 1e6:.0f} MB",
        "at most 10 s and 1.5 GB",
        f"{done.seconds:.1f} s, {done.peak_bytes / 1e9:.2f} GB",
        done.seconds <= 10 and done.peak_bytes <= 1.5e9,
    )
    with times.open("r+b") as file:
        file.truncate(SIZE_LIMIT + 1)
    seconds = bench.cli("show", times, codes=(2,)).seconds
    bench.target(f"Refusing a file past {SIZE_LIMIT >> 20} MiB", "at most 0.6 s", f"{seconds:.2f} s", seconds <= 0.6)
    times.unlink()
    large, page = (_result(bench.folder / "large.json", ["gpu_ms"], 10**6, 5000), bench.folder / "large.html")
    seconds, size = bench.cli("show", large, "-o", page).seconds, page.stat().st_size
    bench.target(
        "A report of 5,000 layers and a million samples",
        "under 5 s and 5 MB",
        f"{seconds:.1f} s, {size / 1e6:.1f} MB",
        seconds < 5 and size < 5e6,
    )
    large_suite(bench)
    outputs(bench)
    growth(bench)
