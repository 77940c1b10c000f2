"""Example results for the tests of reports. Every figure here is invented."""

from dataclasses import replace

from trtbench import CompareSettings, RunSettings
from trtbench.spec.result import (
    Comparison,
    Difference,
    Engine,
    Environment,
    Failure,
    Layer,
    LayerChange,
    LayerProfile,
    Limit,
    Method,
    OutputCheck,
    Process,
    Reading,
    Result,
    Run,
    Span,
    Summary,
    Sweep,
)
from trtbench.spec.warnings import Notice
from trtbench.suite.baseline import BaselineFile
from trtbench.suite.suite_file import Entry

MIB = 1 << 20
HOSTILE_NAMES = [
    "<script>alert(1)</script>",
    "[bold]x[/bold]",
    "a|b",
    "=1+1",
    "a,\"b\" & 'c' ]]>",
    "\x00\x1b[31m\t\r\n\uffff",
    "lone\udc80",
    "模型 é",
]


def summary(median, **fields):
    scales = {"min": 0.9, "mean": 1.01, "p90": 1.1, "p95": 1.2, "p99": 1.3, "max": 1.5}
    figures = {key: round(median * scale, 6) for key, scale in scales.items()}
    return Summary(count=1000, median=median, cv_percent=0.5, **figures, **fields)


def run(name="resnet18", gpu_ms=2.0, **fields):
    """A run in one process, with no layers."""
    medians = {"gpu_ms": gpu_ms, "pipelined_gpu_ms": gpu_ms + 0.1, "latency_ms": gpu_ms + 0.5}
    medians |= {"enqueue_ms": 0.2, "h2d_ms": 0.3, "d2h_ms": 0.01}
    metrics = {metric: summary(median) for metric, median in medians.items()}
    rate = round(800 / gpu_ms, 3)
    memory = {"weights": 44 * MIB, "activations": 18 * MIB, "io": 2 * MIB, "total": 64 * MIB}
    process = Process(
        metrics=metrics,
        throughput_per_s=rate,
        total_memory_bytes=memory["total"],
        samples={m: [each.min, each.median, each.max] for m, each in metrics.items()},
        readings=[Reading(metric="gpu_ms", progress=1.0, sm_clock_mhz=1500, power_w=120.5)],
    )
    whole = Run(
        name=name,
        created="2025-03-14T09:26:53Z",
        engine=Engine(path=f"{name}.engine", size_bytes=45 * MIB, tensorrt_version="10.16.1"),
        environment=Environment(gpu="Test GPU", driver="580.1", runtime="tensorrt", runtime_version="10.16.1"),
        method=Method(graph="off", transfers=True, streams=1),
        shapes={"x": [1, 3, 224, 224]},
        output_shapes={"y": [1, 1000]},
        batch=1,
        metrics=metrics,
        throughput_per_s=rate,
        samples_per_s=rate,
        memory_bytes=memory,
        processes=[process],
    )
    return replace(whole, **fields)


def profiled_run(name="resnet18", **fields):
    """A run over several processes, whose kernels use two streams and overlap on the first."""
    layers = [
        Layer(
            name="conv",
            ms=1.2,
            type="Convolution",
            precision="FP16",
            onnx_nodes=["Conv_0", "Relu_1"],
            kernels=["im2col", "gemm"],
        ),
        Layer(name="pool", ms=0.5, type="Pooling", precision="FP16", kernels=["max"]),
        Layer(name="copy", ms=0.2, reformat=True, kernels=["transpose"]),
    ]
    timeline = [
        Span(name="im2col", start_ms=0.0, ms=0.2, layer=0),
        Span(name="gemm", start_ms=0.2, ms=1.0, layer=0),
        Span(name="transpose", start_ms=0.3, ms=0.2, stream=1, layer=2),
        Span(name="max", start_ms=1.19, ms=0.5, layer=1),
        Span(name="memset", start_ms=1.9, ms=0.1),
    ]
    profile = LayerProfile(method="cupti", iterations=50, idle_ms=0.21, unattributed_ms=0.1, timeline=timeline)
    base = run(name, layers=layers, layer_profile=profile, throughput_interval=(320.0, 500.0))
    metrics = base.metrics | {
        "gpu_ms": summary(2.0, interval=(1.98, 2.02)),
        "latency_ms": summary(2.5, interval=(2.4, 2.6)),
    }
    return replace(base, **{"metrics": metrics, "processes": base.processes * 3, **fields})


def row(name="resnet18", **fields):
    """A gated regression of 10%."""
    regression = Comparison(
        name=name,
        metric="gpu_ms",
        statistic="median",
        base=2.0,
        new=2.2,
        ratio=1.1,
        interval=(1.08, 1.12),
        verdict="regressed",
        threshold=0.02,
        confidence=0.95,
        evidence="rounds",
        count=6,
        gated=True,
        failed=True,
    )
    return replace(regression, **fields)


def p99_limit(value, bound=3.0):
    passed = value is not None and value <= bound
    return Limit(metric="gpu_ms", statistic="p99", bound=bound, value=value, passed=passed)


