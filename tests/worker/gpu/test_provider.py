import importlib.util

import numpy as np
import pytest

from tests.machines import OUTPUTS_ONLY, message
from tests.small_models import DYNAMIC, SECOND_PROFILE

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(
        not importlib.util.find_spec("onnxruntime_ep_nv_tensorrt_rtx"),
        reason="the TensorRT-RTX provider is not installed",
    ),
]
PROVIDER = ("--provider", "tensorrt-rtx")


@pytest.mark.parametrize("graph", [(), ("--cuda-graph",)])
def test_resnet_18_against_its_engine(gpu, graph):
    sides = gpu.onnx("resnet18"), gpu.engine("resnet18")
    flags = (*OUTPUTS_ONLY, "--atol=0.05")
    result = gpu.json("compare", *sides, *PROVIDER, *graph, *flags)
    assert [row["metric"] for row in result["comparisons"]] == ["gpu_ms", "latency_ms"]
    assert result["base_runs"][0]["method"]["graph"] == ("runtime" if graph else "off")
    assert result["runs"][0]["output_checks"][0]["cosine"] > 0.9999


@pytest.mark.parametrize(
    "rows, flags",
    [
        (3, ("--cuda-graph", "--streams", "2", "--runtime-cache", "kernels")),
        (40, (*DYNAMIC, *SECOND_PROFILE, "--workspace", "64MiB", "--shared-memory", "48KiB")),
    ],
)
def test_its_outputs_are_right(gpu, rows, flags):
    x = np.arange(rows * 16, dtype=np.float32).reshape(rows, 16)
    outputs, run = gpu.outputs(gpu.onnx("affine"), *PROVIDER, *flags, x=x)
    np.testing.assert_array_equal(outputs["y"], 2 * x + 1)
    assert run["method"]["opt_profile"] == (rows > 8)


def test_nodes_that_fall_back_to_the_cpu_are_reported(gpu):
    run = gpu.run(gpu.onnx("mlp"), *PROVIDER, "--provider-option", "nv_op_types_to_exclude=Tanh")
    assert "Tanh x3" in message(run, "cpu-fallback")


@pytest.mark.parametrize("graph, padded_to", [((), None), (("--cuda-graph",), 3)])
def test_it_serves_batches_of_every_size(gpu, graph, padded_to):
    flags = ("--rate=10000/s", "--max-batch=3", "--max-delay=0.2ms", "--iterations=200")
    load = gpu.run(gpu.onnx("affine"), *PROVIDER, *flags, *graph)["load"]
    assert 1 < load["mean_batch"] <= 3
    assert load.get("padded_to") == padded_to
