"""An ONNX model's FLOPs and parameters, against values worked out from the definitions."""

import os
import sys

import numpy as np
import onnx
import pytest

from benchmarks.graph import Graph
from trtbench.build import built_from
from trtbench.errors import InputError, MachineError
from trtbench.files import disk
from trtbench.models.onnx.skeleton import skeleton
from trtbench.models.onnx.work import onnx_work

HEADS = "num_heads = 4, kv_num_heads = 2"


@pytest.fixture
def work(tmp_path):
    def work_of(inputs, body, stored="", more="", **shapes):
        initializers = f"<{stored}>" if stored else ""
        text = f"""<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1, "own": 1]>
            g ({inputs}) => (float y) {initializers} {{ {body} }} {more}"""
        model = onnx.parser.parse_model(text)
        model.graph.output[0].ClearField("type")
        onnx.save(model, tmp_path / "m.onnx")
        return onnx_work(tmp_path / "m.onnx", shapes)

    return work_of


@pytest.mark.parametrize(
    "node, shapes, multiply_adds",
    [
        ("Conv(a, b)", "2,3,10 4,3,3", 2 * 4 * 8 * 3 * 3),
        ("Conv<group = 2, strides = [2, 2]>(a, b)", "1,4,9,9 6,2,3,3", 6 * 4 * 4 * 2 * 9),
        ("Conv(a, b)", "1,2,4,4,4 5,2,3,3,3", 5 * 8 * 2 * 27),
        ("ConvTranspose<group = 2, strides = [2, 2]>(a, b)", "1,4,5,5 4,3,2,2", 4 * 25 * 3 * 4),
        ("MatMul(a, b)", "2,1,3,4 5,4,6", 10 * 3 * 4 * 6),
        ("MatMul(a, b)", "4 5,4,6", 5 * 4 * 6),
        ("MatMul(a, b)", "4 4", 4),
        ("MatMul(a, b)", "3,4 5,6", None),
        ("MatMul(a, b)", "n,4 4,6", None),
        ("Gemm<transA = 1, transB = 1>(a, b)", "4,3 5,4", 3 * 4 * 5),
        ('Einsum<equation = "...id,...jd->...ij">(a, b)', "2,3,4 2,5,4", 2 * 3 * 5 * 4),
        ('Einsum<equation = "ij,jk,kl">(a, b, c)', "2,3 3,4 4,5", 2 * 3 * 4 + 2 * 4 * 5),
        ('Einsum<equation = "i,j->ij">(a, b)', "2 3", 0),
        ("LSTM<hidden_size = 5>(a, b, c)", "7,2,3 1,20,3 1,20,5", 7 * 2 * 20 * (3 + 5)),
        ('GRU<direction = "bidirectional">(a, b, c)', "7,1,3 2,15,3 2,15,5", 2 * 7 * 15 * 8),
        ("MatMulInteger(a, b)", "3,4 4,5", 60),
        ("ConvInteger(a, b)", "1,3,10 4,3,3", 4 * 8 * 9),
        ("Attention(a, b, c)", "2,4,3,8 2,2,5,8 2,2,5,6", 2 * 4 * 3 * 5 * (8 + 6)),
        ("ms.MatMulNBits<K = 32, N = 5>(a, b)", "2,3,32 5,1,16", 6 * 32 * 5),
        ("ms.FusedMatMul<transA = 1, transB = 1>(a, b)", "2,4,3 2,5,4", 2 * 3 * 4 * 5),
        ('ms.FusedConv<activation = "Relu">(a, b)', "2,3,10 4,3,3", 2 * 4 * 8 * 3 * 3),
        ("ms.Attention<num_heads = 2>(a, b)", "2,3,8 8,24", 6 * 8 * 24 + 6 * 3 * 16),
        ("ms.MultiHeadAttention(a, b, c)", "2,3,8 2,5,8 2,5,4", 6 * 5 * (8 + 4)),
        (f'ms.GroupQueryAttention<{HEADS}>(a, "", "", b)', "2,3,64 2,2,7,8", 2 * 4 * 3 * 10 * 16),
        ("ms.FastGelu(a)", "2,3", 0),
        ("Relu(a)", "n,3", 0),
        ("own.Plugin(a)", "2,3", None),
    ],
)
def test_each_operator(work, node, shapes, multiply_adds):
    kind = "uint8" if "Integer" in node else "float"
    named = zip("abc", shapes.split(), strict=False)
    inputs = ", ".join(f"{kind}[{shape}] {name}" for name, shape in named)
    counted = work(inputs, f"y = {node.replace('ms.', 'com.microsoft.')}")
    assert counted.flops == (multiply_adds and 2 * multiply_adds)


def test_shapes_that_the_graph_computes_are_followed(work):
    body = """s = Shape(x) n = Gather(s, zero) r = Range(zero, n, two) half = Shape(r)
        all = Concat<axis = 0>(half, rest) open = Equal(all, rest) to = Where(open, rest, all)
        z = Reshape(x, to) t = Transpose(z) y = MatMul(z, t)"""
    stored = "int64 zero = {0}, int64 two = {2}, int64[1] rest = {-1}"
    counted = work("float[n,5] x", body, stored, x=(6, 5))
    assert (counted.flops, counted.parameters) == (2 * 3 * 10 * 3, 0)
    assert work("float[n,5] x", body, stored).flops is None
    with pytest.raises(InputError, match="cannot be 6x4"):
        work("float[n,5] x", body, stored, x=(6, 4))


