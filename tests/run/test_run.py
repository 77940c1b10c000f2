import numpy as np
import pytest

from benchmarks.graph import Graph
from tests.machines import QUICK, codes, message

METRICS = {"gpu_ms", "pipelined_gpu_ms", "latency_ms", "enqueue_ms", "h2d_ms", "d2h_ms"}


@pytest.mark.alone
def test_a_default_run_has_every_figure_and_fits_a_screen(machine):
    lines = machine.cli("run", machine.engine("mlp"), "-o", "result.json").stdout.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert machine.cli("show", "result.json").stdout.splitlines() == lines
    (run,) = machine.read_json("result.json")["runs"]
    assert set(run["metrics"]) == METRICS
    for summary in run["metrics"].values():
        assert 0 < summary["min"] <= summary["median"] <= summary["max"]
        assert "interval" not in summary
    assert run["samples_per_s"] == pytest.approx(4 * run["throughput_per_s"], rel=1e-5)
    assert set(run["cold_start_ms"]) == {"deserialize", "context", "first_inference"}
    assert run["processes"][0]["readings"][0]["sm_clock_mhz"] > 0
    assert "shared-gpu" not in codes(run)
    memory = run["memory_bytes"]
    assert memory["io"] == 4 * (4 * 16 + 4 * 64)
    parts = ("weights", "activations", "io", "context", "other")
    assert sum(memory[part] for part in parts) == memory["total"]
    assert memory["host_peak"] > 1 << 20


def test_iterations_set_the_count_and_few_samples_give_no_tail(machine):
    run = machine.run("mlp", "--iterations=15", "--no-transfers")
    assert set(run["metrics"]) == METRICS - {"h2d_ms", "d2h_ms"}
    for summary in run["metrics"].values():
        assert summary["count"] == 15
        assert summary.keys() & {"p90", "p95", "p99"} == {"p90"}


def test_rounds_are_processes_and_give_intervals(machine):
    run = machine.run("mlp", "--rounds=3")
    assert [len(process["samples"]["gpu_ms"]) for process in run["processes"]] == [20] * 3
    low, high = run["metrics"]["gpu_ms"]["interval"]
    assert low <= run["metrics"]["gpu_ms"]["median"] <= high
    assert run["throughput_interval"][0] <= run["throughput_per_s"]


def test_a_graph_is_captured_and_counted(machine):
    run = machine.run("mlp", "--require-graph")
    assert run["method"]["graph"] == "captured"
    assert run["graph"]["nodes"] >= 3
    assert run["graph"]["launches"] >= 4 * 20


def test_the_profile_is_picked_to_fit_the_shapes(machine):
    for flags, profile, shape in (
        ((), 0, [2, 16]),
        (("--shapes", "x=[40, 16]"), 1, [40, 16]),
        (("--opt-profile", "1"), 1, [32, 16]),
        (("--batch", "5"), 0, [5, 16]),
    ):
        run = machine.run("profiles", *flags)
        assert (run["method"]["opt_profile"], run["shapes"]["x"]) == (profile, shape)
        assert run["output_shapes"]["y"] == shape


def test_an_input_that_is_left_out_follows_the_one_that_is_given(machine):
    assert machine.run("text", "--shapes=ids:4x16")["shapes"]["mask"] == [4, 16]


def test_wrong_shapes_are_explained(standin):
    engine = standin.engine("profiles")
    said = standin.error("run", engine, "--shapes=x:99x16")
    assert "1x16 to 8x16 (opt 2x16)" in said
    assert "8x16 to 64x16" in said
    assert "Did you mean 'x'?" in standin.error("run", engine, "--shapes=xx:1x16")
    assert "no profile 2" in standin.error("run", engine, "--opt-profile", "2")
    assert "dynamic" in standin.error("run", standin.engine("mlp"), "--batch=7")


def test_an_onnx_model_is_built_on_the_spot(machine):
    run = machine.run(machine.onnx("affine"), "--batch=3", "--workspace", "64MiB")
    assert run["shapes"] == {"x": [3, 16]}
    assert run["engine"]["path"].endswith("affine.onnx")


def test_a_graph_s_bare_loop_launches_as_often_as_the_one_with_copies(machine):
    runs = [machine.run("mlp", "--require-graph", *flag) for flag in ((), ("--no-transfers",))]
    assert all(run["throughput_per_s"] > 0 for run in runs)
    assert runs[1]["graph"]["launches"] == pytest.approx(runs[0]["graph"]["launches"], abs=15)


