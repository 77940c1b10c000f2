"""Multi-device engines, as far as one GPU goes. NCCL does not support two ranks on it."""

import os

import numpy as np
import pytest

from tests.machines import QUICK, codes

NEEDS = "needs 2 ranks on 2 GPUs"


@pytest.fixture
def one(gpu):
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    gpu.variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[0]
    return gpu


def all_reduce(machine, ranks):
    networks = pytest.importorskip("tests.worker.gpu.networks")
    path = machine.folder / "sum.engine"
    networks.build(path, networks.all_reduce(ranks))
    return path


def test_a_real_plan_shows_its_ranks(host):
    all_reduce(host, 7)
    program = (
        "from pathlib import Path\nfrom trtbench.models.engine.locate import locate\n"
        "from trtbench.worker.backends.tensorrt.multi_device import world_size\n"
        "print(world_size(locate(Path('sum.engine'), None, Path())))"
    )
    assert host.python(program) == "7\n"


@pytest.mark.parametrize("layer, ranks", [("attention", 1), ("attention", 2), ("collective", 2)])
def test_a_real_network_shows_whether_it_spans_gpus(host, layer, ranks):
    pytest.importorskip("tensorrt_rtx")
    program = f"""
import tensorrt_rtx as trt
from trtbench.worker.backends.tensorrt.multi_device import spans_gpus
builder = trt.Builder(trt.Logger())
network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
x = network.add_input("x", trt.float16, (1, 2, 8, 16))
if {layer!r} == "attention":
    layer = network.add_attention(x, x, x, trt.AttentionNormalizationOp.SOFTMAX, False)
else:
    operations = trt.CollectiveOperation.ALL_REDUCE, trt.ReduceOperation.SUM
    layer = network.add_dist_collective(x, *operations, -1, [])
layer.num_ranks = {ranks}
print(spans_gpus(trt, network))
"""
    assert host.python(program) == f"{ranks > 1}\n"


@pytest.mark.gpu
@pytest.mark.parametrize(
    "flags, code, words",
    [
        ((), 2, (NEEDS, "Add --ranks 2.")),
        (("--ranks", "2"), 3, (NEEDS, "this machine shows 1 GPU")),
        (("--ranks", "1"), 2, (f"{NEEDS}, but --ranks is 1", "world_size (1)", "compilation (2)")),
    ],
)
def test_a_two_rank_engine_says_what_it_needs(one, flags, code, words):
    text = one.error("run", all_reduce(one, 2), *QUICK, "--timeout", "60s", *flags, code=code)
    assert all(phrase in text for phrase in words), text


@pytest.mark.gpu
def test_a_two_rank_engine_is_inspected(one):
    inspection = one.json("inspect", all_reduce(one, 2))
    assert inspection["contents"]["activations_bytes_by_profile"], inspection


@pytest.mark.gpu
def test_one_rank_runs_with_nccl(one):
    run = one.run("affine", "--ranks", "1", "--timeout", "60s")
    assert "no-effect" in codes(run), run["warnings"]
    assert run["ranks"][0]["median_ms"]["gpu_ms"] == run["metrics"]["gpu_ms"]["median"], run


@pytest.mark.gpu
def test_a_collective_of_one_rank_gives_its_input(one):
    x = np.arange(1024, dtype=np.float32).reshape(4, 256)
    try:
        outputs, run = one.outputs(all_reduce(one, 1), "--ranks", "1", "--timeout", "60s", x=x)
    except AssertionError as error:
        if "TensorRT says" in str(error):
            pytest.skip(f"TensorRT builds it, but does not run it: {error}")
        raise
    np.testing.assert_array_equal(outputs["y"], x)
    assert len(run["ranks"]) == 1, run
