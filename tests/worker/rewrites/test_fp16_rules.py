"""What stays in FP32 by the rules that need no data."""

import numpy as np
import pytest

from .graphs import HARD_CASES, compute, parse, random, weight_types

RMS_NORM = "s = Pow(h, two) m = ReduceMean(s) r = Sqrt(m) y = Div(h, r)"
HIDDEN = "a = MatMul(x, W1) r = Relu(a) h = MatMul(r, W2)"
LAYERS = {"W1": random(16, 16, scale=0.25), "W2": random(16, 16, scale=0.25, seed=1)}
LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize("name", HARD_CASES)
def test_a_hard_case_is_right(half, name):
    model, inputs = HARD_CASES[name]
    assert compute(half(model)[0], **inputs) == pytest.approx(compute(model, **inputs), abs=0.005)


def test_the_hard_cases_have_their_known_values():
    actual = {name: compute(model, **inputs) for name, (model, inputs) in HARD_CASES.items()}
    assert actual["a log-mel spectrogram"].item() == pytest.approx(11.34, abs=0.005)
    assert actual["a padded row"][1].tolist() == [[0.25] * 4] * 4
    assert actual["a warp"] == pytest.approx(HARD_CASES["a warp"][1]["x"], abs=0.002)


@pytest.mark.parametrize(
    "nodes, expected",
    [
        (RMS_NORM, 1),
        ("s = Mul(h, h) m = ReduceMean(s) r = Sqrt(m) i = Reciprocal(r) y = Mul(h, i)", 1),
        ("s = ReduceSum(h) y = Div(h, s)", 1 / 128),
        ("d = Div(h, fifty) e = Exp(d) s = ReduceSum(e) y = Div(e, s)", 1 / 128),
        ("y = Div(h, million)", 1e-3),
    ],
)
def test_what_would_overflow_stays_in_fp32(half, nodes, expected):
    text = f"(float[128] x) => (float[128] y) {{ h = Relu(x) {nodes} }}"
    model, record = half(parse(text, two=2.0, fifty=50.0, million=1e6))
    actual = compute(model, x=np.full(128, 1000, np.float32))
    assert actual == pytest.approx(np.full(128, expected), rel=2e-3)
    assert "Relu_0" not in record.fp32_nodes


def test_a_spectrum_s_power_passes_its_filter_whole(half):
    text = "(float[1, 64] x) => (float[1, 1] y) { a = MatMul(x, C) p = Mul(a, a) y = MatMul(p, F) }"
    model, _ = half(parse(text, C=np.ones((64, 2)), F=np.ones((2, 1))))
    assert compute(model, x=np.full((1, 64), 8, np.float32)).item() == 2 * 512**2


@pytest.mark.parametrize(
    "nodes, expected",
    [
        ("i = ArgMax(x) f = Cast<to = 1>(i) d = Div(f, k) r = Floor(d) y = Mul(r, k)", 8000),
        ("i = ArgMax(x) f = Cast<to = 1>(i) y = Identity(f)", 8079),
        ("i = ArgMax(x) y = Gather(labels, i)", 18079),
        ("m = ReduceMin(x) a = Add(m, tiny) y = Log(a)", np.log(1e-12)),
        ("m = ReduceMax(x) s = Shape(m) c = ConstantOfShape<value = float[1] {1e5}>(s) y = Mul(m, c)", 1e5),
    ],
)
def test_indices_and_extreme_constants_keep_their_values(half, nodes, expected):
    x = np.zeros(9000, np.float32)
    x[8079] = 1
    weights = {"k": 80.0, "tiny": 1e-12, "labels": np.arange(9000.0) + 10_000}
    model, _ = half(parse(f"(float[9000] x) => (float[1] y) {{ {nodes} }}", **weights))
    assert compute(model, x=x) == pytest.approx([expected], rel=1e-6)


def test_sizes_that_pass_through_floats_stay_exact(half):
    text = """(float[n] x) => (float[m] y) {
        s = Shape(x) f = Cast<to = 1>(s) d = Div(f, k) r = Floor(d) end = Cast<to = 7>(r)
        y = Slice(x, zero, end)
    }"""
    model, _ = half(parse(text, k=3.0, zero=[0]))
    assert compute(model, x=np.ones(12_303, np.float32)).shape == (4101,)


