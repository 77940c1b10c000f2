import json
import struct

import pytest

from tests.machines import codes, message
from tests.small_models import DYNAMIC


def test_a_real_plan_is_built_and_inspected_without_a_gpu(host):
    assert "Wrote m.engine" in host.cli("build", host.onnx("affine"), "-o", "m.engine", *DYNAMIC).stdout
    found = host.json("inspect", "m.engine")
    assert (found["runtime"], found["wrapper"], found["contents"]) == ("rtx", None, None)
    assert found["tensorrt_version"].startswith("1.")
    assert found["size_bytes"] == (host.folder / "m.engine").stat().st_size


@pytest.mark.parametrize(
    "model, flags, words",
    [
        ("unknown", (), "cannot read the ONNX model"),
        ("affine", ("--opt-shapes", "x:4x16", "--max-shapes", "x:2x16"), "out of order"),
        ("affine", ("--shapes", "x:4x17"), "-1x16 in the model"),
        ("affine", ("--precision", "int8"), "--input"),
        ("expand", (), "holds a shape"),
    ],
)
def test_a_build_that_fails_keeps_the_old_engine(host, model, flags, words):
    host.write("m.engine", "old")
    assert words in host.error("build", host.onnx(model), "-o", "m.engine", *flags)
    assert host.read("m.engine") == "old"


def test_guessed_shapes_are_warned_of(host):
    said = host.cli("build", host.onnx("affine"), "-o", "m.engine").stderr
    assert "'n' had no size" in said and "set to 1: x:1x16" in said


def test_inspect_adds_the_contents_on_a_gpu(machine):
    contents = machine.json("inspect", machine.engine("profiles"))["contents"]
    x, y = contents["tensors"]
    assert (x["name"], x["dtype"], x["shape"], y["mode"]) == ("x", "fp32", [-1, 16], "output")
    assert x["profiles"][1] == {"min": [8, 16], "opt": [32, 16], "max": [64, 16]}
    assert len(contents["activations_bytes_by_profile"]) == 2
    assert "fp32" in {layer.get("precision") for layer in contents["layers"]}
    assert "64x16" in machine.cli("inspect", machine.engine("profiles")).stdout


def test_a_wrapped_engine_runs_and_says_so(machine):
    metadata = json.dumps({"task": "detect", "stride": 32}).encode()
    wrapped = machine.folder / "yolo.engine"
    wrapped.write_bytes(struct.pack("<i", len(metadata)) + metadata + machine.engine("affine").read_bytes())
    outputs, run = machine.outputs(wrapped, "--input", "x=1")
    assert (outputs["y"] == 3).all()
    assert "ultralytics" in message(run, "unwrapped")
    assert machine.json("inspect", wrapped)["metadata"]["task"] == "detect"


def test_concurrent_builds_both_reach_the_timing_cache(standin):
    flags = ("--timing-cache", "timings", "--share-gpu")
    builds = [standin.start("build", standin.onnx(name), "-o", name, *flags) for name in ("mlp", "logarithm")]
    for process in builds:
        with process:
            process.communicate()
    assert {"/layer0/MatMul", "/Log"} <= set(standin.read("timings").split())


def test_a_timing_cache_from_another_gpu_is_rebuilt(standin):
    flags = ("--timing-cache", "timings")
    assert "cache-rebuilt" not in codes(standin.run(standin.onnx("mlp"), *flags))
    standin.world["name"] = "Other GPU"
    assert "cache-rebuilt" in codes(standin.run(standin.onnx("mlp"), *flags))
    assert "Other GPU" in standin.read("timings")


def states(machine, code=0):
    return {each["part"]: each["status"] for each in machine.json("doctor", code=code)["findings"]}


def test_doctor_without_a_gpu(host):
    found = states(host, code=3)
    assert (found["gpu"], found["rtx"], found["provider cpu"]) == ("problem", "ok", "ok")


def test_doctor_with_one(machine):
    assert states(machine)["driver"] == "ok"


def test_doctor_names_what_would_disturb_a_measurement(standin):
    standin.world |= {"strangers": 1, "throttle": 0x20}
    standin.variables["CUDA_LAUNCH_BLOCKING"] = "1"
    said = standin.cli("doctor").stdout
    assert all(words in said for words in ("open in 1 process", "heat", "CUDA_LAUNCH_BLOCKING"))


def test_build_flags_reach_the_builder(machine):
    machine.cache = machine.folder / "cache"
    flags = ("--strongly-typed", "--no-tf32", "--opt-level", "1", "--no-layer-details")
    machine.cli("build", machine.onnx("mlp"), "-o", "m.engine", *flags, "--no-timing-cache")
    layers = machine.json("inspect", "m.engine")["contents"]["layers"]
    assert layers
    assert not any(layer["onnx_nodes"] for layer in layers)
    machine.run(machine.folder / "m.engine", "--no-runtime-cache")
    assert not list(machine.cache.glob("trtbench/*.*"))
    assert b'"TF32"' not in (machine.folder / "m.engine").read_bytes()
