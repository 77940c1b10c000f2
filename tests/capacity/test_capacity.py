"""`capacity` from end to end. tests/capacity/test_search.py holds it to a full grid."""

import importlib.util
import json

import numpy as np
import pytest
from google.protobuf import text_format

from benchmarks.graph import Graph
from tests.machines import CPU, ROOT, one_line

SCHEMA = ROOT / "build/triton/tritonclient/grpc/model_config_pb2.py"
SHORT = ("--duration", "1s")

ONE_SETTING = ("--max-batch", "1", "--streams", "1")


@pytest.fixture
def coarse(standin):
    standin.world |= {"poll_us": 100, "node_us": 500}
    return standin


def triton_config(text):
    if not SCHEMA.exists():
        pytest.skip("`make test` fetches Triton's schema")
    spec = importlib.util.spec_from_file_location("model_config_pb2", SCHEMA)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return text_format.Parse(text, module.ModelConfig())


def test_the_answer_holds_in_a_fresh_run_and_little_more_does(coarse):
    engine, flags = coarse.engine("batched"), ("--max-p99", "8ms", "--cuda-graph")
    outputs = ("-o", "r.json", "-o", "r.html", "-o", "config.pbtxt")
    text = coarse.cli("capacity", engine, *flags, "--streams=1,2", *outputs).stdout
    result = coarse.read_json("r.json")
    best, *others = result["runs"]
    load, rates = best["load"], [run["load"]["capacity_per_s"] for run in result["runs"]]
    assert rates == sorted(rates, reverse=True)
    assert load["capacity_per_s"] == load["offered_per_s"]
    assert (load["max_batch"], best["method"]["streams"], len(others)) == (32, 2, 2)
    assert load["requests"] > max(point["requests"] for point in load["curve"])
    assert result["conclusion"].startswith(
        f"One Stand-in GPU holds {rates[0]:,.0f} requests/s at p99 under 8 ms: batch up to 32, "
    )
    assert one_line(text).endswith(result["conclusion"])
    assert "overhead comes on top" in one_line(text)
    html = coarse.read("r.html")
    assert "latency against rate" in html and "limit 8.000 ms" in html
    assert html.count("<polyline") >= 3

    flags += ("--max-batch", "32", "--max-delay", f"{load['max_delay_ms']}ms", "--streams", "2")
    coarse.cli("run", engine, *flags, "--rate", f"{rates[0] * 0.95}/s", "--seed=7")
    coarse.cli("run", engine, *flags, "--rate", f"{rates[0] * 1.1}/s", code=1)

    config = triton_config(coarse.read("config.pbtxt"))
    (group,) = config.instance_group
    assert (config.max_batch_size, group.count, group.kind) == (32, 2, group.KIND_GPU)
    assert config.dynamic_batching.max_queue_delay_microseconds == load["max_delay_ms"] * 1e3
    assert config.optimization.cuda.graphs


def test_a_rate_gets_its_lowest_latency_or_its_number_of_gpus(coarse):
    flags = (coarse.engine("batched"), "--max-p99=10ms", "--streams=1", *SHORT)
    result = coarse.json("capacity", *flags, "--rate=1234/s", "--cuda-graph")
    load = result["runs"][0]["load"]
    assert (load["offered_per_s"], load["gpus_needed"], load["max_delay_ms"]) == (1234, 1, 0)
    assert "capacity_per_s" not in load
    result = coarse.json("capacity", *flags, "--rate=25000/s", "--max-batch=8")
    load = result["runs"][0]["load"]
    assert load["max_batch"] == 8
    gpus, each = load["gpus_needed"], load["capacity_per_s"]
    assert gpus * each >= 25000 > (gpus - 1) * each
    assert result["conclusion"].startswith(f"25,000 requests/s take {gpus} GPUs")


