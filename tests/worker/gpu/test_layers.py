import importlib.util
import json

import pytest

from tests.machines import QUICK, UNGATED, message

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not importlib.util.find_spec("cupti"), reason="CUPTI is not installed"),
]


@pytest.mark.parametrize("graph", [(), ("--cuda-graph",)])
def test_every_kernel_is_charged_to_its_layer(gpu, graph):
    run = gpu.run("branching", "--layers", *graph, "-o", "run.trace.json")
    profile, layers = run["layer_profile"], run["layers"]
    assert (profile["method"], profile["unattributed_ms"]) == ("cupti", 0)
    assert len({span["stream"] for span in profile["timeline"]}) > 1
    convolutions = [layer for layer in layers if "/Conv" in " ".join(layer["onnx_nodes"])]
    assert {layer["precision"] for layer in convolutions} == {"fp16"}
    assert [1, 1000] in [tensor["shape"][:2] for layer in layers for tensor in layer["outputs"]]
    pools = [layer for layer in layers if layer["type"] == "maxpool"]
    assert len(pools) == 13
    assert all("resample" in kernel for layer in pools for kernel in layer["kernels"])
    assert json.loads((gpu.folder / "run.trace.json").read_text())["traceEvents"]


@pytest.mark.alone
def test_a_widened_layer_comes_first(gpu):
    sides = gpu.engine("narrow"), gpu.engine("widened")
    flags = ("--layers", "--cuda-graph", "--rounds=6", *UNGATED, *QUICK)
    result = gpu.json("compare", *sides, *flags)
    first, (run,) = result["layer_changes"][0], result["runs"]
    assert run["layer_profile"]["method"] == "cupti"
    assert [len(process["layer_ms"]) for process in run["processes"]] == [len(run["layers"])] * 6
    assert first["verdict"] == "regressed"
    assert "/block2 accounts for" in result["conclusion"]
    assert "/block2/Conv" in first["onnx_nodes"]
    assert "/block1/Conv" not in first["onnx_nodes"]


def test_under_nsight_the_profiler_stands_in(gpu):
    gpu.variables["NSYS_PROFILING_SESSION_ID"] = "1"
    run = gpu.run("mlp", "--layers")
    assert run["layer_profile"]["method"] == "profiler"
    assert "Nsight" in message(run, "layers-from-profiler")