def test_weights_count_once_and_scales_never(work):
    stored = "int8[2,2] q = {1,2,3,4}, float[2] s = {1,1}, int8[2] z = {0,0}, float half = {0.5}"
    body = """d = DequantizeLinear(q, s, z) w = Transpose(d)
        a = MatMul(x, w) b = Mul(a, half) y = MatMul(b, d)"""
    counted = work("float[3,2] x", body, stored)
    assert (counted.flops, counted.parameters) == (2 * 2 * 12, 4)
    (x,) = counted.nodes[2].inputs
    (w,) = counted.nodes[2].constants
    assert (x.name, x.shape, w.name, w.shape, w.dtype) == ("x", [3, 2], "w", [2, 2], "fp32")


def test_quantised_operators_count_their_weights_and_biases(work):
    stored = "uint8[2,1,2] w = {1,2,3,4}, int32[2] b = {0,0}, float[1] s = {1}, uint8[1] z = {0}"
    counted = work("uint8[1,1,5] x", "y = QLinearConv(x, s, z, w, s, z, s, z, b)", stored)
    assert (counted.flops, counted.parameters) == (2 * 2 * 4 * 2, 6)


def test_a_function_counts_at_each_call(work):
    square = '<domain: "own", opset_import: ["": 23]> Square (a) => (b) { b = MatMul(a, a) }'
    assert work("float[3,3] x", "z = own.Square(x) y = own.Square(z)", more=square).flops == 108


BRANCHES = """If<then_branch = t () => (float[3,3] a) { a = MatMul(x, x) },
    else_branch = e () => (float[3,3] b) { b = Relu(x) }>"""
TURN = "body = b (int64 i, bool c, float[3,3] s) => (bool d, float[3,3] t) { d = Identity(c) t ="
ROW = "body = b (float[3] r) => (float[3] t) { t = MatMul(r, x) }"


@pytest.mark.parametrize(
    "node, flops",
    [
        (f"{BRANCHES}(yes)", 54),
        (f"{BRANCHES}(asked)", None),
        (f"Loop<{TURN} MatMul(s, x) }}>(four, yes, x)", 4 * 54),
        (f"Loop<{TURN} MatMul(s, x) }}>(four, asked, x)", None),
        (f"Loop<{TURN} Relu(s) }}>(four, asked, x)", 0),
        (f"Scan<num_scan_inputs = 1, {ROW}>(x)", 3 * 18),
    ],
)
def test_control_flow_counts_where_it_is_settled(work, node, flops):
    stored = "bool yes = {1}, int64 four = {4}"
    counted = work("float[3,3] x, bool asked", f"z = {node} y = MatMul(z, x)", stored)
    assert counted.flops == (None if flops is None else flops + 54)


def linear(path):
    g = Graph(np.float32)
    x = g.reshape(g.input("x", [2, 8, 32]), [2, 256], "")
    g.output(g.linear(x, 256, 1024, ""), "y", [2, 1024])
    return g.save(path)


def test_no_weight_is_needed(tmp_path):
    model = linear(tmp_path / "m.onnx")
    whole = onnx_work(model, {})
    assert (whole.flops, whole.parameters) == (2 * 2 * 256 * 1024, 257 * 1024)
    bare = tmp_path / "bare.onnx"
    bare.write_bytes(skeleton(model))
    assert bare.stat().st_size < 1000
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    assert onnx_work(bare, {}) == onnx_work(model, {}) == whole


@pytest.mark.parametrize("data", [b"", b"not a model", b"\x3a\x05\x0a", b"\x3a\x02\x0a\x7f"])
def test_a_bad_model_is_refused(tmp_path, data):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(InputError, match="ONNX model"):
        onnx_work(tmp_path / "m.onnx", {})


def test_the_models_that_were_used_last_are_kept(tmp_path, monkeypatch):
    model = linear(tmp_path / "m.onnx")
    a, b, c = (letter * 64 for letter in "abc")
    monkeypatch.setattr(disk, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(built_from, "_MOST_BYTES", 2 * len(skeleton(model)))
    for age, digest in enumerate((a, b)):
        built_from.remember(digest, model)
        os.utime(built_from.recall(digest), (age, age))
    assert built_from.recall(a).read_bytes() == skeleton(model)
    built_from.remember(c, model)
    kept = [bool(built_from.recall(digest)) for digest in (a, b, c, "../m")]
    assert kept == [True, False, True, False]
    monkeypatch.setattr(disk, "cache_folder", lambda: model)
    built_from.remember(a, model)


def test_without_onnx(tmp_path, monkeypatch):
    model = linear(tmp_path / "m.onnx")
    monkeypatch.setattr(disk, "cache_folder", lambda: tmp_path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "trtbench.models.onnx.shape_walk", raising=False)
    with pytest.raises(MachineError, match="pip install onnx"):
        onnx_work(model, {})
    built_from.remember("a" * 64, model)
    assert built_from.recall("a" * 64) is None
