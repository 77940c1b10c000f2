"""PyTorch modules. Each worker takes seconds to import PyTorch, so a test checks several things."""

import importlib.util
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.machines import CPU, FP16, OUTPUTS_ONLY, QUICK, TIMED, UNGATED, codes, message
from trtbench.models.onnx.tensors import onnx_tensors

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


@pytest.fixture(autouse=True)
def _users_file(tmp_path):
    shutil.copy(Path(__file__).with_name("modules.py"), tmp_path / "m.py")


def test_its_examples_are_the_inputs_of_both_sides(host):
    outputs, _ = host.outputs(Path("m.py:affine"), *CPU, "--batch", "2")
    assert outputs["output"].tolist() == [list(range(1, 33, 2))] * 2
    result = host.json("compare", host.onnx("affine"), "m.py:affine", *CPU, *OUTPUTS_ONLY)
    assert result["runs"][0]["output_checks"][0]["passed"]


def test_what_cannot_run_is_explained(host):
    assert "in broken return linear()[2]" in host.error("run", "m.py:broken", *CPU)
    assert "ValueError at line" in host.error("run", "m.py:chained", *CPU)
    assert "cannot export TorchScript" in host.error("build", "m.py:scripted")
    assert "would hold an engine" in host.error("build", "m.py:text", "-o", "m.onnx")
    assert "cannot honour --precision int8" in host.error("run", "m.py:text", "--precision=int8")
    assert "also an input" in host.error("build", "m.py:text", "-o", "m.py")
    (host.folder / "m.pt").write_bytes(b"\x80\x02}.")
    assert "def make():" in host.error("run", "m.pt", *CPU)
    assert "def make():" in host.error("compare", "m.py")
    host.write("p.toml", '[[stage]]\nname = "a"\nmodel = "m.py:text"')
    assert "cannot run Python" in host.error("run", "p.toml", *CPU)
    host.put_first_on_path(host.write("hidden/torch.py", "raise ImportError").parent)
    assert "pip install torch" in host.cold_cli("run", "m.py:text", *CPU, code=3)[1]


def test_an_export_takes_its_turn_on_the_gpu(standin):
    standin.write("n.py", "import glob\nraise OSError(open(*glob.glob('.device/*.lock')).read())")
    has_gpu = "import torch, trtbench\ntorch.cuda.is_available = lambda: True\n"
    program = "try: trtbench.build('n.py:make')\nexcept Exception as error: print(error)"
    assert "compiling" in standin.python(has_gpu + program)


def test_an_export_is_held_to_its_module(host):
    flags = ("--dim", "batch=1..4", "--shapes", "ids:[batch,5]", "--save-onnx", "m.onnx")
    said = host.cli("build", "m.py:text", *FP16, *flags).stdout
    assert "export matches" in said
    assert "on 1 sample" in said  # the example
    shapes = {tensor.name: tensor.shape for tensor in onnx_tensors(host.folder / "m.onnx")}
    assert (shapes["mask"], shapes["pooled_0"]) == ((-1, 5), (-1, 64))
    assert "export of m.py:two_faced is wrong" in host.error("debug", "m.py:two_faced", code=1)
    assert "x.sum() > 0" in host.error("tune", "m.py:branching")
    assert (host.folder / "m-text.engine").exists()
    assert "is wrong" in host.error("build", "m.py:window", "--dim", "seq=2..30", *flags[:2], code=1)
    assert "is wrong" in host.error("build", "m.py:blank", code=1)


def test_a_module_cannot_change_its_inputs_or_where_they_are(host):
    assert host.outputs(Path("m.py:blank"), *CPU, x=np.float32([[4, 4]]))[0]["output"].min() == 2
    assert "Recompil" in host.error("run", "m.py:blank", "--provider=torch-compile-cpu")


def test_each_file_imports_its_own_sibling(host):
    for folder, module in (("a", "affine"), ("b", "exported")):
        host.copy(host.folder / "m.py", f"{folder}/m.py")
        host.write(f"{folder}/net.py", f"from m import {module} as make")
        host.write(f"{folder}/main.py", "from net import make")
    flags = ("--together", "--rate", "100/s", *CPU, *QUICK)
    runs = host.json("run", "a/main.py:make", "b/main.py:make", *flags)["runs"]
    assert {shape[1] for run in runs for shape in run["shapes"].values()} == {16, 2}


def test_a_stored_case_is_run_again_only_as_what_it_was(host):
    host.cli("run", "m.py:ids", "m.py:affine", *CPU, *QUICK, "-o", "r.json")
    (run,) = host.json("compare", "r.json", "m.py:ids", *UNGATED)["runs"]
    assert run["name"] == "m.py:ids"


