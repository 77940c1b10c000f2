import json
import subprocess

import numpy as np
import pytest

from benchmarks.models import bert, resnet, vit
from tests.machines import CPU, QUICK, codes, message

pytestmark = pytest.mark.gpu


def test_resnet_18_matches_onnx_runtime_and_tensorrt_s_own_sizes(gpu):
    gpu.run(gpu.onnx("resnet18"), *CPU, "--iterations=1", "--save-outputs=y.npz")
    run = gpu.run("resnet18", "--expect=y.npz", "--min-cosine", "0.9999", "--atol", "0.05")
    assert run["output_checks"][0]["passed"]
    contents = gpu.json("inspect", gpu.engine("resnet18"))["contents"]
    assert run["memory_bytes"]["activations"] == contents["activations_bytes_by_profile"][0]
    assert run["memory_bytes"]["weights"] == contents["weights_bytes"]


def test_the_held_stream_does_not_hang_on_a_long_queue(gpu):
    run = gpu.run("long", "--iterations=3")
    assert "stream-not-held" in codes(run)
    assert "gpu_ms" not in run["metrics"]
    assert "gpu_ms" in gpu.run("long", "--iterations=3", "--cuda-graph")["metrics"]


def test_a_weight_budget_keeps_less_on_the_gpu(gpu):
    whole, held = gpu.outputs("streamed")
    streamed, run = gpu.outputs("streamed", "--weight-budget", "0%", "--cuda-graph")
    np.testing.assert_allclose(streamed["y"], whole["y"], atol=1e-3)
    assert run["memory_bytes"]["weights"] < held["memory_bytes"]["weights"] / 2
    assert "tensorrt" not in codes(held)


def test_auxiliary_streams_of_our_own(gpu):
    theirs, run = gpu.outputs("branching")
    assert run["engine"]["aux_streams"] > 0
    ours, run = gpu.outputs("branching", "--own-aux-streams", "--require-graph")
    np.testing.assert_array_equal(ours["y"], theirs["y"])
    assert "no-effect" not in codes(run)


def test_allocation_by_shapes_needs_less(gpu):
    shapes = ("--min-shapes", "x:1x3x224x224", "--max-shapes=x:16x3x224x224")
    gpu.cli("build", resnet(18, "n").save(gpu.folder / "m.onnx"), *shapes, "--opt-shapes", "x:2x3x224x224")
    whole, static = gpu.outputs(gpu.folder / "m.engine")
    tight, run = gpu.outputs(gpu.folder / "m.engine", "--allocation", "shapes")
    np.testing.assert_array_equal(tight["y"], whole["y"])
    assert run["memory_bytes"]["activations"] == static["memory_bytes"]["activations_for_shapes"]
    assert run["memory_bytes"]["activations"] < static["memory_bytes"]["activations"]


@pytest.mark.parametrize("flags", [("--rtx-graph",), ("--specialization", "lazy"), ("--specialization", "none")])
def test_its_own_modes_give_the_same_outputs(gpu, flags):
    outputs, run = gpu.outputs("affine", "--input", "x=3", *flags)
    assert (outputs["y"] == 7).all()
    assert run["method"]["graph"] == ("runtime" if "--rtx-graph" in flags else "off")


def test_its_own_graph_is_not_claimed_while_weights_stream(gpu):
    run = gpu.run("streamed", "--rtx-graph", "--weight-budget", "0%")
    assert run["method"]["graph"] == "fell-back"
    assert "--weight-budget" in message(run, "graph-fallback")
    assert gpu.run("streamed", "--rtx-graph")["method"]["graph"] == "runtime"


def test_what_it_accepts_but_does_not_do_is_reported(gpu):
    assert "--persistent-l2" in gpu.error("run", gpu.engine("mlp"), "--persistent-l2", "1MiB")
    assert "saved nothing" in message(gpu.run("marked", "--debug-tensors", "seen"), "no-effect")