@pytest.mark.parametrize("graph, wanted", [(True, None), (False, None), (False, 400.0)])
def test_only_a_graph_s_rate_is_taken_on_trust(coarse, graph, wanted):
    source = f"""
import dataclasses, trtbench as t
from trtbench.capacity.search import Search
once = Search.try_once
def in_a_spell(self, setting, rate, seconds):
    return dataclasses.replace(once(self, setting, rate, seconds), passed=seconds != 1 or rate < 300)
Search.try_once = in_a_spell
settings = t.RunSettings(cuda_graph={graph}, duration_s=1, load=t.LoadSettings(rate_per_s={wanted}))
print(t.capacity("{coarse.engine("batched")}", settings, max_batch=1, streams=1).runs[0].load.capacity_per_s)
"""
    assert (float(coarse.python(source)) > 300) == graph


def test_a_limit_that_nothing_keeps_fails(coarse):
    flags = ("--max-p99=1ms", "-o", "c.pbtxt", *SHORT)
    result = coarse.json("capacity", coarse.engine("batched"), *flags, code=1)
    assert "capacity_per_s" not in result["runs"][0]["load"]
    assert result["conclusion"].startswith("No setting keeps the limits")
    assert not triton_config(coarse.read("c.pbtxt")).ListFields()


def test_other_limits_narrow_the_search(coarse):
    flags = ("--max-p99=20ms", "--max-gpu-time", "2.4ms", "--streams=1", *SHORT)
    (best, *_) = coarse.json("capacity", coarse.engine("batched"), *flags)["runs"]
    assert best["load"]["max_batch"] == 8  # 16 take 2.5 ms


def test_each_profile_is_searched_and_named_for_triton(coarse):
    flags = ("--max-p99=20ms", "--streams=1", "--format=triton", *SHORT)
    config = triton_config(coarse.cli("capacity", coarse.engine("profiles"), *flags).stdout)
    assert (config.max_batch_size, list(config.instance_group[0].profile)) == (64, ["1"])


def test_an_onnx_model_is_built_once_and_streams_that_do_not_load_are_left_out(coarse):
    coarse.world["tensorrt"] = "8.6.1.6"  # which wants a profile for each stream
    flags = ("--max-p99=20ms", "--max-batch=2", "--runtime=tensorrt", *SHORT)
    done = coarse.cli("capacity", coarse.onnx("batched"), *flags)
    assert done.stderr.count("Building") == 1
    assert done.stdout.split()[-2:] == ["1", "stream."]


def served_config(machine, model, *flags):
    flags += ("--rate", "100/s", "--iterations", "5", "--warmup", "0s", "-o", "c.pbtxt")
    machine.cli("run", model, *flags)
    return machine.read("c.pbtxt")


def test_triton_gets_a_graph_for_every_size_at_the_shapes_that_ran(standin):
    flags = ("--max-batch=3", "--cuda-graph", "--shapes=ids:3x5,mask:3x5")
    for _ in range(2):  # the second replaces the first
        text = served_config(standin, standin.engine("text"), *flags)
    assert "Replace these settings" in text
    specs = triton_config(text).optimization.cuda.graph_spec
    assert [spec.batch_size for spec in specs] == [1, 2, 3]
    for spec in specs:
        assert {name: x.dim for name, x in spec.input.items()} == {"ids": [5], "mask": [5]}


@pytest.mark.parametrize("scale", [1, 8])
def test_triton_cannot_batch_a_model_with_an_input_that_has_no_batch(standin, scale):
    g = Graph(np.float32)
    g.output(g.op("Mul", g.input("x", ["n", 8]), g.input("scale", [scale])), "y", ["n", 8])
    flags = ("--max-batch=8", "--runtime=tensorrt", "--cuda-graph")
    text = served_config(standin, g.save(standin.folder / "scaled.onnx"), *flags)
    assert "the first dimension of 'scale' is no batch" in text
    config = triton_config(text)
    assert (config.max_batch_size, config.HasField("dynamic_batching")) == (0, False)
    (spec,) = config.optimization.cuda.graph_spec
    assert (spec.batch_size, spec.input["x"].dim) == (0, [8, 8])


def test_triton_gets_no_settings_for_an_rtx_plan(standin):
    flags = ("--rate=100/s", "--iterations=5", "--warmup=0s")
    result = standin.json("run", standin.engine("batched"), *flags)
    result["runs"][0]["environment"]["runtime"] = "rtx"
    standin.write("rtx.json", json.dumps(result))
    text = standin.cli("show", "rtx.json", "--format=triton").stdout
    assert "TensorRT-RTX plan" in text
    assert not triton_config(text).ListFields()


