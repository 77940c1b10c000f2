"""ONNX Runtime's TensorRT providers: the RTX one on a GPU, and the classic one on the stand-in."""

import importlib.util

import numpy as np
import onnx
import pytest

from tests import small_models
from tests.machines import STANDIN
from trtbench.worker.backends.onnxruntime.input_names import with_escaped_inputs
from trtbench.worker.backends.onnxruntime.providers import RTX_PACKAGE

X = np.arange(48, dtype=np.float32).reshape(3, 16)


@pytest.fixture
def provider(machine):
    if machine.kind == "standin":
        machine.put_first_on_path(STANDIN / "provider")
        machine.variables["LC_ALL"] = "C.UTF-8"  # for a new interpreter, which heeds that path
        return ("--provider", "tensorrt")
    if not importlib.util.find_spec(RTX_PACKAGE):
        pytest.skip("the TensorRT-RTX provider is not installed")
    return ("--provider", "tensorrt-rtx")


def saved(machine, name):
    """y = 2 * x + 1, with its weights in a file of their own."""
    (folder := machine.folder / "model").mkdir()
    model = onnx.load(small_models.affine(name=name).save(folder / "m.onnx"))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert (folder / "w").exists()
    return folder / "m.onnx"


@pytest.mark.parametrize("name", ["input:0", "a,b:1"])
def test_any_name_gets_its_profile(machine, provider, name):
    outputs, run = machine.outputs(saved(machine, name), *provider, **{name: X})
    np.testing.assert_array_equal(outputs["y"], 2 * X + 1)
    assert run["shapes"] == {name: [3, 16]}


@pytest.mark.parametrize("flags", [(), ("--streams", "2"), ("--layers",)])
def test_a_graph_writes_to_the_buffers_that_are_read(machine, provider, flags):
    outputs, _ = machine.outputs(machine.onnx("affine"), *provider, "--cuda-graph", *flags, x=X)
    np.testing.assert_array_equal(outputs["y"], 2 * X + 1)


@pytest.mark.parametrize("flags", [(), ("--cuda-graph",)])
def test_both_hold_in_a_pipeline(machine, provider, flags):
    saved(machine, "input:0")
    pipeline = machine.write("p.toml", '[[stage]]\nmodel = "model/m.onnx"')
    outputs, _ = machine.outputs(pipeline, *provider, *flags, **{"input:0": X})
    np.testing.assert_array_equal(*outputs.values(), 2 * X + 1)


def test_a_model_that_needs_no_profile_is_not_copied(tmp_path):
    fixed = small_models.affine(batch=3, name="input:0").save(tmp_path / "fixed.onnx")
    assert with_escaped_inputs(fixed) == (None, {})
    built = onnx.load(small_models.affine(name="input:0").save(tmp_path / "built.onnx"))
    built.graph.node[0].op_type = "EPContext"
    onnx.save(built, tmp_path / "built.onnx")
    assert with_escaped_inputs(tmp_path / "built.onnx") == (None, {})