@pytest.mark.parametrize(
    "nodes, expected",
    [
        ("a = Add(x, one) r = Neg(a) n = Neg(r) i = Cast<to = 7>(n) y = Gather(rows, i)", 5002 % 7),
        ("e = Equal(x, id) y = Cast<to = 1>(e)", 0),
        ("t = Transpose(x) y = Identity(t)", 5001),
        ("p = MatMul(x, eye) c = Cos(p) y = Neg(c)", -np.cos(5001)),
        (
            "yes = Constant<value = bool {1}>() a = If(yes) <then_branch = t () => (float[1] b) "
            "{ b = Add(x, one) }, else_branch = e () => (float[1] c) { c = Neg(x) }> y = Sin(a)",
            np.sin(5002),
        ),
    ],
)
def test_an_id_or_an_angle_in_a_float_is_exact_from_its_source(half, nodes, expected):
    weights = {"one": 1.0, "id": 5000.0, "rows": np.arange(6000.0) % 7, "eye": [[1.0]]}
    model, _ = half(parse(f"(float[1] x) => (float[1] y) {{ {nodes} }}", **weights))
    assert compute(model, x=np.float32([5001])) == pytest.approx([expected], abs=1e-3)


def test_a_running_sum_in_a_loop_does_not_stall(half):
    text = """(float[1] x, int64 n) => (float[1] y) { on = Constant<value = bool {1}>()
        y = Loop(n, on, x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
            d = Identity(c) t = Add(s, one) }>
    }"""
    model, _ = half(parse(text, one=1.0))
    assert compute(model, x=np.float32([2040]), n=np.array(20)).item() == 2060


@pytest.mark.parametrize(
    "ending, kept",
    [
        ("p = Softmax(h) y = Log(p)", ["Softmax_3", "Log_4"]),
        ("t = Mul(h, big) y = Sin(t)", ["Mul_3", "Sin_4"]),
        ("t, i = TopK(h, all) y = Neg(t)", ["TopK_3"]),
    ],
)
def test_the_network_behind_a_learned_layer_is_converted(half, ending, kept):
    text = f"(float[1, 16] x) => (float[1, 16] y) {{ {HIDDEN} {ending} }}"
    model, record = half(parse(text, **LAYERS, big=3.0, all=[16]))
    assert record.fp32_nodes == kept
    assert np.isfinite(compute(model, x=random(1, 16, scale=50))).all()


@pytest.mark.parametrize(
    "masking, low, given",
    [
        ("m = Mul(off, low) t = Add(h, m)", -1e4, 1),
        ("m = Mul(off, low) t = Sub(h, m)", 1e4, 1),
        ("m = Mul(off, low) n = Add(h, m) t = Add(n, m)", -1e9, 1),
        ("t = Add(h, off)", 0.0, LOWEST),
        ("t = Sum(h, off)", 0.0, LOWEST),
        ("b = Cast<to = 9>(off) w = Where(b, low, h) t = Add(w, w)", -65504.0, 1),
        ("b = Cast<to = 9>(off) w = Where(b, low, h) t = Add(w, h)", LOWEST, 1),
    ],
)
def test_a_row_that_is_all_masked_is_as_in_fp32(half, masking, low, given):
    text = f"""(float[1, 16] x, float[1, 16] off) => (float[1, 16] y) {{
        {HIDDEN} {masking} y = Softmax(t) }}"""
    original = parse(text, **LAYERS, low=low)
    model, _ = half(original)
    inputs = {"x": random(1, 16, scale=3), "off": np.full((1, 16), given, np.float32)}
    assert compute(model, **inputs) == pytest.approx(compute(original, **inputs), abs=2e-3)
    assert weight_types(model)["W1"] == weight_types(model)["W2"] == "float16"


def test_a_network_of_sines_is_converted_but_for_its_angles(half):
    text = """(float[1, 16] x) => (float[1, 16] y) {
        a = MatMul(x, W1) s = Sin(a) h = MatMul(s, W2) y = Sin(h) }"""
    assert weight_types(half(parse(text, **LAYERS))[0]) == {"W1": "float32", "W2": "float16"}


