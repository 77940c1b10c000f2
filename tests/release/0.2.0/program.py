"""A program written against the Python API of 0.2.0. It uses every name that this release added."""

import dataclasses
import sys
from pathlib import Path

import trtbench
from trtbench import BuildSettings, Built, CompareSettings, Inspection, Limits, LoadSettings, RunSettings

quick = RunSettings(warmup_s=0, iterations=5)

half = BuildSettings(precision=("fp16",), strongly_typed=True, layer_precisions={"/shift/*": "fp32"})
built = trtbench.build("affine.onnx", RunSettings(dims={"n": (1, 2, 8)}, build=half), output="h.plan")
assert isinstance(built, Built) and built.path == Path("h.plan") and built.warnings == []
assert built.size_bytes == built.path.stat().st_size
assert (built.conversion.to, built.conversion.fp32_nodes) == ("fp16", ["/shift/Add"])
assert built.conversion.tool and built.conversion.nodes == 1

inspection = trtbench.inspect(built.path)
assert isinstance(inspection, Inspection) and inspection.dimensions == ["n"]
assert inspection.contents.tensors[0].profiles[0].max == (8, 16)
assert trtbench.inspect("affine.onnx").build_command.startswith("trtbench build")

gain = trtbench.compare(
    "affine.onnx",
    settings=dataclasses.replace(quick, rounds=2, build=half),
    compare_settings=CompareSettings(fail_on="never"),
)
assert gain.runs[0].engine.conversion.to == "fp16" and gain.base_runs[0].engine.conversion is None
assert gain.runs[0].output_checks[0].passed and gain.exit_code == 0

traffic = LoadSettings(rate_per_s=100, max_batch=4, max_delay_s=0.002)
served = trtbench.run("affine.engine", dataclasses.replace(quick, load=traffic)).runs[0]
assert served.metrics["request_ms"].median > 0 and served.load.max_batch == 4

limited = RunSettings(duration_s=0.2, limits=Limits(p99_ms=50, others={"enqueue_ms": 1000}))
most = trtbench.capacity("affine.engine", limited, max_batch=[2], max_delay_s=[0], streams=1)
assert most.runs[0].load.capacity_per_s > 0

tokens = dataclasses.replace(quick, prompt_tokens=4, new_tokens=3)
assert trtbench.run("decoder.engine", tokens).runs[0].generation.new_tokens == 3
assert [stage.name for stage in trtbench.run("repeated.toml", quick).runs[0].stages] == ["first", "counter"]

checked = trtbench.suite("bench.toml", {"iterations": 4}, filter="placed", baseline="baseline.json", shard=(1, 1))
assert checked.is_suite and checked.placements[0].case == "placed" and checked.exit_code == 0

assert not [name for name in sys.modules if name.startswith(("cuda.bindings", "tensorrt"))]
print("done")