def test_a_providers_padding_is_noted_for_triton(host):
    text = served_config(host, host.onnx("mlp"), *CPU)
    assert "padded to 4, and Triton does not pad" in text


def test_a_real_config_is_not_replaced(standin):
    standin.write("config.pbtxt", 'name: "mine"\n')
    error = standin.error("capacity", standin.engine("batched"), "-o", "config.pbtxt")
    assert "would replace a Triton config" in error


def test_on_the_cpu_from_python(host):
    source = f"""
import trtbench
settings = trtbench.RunSettings(provider="cpu", duration_s=0.3)
result = trtbench.capacity({str(host.onnx("heavy"))!r}, settings)
load = result.runs[0].load
print(load.capacity_per_s == load.offered_per_s > 0, load.padded_to, result.conclusion)
"""
    assert host.python(source).startswith("True 4 This CPU holds ")


def late_burst(machine):
    stamps = [i / 20 for i in range(1400)] + [70 + i / 1500 for i in range(300)]
    machine.write("late.csv", "\n".join(map(str, stamps)))
    return "--arrivals", "late.csv", "--max-p99", "20ms", *ONE_SETTING


def test_a_burst_at_the_end_of_a_trace_sets_the_answer(coarse):
    engine, flags = coarse.engine("batched"), late_burst(coarse)
    load = coarse.json("capacity", engine, *flags, "--rate=24/s")["runs"][0]["load"]
    assert (load["requests"], load["gpus_needed"] > 1) == (1700, True)
    coarse.cli("run", engine, *flags, "--rate", f"{load['capacity_per_s'] * 0.97}/s")
    coarse.cli("run", engine, *flags, "--rate", f"{load['capacity_per_s'] * 1.3}/s", code=1)


def test_compare_replays_the_winner_with_its_laps(coarse):
    coarse.write("t.csv", "\n".join(map(str, range(101))))
    engine = coarse.engine("batched")
    flags = (engine, "--arrivals=t.csv", "--streams=1")
    best, _ = coarse.json("capacity", *flags, "--max-p99=60ms", "--max-batch=1,2", "-o", "c.json")["runs"]
    (run,) = coarse.json("compare", "c.json", engine, "--fail-on=never")["runs"]
    assert run["load"]["requests"] == best["load"]["requests"] > 101
    coarse.cli("run", *flags, f"--rate={best['load']['offered_per_s']}/s", "--max-batch=2", "-o", "r.json")
    assert "repeated to" in coarse.error("compare", "c.json", "r.json")


def test_a_cut_trace_says_so_and_is_not_compared_with_the_whole(coarse):
    engine, flags = coarse.engine("batched"), late_burst(coarse)[:2]
    coarse.cli("run", engine, *flags, "-o", "whole.json")
    assert "Only the first 101" in coarse.cli("run", engine, *flags, "--duration=5s", "-o", "cut.json").stdout
    assert "first 101" in coarse.error("compare", "whole.json", "cut.json")


def test_a_limit_near_one_request_s_time_is_kept_by_light_traffic(coarse):
    flags = ("--max-p99=4ms", *ONE_SETTING)
    load = coarse.json("capacity", coarse.engine("batched"), *flags)["runs"][0]["load"]
    assert load["capacity_per_s"] < 0.04 * 1e3 / 2


def test_values_that_cannot_be_an_answer_are_refused(coarse):
    command = ("capacity", coarse.engine("batched"), "--max-p99=5ms")
    assert "light traffic would break" in coarse.error(*command, "--max-delay=1ms,6ms")
    assert "takes 32 at most" in coarse.error(*command, "--max-batch=8,64")
    assert "thousands comma" in coarse.error(*command, "--rate=2,000/s")


def test_a_closed_loop_limit_that_nothing_keeps_shows_the_nearest(coarse):
    flags = ("--min-sample-rate", "900000/s", "--streams=1", "--max-batch=4", *SHORT)
    result = coarse.json("capacity", coarse.engine("batched"), *flags, code=1)
    assert result["runs"][0]["load"]["max_batch"] == 4
    assert "at best" in result["conclusion"]
