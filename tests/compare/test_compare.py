import json
import re

import numpy as np
import pytest

from benchmarks.graph import Graph
from tests.machines import CPU, FEW, OUTPUTS_ONLY, QUICK, codes, message, one_line


@pytest.mark.alone
def test_a_slower_engine_is_a_regression(machine):
    base, new = machine.engine("mlp"), machine.engine("deep")
    said = machine.cli("compare", base, new, *FEW, "--cuda-graph", "-o", "out.json", code=1).stdout
    result = machine.read_json("out.json")
    gpu, latency = result["comparisons"]
    assert (gpu["metric"], gpu["verdict"], gpu["gated"]) == ("gpu_ms", "regressed", True)
    assert (gpu["evidence"], gpu["count"]) == ("rounds", 3)
    assert gpu["interval"][0] < gpu["ratio"] < gpu["interval"][1]
    assert (latency["metric"], latency["gated"]) == ("latency_ms", False)
    assert said.splitlines()[-1].startswith(f"new is {gpu['ratio']:.2f} times as slow (")
    assert "shared-gpu" not in codes(result["runs"][0])


def test_several_engines_against_one_base(standin):
    engines = [standin.engine(name) for name in ("deep", "mlp", "deep")]
    rows = standin.json("compare", *engines, "--rounds=4", *QUICK)["comparisons"]
    gated = [row for row in rows if row["gated"]]
    assert [(row["name"], row["verdict"]) for row in gated] == [("mlp", "improved"), ("deep", "same")]
    assert {row["confidence"] for row in gated} == {0.975}


def test_a_folder_of_builds_counts_each_build_once(standin):
    for side, name, count in (("old", "mlp", 3), ("new", "deep", 2)):
        for build in range(count):
            standin.copy(standin.engine(name), f"{side}/{build}.engine")
    result = standin.json("compare", "old", "new", *FEW, code=1)
    assert (result["comparisons"][0]["evidence"], result["comparisons"][0]["count"]) == ("builds", 5)
    assert len(result["base_runs"]) == 3


def test_engines_that_do_not_fit_together_take_turns(standin):
    engine = standin.engine("heavy")
    standin.world["memory"] = 26 << 20
    result = standin.json("compare", engine, engine, *FEW, "--threshold=10%")
    assert "loaded-in-turn" in codes(result["runs"][0])
    assert (result["comparisons"][0]["verdict"], result["comparisons"][0]["count"]) == ("same", 3)


def test_a_stored_baseline_is_rerun_with_its_settings(machine):
    engine = machine.engine("affine")
    machine.cli("run", engine, *QUICK, "--batch=5", "--cuda-graph", "-o", "base.json")
    (new,) = machine.json("compare", "base.json", engine, "--fail-on=never", "--force")["runs"]
    assert (new["shapes"], new["method"]["graph"]) == ({"x": [5, 16]}, "captured")
    assert new["metrics"]["gpu_ms"]["count"] == 20


@pytest.mark.parametrize(
    "swept, picked, name",
    [
        (("--batch", "1,2,4"), ("--batch", "2"), "affine batch=2"),
        (("--streams", "1,2"), ("--streams", "1"), "affine streams=1"),
        (("--shapes", "x:1/3x16"), ("--shapes", "x:3x16"), "affine x:3x16"),
    ],
)
def test_a_flag_picks_its_case_out_of_a_stored_sweep(standin, swept, picked, name):
    engine = standin.engine("affine")
    standin.cli("run", engine, *QUICK, *swept, "-o", "base.json")
    result = standin.json("compare", "base.json", engine, *picked)
    assert {row["name"] for row in result["comparisons"]} == {name}
    assert "case-left-out" in codes(result)


def test_a_stored_baseline_cannot_load_code_or_write_files(standin):
    result = standin.json("run", standin.engine("affine"), *QUICK)
    result["runs"][0]["settings"] |= {"plugins": ["evil.so"], "allow_host_code": True}
    result["runs"][0]["settings"] |= {"save_outputs": "stolen.npz"}
    standin.write("base.json", json.dumps(result))
    standin.cli("compare", "base.json", standin.engine("affine"))
    assert not (standin.folder / "stolen.npz").exists()
    assert "--allow-host-code" in standin.error("compare", "base.json", standin.engine("hosted"))


def test_unlike_shapes_are_refused_after_the_first_wave(standin):
    sides = standin.engine("affine"), standin.engine("mlp")
    said = standin.cli("compare", *sides, *QUICK, code=2).stderr
    assert "shapes: base x:2x16, new x:4x16" in said
    assert said.count("Round ") == 1
    assert standin.json("compare", *sides, *FEW, "--force", code=1)["differences"]


def test_a_fast_engine_that_is_wrong_does_not_pass(machine):
    flags = (*OUTPUTS_ONLY, "--input", "x=4")
    result = machine.json("compare", machine.engine("affine"), machine.engine("tripled"), *flags, code=1)
    (check,) = result["runs"][0]["output_checks"]
    assert (check["passed"], check["max_abs_error"]) == (False, 4)
    assert "1 output misses the elementwise tolerance" in result["conclusion"]


def test_an_onnx_model_on_the_cpu_is_an_engine_s_reference(machine):
    flags = (*OUTPUTS_ONLY, *CPU)
    result = machine.json("compare", machine.onnx("affine"), machine.engine("affine"), *flags)
    assert [row["metric"] for row in result["comparisons"]] == ["latency_ms"]
    assert result["base_runs"][0]["shapes"] == {"x": [2, 16]}
    assert result["runs"][0]["output_checks"][0]["passed"]


