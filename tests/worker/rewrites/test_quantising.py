"""A quantised model computes nearly what its original does, by onnx's own reference code."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trtbench.worker.rewrites import model_file
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.kernels import Kernels
from trtbench.worker.rewrites.dataflow import PRODUCTS, Dataflow
from trtbench.worker.rewrites.quantising.calibration import Calibration
from trtbench.worker.rewrites.quantising.placement import Placement
from trtbench.worker.rewrites.quantising.products import why_wide
from trtbench.worker.rewrites.quantising.scheme import Scheme

from .graphs import compute, convolutional, parse, random, saved

# Each scheme, and the error that it may give a channel of one product, as a share of its size.
SCHEMES = [
    (Scheme("int8", False, False), 0.04),
    (Scheme("int8", False, True), 0.04),
    (Scheme("int8", True, False), 0.02),
    (Scheme("fp8", False, False), 0.08),
    (Scheme("fp8", True, False), 0.06),
    (Scheme("int4", True, False), 0.25),
]
# Each with weights of 64 by 64, and the axis of those that has the result's channels.
BODIES = [
    ("y = MatMul(x, W)", 1),
    ("V = Identity(W) p = MatMul(x, V) y = Add(b, p)", 1),
    ("y = Gemm(x, W, b)", 1),
    ("y = Gemm<transB = 1, alpha = 2.0>(x, W, b)", 0),
    (
        """go = Constant<value = bool {1}>() y = If(go) <
            then_branch = t () => (float[64, 64] p) { p = MatMul(x, W) },
            else_branch = e () => (float[64, 64] q) { q = Identity(x) }>""",
        1,
    ),
]


def quantised(path, scheme, x):
    model, calibration = model_file.load(path), Calibration()
    Interpreter(model, Kernels(model.opset_imports)).run({"x": x}, calibration.add)
    flow = Dataflow(model)
    products = [node for node in flow.of_kind(*PRODUCTS) if not why_wide(node, scheme, False)]
    return ir.to_proto(Placement(flow, scheme, calibration).quantised(model, products))


@settings(max_examples=60)
@given(st.sampled_from(SCHEMES), st.sampled_from(BODIES), st.integers(0, 999), st.integers(-3, 3))
def test_every_channel_keeps_its_values_whatever_its_size(tmp_path_factory, case, form, seed, size):
    (scheme, allowed), (body, axis) = case, form
    gains = np.float32(10.0 ** np.random.default_rng(seed).uniform(-2, 2, 64))
    gains[seed % 64] = 0  # a dead channel, whose bias must not overflow INT32
    weights = {"W": random(64, 64, seed=seed) * np.expand_dims(gains, 1 - axis)}
    if "b" in body.replace("_branch", "").replace("bool", ""):
        weights["b"] = np.where(gains, gains, 1) * random(64, scale=10.0**size, seed=seed + 1)
    model = parse(f"(float[64, 64] x) => (float[64, 64] y) {{ {body} }}", 21, **weights)
    model.ir_version = 10
    x = random(64, 64, scale=10.0**size, seed=seed + 2) + seed % 2 * 10.0**size / 2
    narrow = quantised(saved(model, tmp_path_factory.mktemp("q")), scheme, x)
    onnx.checker.check_model(narrow, full_check=True)
    assert "W" not in {tensor.name for tensor in narrow.graph.initializer}
    exact = compute(model, x=x)
    errors = np.linalg.norm(compute(narrow, x=x) - exact, axis=0)
    assert errors.any() and (errors <= allowed * np.linalg.norm(exact, axis=0)).all()


@pytest.mark.parametrize("body", [body for body, _ in BODIES])
def test_a_product_in_fp16_gets_fp32_scales(tmp_path, body):
    text = f"(float16[64, 64] x) => (float16[64, 64] y) {{ {body.replace('float[', 'float16[')} }}"
    x, weights = random(64, 64).astype("f2"), random(64, 64, seed=1).astype("f2")
    model = parse(text, 21, W=weights, b=weights[0])
    narrow = quantised(saved(model, tmp_path), SCHEMES[0][0], x)
    onnx.checker.check_model(narrow, full_check=True)
    scales = [tensor for tensor in narrow.graph.initializer if tensor.name.endswith(":scale")]
    assert [tensor.data_type for tensor in scales] == [onnx.TensorProto.FLOAT] * 2
    assert compute(narrow, x=x) == pytest.approx(compute(model, x=x), abs=1.5)


@pytest.mark.parametrize("for_cpu, narrow", [(False, [False, True]), (True, [True, True])])
def test_a_residual_sum_gets_what_its_runtime_fuses(tmp_path, for_cpu, narrow):
    model, x = convolutional(), random(2, 3, 8, 8)
    built = quantised(saved(model, tmp_path), Scheme("int8", False, for_cpu), x)
    (addition,) = [node for node in built.graph.node if node.name == "sum"]
    assert [name.endswith("DequantizeLinear") for name in addition.input] == narrow
