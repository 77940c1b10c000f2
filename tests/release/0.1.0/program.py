"""A program written against the Python API of 0.1.0. It uses every public name."""

import dataclasses
import sys
from pathlib import Path

import trtbench
from trtbench import (
    BuildSettings,
    CompareSettings,
    Comparison,
    ContextSettings,
    InputError,
    Limits,
    MachineError,
    Result,
    Run,
    RunSettings,
    Summary,
    Tolerance,
    TrtbenchError,
)

assert isinstance(trtbench.__version__, str)
quick = RunSettings(warmup_s=0, iterations=10)

settings = dataclasses.replace(
    quick,
    name="mine",
    shapes={"x": [3, 16]},
    inputs=["x=2"],
    rounds=2,
    cuda_graph=True,
    layer_method="profiler",
    save_outputs=Path("y.npz"),
    context=ContextSettings(allocation="shapes"),
    limits=Limits(gpu_ms=1000, memory_bytes=1),
    build=BuildSettings(opt_level=1),
)
result = trtbench.run(model=Path("affine.onnx"), settings=settings)
(run,) = result.runs
assert isinstance(result, Result) and isinstance(run, Run)
assert (result.schema, result.exit_code) == ("trtbench.result/1", 1)
assert result.breaks_limits(run) and [limit.passed for limit in run.limits] == [True, False]
assert (run.name, run.shapes, run.batch) == ("mine", {"x": [3, 16]}, 3)
assert (run.method.graph, run.main_metric, len(run.processes)) == ("captured", "gpu_ms", 2)
gpu = run.metrics["gpu_ms"]
assert isinstance(gpu, Summary) and gpu.count == 20 and run.median("gpu_ms") == gpu.median
assert gpu.interval[0] <= gpu.median <= gpu.interval[1]
assert run.samples_per_s > run.throughput_per_s > 0
assert [layer.name for layer in run.layers] == ["/scale/Mul", "/shift/Add"]
assert run.engine.sha256 and run.environment.gpu and run.memory_bytes["total"]

checked = [
    dataclasses.replace(quick, batch=3, inputs=[f"x={x}"], expect="y.npz", tolerance=tolerance)
    for x, tolerance in ((2, Tolerance()), (3, Tolerance(atol=2.5, rtol=0)), (3, Tolerance()))
]
sweep = trtbench.run(["affine.engine"], checked)
assert [run.output_checks[0].passed for run in sweep.runs] == [True, True, False]
assert sweep.sweeps[0].runs == [run.name for run in sweep.runs]

strict = CompareSettings(threshold=0.01, gate=("gpu", "memory"), fail_on="inconclusive")
live = trtbench.compare(
    base="mlp.engine", new=["deep.engine"], settings=dataclasses.replace(quick, rounds=3), compare_settings=strict
)
row = live.comparisons[0]
assert isinstance(row, Comparison)
assert (row.metric, row.verdict, row.failed, row.count) == ("gpu_ms", "regressed", True, 3)
assert row.interval[0] < row.ratio < row.interval[1] and live.base_runs and live.conclusion
assert live.exit_code == 1

assert [run.name for run in trtbench.load("baseline.json").runs][-1] == "mlp"
assert len(trtbench.load("run.json", [Path("sweep.json")]).runs) == 3

for kind, code, call in (
    (InputError, 2, lambda: RunSettings(batch=0)),
    (InputError, 2, lambda: trtbench.load("missing.json")),
    (MachineError, 3, lambda: trtbench.run("mlp.engine", RunSettings(device=7))),
):
    try:
        call()
    except TrtbenchError as error:
        assert isinstance(error, kind) and error.exit_code == code
        assert error.message in str(error) and hasattr(error, "remedy")
    else:
        raise AssertionError(kind)

assert not [name for name in sys.modules if name.startswith(("cuda.bindings", "tensorrt"))]
print("done")
