"""The CPU's interpreter computes what ONNX Runtime does, and really rounds."""

import numpy as np
import onnxruntime
import pytest

from trtbench.worker.rewrites import model_file
from trtbench.worker.rewrites.checking import interpreter
from trtbench.worker.rewrites.checking.kernels import CannotRun, Kernels

from .graphs import parse, random, saved

BODY = """body = b (int64 i, bool c, float[3] s) => (bool d, float[3] t, float[3] row) {
    t = Add(s, w) m = ReduceMax<keepdims = 0>(t) d = Less(m, ten) row = Neg(t) }"""
SCAN = """Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
    scan_output_axes = [1], scan_output_directions = [{}],
    body = b (float[3] s, float[3] item) => (float[3] t, float[3] row) {{
        t = Add(s, item) row = Mul(t, w) }}>(x, table)"""


def run(model, folder, **inputs):
    loaded = model_file.load(saved(model, folder))
    return interpreter.Interpreter(loaded, Kernels(loaded.opset_imports), 50).run(inputs)


@pytest.mark.parametrize(
    "node",
    [
        f"Loop<{BODY}>(three, yes, x)",
        f"Loop<{BODY}>(none, yes, x)",
        f"Loop<{BODY}>(, yes, x)",
        SCAN.format(0),
        SCAN.format(1),
    ],
)
def test_loops(tmp_path, node):
    weights = {"w": [1.0, 2.0, 3.0], "ten": 10.0, "three": 3, "none": 0, "yes": True}
    text = f"(float[3] x) => (float[3] last, float[a, b] rows) {{ last, rows = {node} }}"
    model = parse(text, **weights, table=random(3, 5))
    x = random(3, scale=0.1)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert [y.tolist() for y in run(model, tmp_path, x=x).values()] == [y.tolist() for y in expected]


def test_a_loop_that_never_ends_is_given_up(tmp_path):
    text = f"(float[3] x) => (float[3] last) {{ last, rows = Loop<{BODY}>(, yes, x) }}"
    with pytest.raises(CannotRun, match="over 50 turns"):
        run(parse(text, w=[0.0] * 3, ten=10.0, yes=True), tmp_path, x=random(3))


def test_each_fp16_tensor_is_rounded_and_no_sum_is(tmp_path):
    text = """(float16[4097] x) => (float16[4097] y, float16[1] s) {
        a = Add(x, big) y = Sub(a, big) s = ReduceSum(x) }"""
    actual = run(parse(text, big=np.float16(4096)), tmp_path, x=np.ones(4097, np.float16))
    assert (actual["y"].max(), actual["s"].item()) == (0, 4096)


def test_weights_are_not_copied(tmp_path):
    model = parse("(float[3] x) => (float[3] y) { y = Mul(x, w) }", w=[1.0, 2, 3])
    weights = model_file.load(saved(model, tmp_path)).graph.initializers["w"].const_value.numpy()
    assert Kernels({"": 17}).from_array(weights).data_ptr() == weights.ctypes.data