def plain():
    notice = Notice(code="throttled", message="The GPU slowed its clock.")
    return Result(trtbench_version="0.1.0", runs=[profiled_run(warnings=[notice])])


def imported():
    """As from a trtexec log, where most figures are absent."""
    logged = Run(
        name="net",
        method=Method(tool="trtexec"),
        metrics={"pipelined_gpu_ms": Summary(median=1.5), "trtexec_latency_ms": summary(2.0)},
        layers=[Layer(name="conv", ms=1.001), Layer(name="shape"), Layer(name="fc", ms=0.25)],
        layer_profile=LayerProfile(method="profiler", iterations=100),
    )
    return Result(runs=[logged])


def sweep():
    """The largest batch breaks the limit, which is what a sweep is for."""
    runs = [
        run(
            f"net batch={batch}",
            ms,
            batch=batch,
            shapes={"x": [batch, 3, 224, 224]},
            samples_per_s=800 / ms * batch,
            limits=[p99_limit(round(ms * 1.3, 6))],
        )
        for batch, ms in ((1, 1.0), (4, 2.0), (16, 5.0))
    ]
    names = [each.name for each in runs]
    return Result(runs=runs, sweeps=[Sweep(name="net", runs=names, best=names[1])])


def comparison():
    """resnet18 regressed, and bert is too noisy to call."""
    rate = {"base": 400.0, "new": 363.636, "ratio": 0.909, "interval": (0.89, 0.93)}
    noisy = {"new": 2.02, "ratio": 1.01, "interval": (0.97, 1.05), "advice": "Run more rounds."}
    changes = [
        LayerChange(
            name="resnet18",
            base_layers=["conv", "relu"],
            new_layers=["conv + relu"],
            base_ms=1.2,
            new_ms=1.5,
            change_ms=0.3,
            share=1.5,
            status="fused-differently",
            base_precision="FP16",
            new_precision="FP32",
        ),
        LayerChange(name="resnet18", base_layers=["copy"], base_ms=0.1, change_ms=-0.1, status="removed"),
    ]
    return Result(
        conclusion="resnet18 is 10% slower.",
        comparisons=[
            row(),
            row(metric="throughput_per_s", statistic=None, gated=False, failed=False, **rate),
            row("bert", verdict="inconclusive", failed=False, **noisy),
        ],
        differences=[Difference(name="resnet18", what="driver", base="570.1", new="580.1")],
        layer_changes=changes,
        runs=[run(gpu_ms=2.2), run("bert", 2.02)],
        base_runs=[profiled_run(), run("bert")],
    )


def suite():
    """One case passes, one breaks a limit, one is wrong, one has vanished and one cannot run."""
    slow = Limit(metric="throughput_per_s", bound=500.0, value=400.0, passed=False)
    right = OutputCheck(name="y", passed=True, max_abs_error=0.001, cosine=0.9999)
    wrong = OutputCheck(name="y", passed=False, max_abs_error=0.5, problem="3 values differ.")
    return Result(
        failures=[
            Failure(name="gone", message="It is in the baseline only.", exit_code=1),
            Failure(name="huge", message="Out of memory.\nUse a smaller batch.", exit_code=3),
        ],
        runs=[
            run("good", limits=[p99_limit(2.6)], output_checks=[right]),
            run("slow", limits=[slow]),
            run("wrong", output_checks=[wrong]),
        ],
    )


def hostile_run(text):
    return run(
        text,
        environment=Environment(gpu=text, runtime=text),
        shapes={text: [1]},
        layers=[Layer(name=text, ms=1.0, type=text, onnx_nodes=[text], kernels=[text])],
        layer_profile=LayerProfile(method="cupti", timeline=[Span(name=text, start_ms=0.0, ms=1.0, layer=0)]),
        output_checks=[OutputCheck(name=text, passed=False, problem=text)],
        warnings=[Notice(code=text, message=text)],
    )


def hostile(names=HOSTILE_NAMES):
    """Markup, formulas and control characters in every place where text comes from outside."""
    return Result(
        failures=[Failure(name=name, message=name, exit_code=2) for name in names],
        warnings=[Notice(code="odd", message=name) for name in names],
        runs=[hostile_run(name) for name in names],
    )


def hostile_comparison(names=HOSTILE_NAMES):
    return replace(
        hostile(names),
        conclusion=" ".join(names),
        comparisons=[row(name, advice=name) for name in names],
        differences=[Difference(name=name, what=name, base=name, new=name) for name in names],
        layer_changes=[
            LayerChange(name=name, new_layers=[name], new_ms=1.0, change_ms=1.0, status="added") for name in names
        ],
        base_runs=[hostile_run(name) for name in names],
    )


def save_baseline(path, result, cases):
    """As a suite of these cases does."""
    entries = [Entry(name, [path], [RunSettings()], CompareSettings()) for name in cases]
    file = BaselineFile(path, path.with_name("s.toml"), entries, "removed")
    return file.save(result)


def empty():
    return Result(runs=[])


EXAMPLES = [plain, imported, sweep, comparison, suite, hostile, hostile_comparison, empty]
