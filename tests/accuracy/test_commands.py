"""`--accuracy`, `--labels` and data loaders, through the commands."""

import csv
import json
import sys

import numpy as np
import pytest

from benchmarks.graph import Graph
from tests.machines import CPU, FP16, QUICK, UNGATED, codes, one_line
from tests.small_models import affine, mlp
from tests.test_docs import TEXT, blocks
from trtbench import InputError
from trtbench.worker import data_loader

PAIR = ("compare", "old.onnx", "new.onnx", *CPU, *QUICK, "--rounds", "2", *UNGATED)
CODE = """
import os
import numpy as np

def load_data():
    print("noise on stdout")
    with open("calls", "a") as calls:
        calls.write(f"{os.getpid()}\\n")
    rng, buffer = np.random.default_rng(int(os.environ.get("SEED", 0))), np.zeros((4, 16))
    for _ in range(3):
        buffer[:] = rng.normal(size=buffer.shape)
        yield {"x": buffer, "label": 3}

def slope(new, reference, inputs):
    return ((new["y"] - reference["y"]) / inputs["x"]).mean(1)

def hits(outputs, labels):
    return outputs.argmax(1) == labels

def nearness(new, reference):
    return -abs(new - reference).max()
"""
SAMPLES = np.random.default_rng(0).normal(size=(12, 16))


def prepare(machine):
    """Two models whose values differ, and whose best classes do not."""
    affine().save(machine.folder / "old.onnx")
    affine(scale=2.5).save(machine.folder / "new.onnx")
    machine.write("my.py", CODE)
    return machine


@pytest.fixture
def cpu(host):
    return prepare(host)


def calls(machine):
    return machine.read("calls").split()


def test_a_metric_replaces_the_elementwise_check_unless_a_tolerance_is_given(cpu):
    run = ("run", "new.onnx", *CPU, *QUICK, "--input", "my.py", "--expect", "ref.npz")
    cpu.cli("run", "old.onnx", *CPU, *QUICK, "--input=my.py", "--save-outputs=ref.npz")
    said = one_line(cpu.cli(*run, code=1).stdout)
    assert "misses only the elementwise tolerance: --accuracy" in said
    (passed,) = cpu.json(*run, "--accuracy=top1=100%", "--rounds=2")["runs"]
    assert not passed.get("output_checks")
    assert passed["settings"]["inputs"] == ["my.py"]
    assert passed["accuracy"][0]["samples"] == 12
    for flag in ("--rtol=0.01", "--atol=0.01", "--min-cosine=0.99999"):
        cpu.cli(*run, "--accuracy=top1=1", flag, code=1)
    cpu.cli(*run, "--accuracy=top1=1", "--min-cosine=0.9")
    assert "needs a reference" in cpu.error(*run[:-2], "--accuracy=top1=1")


def test_compare_judges_by_every_metric_in_every_format(cpu):
    goals = ("--accuracy", "cosine=0.9999", "--accuracy", "my.py:slope=0.4")
    result = cpu.json(*PAIR, "--input=my.py:load_data", *goals, "-o", "r.json", code=1)
    assert len(calls(cpu)) == 1
    cosine, slope = result["runs"][0]["accuracy"]
    old, new = 2 * SAMPLES + 1, 2.5 * SAMPLES + 1
    expected = (old * new).sum(1) / np.linalg.norm(old, axis=1) / np.linalg.norm(new, axis=1)
    assert list(cosine["scores"].values()) == pytest.approx(expected)
    assert cosine["worst_samples"][0] == "{}[{}]".format(*divmod(expected.argmin(), 4))
    assert (slope["value"], slope["passed"]) == (pytest.approx(0.5, abs=1e-4), True)
    assert result["conclusion"].endswith("1 accuracy is under the bound.")
    for name in ("table", "markdown", "github-summary", "html", "junit", "csv"):
        said = one_line(cpu.cli("show", "r.json", "--format", name).stdout)
        assert "is under its bound of 0.9999" in said
        assert "keeps its bound of 0.4" in said
    for name in ("bencher", "github-benchmark"):
        assert "cosine" in cpu.cli("show", "r.json", "--format", name).stdout
    rows = list(csv.DictReader(cpu.cli("show", "r.json", "--format=csv").stdout.splitlines()))
    assert (rows[0]["status"], float(rows[-2]["accuracy"])) == ("failed", cosine["value"])
    assert "no outputs" in cpu.error("compare", "r.json", "new.onnx", *goals)


