"""A conversion gives a valid model, with the types that were asked for."""

import numpy as np
import onnx
import pytest

from tests import small_models
from trtbench.errors import InputError
from trtbench.worker.rewrites import model_file

from .graphs import HARD_CASES, compute, convert, parse, random, saved, weight_types


def test_weights_are_halved_and_inputs_and_outputs_keep_their_types(half):
    model, record = half(small_models.mlp())
    actual = compute(model, x=random(4, 16))
    expected = compute(small_models.mlp().model(), x=random(4, 16))
    assert (actual.dtype, set(weight_types(model).values())) == (np.float32, {"float16"})
    assert 1e-5 < np.abs(actual - expected).max() < 3e-3
    assert (record.nodes, record.fp32_nodes, record.fp16_weights) == (6, [], 1)


@pytest.mark.parametrize("opset", [13, 19, 21])
@pytest.mark.parametrize("scale", [0.05, 3e-8])
def test_a_quantised_model_keeps_its_scales(half, opset, scale):
    text = """(float[4, 8] x) => (float[4, 8] y) {
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) w = DequantizeLinear(W, t, z)
        p = MatMul(a, w) y = Div(p, t)
    }"""
    weights = {"s": 0.5, "t": scale, "z": np.int8(0), "W": np.int8(random(8, 8, scale=9))}
    model, record = half(parse(text, opset, **weights))
    x = np.round(random(4, 8, scale=3))
    model.opset_import[0].version = 21  # the first that the reference code has
    assert compute(model, x=x) == pytest.approx(x @ weights["W"], rel=3e-3, abs=0.1)
    is_kept = [name in record.fp32_nodes for name in ("DequantizeLinear_1", "MatMul_3")]
    assert is_kept == [opset < 19 or scale < 1e-6] * 2


@pytest.mark.parametrize("data, kept", [("a", 5), ("x", 0)])
def test_quantised_activations_keep_fp32_scales_beside_weights_by_channel(half, data, kept):
    text = f"""(float[4, 8] x) => (float[4, 8] y) {{
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) w = DequantizeLinear(W, t)
        v = Transpose(w) p = MatMul({data}, v) y = Add(p, a)
    }}"""
    weights = {"s": 0.5, "t": np.float32([0.1] * 8), "z": np.int8(0), "W": np.eye(8, dtype="i1")}
    assert len(half(parse(text, 21, **weights))[1].fp32_nodes) == kept


@pytest.mark.parametrize(
    "nodes",
    [
        "p = MatMul(h, x) i = IsInf(p) y = Where(i, x, h)",
        "y = Celu(h)",
        "s = SequenceConstruct(h, h) y = SequenceAt(s, zero)",
        "s = Shape(h) z = ConstantOfShape(s) y = Add(z, h)",
        "c = Constant<value_floats = [1.0, 2.0]>() y = Add(c, h)",
        "d = Cast<to = 11>(h) n = Neg(d) y = CastLike(n, h)",
        "y = Clip(h, , largest)",
        "y = local.Twice(h)",
    ],
)
def test_the_result_is_valid_and_right(half, nodes):
    text = f"""(float[2] x) => (float[2] y) {{ h = Relu(x) {nodes} }}
        <domain: "local", opset_import: ["": 17]> Twice (a) => (b) {{ b = Add(a, a) }}"""
    original = parse(text, zero=0, largest=np.finfo(np.float32).max)
    x = np.float32([1.5, -2])
    model, record = half(original)
    assert compute(model, x=x).tolist() == compute(original, x=x).tolist()
    assert record.nodes and not model.functions


def test_an_input_or_a_weight_may_also_be_an_output(half):
    text = "(float[2] x) => (float[2] y, float[2] x, float[2] w) { y = Mul(x, w) }"
    model, _ = half(parse(text, w=[0.1, 0.2]))
    y, x, w = onnx.reference.ReferenceEvaluator(model).run(None, {"x": np.float32([1, 1])})
    assert (y.dtype, x.dtype, w.tolist()) == (np.float32, np.float32, np.float32([0.1, 0.2]).tolist())


def test_the_user_s_nodes_stay_in_fp32_and_the_narrower_name_wins(half):
    model, record = half(small_models.mlp(), layer_precisions={"/layer*": "fp32", "/layer1/*": "fp16"})
    assert [dtype for _, dtype in sorted(weight_types(model).items())] == [*("float32", "float16", "float32")]
    assert record.fp32_nodes == [f"/layer{n}/{op}" for n in (0, 2) for op in ("MatMul", "Tanh")]
    assert record.fp32_reasons == {"named": 4}


def test_a_name_reaches_into_both_branches(half):
    model, inputs = HARD_CASES["a norm in a branch"]
    forced, record = half(model, layer_precisions={"square": "fp16"})
    assert not [name for name in record.fp32_nodes if name.startswith("square")]
    assert not compute(forced, **inputs).any()
    merged = HARD_CASES["a merged decoder"][0]
    assert half(merged, layer_precisions={"Relu*": "fp32"})[1].fp32_reasons == {"named": 1}
    assert half(merged, layer_precisions={"If_0": "fp32"})[1].nodes == 0


def test_only_its_full_name_forces_fp16_on_an_angle(half):
    model = HARD_CASES["a time step"][0]
    assert half(model, layer_precisions={"*": "fp16"})[1].fp32_nodes == ["Mul_0", "Sin_1"]
    assert half(model, layer_precisions={"Mul_0": "fp16"})[1].fp32_nodes == ["Sin_1"]


@pytest.mark.parametrize(
    "types, words",
    [({"/layer9/*": "fp32"}, "No node is named '/layer9/\\*'"), ({"*": "int8"}, "cannot make '/layer0/MatMul' int8")],
)
def test_a_type_that_cannot_be_given_is_refused(half, types, words):
    with pytest.raises(InputError, match=words):
        half(small_models.mlp(), layer_precisions=types)


def test_weights_in_another_file_may_be_behind_a_link_or_in_a_branch(tmp_path):
    source, inputs = HARD_CASES["a resize in a branch"]
    path = tmp_path / "outer.onnx"
    copy = onnx.ModelProto.FromString(source.SerializeToString())
    for branch in copy.graph.node[1].attribute:
        scales = branch.g.node[0].attribute[0].t
        scales.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scales), "s"))
    options = {"location": "w.bin", "size_threshold": 0, "convert_attribute": True}
    onnx.save(copy, path, save_as_external_data=True, **options)
    blob = (tmp_path / "w.bin").rename(tmp_path / "blob")
    with pytest.raises(InputError, match=r"w\.bin does not exist"):
        convert(path)
    (tmp_path / "w.bin").symlink_to(blob)
    assert compute(convert(path)[0], **inputs) == pytest.approx(compute(source, **inputs), abs=5e-3)
    blob.write_bytes(blob.read_bytes()[:-4])
    with pytest.raises(InputError, match="cut short"):
        convert(path)


def test_a_model_too_large_for_one_file_is_saved_with_its_weights_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "_LARGEST_SINGLE_FILE", 1000)
    path = tmp_path / "big.onnx"
    model_file.save(model_file.load(saved(small_models.mlp(), tmp_path)), path)
    names = sorted(file.name for file in tmp_path.iterdir())
    assert names == ["big.onnx", "big.onnx.data", "m.onnx"]
    x = random(4, 16)
    assert (compute(onnx.load(path), x=x) == compute(small_models.mlp().model(), x=x)).all()
