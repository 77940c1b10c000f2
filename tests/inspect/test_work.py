import numpy as np
import pytest

from benchmarks.graph import Graph
from tests.machines import one_line
from trtbench.models.onnx.work import onnx_work

ROW = 2 * 16 * 100


def model(host, *leading, last="Relu"):
    g = Graph(np.float32)
    x = g.linear(g.input("x", [*leading, 16]), 16, 100, "")
    g.output(g.op(last, x), "y", [*leading, 100])
    return g.save(host.folder / "m.onnx")


def text(host, *arguments):
    return one_line(host.cli("inspect", *arguments).stdout)


@pytest.mark.parametrize(
    "leading, flags, rows, note",
    [
        ((4,), "", 4, None),
        (("n",), "", 1, "at batch 1"),
        ((None,), "--batch 8", 8, None),
        (("n",), "--dim n=3", 3, None),
        (("n", "seq"), "--dim seq=5", 5, "at batch 1"),
        (("n", None), "--shapes x:2x5x16", 10, None),
        (("n", None), "--shapes x:2x5x16 --batch 3", 15, None),
        (("n", "seq"), "--batch 2", None, "add --dim seq=N"),
        (("tokens",), "", None, "add --dim tokens=N"),
        ((2, None), "", None, "add --shapes x:2xNx16"),
    ],
)
def test_sizes_come_from_the_flags(host, leading, flags, rows, note):
    found = host.json("inspect", model(host, *leading), *flags.split())
    assert found["contents"].get("flops") == (rows and rows * ROW)
    assert found["contents"]["parameters"] == 1700
    assert note in found["flops_note"] if note else found["flops_note"] is None


def test_the_table_gives_both(host):
    assert "Parameters 1.70 k Work 3.20 kFLOP. Counted at batch 1" in text(host, model(host, "n"))
    assert "Not known. At the Plugin node '/Plugin'" in text(host, model(host, 1, last="Plugin"))


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--batch 2", "--batch 2 needs an input whose first dimension is dynamic"),
        ("--dim seg=2", "Did you mean 'seq'"),
        ("--shapes x:4x2x17", "cannot be 4x2x17"),
        ("--shapes x:4x2x16 --dim seq=3", "one way"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(host, flags, words):
    assert words in host.error("inspect", model(host, 4, "seq"), *flags.split())


def test_the_batch_must_agree_with_its_name(host):
    assert "one way" in host.error("inspect", model(host, "n"), "--batch=2", "--dim", "n=3")


def test_without_onnx_the_rest_is_still_given(host):
    arguments = ["trtbench", "inspect", str(model(host, 4))]
    out = host.python(
        f"import sys; sys.modules['onnx'] = None; sys.argv = {arguments}\nfrom trtbench.cli.main import main; main()"
    )
    assert "pip install onnx" in one_line(out)
    assert "trtbench build" in out


def test_what_tensorrt_cannot_build_gets_a_command_that_runs_it(host):
    path = model(host, 4, last="GroupQueryAttention")
    found = host.json("inspect", path)
    assert found["build_command"] is None
    assert found["run_command"] == f"trtbench run {path} --provider cpu"
    assert found["run_command"] in text(host, path)


def test_build_keeps_the_model_under_the_digest_of_a_run(standin):
    standin.cli("build", model(standin, 4), "-o", "m.engine")
    digest = standin.json("run", "m.engine")["runs"][0]["engine"]["sha256"]
    assert onnx_work(standin.cache / f"trtbench/models/{digest}.onnx", {}).flops == 4 * ROW
    assert "for counting" in standin.error("inspect", "m.engine", "--batch=4")
