import csv
import hashlib
import shlex
import signal

import numpy as np
import onnx
import pytest

from benchmarks.tune_honesty import patched, with_wrong_rewrite
from tests.machines import CPU, FEW, TIMED, one_line
from tests.small_models import mlp
from tests.worker.rewrites.graphs import parse

REWRITES = ("tune", "m.onnx", "--try", "rewrites", *TIMED)


def prepare(machine, samples=0):
    """The stand-in's convolutions are slow, so patch-conv pays."""
    machine.world["kind_us"] = {"Conv": 9000}
    patched().save(machine.folder / "m.onnx")
    (machine.folder / "s").mkdir()
    for index in range(samples):
        x = np.random.default_rng(index).standard_normal((1, 3, 8, 8), np.float32)
        np.savez(machine.folder / "s" / f"{index}.npz", x=x)


def rows(result):
    return {row["name"]: row for row in result["candidates"]}


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_gains_are_combined_confirmed_delivered_and_made_again(standin):
    prepare(standin, samples=6)
    standin.world["speeds"] = {"builder_optimization_level": 0.7}
    flags = ("--input=s", "--accuracy", "cosine=0.999", "--try=rewrites,options,graph")
    files = ("-o", "b.engine", "--save-onnx=b.onnx", "-o", "r.json", "-o", "r.html")
    said = standin.cli("tune", "m.onnx", *flags, *files, *TIMED, "-o", "r.csv").stdout
    result = standin.read_json("r.json")
    (run,), winner = result["runs"], rows(result)["patch-conv + opt-level 5"]
    assert [row["outcome"] for row in result["candidates"]] == [*("slower", "slower", "slower", "skipped", "chosen")]
    assert winner["ratio"] == pytest.approx(0.7 * rows(result)["patch-conv"]["ratio"], rel=0.05)
    assert winner["interval"][1] < 0.98 and result["tuning"]["confirmed"]
    assert one_line(said).startswith(result["conclusion"]) and "3 held-out" in one_line(said)
    assert run["method"]["graph"] == "off" and result["tuning"]["graph"]["ratio"] > 0.9
    assert run["engine"]["check"]["given_samples"] == 3
    assert set(run["accuracy"][0]["scores"]).isdisjoint(result["tuning"]["tuning_samples"])
    assert digest(standin.folder / "b.engine") == run["engine"]["sha256"]
    assert "Conv" not in [node.op_type for node in onnx.load(standin.folder / "b.onnx").graph.node]

    (standin.folder / "b.engine").unlink()
    assert f"\n{winner['command']}\n" in said
    assert "on 3 samples" in one_line(standin.cli(*shlex.split(winner["command"])[1:]).stdout)
    assert digest(standin.folder / "b.engine") == run["engine"]["sha256"]

    assert standin.cli("show", "r.json").stdout == said
    assert "Time against accuracy" in standin.read("r.html")
    table = csv.DictReader(standin.read("r.csv").splitlines())
    (chosen,) = (row for row in table if row["status"] == "chosen")
    assert float(chosen["ratio"]) == winner["ratio"]
    for name in ("markdown", "junit"):
        assert "same file as plain FP16" in standin.cli("show", "r.json", "--format", name).stdout


@pytest.mark.parametrize("blind", ["", "1"])
def test_a_rewrite_that_is_fast_and_wrong_is_rejected(machine, blind):
    prepare(machine)
    with_wrong_rewrite(machine.folder)
    machine.variables["BLIND"] = blind
    said, _ = machine.cold_cli(*REWRITES, "-o", "r.json")  # which imports the copy
    result = machine.read_json("r.json")
    assert said.startswith("Nothing that keeps the bound" if blind else "Nothing beats plain FP16")
    assert "generated inputs only" in result["conclusion"]
    planted = rows(result)["patch-conv"]
    assert (planted["outcome"], "ratio" in planted) == ("inaccurate", bool(blind))
    assert "held-out" not in planted["reason"]
    assert digest(machine.folder / "m.tuned.engine") == result["runs"][0]["engine"]["sha256"]


@pytest.mark.parametrize("how", ["crash", "hang"])
def test_a_failed_build_is_recorded_and_not_repeated(standin, how):
    prepare(standin)
    standin.world |= {"unbuildable": ["Transpose", how], "log": True}
    flags = ("--timeout", "6s") if how == "hang" else ()
    first = standin.json(*REWRITES, *flags, "--save-onnx=a.onnx")
    assert [row["outcome"] for row in first["candidates"]] == ["chosen", "failed"]
    assert first["tuning"]["builds"] == 2 and standin.calls("build")
    second = standin.json(*REWRITES, *flags, "--save-onnx=b.onnx")
    assert second["candidates"] == first["candidates"]
    assert second["tuning"]["builds"] == 0 and not standin.calls("build")
    assert digest(standin.folder / "a.onnx") == digest(standin.folder / "b.onnx")


@pytest.mark.parametrize("limit", [("--time-limit", "1ms"), ("--max-builds", "1")])
def test_at_a_limit_the_start_wins(standin, limit):
    prepare(standin, samples=1)
    result = standin.json(*REWRITES, *limit, "--input=s")
    assert [row["outcome"] for row in result["candidates"]] == ["chosen", "skipped"]
    assert result["conclusion"].startswith("Nothing was shown to beat")
    assert "too few samples" in result["tuning"]["caveats"][0]


