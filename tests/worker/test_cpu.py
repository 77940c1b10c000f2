"""run, compare and suite through real workers and a real ONNX Runtime, with no stand-in."""

import signal
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from tests.machines import ASCII_LOCALE, CPU, QUICK, RTX, TIMED, UNGATED


def test_run_has_only_the_host_s_figures(host):
    x = np.ones((3, 16), np.float32)
    outputs, run = host.outputs(host.onnx("affine"), *CPU, "--layers", x=x)
    assert (outputs["y"] == 3).all()
    assert (list(run["metrics"]), list(run["memory_bytes"])) == (["latency_ms"], ["host_peak"])
    assert "gpu" not in run["environment"]
    assert {layer["name"] for layer in run["layers"]} == {"/scale/Mul", "/shift/Add"}
    assert run["samples_per_s"] == pytest.approx(3 * run["throughput_per_s"], rel=1e-5)


@pytest.mark.parametrize("command", [("run", *CPU, *QUICK), ("build", *RTX)])
def test_the_libraries_get_an_accented_path_in_an_ascii_locale(host, command):
    model = host.copy(host.onnx("mlp"), "é 1.onnx")
    host.variables |= ASCII_LOCALE
    text = host.cli(command[0], model, *command[1:]).stdout
    assert "Throughput" in text or model.with_suffix(".engine").exists()


def test_an_input_may_be_an_output_too(host):
    model = onnx.load(host.onnx("affine"))
    model.graph.output.append(model.graph.input[0])
    onnx.save(model, host.folder / "m.onnx")
    outputs, _ = host.outputs(host.folder / "m.onnx", *CPU, x=np.ones((3, 16), np.float32))
    assert (outputs["y"] == 3).all() and (outputs["x"] == 1).all()


def test_named_dimensions_carry_over(host):
    assert host.run(host.onnx("text"), *CPU, "--shapes=ids:3x7")["shapes"]["mask"] == [3, 7]


def test_compare(host):
    sides = host.onnx("affine"), host.onnx("tripled")
    flags = (*TIMED, "--batch=2", *UNGATED, "--check-outputs")
    result = host.json("compare", *sides, *CPU, *flags, code=1)
    (row,) = result["comparisons"]
    assert (row["metric"], row["evidence"], row["gated"]) == ("latency_ms", "rounds", True)
    assert not result["runs"][0]["output_checks"][0]["passed"]


@pytest.mark.parametrize(
    "flags, words, code",
    [
        (("--provider", "cuda"), "cuda provider is not available. Run: pip", 3),
        ((*CPU, "--cuda-graph", "--nvtx", "names"), "cannot honour --cuda-graph, --nvtx", 2),
        ((*CPU, "--provider-option", "speed=11"), "no option 'speed'", 2),
        (("--provider-option", "a=b"), "needs --provider", 2),
    ],
)
def test_what_a_provider_cannot_do_is_an_error(host, flags, words, code):
    assert words in host.error("run", host.onnx("mlp"), *flags, code=code)


def test_an_engine_has_no_provider(host):
    assert "only be used with an ONNX model" in host.error("run", host.engine("mlp"), *CPU)


@pytest.fixture
def suite(host):
    def write(*cases):
        text = '[defaults]\nprovider = "cpu"\niterations = 20\nwarmup = "0s"\nthreshold = "9999%"\n'
        for name, extra in cases:
            model = "gone.onnx" if name == "broken" else host.onnx("affine")
            text += f"[[case]]\nname = '{name}'\nmodel = '{model}'\n{extra}\n"
        host.write("bench.toml", text)
        return "suite", "bench.toml"

    return write


def names(items):
    return [item["name"] for item in items]


def test_a_suite_against_its_baseline(host, suite):
    command = suite(("a", "batch = [1, 2]"), ("b", "batch = 4"), ("c", "batch = 4"))
    host.cli(*command, "--save-baseline=base.json")
    suite(("a", "batch = [1, 2]"), ("b", "batch = 8"), ("broken", ""), ("d", "max-latency = '1ns'"))
    result = host.json(*command, "--baseline=base.json", "-o", "junit.xml", code=2)
    assert names(result["comparisons"]) == ["a batch=1", "a batch=2"]
    reasons = {failure["name"]: failure["message"] for failure in result["failures"]}
    assert reasons.keys() == {"broken", "b", "c"}
    assert "not measured alike" in reasons["b"]
    assert "vanished" in reasons["c"]
    assert len(ElementTree.parse(host.folder / "junit.xml").findall(".//failure")) == 2


def test_shards_and_filters_keep_the_rest_of_the_baseline(host, suite):
    command = suite(*((name, "batch = 1") for name in ("net-a", "net-b", "other")))
    for shard in ("1/2", "2/2"):
        host.cli(*command, "--shard", shard, "--save-baseline=base.json", "-o", f"{shard[0]}.json")
    assert names(host.json("show", "1.json", "2.json")["runs"]).count("net-b") == 1
    both = ("--baseline=base.json", "--save-baseline=base.json")
    assert names(host.json(*command, "--filter=net", *both)["comparisons"]) == ["net-a", "net-b"]
    assert sorted(names(host.json("show", "base.json")["runs"])) == ["net-a", "net-b", "other"]
    assert host.json(*command, "--shard", "9/9", *both)["runs"] == []
    assert "Did you mean 'other'?" in host.error(*command, "--filter=othre")
    assert "no baseline" in host.error(*command, "--save-baseline=bench.toml")


def test_ctrl_c_keeps_what_finished(host, suite):
    command = suite(("quick", "batch = 1"), ("endless", "batch = 1\nduration = '9h'"))
    with host.start(*command, "-o", "out.json", "--save-baseline", "base.json") as process:
        next(line for line in process.stderr if "endless" in line)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    result = host.read_json("out.json")
    assert (names(result["runs"]), names(result["failures"])) == (["quick"], ["endless"])
    assert names(host.json("show", "base.json")["runs"]) == ["quick"]
