"""Pipelines, against their stages run by hand."""

import shutil

import numpy as np
import onnxruntime
import pytest

from tests.machines import CPU, QUICK
from tests.worker.test_generation import PROMPT, assert_greedy

FEW = ("--iterations", "3")
HEARING = """
[[stage]]
name = "encoder"
model = "encoder.{kind}"

[[stage]]
name = "decoder"
model = "listener.{kind}"
new-tokens = 24
feed = {{ encoder_hidden_states = "encoder.last_hidden_state" }}
"""
# y = 2x + 1, then y = 3x + 1 four times on its own output, then y = 2x + 1.
DIFFUSING = """
[[stage]]
name = "text"
model = "affine.{kind}"

[[stage]]
name = "unet"
model = "tripled.{kind}"
repeat = 4
feed = {{ x = ["text.y", "unet.y"] }}

[[stage]]
name = "vae"
model = "affine.{kind}"
feed.x = "unet.y"
"""


def pipeline(machine, text, kind="engine", name="pipeline.toml"):
    text = text.format(kind=kind)
    for model in ("encoder", "deep-encoder", "listener", "affine", "tripled", "text", "mlp"):
        if f'"{model}.{kind}"' in text:
            shutil.copy(getattr(machine, kind)(model), machine.folder)
    return machine.write(name, text)


def diffused(x):
    x = 2 * x + 1
    for _ in range(4):
        x = 3 * x + 1
    return 2 * x + 1


@pytest.mark.parametrize("flags", [(), ("--require-graph",), ("--no-transfers",)])
def test_tensors_pass_from_stage_to_stage_and_round_a_repeat(machine, flags):
    x = np.arange(48, dtype=np.float32).reshape(3, 16)
    outputs, run = machine.outputs(pipeline(machine, DIFFUSING), *flags, x=x)
    np.testing.assert_allclose(outputs["vae.y"], diffused(x))
    assert (run["shapes"], run["batch"]) == ({"text.x": [3, 16]}, 3)
    stages = {stage["name"]: stage["metrics"] for stage in run["stages"]}
    whole = {key: summary["mean"] for key, summary in run["metrics"].items()}
    on_gpu = sum(metrics["gpu_ms"]["mean"] for metrics in stages.values())
    assert on_gpu == pytest.approx(whole["gpu_ms"], 1e-3)
    inside = sum(metrics["latency_ms"]["mean"] for metrics in stages.values())
    assert inside + whole["gap_ms"] == pytest.approx(whole["latency_ms"], rel=1e-3)
    activations = [stage["memory_bytes"]["activations"] for stage in run["stages"]]
    assert run["memory_bytes"]["activations"] == sum(activations)
    if machine.kind == "standin":
        ratio = stages["unet"]["gpu_ms"]["median"] / stages["text"]["gpu_ms"]["median"]
        assert ratio == pytest.approx(4, rel=0.03)


def check_hearing(machine, path, *flags):
    sound = np.random.default_rng(1).normal(size=(3, 12, 8)).astype(np.float32)
    outputs, run = machine.outputs(path, *FEW, *flags, input_features=sound, input_ids=PROMPT)
    (heard,) = onnxruntime.InferenceSession(machine.onnx("encoder")).run(None, {"input_features": sound})
    tokens = outputs["decoder.tokens"]
    assert_greedy(machine.onnx("listener"), PROMPT, tokens, encoder_hidden_states=heard)
    encoder, decoder = run["stages"]
    assert decoder["generation"]["new_tokens"] == 24
    assert run["metrics"]["first_token_ms"]["min"] > encoder["metrics"]["latency_ms"]["min"]


@pytest.mark.parametrize("kind", ["engine", "onnx"])
def test_an_encoder_and_a_decoder_that_generates(machine, kind):
    check_hearing(machine, pipeline(machine, HEARING, kind))


