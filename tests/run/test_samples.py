import numpy as np
import pytest

from tests.machines import CPU, QUICK, UNGATED, message, one_line


def folder(machine, lengths, name="samples"):
    path = machine.write(f"{name}/labels.txt", "not a sample").parent
    rng = np.random.default_rng(0)
    samples = {}
    for index, length in enumerate(lengths, 8):
        ids = samples[f"s{index}"] = rng.integers(100, size=(1, length))
        np.savez(path / f"s{index}.npz", ids=ids, mask=np.ones_like(ids))
    return samples


@pytest.mark.parametrize("flags", [(), ("--require-graph",), ("--no-transfers", "--cuda-graph")])
def test_each_sample_runs_at_its_own_shape(machine, flags):
    samples = folder(machine, [4, 32, 4, 9])
    outputs, run = machine.outputs("text", "--input", "samples/", *flags)
    assert list(outputs) == [f"{name}/y" for name in samples]
    for name, ids in samples.items():
        np.testing.assert_array_equal(outputs[f"{name}/y"], ids)
    rows = run["dataset"]["by_shape"]
    assert [(row["name"], row["samples"], row["metrics"]["latency_ms"]["count"]) for row in rows] == [
        *(("ids:1x4", 2, 10), ("ids:1x9", 1, 5), ("ids:1x32", 1, 5))
    ]
    assert "shape_change_ms" in run["dataset"] and "gpu_ms" in rows[0]["metrics"]


@pytest.mark.parametrize("flags", [(), ("--require-graph",)])
def test_every_pass_takes_them_on_every_stream(machine, flags):
    samples = folder(machine, [4, 32, 9])
    outputs, run = machine.outputs("text", "--input", "samples", "--streams", "2", *flags)
    for name, ids in samples.items():
        np.testing.assert_array_equal(outputs[f"{name}/y"], ids)
    counts = {metric: summary["count"] for metric, summary in run["metrics"].items()}
    assert counts == {
        **dict.fromkeys(("gpu_ms", "h2d_ms", "d2h_ms"), 21),
        **dict.fromkeys(("latency_ms", "enqueue_ms", "pipelined_gpu_ms"), 42),
    }
    assert [stream["count"] for stream in run["stream_latency_ms"]] == [21, 21]
    assert [row["metrics"]["latency_ms"]["count"] for row in run["dataset"]["by_shape"]] == [14] * 3
    memory = run["memory_bytes"]
    assert memory["io"] == 2 * 32 * (8 + 8 + 4)
    assert memory["each_stream"] == (memory["io"] + memory["activations"] + memory["context"]) // 2


def test_a_second_stream_doubles_the_throughput_and_keeps_each_shape_s_latency(standin):
    folder(standin, [4, 32])
    flags = ("--input=samples", "--streams=1,2", *QUICK)
    one, two = standin.json("run", standin.engine("text"), *flags)["runs"]
    assert two["throughput_per_s"] == pytest.approx(2 * one["throughput_per_s"], rel=0.02)
    short, long = (row["metrics"]["latency_ms"]["mean"] for row in two["dataset"]["by_shape"])
    assert long > 1.01 * short


def test_a_copy_in_waits_for_the_inference_that_reads_the_sample_before(standin):
    folder(standin, [4, 32])
    run = standin.run("text", "--input=samples", "--iterations=200")
    gpu_ms, copy_ms = (run["metrics"][key]["mean"] for key in ("gpu_ms", "h2d_ms"))
    assert 1e3 / run["throughput_per_s"] - gpu_ms == pytest.approx(copy_ms, rel=0.2)


def test_traffic_takes_them_in_turn_on_every_stream(standin):
    samples = folder(standin, [4, 32, 9])
    engine = standin.engine("text")
    standin.world |= {"log": True, "log_inputs": True}
    flags = ("--input=samples", "--rate=7000/s", "--iterations=300")
    assert standin.run(engine, *flags)["load"]["overloaded"]
    served = [call["values"] for call in standin.calls("input")][-30:]
    assert all(served.count(ids.tolist()) == 10 for ids in samples.values())
    assert not standin.run(engine, *flags, "--streams=2")["load"]["overloaded"]


def test_capacity_tries_the_streams_that_are_given(standin):
    folder(standin, [4, 32])
    standin.world |= {"poll_us": 500, "node_us": 2000}  # so that a search is few requests
    flags = ("--input=samples", "--streams=1,2", "--max-p99=100ms")
    result = standin.json("capacity", standin.engine("text"), *flags)
    assert result["runs"][0]["method"]["streams"] == 2


def test_a_graph_is_tried_if_they_wait_for_their_launches(standin):
    folder(standin, [4, 32])
    standin.world["launch_us"] = 200
    run = standin.run("text", "--input=samples")
    assert "--cuda-graph gives" in message(run, "launch-bound")