def test_compare_says_what_it_did_not_judge(cpu):
    result = cpu.json(*PAIR, "--accuracy=top1=0.5")
    assert result["conclusion"].endswith("holds (top1 1.0000) on generated inputs.")
    assert "accuracy-on-noise" in codes(result["runs"][0])
    conclusion = cpu.json(*PAIR, "--check-outputs", code=1)["conclusion"]
    assert "1 output misses the elementwise tolerance (--accuracy" in conclusion

    graph = affine()
    graph.output(graph.op("Neg", "x"), "z", ["n", 16])
    graph.save(cpu.folder / "two.onnx")
    (run,) = cpu.json("compare", "two.onnx", "two.onnx", *PAIR[3:], "--accuracy=top1@y=1")["runs"]
    assert "outputs-not-judged" in codes(run)


def test_a_suite_finds_its_files_and_runs_a_shared_loader_once(cpu):
    np.save(cpu.folder / "labels.npy", np.where(np.arange(12) < 9, SAMPLES.argmax(1), -1))
    cpu.write(
        "ci/suite.toml",
        '[defaults]\nprovider = "cpu"\ninput = "../my.py"\nrounds = 2\nfail-on = "never"\n'
        'accuracy = ["top1=0.99", "../my.py:hits@y=0.99"]\nlabels = "../labels.npy"\n'
        '[[case]]\nmodel = "../new.onnx"\nbase = "../old.onnx"\n[[case]]\nmodel = "../old.onnx"\n',
    )
    runs = cpu.json("suite", "ci/suite.toml", *QUICK)["runs"]
    judged, plain = sorted(runs, key=lambda run: run["name"])
    scores = [(metric["value"], metric["reference_score"]) for metric in judged["accuracy"]]
    assert scores == [(1, 1), (1, 0.75)]
    assert not plain.get("accuracy")
    assert len(calls(cpu)) == 1


def test_the_api_runs_the_user_s_code_in_other_processes(cpu):
    said = cpu.python(
        "import os, sys, trtbench\n"
        "settings = trtbench.RunSettings(provider='cpu', rounds=2, iterations=3, warmup_s=0,\n"
        "    inputs=['my.py'], accuracy=['my.py:slope=0.6'])\n"
        "result = trtbench.compare('old.onnx', 'new.onnx', settings)\n"
        "assert not [name for name in sys.modules if name.startswith('_user_')]\n"
        "print(result.exit_code, result.runs[0].accuracy[0].passed, os.getpid())"
    ).split()
    assert said[:2] == ["1", "False"]
    assert said[2] not in calls(cpu)


def test_a_pipeline_s_metric_judges_its_last_outputs_and_not_each_stage_s_build(standin):
    graph = Graph(np.float32)
    graph.output(graph.op("Neg", graph.input("y", ["n", 16])), "z", ["n", 16])
    graph.save(prepare(standin).folder / "last.onnx")
    stages = (("a", "old.onnx", ""), ("b", "last.onnx", 'feed = { y = "a.y" }'))
    standin.write("p.toml", "".join('[[stage]]\nname="{}"\nmodel="{}"\n{}\n'.format(*s) for s in stages))
    flags = ("--input=x=my.py", "--precision=fp16", "--accuracy=cosine@b.z=0.999", *PAIR[5:])
    (result,) = standin.json("compare", "p.toml", *flags)["runs"][0]["accuracy"]
    assert (result["samples"], result["passed"]) == (12, True)