@pytest.mark.parametrize(
    "nodes",
    [
        "p = Mul(a, a) c = Clip(p, tiny) m = MatMul(c, mel) y = Log(m)",
        "p = Mul(a, a) e = Add(p, tiny) c = Relu(e) m = MatMul(c, mel) y = Log(m)",
        "e = Add(a, epsilons) y = Div(a, e)",
    ],
)
def test_silence_stays_finite(half, nodes):
    text = f"(float[1, 16] x) => (float[1, 16] y) {{ a = MatMul(x, W1) {nodes} }}"
    original = parse(text, **LAYERS, tiny=1e-9, mel=np.eye(16), epsilons=np.full(16, 1e-8))
    x = np.zeros((1, 16), np.float32)
    assert compute(half(original)[0], x=x) == pytest.approx(compute(original, x=x))


def test_the_time_between_two_inputs_is_exact(half):
    model, _ = half(parse("(float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }"))
    assert compute(model, a=np.float32([3000.75]), b=np.float32([3000])).item() == 0.75


def test_boxes_that_are_moved_apart_by_class_reach_the_suppression_whole(half):
    text = """(float[2, 4] b, int64[2, 1] c, float[1, 1, 2] s) => (int64[n, 3] y) {
        f = Cast<to = 1>(c) o = Mul(f, k) m = Add(b, o) u = Unsqueeze(m, z)
        y = NonMaxSuppression(u, s, most, iou)
    }"""
    model, _ = half(parse(text, k=7680.0, z=[0], most=[9], iou=[0.5]))
    inputs = {"b": np.float32([[0, 0, 9, 9]] * 2), "c": np.int64([[70]] * 2)}
    assert len(compute(model, **inputs, s=np.float32([[[0.9, 0.8]]]))) == 1


def test_a_plugin_gets_fp32_and_what_it_gives_may_be_an_integer(half):
    text = f"""(float[128] x) => (float[128] y) {{
        p = Frobnicate(x) t = Transpose(p) h = Relu(t) {RMS_NORM} }}"""
    kept = half(parse(text, two=2.0), checked=False)[1].fp32_nodes
    assert (kept[:3], "Relu_2" in kept) == (["Frobnicate_0", "Transpose_1", "Pow_3"], False)
    model, record = half(parse(text, two=2.0), checked=False, layer_precisions={"Frobnicate_0": "fp16"})
    assert (model.graph.node[0].op_type, record.fp32_nodes[0]) == ("Cast", "Transpose_1")


@pytest.mark.parametrize(
    "nodes, number, expected",
    [
        ("c = Concat<axis = 1>(f, x) d = Sub(c, mean) y = MatMul(d, sum)", 5001, 1.5),
        ("h = MatMul(x, one) c = Concat<axis = 1>(f, h) y = MatMul(c, small)", 100_000, 100.5),
        ("d = Add(f, x) y = Sub(d, k)", 10_001, 1.5),
    ],
)
def test_an_integer_among_float_features_is_not_rounded(half, nodes, number, expected):
    text = f"""(int64[1, 1] n, float[1, 1] x) => (float[1, 1] y) {{
        m = Abs(n) f = Cast<to = 1>(m) {nodes} }}"""
    weights = {"mean": [5000.0, 0], "sum": [[1.0], [1]], "small": [[1e-3], [1]], "one": [[1.0]]}
    model, _ = half(parse(text, **weights, k=1e4))
    actual = compute(model, n=np.int64([[number]]), x=np.float32([[0.5]]))
    assert actual.item() == pytest.approx(expected, rel=2e-3)


def test_a_mask_of_integers_takes_no_layer_into_fp32(half):
    text = """(int64[1, 16] mask, float[1, 16] x) => (float[1, 16] y) { f = Cast<to = 1>(mask)
        m = Mul(x, f) a = MatMul(m, W1) r = Mul(a, f) y = MatMul(r, W2) }"""
    assert half(parse(text, **LAYERS))[1].fp32_nodes == ["Cast_0", "Mul_1"]