def test_a_trace_sets_its_lengths_and_its_result_is_a_base_for_onnx(host):
    host.write("t.csv", "TIMESTAMP,ContextTokens\n0,3\n0.01,20\n0.03,5\n")
    assert host.run(Path("m.py:ids"), *CPU, "--arrivals=t.csv")["shapes"] == {"input": [1, 20]}
    host.cli("run", "m.py:affine", *CPU, *QUICK, "-o", "r.json")
    host.cli("compare", "r.json", host.onnx("affine"), *UNGATED)


def test_the_self_test_checks_an_export_where_pytorch_has_no_gpu(standin):
    findings = standin.json("doctor", "--self-test")["findings"]
    assert findings[-1]["detail"].startswith("The export is right, but: PyTorch")


def test_the_fair_answer_on_the_cpu(host):
    host.variables["CXX"] = "/no/compiler"
    result = host.json("compare", "m.py:text", *CPU, *OUTPUTS_ONLY, "-o", "r.json")
    (again,) = host.json("compare", "r.json", "m.py:text", *UNGATED)["runs"]
    assert again["name"] == "eager"
    assert {result["contest"]["winner"], result["contest"]["other"]} == {"eager", "ONNX Runtime"}
    assert result["contest"]["ratio"] >= 1
    assert [run["engine"]["path"] for run in result["runs"]] == ["m.py:text"] * 2
    assert [len(run["output_checks"]) for run in result["runs"]] == [2, 2]
    (failure,) = result["failures"]
    assert failure["name"] == "compiled"
    assert "compiler" in failure["message"]
    said = host.cli("compare", "m.py:two_faced", *CPU, *OUTPUTS_ONLY, "--no-check", code=1).stdout
    assert said.startswith("There is no answer, since ONNX Runtime has no sound run.")


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [(), ("--cuda-graph", "--streams", "2"), ("--provider", "torch-compile")])
def test_it_runs_on_our_stream_and_buffers(gpu, flags):
    name = Path("m.py:text")
    expected, _ = gpu.outputs(name, "--batch", "3", *CPU)
    outputs, run = gpu.outputs(name, "--batch", "3", *FP16, *flags)
    assert run["method"]["graph"] == ("captured" if flags[2:] else "off"), run["warnings"]
    assert not codes(run) & {"stream-not-held", "graph-trial-failed"}, run["warnings"]
    assert {"gpu_ms", "latency_ms", "h2d_ms"} <= run["metrics"].keys()
    assert run["memory_bytes"]["weights"] == 2 * (50 * 64 + 65 * 64)
    assert ("compile" in run["cold_start_ms"]) == ("torch-compile" in flags)
    for output, array in expected.items():
        np.testing.assert_allclose(outputs[output], array, atol=0.01)


@pytest.mark.gpu
def test_tf32_is_allowed_unless_it_is_turned_off(gpu):
    name = Path("m.py:linear")
    exact = gpu.outputs(name, *CPU)[0]["output"]
    assert np.abs(gpu.outputs(name)[0]["output"] - exact).max() > 1e-4
    assert np.abs(gpu.outputs(name, "--no-tf32")[0]["output"] - exact).max() < 5e-5


@pytest.mark.gpu
def test_it_stays_on_one_stream(gpu):
    assert gpu.run(Path("m.py:one_stream"), "--require-graph")["metrics"]["gpu_ms"]


@pytest.mark.gpu
def test_it_serves_batches_under_graphs(gpu):
    flags = ("--rate", "20000/s", "--max-batch", "3", "--max-delay", "0.2ms", "--iterations", "200")
    run = gpu.run(Path("m.py:text"), "--require-graph", *flags)
    assert 1 < run["load"]["mean_batch"] <= 3


@pytest.mark.gpu
def test_a_module_that_waits_for_the_gpu_still_runs(gpu):
    outputs, run = gpu.outputs(Path("m.py:branching"), "--cuda-graph")
    assert "x.sum() > 0" in message(run, "graph-fallback")
    assert "stream-not-held" in codes(run)
    assert outputs["output"].tolist() == [[2] * 3] * 2


@pytest.mark.gpu
def test_the_fair_answer(gpu):
    result = gpu.json("compare", "m.py:text", *FP16, *TIMED)
    graphs = {run["name"]: run["method"]["graph"] for run in result["runs"]}
    assert graphs.pop("eager") == "off"
    ways = ("eager graph", "compiled", "engine")
    assert graphs == dict.fromkeys(ways, "captured"), result["failures"]
    assert "engine" in (result["contest"]["winner"], result["contest"]["other"])