def test_on_the_cpu(host):
    check_hearing(host, pipeline(host, HEARING, "onnx"), *CPU)
    x = np.ones((2, 16), np.float32)
    outputs, run = host.outputs(pipeline(host, DIFFUSING, "onnx"), *CPU, "--layers", x=x)
    np.testing.assert_allclose(outputs["vae.y"], diffused(x))
    assert {layer["name"].split("/")[1] for layer in run["layers"]} == {"text", "unet", "vae"}


def test_flags_go_to_the_stages_that_they_are_about(standin):
    path = pipeline(standin, HEARING.replace("new-tokens = 24", ""))
    flags = ("--batch=1,2", "--new-tokens=3", "--dim=sequence_length=4", *FEW)
    runs = standin.json("run", path, *flags)["runs"]
    assert [run["shapes"] for run in runs] == [
        {"encoder.input_features": [n, 12, 8], "decoder.input_ids": [n, 4]} for n in (1, 2)
    ]
    assert "No stage has a dimension named 'batch'" in standin.error("run", path, "--dim", "batch=1")


def test_compare_says_which_stage_moved(standin):
    text = HEARING.replace("new-tokens = 24", "repeat = 2\ndim.sequence_length = 2\nopt-profile = 0")
    base = pipeline(standin, text, name="base.toml")
    new = pipeline(standin, text.replace('"encoder.{', '"deep-encoder.{'), name="new.toml")
    standin.cli("run", base, *QUICK, "--cuda-graph", "-o", "base.json")
    for sides in ((base, new, *QUICK, "--rounds", "4"), ("base.json", new)):
        result = standin.json("compare", *sides, code=1)
        encoder, decoder = result["stage_changes"]
        assert (encoder["verdict"], decoder["verdict"] != "regressed") == ("regressed", True)
        assert encoder["share"] == pytest.approx(1, abs=0.15)
        assert "the stage encoder accounts for" in result["conclusion"]
    assert "Stages of new" in standin.cli("compare", "base.json", new, code=1).stdout


def test_in_a_suite_and_under_traffic(standin):
    pipeline(standin, DIFFUSING)
    case = '[[case]]\nmodel = "pipeline.toml"\nrate = "5000/s"\nmax-p99 = "5ms"'
    standin.write("suite.toml", case)
    (run,) = standin.json("suite", "suite.toml", code=1)["runs"]
    assert run["load"]["overloaded"] and len(run["stages"]) == 3
    assert "it is a suite" in standin.error("run", "suite.toml")
    assert "it is a pipeline" in standin.error("suite", "pipeline.toml")


@pytest.mark.parametrize(
    "old, new, words",
    [
        ('"affine.{kind}"\nfeed.x', '"mlp.{kind}"\nfeed.x', "fp32 2x16, and 'x' takes fp32 4x16"),
        ('"affine.{kind}"\nfeed.x', '"text.{kind}"\nfeed.ids', "'ids' takes int64"),
        ('feed.x = "unet.y"', 'feed.x = "unet.z"', "stage 'vae': No output is named 'z'"),
        ('feed.x = "unet.y"', 'feed.w = "unet.y"', "No input is named 'w'"),
        ('feed.x = "unet.y"', 'feed.x = "unt.y"', "Did you mean 'unet'?"),
        ('"text.y"', '"vae.y"', "nor an earlier stage is named 'vae'"),
        ('name = "vae"', 'name = "text"', "two stages are named 'text'"),
        ("repeat = 4", "repeat = 0", "repeat must be a whole number"),
        ("repeat = 4", "repaet = 4", "Did you mean 'repeat'?"),
        ("repeat = 4", "batch = [1, 2]", "several values"),
        ("repeat = 4", "batch = 4", "the output is fp32 2x16, and the input fp32 4x16"),
        ("repeat = 4", 'max-p99 = "1ms"', "for the whole pipeline"),
        ("tripled.{kind}", "absent.engine", "stage 'unet'"),
    ],
)
def test_a_fault_is_refused_before_anything_runs(standin, old, new, words):
    path = pipeline(standin, DIFFUSING.replace(old, new))
    standin.world["log"] = True
    (standin.folder / ".device" / "calls").touch()
    assert words in standin.error("run", path)
    assert standin.calls("enqueue") == []