def test_the_runtime_cache_is_shared_safely_and_rebuilt(gpu):
    gpu.cache = gpu.folder / "cache"
    engine = gpu.engine("mlp")
    for process in [gpu.start("run", engine, *QUICK, "--share-gpu") for _ in range(2)]:
        with process:
            assert "cache" not in process.communicate()[0]
        assert process.returncode == 0
    (file,) = gpu.cache.glob("trtbench/*.runtime")
    file.write_bytes(file.read_bytes()[:-100])
    assert "cache-rebuilt" in codes(gpu.run(engine))
    assert "cache-rebuilt" not in codes(gpu.run(engine))


def test_a_named_runtime_cache_that_is_damaged_is_kept_aside(gpu):
    (gpu.folder / "named").write_bytes(b"not a cache" * 20)
    assert "cache-rebuilt" in codes(gpu.run("mlp", "--runtime-cache", "named"))
    assert (gpu.folder / "named.old").read_bytes() == b"not a cache" * 20
    assert "cache-rebuilt" not in codes(gpu.run("mlp", "--runtime-cache", "named"))


def test_a_damaged_engine_is_explained_in_tensorrt_s_words(gpu):
    data = bytearray(gpu.engine("mlp").read_bytes())
    data[64:400] = bytes(336)
    (gpu.folder / "bad.engine").write_bytes(data)
    text = gpu.error("run", "bad.engine")
    assert "bad.engine is damaged" in text
    assert "TensorRT says" in text


def test_a_plugin_library_is_loaded_into_the_worker(gpu):
    source = '#include <stdio.h>\n__attribute__((constructor)) void f() { fopen("loaded", "w"); }'
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", gpu.folder / "p.so"], input=source, text=True, check=True)
    gpu.run("mlp", "--plugin", "p.so")
    assert (gpu.folder / "loaded").exists()


def test_running_out_of_memory(gpu):
    shapes = ("--min-shapes", "size:1x1", "--opt-shapes", "size:2x3", "--max-shapes=size:999999x999999")
    text = gpu.error("run", gpu.onnx("expand"), *shapes, "--shapes=size:999999x999999", code=3)
    assert "out of memory" in text


@pytest.mark.alone
def test_a_busy_neighbour_is_noticed(gpu):
    with gpu.start("run", gpu.engine("mlp"), "--duration", "60s", "--log-level", "info") as busy:
        try:
            next(line for line in busy.stderr if "Loaded engine" in line)
            beside = gpu.start("run", gpu.engine("mlp"), *QUICK, "--share-gpu", "--format=json")
            (run,) = json.loads(beside.communicate()[0])["runs"]
        finally:
            busy.terminate()
    assert "shared-gpu" in codes(run)
    assert busy.returncode == 130
    assert not gpu.leftovers()


@pytest.mark.parametrize("model", [lambda **options: resnet(18, **options), bert, vit], ids=["resnet", "bert", "vit"])
def test_fp16_passes_for_fp32_by_default(gpu, model):
    exact = model(dtype=np.float32).save(gpu.folder / "fp32.onnx")
    gpu.run(exact, *CPU, "--iterations=1", "--save-outputs=y.npz")
    (check,) = gpu.run(model().save(gpu.folder / "fp16.onnx"), "--expect=y.npz")["output_checks"]
    assert 0 < check["max_abs_error"] < 0.1


def test_it_still_ignores_no_tf32(gpu):
    """When this fails, the warning must go."""
    usual, _ = gpu.outputs(gpu.onnx("heavy"))
    asked, run = gpu.outputs(gpu.onnx("heavy"), "--no-tf32")
    np.testing.assert_array_equal(asked["y"], usual["y"])
    assert "NVIDIA_TF32_OVERRIDE=0" in message(run, "no-effect")
    gpu.variables["NVIDIA_TF32_OVERRIDE"] = "0"
    assert "no-effect" not in codes(gpu.run(gpu.onnx("heavy"), "--no-tf32"))
