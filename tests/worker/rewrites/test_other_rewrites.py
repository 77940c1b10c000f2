"""The types of inputs and outputs, and forced sparsity, in the model that the builder gets."""

import numpy as np
import onnx
import pytest

from tests import small_models
from tests.machines import FP16, one_line

from .graphs import compute, parse, saved


@pytest.fixture
def built(standin):
    standin.world["tensorrt"] = "11.1.0.106"

    def built(model, *flags):
        path = saved(model, standin.folder)
        stderr = standin.cli("build", path, "--save-onnx=got.onnx", *flags).stderr
        onnx.checker.check_model(standin.folder / "got.onnx", full_check=True)
        return onnx.load(standin.folder / "got.onnx"), one_line(stderr)

    return built


@pytest.mark.parametrize("precision", [FP16, ()])
def test_inputs_and_outputs_take_the_types_that_are_asked(built, precision):
    formats = ("--input-formats", "fp16:chw", "--output-formats", "fp16")
    model, _ = built(small_models.affine(2), *precision, *formats)
    y = compute(model, x=np.ones((2, 16), np.float16))
    assert (y.dtype, y.max()) == (np.float16, 3)
    model, _ = built(small_models.text(), *precision, "--input-formats", "int32:chw,chw")
    assert compute(model, ids=np.int32([[5]]), mask=np.array([[2]])).tolist() == [[10]]


def test_an_input_that_is_also_an_output_has_one_type(built):
    model = parse("(float[2] x) => (float[2] x, float[2] y) { y = Neg(x) }")
    model, _ = built(model, *FP16, "--input-formats", "fp16", "--no-check")
    same, negated = onnx.reference.ReferenceEvaluator(model).run(None, {"x": np.float16([1, 1])})
    assert (same.dtype, negated.dtype, negated.tolist()) == (np.float16, np.float32, [-1, -1])


@pytest.mark.parametrize(
    "name, flags, words",
    [
        ("mlp", "--layer-precisions *:fp16", "cannot make"),
        ("mlp", "--precision fp16 --input-formats int8:chw", "needs a scale"),
        ("mlp", "--precision fp16 --output-formats chw,fp16", "2 entries, for 1 tensor"),
        ("affine", "--sparsity force", "finds no convolution"),
    ],
)
def test_what_cannot_be_done_is_refused(host, name, flags, words):
    assert words in host.error("build", host.onnx(name), "-o", "m.engine", *flags.split())


def test_a_model_that_is_half_already_is_left_alone(built):
    original = small_models.convolutions((1,)).model()
    model, stderr = built(original, *FP16)
    assert "16-bit weights already" in stderr
    op_types = [node.op_type for node in original.graph.node]
    assert [node.op_type for node in model.graph.node] == op_types


def test_forced_sparsity_zeroes_two_of_four_along_the_sum(built):
    for source, axis in ((small_models.mlp(), 0), (small_models.convolutions((3,)), 1)):
        model, stderr = built(source, "--sparsity", "force")
        first = next(tensor for tensor in model.graph.initializer if tensor.name == "weight0")
        weights = onnx.numpy_helper.to_array(first).swapaxes(0, axis)
        assert [bool(row.any()) for row in weights[:8]] == [True, True, False, False] * 2
        assert "its outputs mean nothing" in stderr