def test_the_start_is_the_model_as_it_is_where_fp16_does_not_build(standin):
    prepare(standin)
    standin.world |= {"tensorrt": "11.1.0.106", "unbuildable": ["Cast", "error"]}
    result = standin.json(*REWRITES, "--max-builds=2")
    assert [row["outcome"] for row in result["candidates"]] == ["failed", "chosen", "skipped"]
    assert result["tuning"]["start"] == "the model as it is"


def test_an_interrupted_search_keeps_its_best(standin):
    prepare(standin, samples=2)
    with standin.start(*REWRITES, "--rounds", "50", "--input", "s", "-o", "r.json") as process:
        next(line for line in process.stderr if line.startswith("Confirming"))
        process.send_signal(signal.SIGINT)
        said = one_line(process.communicate(timeout=60)[0])
    assert process.returncode == 130 and not standin.leftovers()
    assert "best so far is patch-conv" in said and "is not confirmed" in said
    (run,) = standin.read_json("r.json")["runs"]
    assert digest(standin.folder / "m.tuned.engine") == run["engine"]["sha256"]


def test_nothing_is_written_if_the_start_fails_on_the_held_out_samples(standin):
    prepare(standin, samples=2)
    np.savez(standin.folder / "s" / "1.npz", x=np.zeros((1, 3, 8, 8), np.float32))
    standin.write("m.py", "def lit(new, reference, inputs):\n  return inputs['x'].any()")
    result = standin.json(*REWRITES, "--input=s", "--accuracy=m.py:lit=1", code=1)
    assert result["tuning"]["tuning_samples"] == ["0"] and not result["runs"]
    assert "even the model as it is breaks the bound: on the held-out" in result["conclusion"]
    assert not list(standin.folder.glob("*.engine"))


def test_only_the_blocks_that_gain_are_quantised(standin):
    """A product's time is that of reading its weights, and each Q/DQ node takes a little."""
    standin.world |= {"node_us": 10, "kind_us": {"QuantizeLinear": 30}}
    mlp((128, 128, 128, 128, 1024, 1024)).save(standin.folder / "m.onnx")
    flags = ("--try=int8", "--accuracy", "cosine=0.99", *FEW)
    for index in range(4):
        x = np.random.default_rng(index).standard_normal((4, 16), np.float32)
        np.save(standin.folder / f"{index}.npy", x)
    result = standin.json("tune", "m.onnx", "--input=.", *flags)
    full, partial = rows(result)["int8"], rows(result)["int8 less 4 blocks"]
    assert partial["ratio"] < 0.95 * full["ratio"] < 0.9
    said = one_line(standin.cli(*shlex.split(partial["command"])[1:]).stdout)
    assert "Quantised 2 of 6 products" in said and "/layer3/" in partial["command"]


def test_renamed_samples_are_split_and_built_anew(standin):
    prepare(standin, samples=2)
    flags = (*REWRITES, "--input=s", "--max-builds=1")
    assert standin.json(*flags)["tuning"]["tuning_samples"] == ["0"]
    (standin.folder / "s" / "1.npz").rename(standin.folder / "s" / "9.npz")
    tuning = standin.json(*flags)["tuning"]
    assert (tuning["tuning_samples"], tuning["builds"]) == (["9"], 1)


def test_a_wide_tolerance_admits_a_quantised_model(host):
    mlp((128, 128)).save(host.folder / "m.onnx")
    np.save(host.folder / "x.npy", np.random.default_rng(0).standard_normal((4, 16), np.float32))
    flags = ("--input=x.npy", "--atol", "1", "--try=int8", "--max-builds=2", *TIMED)
    result = host.json("tune", "m.onnx", *CPU, *flags, "--min-gain", "99%")
    assert rows(result)["int8"]["outcome"] == "slower" and rows(result)["int8"]["accuracy"] < 1


def test_an_input_that_the_samples_lack_is_named(host):
    text = "(float[2] x, float[2] z) => (float[2] y) { y = Add(x, z) }"
    onnx.save(parse(text), host.folder / "m.onnx")
    np.save(host.folder / "x.npy", np.ones(2, np.float32))
    tuning = host.json(*REWRITES, *CPU, "--input", "x=x.npy")["tuning"]
    assert "The values of 'z' were generated. Add them to --input." in tuning["caveats"]


def test_the_api_tunes_for_the_cpu(host):
    prepare(host, samples=4)
    program = """import trtbench as t
settings = t.RunSettings(provider="cpu", inputs=["s"], accuracy=["cosine=0.9"], iterations=3,
                         warmup_s=0, rounds=2)
result = t.tune("m.onnx", settings, t.TuneSettings(kinds=["int8", "fp8"]), output="b.onnx")
assert "this device lacks it" in str(result.candidates)
print(result.runs[0].engine.sha256, *(bool(row.ratio) for row in result.candidates[:2]))"""
    assert host.python(program).split() == [digest(host.folder / "b.onnx"), "True", "True"]


def test_refusals(host):
    prepare(host, samples=2)
    for flags, words in (
        ((*CPU, "-o", "m.onnx"), "also an input"),
        (("--input", "s", "--save-onnx", "s/0.npz"), "also an input"),
        ((*CPU, "-o", "m.engine"), "builds no engine"),
        (("--precision", "int8"), "tries the other types itself"),
        (("--try", "int9"), "int8"),
    ):
        assert words in host.error("tune", "m.onnx", *flags)