def test_what_a_change_of_shape_costs(standin):
    folder(standin, [4, 32])
    standin.world["reshape_us"] = 500
    run = standin.run("text", "--input=samples")
    assert run["dataset"]["shape_change_ms"] == pytest.approx(0.5, rel=0.02)
    short, long = (row["metrics"]["gpu_ms"]["median"] for row in run["dataset"]["by_shape"])
    assert long / short == pytest.approx(1.032 / 1.004, rel=0.005)


def test_an_onnx_model_is_built_for_them_all_and_many_shapes_are_grouped(standin):
    folder(standin, range(1, 41))
    dataset = standin.run(standin.onnx("text"), "--input=samples", "--rounds=2")["dataset"]
    assert (dataset["shapes"], dataset["by_shape"][0]["name"]) == (40, "ids:1x1 to ids:1x3")
    assert sum(row["samples"] for row in dataset["by_shape"]) == 40


def test_the_check_covers_every_sample_and_names_the_worst(host):
    (path := host.folder / "x").mkdir()
    for index in range(10):
        np.save(path / f"{index}.NPY.npy", np.random.default_rng(index).normal(size=(1, 16)).astype("f"))
    model, flags = host.onnx("classifier"), (*CPU, "--input", "x")
    saved, _ = host.outputs(model, *flags)
    (check,) = host.run(model, *flags, "--expect=out.npz")["output_checks"]
    assert (check["passed"], check["samples"], check["top1_agreement"]) == (True, 10, 1)
    saved["7.NPY/y"][0, saved["7.NPY/y"].argmin()] = 1
    np.savez(host.folder / "wrong.npz", **saved)
    np.savez(host.folder / "short.npz", **dict([*np.load(host.folder / "out.npz").items()][1:]))
    assert "short.npz lacks '0." in host.error("run", model, *flags, *QUICK, "--expect=short.npz")
    (check,) = host.run(model, *flags, "--expect=wrong.npz", code=1)["output_checks"]
    assert (check["name"], check["worst_sample"], check["top1_agreement"]) == ("y", "7.NPY", 0.9)
    assert "1 of 10 samples fail" in check["problem"]
    sides = (model, host.onnx("other-classifier"), "--rounds=2", *UNGATED)
    text = host.cli("compare", *sides, *flags, *QUICK, "--check-outputs", code=1).stdout
    assert "top-1 agrees in 0.0%" in one_line(text)


def test_unlike_samples_are_judged_by_their_mean_and_must_be_the_same(standin):
    folder(standin, [4, 4, 32])
    folder(standin, [4, 8, 32], "others")
    engine = standin.engine("text")
    standin.cli("run", engine, *QUICK, "--input=samples", "-o", "base.json")
    row, _ = standin.json("compare", "base.json", engine)["comparisons"]
    assert (row["metric"], row["statistic"], row["gated"]) == ("gpu_ms", "mean", True)
    assert "samples: base 3" in standin.error("compare", "base.json", engine, "--input=others")


def test_folders_pair_off_by_name_and_prompts_keep_their_lengths(host):
    for name, lengths in (("ids", (3, 6)), ("mask", (3, 6))):
        (host.folder / name).mkdir()
        for length in lengths:
            np.save(host.folder / name / f"p{length}.npy", np.ones((1, length), np.int64))
    flags = (*CPU, "--input", "ids=ids", "--input", "mask=mask")
    assert host.outputs(host.onnx("text"), *flags)[0]["p6/y"].shape == (1, 6)
    outputs, run = host.outputs(host.onnx("decoder"), *CPU, "--input", "input_ids=ids", "--new-tokens", "3")
    assert outputs["p6/tokens"].shape == (1, 3) and "prompt_tokens" not in run["generation"]
    (host.folder / "mask" / "p3.npy").unlink()
    assert "'p3' is in only one of" in host.error("run", host.onnx("text"), *flags)


@pytest.mark.parametrize(
    "arrays, words",
    [
        ({"ids": np.ones((1, 64), "q"), "mask": np.ones((1, 64), "q")}, "does not take 'ids' as 1x64"),
        ({"ids": np.ones((1, 4), "f"), "mask": np.ones((1, 4), "q")}, "wrong type"),
        ({"ids": np.ones((1, 4), "q")}, "Only one of it and 's8' has 'mask'"),
        ({"idz": np.ones((1, 4), "q")}, "Did you mean 'ids'?"),
    ],
)
def test_a_bad_sample_is_named(standin, arrays, words):
    folder(standin, [4, 4])
    np.savez(standin.folder / "samples" / "s99.npz", **arrays)
    error = standin.error("run", standin.engine("text"), "--input=samples")
    assert "In the sample 's99'" in error and words in error


def test_an_empty_folder(host):
    folder(host, [])
    assert "holds no .npz or .npy" in host.error("run", host.onnx("text"), *CPU, "--input=samples")