def test_added_layers_are_blamed(standin):
    sides = standin.engine("mlp"), standin.engine("deep")
    changes = standin.json("compare", *sides, *FEW, "--layers", code=1)["layer_changes"]
    assert [change["status"] for change in changes] == ["added"] * 18 + ["matched"] * 6


@pytest.mark.parametrize("stored", [False, True])
def test_the_closing_sentence_names_the_added_module(standin, stored):
    sides = [standin.engine("deep"), standin.engine("deeper")]
    flags = ("--layers", "--rounds=6", *QUICK)
    if stored:
        for side, path in zip(sides, ("a.json", "b.json"), strict=True):
            standin.cli("run", side, *flags, "-o", path)
        sides, flags = ["a.json", "b.json"], ("--layers",)
    said = standin.cli("compare", *sides, *flags, "-o", "out.json", code=1).stdout
    assert re.search(r"\n *\+0\.2\d+ +0\.\d+ +\d+% +/layer12 +added, 2 layers\n", said)
    assert re.search(r"%\): /layer12 \(added\) accounts for (all|9\d%)", one_line(said))
    result = standin.read_json("out.json")
    whole, findings = result["comparisons"][0], result["layer_findings"]
    assert [each["kind"] for each in findings] == ["module", "rest", "remainder"]
    assert sum(each["change_ms"] for each in findings) == pytest.approx(whole["new"] - whole["base"], abs=1e-6)
    verdicts = [change["verdict"] for change in result["layer_changes"]]
    assert verdicts == ["regressed"] * 2 + ["same"] * 24
    low, high = result["layer_changes"][0]["interval_ms"]
    assert low < result["layer_changes"][0]["change_ms"] < high


def test_an_engine_against_itself_blames_no_layer_in_one_line(standin):
    engine = standin.engine("mlp")
    said = standin.cli("compare", engine, engine, "--layers", "--rounds=6", *QUICK).stdout
    assert "No layer moved enough to stand out, of the 6 in mlp." in said
    assert " share " not in said


def test_one_process_a_side_says_that_layers_have_no_interval(standin):
    for name in ("deep", "deeper"):
        standin.cli("run", standin.engine(name), "--layers", *QUICK, "-o", f"{name}.json")
    done = standin.cli("compare", "deep.json", "deeper.json", "--layers", "-o", "out.json", code=1)
    said = one_line(done.stdout)
    assert "These have no intervals" in said
    assert said.endswith("/layer12 (added) changed most, but the layers have no intervals.")
    changes = standin.read_json("out.json")["layer_changes"]
    assert not any("verdict" in change or "interval_ms" in change for change in changes)


def test_layers_are_set_against_the_gpu_time_whatever_is_gated(standin):
    sides = standin.engine("deep"), standin.engine("deeper")
    result = standin.json("compare", *sides, *FEW, "--layers", "--gate=memory")
    whole = next(row for row in result["comparisons"] if row["metric"] == "gpu_ms")
    total = sum(each["change_ms"] for each in result["layer_findings"])
    assert total == pytest.approx(whole["new"] - whole["base"], abs=1e-6)
    assert "/layer12" not in result["conclusion"]


def test_the_python_api(standin):
    base, new = str(standin.engine("mlp")), str(standin.engine("deep"))
    said = standin.python(f"""
import trtbench
result = trtbench.compare({base!r}, {new!r}, trtbench.RunSettings(rounds=3, iterations=10))
print(result.exit_code, result.comparisons[0].verdict)
""")
    assert said == "1 regressed\n"


def test_flags_override_a_baseline_even_at_their_defaults(standin):
    engines = standin.engine("mlp"), standin.engine("deep")
    standin.cli("run", *engines, *QUICK, "--seed=7", "-o", "base.json")
    result = standin.json("compare", "base.json", engines[0], "--seed=0")
    assert [(row["what"], row["new"]) for row in result["differences"]] == [("seed", "0")]
    assert "'deep' of the base was not compared" in message(result, "case-left-out")


def test_it_is_the_new_side_s_outputs_that_are_checked(standin):
    sides = standin.engine("affine"), standin.onnx("tripled")
    flags = (*OUTPUTS_ONLY, "--input", "x=4")
    (run,) = standin.json("compare", *sides, *flags, code=1)["runs"]
    assert run["output_checks"][0]["max_abs_error"] == 4
    assert "single-build" in codes(run)


def test_a_shape_tensor_s_values_reach_onnx_runtime(machine):
    flags = (*OUTPUTS_ONLY, *CPU)
    result = machine.json("compare", machine.onnx("expand"), machine.engine("expand"), *flags)
    assert result["base_runs"][0]["shapes"]["size"] == [2, 3]


def test_the_cpu_decides_when_the_engines_of_two_onnx_models_disagree(standin):
    for name, kind in (("a", "Identity"), ("b", "Relu")):
        g = Graph(np.float32)
        g.output(g.op(kind, g.op("Abs", g.input("x", [8]))), "y", [8])
        g.save(standin.folder / f"{name}.onnx")
    standin.world["miscomputes"] = "Identity"
    flags = OUTPUTS_ONLY
    (run,) = standin.json("compare", "a.onnx", "b.onnx", *flags)["runs"]
    assert run["output_checks"][0]["passed"] and "base-outputs-wrong" in codes(run)
    (run,) = standin.json("compare", "b.onnx", "a.onnx", *flags, code=1)["runs"]
    assert "base-outputs-wrong" not in codes(run)