def test_a_dynamic_engine_has_both_its_layers_and_its_memory(machine):
    run = machine.run("text", "--layers", "--cuda-graph", "--shapes=ids:3x7")
    assert sum(layer["ms"] for layer in run["layers"]) > 0
    memory = run["memory_bytes"]
    assert memory["activations_for_shapes"] <= memory["activations_for_profile"]


def test_the_profiler_s_layers_have_their_onnx_nodes(machine):
    run = machine.run("mlp", "--layer-method", "profiler")
    assert run["layer_profile"]["method"] == "profiler"
    assert "/layer1/MatMul" in {node for layer in run["layers"] for node in layer["onnx_nodes"]}
    assert sum(layer["ms"] for layer in run["layers"]) > 0


def test_a_sweep_is_one_table_and_keeps_going(machine):
    engine = machine.engine("affine")
    result = machine.json("run", engine, *QUICK, "--batch=1,99,8", "--max-p99=9s", code=2)
    assert [run["name"] for run in result["runs"]] == ["affine batch=1", "affine batch=8"]
    assert [failure["name"] for failure in result["failures"]] == ["affine batch=99"]


@pytest.mark.parametrize("first", [(), ("--opt-profile", "0")])
def test_every_profile_can_be_swept(machine, first):
    result = machine.json("run", machine.engine("profiles"), *QUICK, *first, "--opt-profile", "all")
    assert [run["shapes"]["x"][0] for run in result["runs"]] == [2, 32]


def test_inputs_that_share_a_dimension_are_swept_together(standin):
    shapes = "ids:1/2x4/8,mask:1/2x4/8"
    runs = standin.json("run", standin.engine("text"), *QUICK, "--shapes", shapes)["runs"]
    assert [run["name"] for run in runs] == [f"text ids:{s}" for s in ("1x4", "1x8", "2x4", "2x8")]
    assert all(run["shapes"]["ids"] == run["shapes"]["mask"] for run in runs)


def test_a_sweep_names_the_best_setting_within_the_limit(standin):
    # The stand-in takes 200 µs and 3.2 µs more for each sample, and 5 µs besides.
    sweep = ("run", standin.engine("profiles"), *QUICK, "--batch=1,8,64", "--max-latency")
    assert standin.json(*sweep, "300us")["sweeps"][0]["best"] == "profiles batch=8"
    assert "No setting of profiles" in standin.cli(*sweep, "1us", code=1).stdout


def test_a_sweep_survives_a_case_that_runs_out_of_memory(standin):
    engine = standin.engine("profiles")
    standin.world["memory"] = (8 << 20) + 40_000
    result = standin.json("run", engine, *QUICK, "--streams=1,4,2", code=3)
    assert [run["method"]["streams"] for run in result["runs"]] == [1, 2]
    assert "out of memory" in result["failures"][0]["message"]


def test_a_broken_limit_exits_1(standin):
    limits = ("--max-gpu-time", "1s", "--max-memory=1MiB", "--min-throughput", "1/s")
    run = standin.run("mlp", *limits, code=1)
    assert [limit["passed"] for limit in run["limits"]] == [True, True, False]


def test_each_pass_measures_what_it_says(standin):
    """Six nodes take the virtual GPU 60 µs, and the virtual host 300 µs to launch."""
    standin.world |= {"node_us": 10, "launch_us": 50}
    work = (60 + (16 * 64 + 2 * 64 * 64) * 4 / 1000) * 1.064 / 1000
    plain, graphed = standin.run("mlp"), standin.run("mlp", "--cuda-graph")
    assert plain["metrics"]["gpu_ms"]["median"] == pytest.approx(work, rel=0.02)
    assert plain["metrics"]["enqueue_ms"]["median"] == pytest.approx(0.3, rel=0.01)
    assert plain["metrics"]["pipelined_gpu_ms"]["median"] > 0.3
    assert plain["throughput_per_s"] == pytest.approx(1000 / 0.306, rel=0.02)
    assert "--cuda-graph" in message(plain, "launch-bound")
    assert graphed["metrics"]["pipelined_gpu_ms"]["median"] == pytest.approx(work, rel=0.02)
    assert graphed["throughput_per_s"] == pytest.approx(1000 / work, rel=0.02)
    assert "launch-bound" not in codes(graphed)


def test_the_gpu_time_waits_for_a_cold_card(standin):
    warm = standin.run("mlp")["metrics"]["gpu_ms"]["median"]
    standin.world["cold_s"] = 0.2
    (run,) = standin.json("run", standin.engine("mlp"))["runs"]
    assert run["metrics"]["gpu_ms"]["median"] == pytest.approx(warm, rel=0.02)  # cold is 5%


