import numpy as np
import pytest

from tests.machines import QUICK, codes

X = np.arange(32, dtype=np.float32).reshape(2, 16)


@pytest.mark.parametrize("flags", [(), ("--cuda-graph",)])
def test_each_stream_has_its_own_buffers_and_latency(machine, flags):
    outputs, run = machine.outputs("affine", "--streams", "3", *flags, x=X)
    np.testing.assert_array_equal(outputs["y"], 2 * X + 1)
    assert [stream["count"] for stream in run["stream_latency_ms"]] == [20] * 3
    memory = run["memory_bytes"]
    assert memory["io"] == 3 * 2 * X.nbytes
    assert memory["each_stream"] == (memory["io"] + memory["activations"] + memory["context"]) // 3


def test_an_old_tensorrt_needs_a_profile_for_each_stream(standin):
    standin.world["tensorrt"] = "8.6.2.3"
    assert len(standin.run("twin-profiles", "--streams=2")["stream_latency_ms"]) == 2
    text = standin.error("run", standin.engine("affine"), "--streams=2")
    assert "a profile for each stream" in text


def test_the_allocation_strategies_need_less_and_less(standin):
    static, profile, shapes = (
        standin.run("profiles", "--allocation", strategy)["memory_bytes"]
        for strategy in ("static", "profile", "shapes")
    )
    assert static["activations"] > profile["activations"] > shapes["activations"]
    assert profile["activations"] == static["activations_for_profile"]
    assert shapes["activations"] == static["activations_for_shapes"]


def test_temporary_allocations_are_counted_apart_from_the_timing(standin):
    standin.world["temporary"] = 12345
    run = standin.run("mlp")
    assert run["memory_bytes"]["temporary"] == 12345
    assert run["memory_bytes"]["weights"] == 4 * (16 * 64 + 2 * 64 * 64)


@pytest.mark.parametrize(
    "flags", [("--input-consumed",), ("--flush-l2", "--idle", "1ms"), ("--debug-sync",), ("--nvtx", "names")]
)
def test_outputs_stay_right(machine, flags):
    outputs, run = machine.outputs("affine", *flags, x=X)
    np.testing.assert_array_equal(outputs["y"], 2 * X + 1)
    assert run["metrics"]["gpu_ms"]["count"] == 20
    assert "no-effect" not in codes(run)


def test_idle_time_and_flushing_are_not_timed(standin):
    plain, paced = standin.run("mlp"), standin.run("mlp", "--idle", "50ms", "--flush-l2")
    for metric in ("gpu_ms", "latency_ms"):
        expected = plain["metrics"][metric]["median"]
        assert paced["metrics"][metric]["median"] == pytest.approx(expected, rel=0.02)
    assert paced["memory_bytes"]["total"] == plain["memory_bytes"]["total"]


def test_debug_sync_runs_once_through_execute_v2(standin):
    done = standin.cli("run", standin.engine("mlp"), *QUICK, "--debug-sync", "--log-level", "info")
    assert done.stderr.count("[TensorRT info] execute_v2 with debug_sync=True") == 1


def test_debug_tensors_are_saved(standin):
    standin.outputs("marked", "--debug-tensors", "seen", x=X)
    np.testing.assert_array_equal(np.load(standin.folder / "seen" / "scale_Mul_0.npy"), 2 * X)


@pytest.mark.gpu
def test_unfused_debug_tensors_are_saved(gpu):
    gpu.cli("build", gpu.onnx("mlp"), "-o", "m.engine", "--mark-debug", "unfused")
    outputs, _ = gpu.outputs(gpu.folder / "m.engine", "--debug-tensors", "seen")
    saved = [np.load(path) for path in (gpu.folder / "seen").glob("*.npy")]
    assert any(array.size == outputs["y"].size and 0 < np.abs(array).max() < 99 for array in saved)


def test_the_log_goes_to_its_file(machine):
    done = machine.cli("run", machine.engine("mlp"), *QUICK, "--log-file", "trt.log")
    assert "[TensorRT info] Loaded engine" in machine.read("trt.log")
    assert "[TensorRT" not in done.stderr


@pytest.mark.parametrize("flags", [("--own-aux-streams",), ("--debug-tensors", "seen")])
def test_a_flag_that_did_nothing_says_so(machine, flags):
    assert "no-effect" in codes(machine.run("affine", *flags))


@pytest.mark.parametrize(
    "flags, words",
    [
        (("--dla-core", "0"), "DLA|dla-core"),
        (("--weight-budget", "50%"), "--weight-budget"),
        (("--plugin", "missing.so"), "missing.so"),
        (("--persistent-l2", "1TiB"), "at most"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(machine, flags, words):
    text = machine.error("run", machine.engine("affine"), *flags)
    assert any(word in text for word in words.split("|"))


def test_flags_of_another_flavour_are_refused(standin):
    engine = standin.engine("affine")
    for flags in (("--rtx-graph",), ("--specialization", "lazy"), ("--runtime-cache", "file")):
        assert f"{flags[0]} is for TensorRT-RTX" in standin.error("run", engine, *flags)
    assert "only be used with an ONNX model" in standin.error("run", engine, "--workspace", "1GiB")


def test_host_code_runs_only_when_allowed(standin):
    assert "--allow-host-code" in standin.error("run", standin.engine("hosted"))
    assert standin.run("hosted", "--allow-host-code")["metrics"]


def test_more_streams_do_not_slow_a_launch_bound_engine(standin):
    standin.world["launch_us"] = 500
    flags = ("--streams", "1,8", "--no-transfers", "--warmup", "0s", "--iterations", "3")
    one, eight = standin.json("run", standin.engine("mlp"), *flags)["runs"]
    assert eight["throughput_per_s"] == pytest.approx(one["throughput_per_s"], rel=0.02)
