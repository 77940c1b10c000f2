"""A backend for a new kind of file is one folder and one declaration."""

import json
import shutil

import numpy as np
import pytest

from tests.machines import CPU, OUTPUTS_ONLY, QUICK, ROOT, UNGATED

BACKEND = '''
"""A `.toy` file holds a number, by which the model multiplies before it adds 1."""

from pathlib import Path

from trtbench.spec.description import Tensor
from trtbench.worker.runtime.array_runner import ArrayRunner
from trtbench.worker.runtime.interface import LoadedModel


class ToyModel(LoadedModel):
    def runner(self, stream, usage):
        return ToyRunner(self, stream)


class ToyRunner(ArrayRunner):
    def compute(self, inputs):
        return [inputs["x"] * self.model.factor + 1]


def load(worker, path):
    x = Tensor(name="x", mode="input", dtype="fp32", shape=(-1, 16), batch_axis=0)
    y = Tensor(name="y", mode="output", dtype="fp32", shape=(-1, 16))
    model = ToyModel(worker, [x, y])
    model.factor = float(Path(path).read_text())
    return model
'''
DECLARATION = 'Backend(provider="toy", package="toy", accepts=("toy",), suffixes={".toy": "toy"}),'


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A folder with a copy of trtbench that has the toy."""
    copy = shutil.copytree(ROOT / "trtbench", tmp_path_factory.mktemp("toy") / "trtbench")
    (copy / "worker/backends/toy").mkdir()
    (copy / "worker/backends/toy/backend.py").write_text(BACKEND)
    declarations = copy / "spec/backends.py"
    text = declarations.read_text().replace("\n)\nBY_PROVIDER", f"\n{DECLARATION}\n)\nBY_PROVIDER")
    declarations.write_text(text)
    return copy.parent


@pytest.fixture
def user(standin, package):
    standin.put_first_on_path(package)
    standin.write("double.toy", "2")
    standin.write("triple.TOY", "3")
    return standin


def command(user, *arguments, code=0):
    """Its result or its error."""
    stdout, stderr = user.cold_cli(*arguments, "--format", "json", code=code)
    return json.loads(stdout) if stdout else stderr


def test_it_runs_with_no_flag_to_choose_it(user):
    flags = ("--input", "x=5", "--batch=3", "--save-outputs=y.npy", "-o", "r.html")
    (run,) = command(user, "run", "double.toy", *QUICK, *flags)["runs"]
    assert (run["method"]["provider"], run["metrics"]["latency_ms"]["count"]) == ("toy", 20)
    assert np.load(user.folder / "y.npy").tolist() == [[11] * 16] * 3


def test_it_compares_with_its_own_kind_and_with_a_stored_result(user):
    result = command(user, "compare", "double.toy", "triple.TOY", *OUTPUTS_ONLY, code=1)
    assert [check["passed"] for check in result["runs"][0]["output_checks"]] == [False]
    command(user, "run", "double.toy", *QUICK, "-o", "old.json")
    result = command(user, "compare", "old.json", "triple.TOY", *UNGATED)
    assert result["comparisons"][0]["metric"] == "latency_ms"


@pytest.mark.parametrize("kind", ["onnx", "engine"])
def test_it_compares_with_another_backend(user, kind):
    other = user.onnx("affine") if kind == "onnx" else user.engine("affine")
    flags = CPU if kind == "onnx" else ()
    result = command(user, "compare", other, "double.toy", *OUTPUTS_ONLY, *flags)
    assert [check["passed"] for check in result["runs"][0]["output_checks"]] == [True]
    assert result["runs"][0]["shapes"] == result["base_runs"][0]["shapes"]


def test_what_it_does_not_declare_is_refused(user):
    assert "cannot honour --cuda-graph" in command(user, "run", "double.toy", "--cuda-graph", code=2)
    assert "cannot run" in command(user, "run", "double.toy", *CPU, code=2)
    assert "cannot run" in command(user, "run", user.onnx("mlp"), "--provider", "toy", code=2)