def test_only_the_user_makes_a_loader_run(cpu):
    cpu.cli("run", "old.onnx", *CPU, *QUICK, "--input=my.py", "-o", "r.json")
    assert "never makes Python run" in cpu.error("compare", "r.json", "new.onnx")
    cpu.write("p.toml", '[[stage]]\nname = "a"\nmodel = "old.onnx"\ninput = "my.py"\n')
    assert "cannot run Python" in cpu.error("run", "p.toml", *CPU)
    cpu.cli("init", ".", "--input=my.py", "-o", "s.toml")
    assert 'input = "my.py"' in cpu.read("s.toml")
    for command in (("run", *CPU, "--save-outputs"), ("build", "-o")):
        assert "also an input" in cpu.error(*command, "my.py", "old.onnx", "--input=my.py")
    assert len(calls(cpu)) == 1
    cpu.cli("compare", "r.json", "new.onnx", "--input=my.py", *UNGATED)


def test_cached_engines_and_resumed_rounds_follow_the_samples(standin):
    prepare(standin)
    standin.world["unique_builds"] = True
    flags = (*QUICK, "--input", "my.py", "--resume")

    def run(seed):
        standin.variables["SEED"] = seed
        result = standin.json("run", "old.onnx", standin.onnx("unknown"), *flags, code=2)
        return result["runs"][0]["engine"]["sha256"], "resumed" in codes(result)

    (first, _), again, (other, other_resumed) = run("0"), run("0"), run("1")
    assert again == (first, True)
    assert (other == first, other_resumed) == (False, False)
    standin.variables["SEED"] = "0"
    assert standin.json("run", "old.onnx", *flags[:-1])["runs"][0]["engine"]["sha256"] == first


@pytest.mark.parametrize(
    "source, said",
    [
        ("def load_dta(): ...", "no function 'load_data'. Did you mean 'load_dta'?"),
        ("import sys\nsys.exit(0)", "SystemExit at line 2 of bad.py"),
        ("def load_data(:", "SyntaxError"),
        ("def load_data():\n yield {'x': [[1]]}\n 1 / 0", "sample 1, bad.py raised ZeroDivision"),
        ("def load_data(): return []", "gave no samples"),
        ("def load_data(): yield (1, 2)", "Sample 0 of bad.py is a tuple"),
        ("def load_data(): yield {'x': 'cat'}", "not numbers"),
        ("def load_data(): yield {'x': [[1e300] * 16]}", "'x' from bad.py has 1e+300"),
        ("def load_data(): yield {'z': [[1]]}", "'z'"),
    ],
)
def test_a_bad_loader_is_named(cpu, source, said):
    cpu.write("bad.py", source)
    assert said in cpu.error("run", "old.onnx", *CPU, "--input=bad.py")


def test_an_endless_loader_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(data_loader, "write_npz", lambda path, arrays: None)
    for name in ("path", "argv"):  # which a loader's import changes
        monkeypatch.setattr(sys, name, [*getattr(sys, name)])
    (loader := tmp_path / "endless.py").write_text("def load_data():\n while True: yield {'x': 1}")
    with pytest.raises(InputError, match="over 10,000 samples"):
        data_loader.save_samples(str(loader), tmp_path)


@pytest.mark.parametrize(
    "body, code, said",
    [("None", 2, "returned None"), ("a['z']", 2, "KeyError"), ("float('nan')", 1, "returned NaN")],
)
def test_a_bad_metric_never_passes(cpu, body, code, said):
    cpu.write("bad.py", f"def score(a, b): return {body}")
    done = cpu.cli(*PAIR, "--accuracy=bad.py:score=0", code=code)
    assert said in one_line(done.stdout + done.stderr)


BUILD = ("build", "mlp.onnx", *FP16, "--input", "my.py")


@pytest.fixture
def builder(machine):
    mlp().save(prepare(machine).folder / "mlp.onnx")
    machine.world["tensorrt"] = "11.1.0.106"
    return machine


def test_a_build_keeps_as_much_in_fp32_as_its_metric_needs(builder):
    said = one_line(builder.cli(*BUILD, "--accuracy=cosine=0.999").stdout)
    assert said.startswith("The engine keeps its accuracy. Its cosine of 'y' is 0.9999")
    assert "kept 0 nodes" in said
    if builder.kind == "gpu":
        return  # where even FP32 runs as TF32, and so misses the next bound
    strict = ("--accuracy", "my.py:nearness@y=-0.0005")
    assert "kept 0 nodes" not in one_line(builder.cli(*BUILD, *strict).stdout)
    forced = ("--layer-precisions", "*:fp16", "-o", "no.engine")
    assert "FP16 misses --accuracy" in builder.error(*BUILD, *strict, *forced, code=1)
    assert not (builder.folder / "no.engine").exists()