def test_energy_needs_a_long_run(standin):
    standin.world["node_us"] = 10_000
    engine = standin.engine("mlp")
    assert "energy_per_inference_j" not in standin.run(engine)
    run = standin.run(engine, "--duration=10s")
    assert run["energy_per_inference_j"] == pytest.approx(100 / run["throughput_per_s"], rel=0.02)


@pytest.mark.parametrize(
    "world, code",
    [
        ({"throttle": 4}, "throttled"),
        ({"strangers": 2}, "shared-gpu"),
        ({"drift": 0.5}, "unsettled"),
        ({"node_us": 0.1, "launch_us": 0.1}, "copy-bound"),
    ],
)
def test_disturbances_are_warned_of(standin, world, code):
    engine = standin.engine("affine")
    standin.world |= world
    flags = ("--iterations", "20") if code == "copy-bound" else ()
    (run,) = standin.json("run", engine, *flags)["runs"]
    assert code in codes(run)


@pytest.mark.parametrize("world", [{"queue": 4}, {"can_hold": False}])
def test_a_stream_that_cannot_be_held_gives_no_gpu_time(standin, world):
    standin.world |= world
    run = standin.run("mlp")
    assert set(run["metrics"]) == METRICS - {"gpu_ms"}
    assert "stream-not-held" in codes(run)


def test_a_failed_capture_falls_back_unless_a_graph_is_required(standin):
    standin.world["can_capture"] = False
    run = standin.run("mlp", "--cuda-graph")
    assert (run["method"]["graph"], "graph" in run) == ("fell-back", False)
    assert "graph-fallback" in codes(run)
    assert "captured" in standin.error("run", standin.engine("mlp"), "--require-graph", code=3)


def test_without_nvml_its_figures_are_absent(standin):
    standin.world["nvml"] = False
    run = standin.run("mlp")
    assert not run["memory_bytes"].keys() & {"total", "other"}
    assert run["processes"][0]["readings"] == []


@pytest.mark.parametrize("release", ["8.6.2.3", "11.1.0.106"])
def test_other_releases_of_tensorrt(standin, release):
    standin.world["tensorrt"] = release
    run = standin.run("expand", "--layers", "--layer-method", "profiler")
    assert run["environment"]["runtime_version"] == release
    assert run["output_shapes"]["y"] == [2, 3]


def test_names_stay_text(standin):
    engine = standin.engine("odd-names")
    assert "[bold]in:0|<b>:2x16" in standin.cli("run", engine, *QUICK).stdout
    assert "[bold]in:0|<b>" in standin.cli("inspect", engine).stdout
    assert standin.run(engine, "--shapes=[bold]in:0|<b>:2x16")["batch"] == 2


def test_the_python_api_keeps_cuda_out_of_the_caller(machine):
    said = machine.python(f"""
import sys, trtbench
settings = trtbench.RunSettings(batch=4, warmup_s=0, iterations=10)
(run,) = trtbench.run({str(machine.engine("affine"))!r}, settings).runs
print(run.shapes, run.metrics["gpu_ms"].count)
print([name for name in sys.modules if name.startswith(("cuda.bindings", "tensorrt"))])
""")
    assert said == "{'x': [4, 16]} 10\n[]\n"


def test_a_sweep_searches_in_run_and_is_a_gate_in_a_suite(standin):
    engine = standin.engine("affine")
    standin.cli("run", engine, *QUICK, "--batch=1,8", "--max-gpu-time", "215us")
    case = f"[[case]]\nmodel = '{engine}'\nbatch = [1, 8]\nmax-gpu-time = '215us'"
    standin.write("s.toml", case)
    assert "affine batch=8: GPU time" in standin.cli("suite", "s.toml", *QUICK, code=1).stdout


def test_a_limit_gets_its_samples_or_blames_the_machine(standin):
    assert standin.run("mlp", "--max-p99=1s")["metrics"]["latency_ms"]["count"] == 100
    standin.world["nvml"] = False
    assert not standin.run("mlp", "--max-memory=1GiB", code=3)["limits"][0]["passed"]


def test_the_batch_ignores_an_input_that_is_broadcast(standin):
    g = Graph(np.float32)
    g.output(g.op("Add", g.input("x", ["n", 16]), g.input("bias", [1, 16])), "y", ["n", 16])
    assert standin.run(g.save(standin.folder / "m.onnx"), "--shapes=x:8x16")["batch"] == 8


def test_settings_of_the_python_api_keep_their_own_names(standin):
    said = standin.python(f"""
from trtbench import RunSettings, run
each = [RunSettings(name=name, iterations=5) for name in ("one", "two")]
print([one.name for one in run({str(standin.engine("mlp"))!r}, each).runs])""")
    assert said == "['one', 'two']\n"
