"""What a run measures after its own figures: the card's roofs and use, and a graph's gain."""

import pytest

from tests.machines import QUICK, RTX, codes, message
from trtbench import RunSettings, Summary
from trtbench.layers import roofs
from trtbench.spec.result import Environment


def test_an_engine_s_work_is_counted_at_the_shapes_that_ran(machine):
    single, eight = (machine.run("batched", "--layers", "--batch", size) for size in "18")
    assert eight["flops"] == 8 * single["flops"] == 8 * 2 * (16 * 64 + 64 * 64)
    assert eight["flops"] == sum(layer["flops"] for layer in eight["layers"])
    assert eight["work"]["counted"] == 1
    if machine.kind == "gpu":  # the stand-in's times follow no roof
        assert {layer["bound"] for layer in eight["layers"]} == {"latency"}


def test_the_roofs_are_measured_once_for_a_card(standin):
    standin.cache = standin.folder / "cache"
    flags = ("run", standin.onnx("mlp"), "--runtime=tensorrt", *QUICK, "--layers")
    first, second = standin.cli(*flags), standin.cli(*flags)
    assert "this card's fp32 roof" in first.stderr and "this card's" not in second.stderr
    assert "TFLOP/s in fp32" in second.stdout
    (kept,) = standin.cache.rglob("*.roofs")
    kept.write_text("{")
    standin.world["strangers"] = 1
    assert "this card's" in standin.cli(*flags).stderr
    assert kept.read_text() == "{"
    standin.world["can_hold"] = False
    (run,) = standin.json(*flags)["runs"]
    assert "no-roofs" in codes(run) and run["flops"] and "roofs" not in run["work"]


@pytest.mark.parametrize("rested_ms, tflops", [(0.2, 687.19), (0.3, 549.76)])
def test_a_roof_is_the_better_of_a_busy_card_s_and_a_rested_one_s(rested_ms, tflops):
    probes = roofs._Probes(None, Environment(gpu_memory_bytes=80 << 30), RunSettings())
    probes._time = lambda what, graph, tf32, idle_s: Summary(count=1, min=rested_ms if idle_s else 2)
    assert probes.tflops_per_s("fp16") == tflops


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8", "fp8"])
def test_tensorrt_rtx_builds_each_roof_s_product(host, precision):
    model = roofs.save(roofs.product(precision, 256), host.folder / "m.onnx")
    host.cli("build", model, *RTX)
    assert model.with_suffix(".engine").stat().st_size


def test_a_launch_bound_run_says_what_a_graph_gives(standin):
    assert "graph_throughput_per_s" not in standin.run("deep")
    standin.world |= {"node_us": 5, "launch_us": 30}
    run, graphed = standin.run("deep"), standin.run("deep", "--cuda-graph")
    assert run["graph_throughput_per_s"] == pytest.approx(graphed["throughput_per_s"], rel=0.03)
    gain = run["graph_throughput_per_s"] / run["throughput_per_s"]
    assert gain > 1.3 and f"a second, {gain:.1f} times this" in message(run, "launch-bound")
    assert run["method"]["graph"] == "off" and "graph" not in run
    standin.world["can_capture"] = False
    run = standin.run("deep")
    assert "graph_throughput_per_s" not in run and "graph-trial-failed" in codes(run)
    assert "graph" not in message(run, "launch-bound")


def test_the_card_s_use_is_shown_where_it_is_this_run_s_alone(standin):
    assert "gpu_use" not in standin.run("mlp", "--layers")
    standin.world["gpm"] = {2: 82.0, 5: 31.0}
    use = standin.run("mlp", "--layers")["gpu_use"]
    assert use.pop("inferences_per_s") > 0
    assert use == {"sms": 0.82, "tensor_cores": 0.31}
    standin.world["strangers"] = 1
    assert "gpu_use" not in standin.run("mlp", "--layers")