def test_a_miscompiled_engine_is_held_to_the_metric(standin):
    mlp().save(prepare(standin).folder / "mlp.onnx")
    standin.world |= {"tensorrt": "11.1.0.106", "miscomputes": "Tanh"}
    assert "engine misses --accuracy" in standin.error(*BUILD, "--accuracy=cosine=0.99", code=1)
    standin.cli(*BUILD, "--accuracy=top1=0.9")  # one more in every value leaves the best class


@pytest.mark.parametrize(
    "flags, said",
    [
        (("--input=my.py",), "only a lower precision"),
        (("--precision=fp16",), "needs real samples"),
        (("--precision=fp16", "--input=x=0..1"), "needs real samples"),
        (("--precision=fp16", "--input=my.py", "--no-check"), "--no-check"),
        (("--precision=fp16", "--input=my.py", "--accuracy=boxes=0.9"), "cannot find detections"),
    ],
)
def test_a_build_refuses_a_metric_that_could_judge_nothing(cpu, flags, said):
    assert said in cpu.error("build", "old.onnx", "--accuracy=top1=0.9", *flags)
    assert not (cpu.folder / "old.engine").exists()


def test_the_example_for_images(host):
    image = pytest.importorskip("PIL.Image")
    (host.folder / "photos").mkdir()
    for colour in ("red", "green", "blue"):
        image.new("RGB", (40, 30), colour).save(host.folder / "photos" / f"{colour}.jpg")
    g = Graph(np.float32)
    g.output(g.op("GlobalAveragePool", g.input("x", [1, 3, 224, 224])), "y", [1, 3, 1, 1])
    host.copy(g.save(host.folder / "resnet.onnx"), "resnet-int8.onnx")
    host.write("images.py", blocks(TEXT["accuracy.md"], "python")[0])
    flags = ("--input=images.py", "--accuracy=top1=0.98", *PAIR[3:])
    (result,) = host.json("compare", "resnet.onnx", "resnet-int8.onnx", *flags)["runs"][0]["accuracy"]
    assert result["scores"] == {"0": 1, "1": 1, "2": 1}


def test_the_example_for_text_passes_a_real_int8_model_as_numpy_scores_it(host):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    from tests.build.test_pretrained import MINILM

    files = {"minilm.onnx": "onnx/model.onnx", "minilm-int8.onnx": "onnx/model_quantized.onnx"}
    for name, remote in {**files, "tokenizer.json": "tokenizer.json"}.items():
        host.copy(hf_hub_download(MINILM, remote), name)
    programs = [blocks(TEXT[page], "python")[0] for page in ("tutorial.md", "quantising.md")]
    host.write("text.py", "\n".join(programs))
    bounds = ("--accuracy=text.py:pooled@last_hidden_state=0.98", "--accuracy=cosine=0.7")
    result = host.json("compare", *files, "--input=text.py", *bounds, *PAIR[3:])
    pooled, cosine = result["runs"][0]["accuracy"]
    loaded = host.python(
        "import json, sys; sys.path.insert(0, '.')\nimport text; print(json.dumps(list(text.load_data())))"
    )
    sessions = [onnxruntime.InferenceSession(host.folder / name) for name in files]
    of_means, of_tokens = [], []
    for sample in json.loads(loaded):
        sides = np.float64([session.run(None, sample)[0][0] for session in sessions])
        means = sides[:, : sum(sample["attention_mask"][0])].mean(1)
        for scores, (old, new) in ((of_means, means), (of_tokens, sides.reshape(2, -1))):
            scores.append(old @ new / np.linalg.norm(old) / np.linalg.norm(new))
    assert pooled["value"] == pytest.approx(np.mean(of_means), abs=1e-5)
    assert cosine["value"] == pytest.approx(np.mean(of_tokens), abs=1e-5)
    assert 0.98 < pooled["value"] < 0.9999
