"""An FP16 engine is right, or it is not written, wherever FP16 is asked for."""

import numpy as np
import onnx
import pytest

from tests.machines import FP16, QUICK, UNGATED, codes, message, one_line
from tests.worker.rewrites.graphs import HARD_CASES, compute, parse, random, saved, weight_types
from tests.worker.rewrites.test_interpreter import run as interpret

ELEVEN, TEN = "11.1.0.106", "10.16.1.11"
# Its middle overflows only if the input is large, and nothing in the graph shows that.
LOUD = parse(
    """(float[n, 16] x) => (float[n, 16] y) {
        ["first"] a = MatMul(x, A) ["gain"] b = Mul(a, k) ["cut"] c = Div(b, k)
        ["squash"] d = Softsign(c) ["last"] y = MatMul(d, B)
    }""",
    A=random(16, 16, scale=0.25),
    B=random(16, 16, scale=0.25, seed=1),
    k=500.0,
)
SCORES = "(float[64, 16] x) => ({}) {{ a = MatMul(x, A) r = Relu(a) s = MatMul(r, B) {} }}"
CROWDED = {"A": random(16, 16), "B": random(16, 1) + random(16, 500, scale=0.05, seed=1)}


@pytest.fixture
def strong(machine):
    machine.world["tensorrt"] = ELEVEN
    return machine


@pytest.fixture
def eleven(standin):
    standin.world["tensorrt"] = ELEVEN
    return standin


def build(machine, model, *flags, code=0):
    path = saved(model, machine.folder)
    done = machine.cli("build", path, *FP16, "--save-onnx=half.onnx", *flags, code=code)
    half = onnx.load(machine.folder / "half.onnx") if code == 0 else None
    return one_line(done.stdout + done.stderr), half


def write_samples(machine, *arrays):
    (machine.folder / "samples").mkdir()
    for index, array in enumerate(arrays):
        np.save(machine.folder / "samples" / f"{index}.npy", array)
    return "--input", "samples"


@pytest.mark.parametrize("name", HARD_CASES)
def test_tensorrt_rtx_builds_a_hard_case_that_it_has_no_sample_of(host, name):
    model, inputs = HARD_CASES[name]
    said, half = build(host, model)
    assert said.startswith("On the CPU, the converted model agrees with the original on generated")
    assert "The engine itself was not run. There is no GPU." in said
    assert compute(half, **inputs) == pytest.approx(compute(model, **inputs), abs=0.005)


@pytest.mark.gpu
@pytest.mark.parametrize("name", HARD_CASES)
def test_a_hard_case_s_engine_is_right(gpu, name):
    model, inputs = HARD_CASES[name]
    assert build(gpu, model)[0].startswith("The engine agrees")
    found, _ = gpu.outputs(gpu.folder / "m.engine", **inputs)
    assert next(iter(found.values())) == pytest.approx(compute(model, **inputs), abs=0.02)


@pytest.mark.parametrize("check", [(), ("--no-check",)])
def test_samples_show_what_overflows_with_a_margin_for_louder_ones(strong, check):
    assert "kept 0 nodes" in build(strong, LOUD)[0]
    given = write_samples(strong, random(2, 16), random(3, 16, scale=10))
    said, half = build(strong, LOUD, *given, *check)
    unchecked = "The FP16 engine is unchecked. --no-check was given."
    assert said.startswith(unchecked if check else "The engine agrees with the original on 2 samples.")
    assert "Converted 3 nodes to FP16, and kept 2 nodes in FP32." in said
    x = random(3, 16, scale=70, seed=5)
    assert compute(half, x=x) == pytest.approx(compute(LOUD, x=x), abs=0.02)


def test_what_would_vanish_is_kept_but_not_a_small_addend(eleven):
    text = """(float[4, 16] x) => (float[4, 16] y) { a = Mul(x, k) b = Mul(a, k) c = Relu(b) """
    _, half = build(eleven, parse(text + "d = Div(c, k) y = Div(d, k) }", k=2e-4), "--no-check")
    x = random(4, 16)
    assert compute(half, x=x) == pytest.approx(np.maximum(x, 0), rel=0.01)
    text = "(float[4, 16] x) => (float[4, 16] y) { a = Mul(x, k) y = Add(a, x) }"
    assert "kept 0 nodes" in build(eleven, parse(text, k=1e-4))[0]


@pytest.mark.parametrize("loud", [1, 0, 4999, 3000])
def test_generated_ids_reach_the_markers_and_the_largest_row_of_their_table(eleven, loud):
    table = random(5000, 16, scale=0.01)
    table[loud], table[3000, 0] = 9, 10
    text = """(int64[1, 1] ids) => (float[1, 1, 16] y) {
        flat = Identity(ids) e = Gather(table, flat) a = MatMul(e, W) y = Softsign(a) }"""
    _, half = build(eleven, parse(text, table=table, W=np.full((16, 16), 800.0)))
    assert compute(half, ids=np.array([[loud]])) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    "picks, ids", [("i = Identity(ids) j = Identity(ids)", [700, 700]), ("i, j = Split(ids)", [5, 700])]
)
def test_so_they_do_in_each_table_that_one_input_picks_from(eleven, picks, ids):
    short, long = random(10 if "Split" in picks else 900, 16, scale=0.01), np.zeros((5000, 16))
    long[700] = 9
    text = f"""(int64[2] ids) => (float[n, 16] y) {{ {picks} d = Gather(short, i)
        e = Gather(long, j) s = Add(d, e) a = MatMul(s, W) y = Softsign(a) }}"""
    model = parse(text, short=short, long=long, W=np.full((16, 16), 800.0))
    assert compute(build(eleven, model)[1], ids=np.array(ids)) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("count, goes_on", [("n", "Identity(c)"), ("", "Less(i, n)")])
def test_a_loop_whose_count_is_generated_has_the_ranges_of_many_turns(eleven, count, goes_on):
    text = f"""(float[1, 4] x, int64 n) => (float[1, 4] y) {{ h = Loop({count}, yes, x) <
        body = b (int64 i, bool c, float[1, 4] s) => (bool d, float[1, 4] t) {{
            d = {goes_on} t = MatMul(s, W) }}> y = Softsign(h) }}"""
    model = parse(text, W=np.eye(4) * 2, yes=True)
    said, half = build(eleven, model)
    assert "with 'n' at most 1" in said
    actual = interpret(half, eleven.folder, x=np.ones((1, 4)), n=np.array(20))
    assert actual["y"] == pytest.approx(1, abs=1e-3)
    assert "kept 0 nodes" in build(eleven, model, "--input", "n=2..3")[0]


def test_a_sum_that_grows_with_the_length_holds_at_the_longest(eleven):
    text = """(float[1, n, 4] x) => (float[1, 4, 4] y) { a = MatMul(x, W) k = Abs(a)
        t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(t, k) y = Softsign(s) }"""
    model = parse(text, W=np.eye(4) * 8)
    half = build(eleven, model, "--dim", "n=1..16..8192")[1]
    assert compute(half, x=np.ones((1, 8192, 4))) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    "body",
    [
        "a = Sub(x, k) y = MatMul(a, W)",
        "a = MatMul(x, W) b = Softsign(a) y = Add(x, b)",
        "a = Add(x, half) y = Identity(a)",
    ],
)
def test_an_input_s_large_offset_rounds_nothing_away(eleven, body):
    text = f"(float[2, 4] x) => (float[2, 4] y) {{ {body} }}"
    model, x = parse(text, W=np.eye(4), k=1000.0, half=0.5), 1000 + random(2, 4)
    assert compute(build(eleven, model)[1], x=x) == pytest.approx(compute(model, x=x), abs=0.01)


def test_sure_scores_keep_their_order(eleven):
    text = """(float[1, 4] x) => (int64[1, 1] y) {
        a = MatMul(x, W) ["s"] s = Sigmoid(a) y = ArgMax<axis = 1>(s) }"""
    assert compute(build(eleven, parse(text, W=np.eye(4)))[1], x=np.float32([[9, 10, 12, 11]])) == 2
    forced = ("--layer-precisions", "s:fp16", *write_samples(eleven, np.float32([[-9, 10, 12, 11]])))
    assert "'y'" in build(eleven, parse(text, W=np.eye(4)), *forced, code=1)[0]


def test_an_fp16_export_is_held_to_its_fp32_form(eleven):
    eleven.world["rounds"] = True
    given = write_samples(eleven, random(3, 16, scale=200))
    assert "kept 0 nodes" in build(eleven, LOUD)[0]
    assert "own FP16" in build(eleven, onnx.load(eleven.folder / "half.onnx"), *given, code=1)[0]


def test_real_ids_need_not_include_the_marker_that_overflows(eleven):
    table = random(5000, 16, scale=0.01)
    table[1] = 9
    text = """(int64[1, 4] ids) => (float[1, 4, 16] y) {
        e = Gather(table, ids) a = MatMul(e, W) y = Softsign(a) }"""
    given = write_samples(eleven, np.array([[40, 50, 60, 70]]))
    _, half = build(eleven, parse(text, table=table, W=np.full((16, 16), 800.0)), *given)
    assert compute(half, ids=np.ones((1, 4), int)) == pytest.approx(1, abs=1e-3)


def test_a_product_whose_result_alone_overflows_is_rescaled_and_stays_in_fp16(strong):
    text = """(float[8, 64] x) => (float[8, 64] y) {
        a = Gemm(x, W, b) y = LayerNormalization(a, g) }"""
    model = parse(text, W=random(64, 64, scale=9000), b=random(64, scale=9000), g=np.ones(64))
    x = random(8, 64, seed=3)
    found, run = strong.outputs(saved(model, strong.folder), *FP16, x=x)
    assert found["y"] == pytest.approx(compute(model, x=x), abs=0.01)
    conversion = run["engine"]["conversion"]
    assert (conversion["rescaled_nodes"], conversion["fp32_reasons"]) == (["Gemm_0"], {"measured": 1})
    assert conversion["fp16_weights"] > 0.98


def test_a_check_that_fails_keeps_little_more(strong):
    text = """(float[4, 16] x) => (float[4, 16] y) { a = MatMul(x, A) r = Relu(a)
        up = Add(r, k) down = Sub(up, k) y = MatMul(down, B) }"""
    model = parse(text, A=random(16, 16, scale=0.25), B=random(16, 16, seed=1), k=900.0)
    run = strong.run(saved(model, strong.folder), *FP16)
    assert run["engine"]["conversion"]["fp32_nodes"] == ["Add_2", "Sub_3"]
    assert run["engine"]["conversion"]["fp32_reasons"] == {"check": 2}
    assert run["engine"]["rewrites"] == [{"name": "fp16", "nodes": 3}]
    assert run["engine"]["check"]["on"] == ["cpu", "gpu"]


@pytest.mark.parametrize(
    "flags, first",
    [(("--layer-precisions", "gain:fp16"), "'gain' (Mul)"), (("--layer-precisions", "*:fp16"), "'gain' (Mul)")],
)
def test_a_wrong_engine_is_not_written(host, flags, first):
    files = [host.write(name, "old") for name in ("m.engine", "half.onnx")]
    given = write_samples(host, random(2, 16), random(2, 16, scale=900))
    said, _ = build(host, LOUD, *given, *flags, code=1)
    assert "FP16 gets the output 'y' wrong on the sample '1': 32 of 32 values are NaN" in said
    assert f"The first node that goes wrong is {first}" in said
    assert [path.read_text() for path in files] == ["old", "old"]
    assert "unchecked" in build(host, LOUD, *given, *flags, "--no-check")[0]


def test_an_output_that_does_not_fit_its_type_is_refused(host):
    model = parse("(float[4] x) => (float[4] y) { y = Mul(x, k) }", k=1e6)
    assert "infinite" in build(host, model, "--output-formats", "fp16", code=1)[0]


@pytest.mark.parametrize(
    "outputs, ending",
    [
        ("float[64, 50] v, int64[64, 50] i", "v, i = TopK(s, k)"),
        ("float[64, 1] y", "i = ArgMax<axis = 1>(s) y = Gather(table, i)"),
        ("int32[64, 500] y", "y = Cast<to = 6>(s)"),
    ],
)
def test_near_ties_are_no_fault(strong, outputs, ending):
    model = parse(SCORES.format(outputs, ending), **CROWDED, k=[50], table=random(500))
    said, half = build(strong, model)
    assert said.startswith("The engine agrees")
    assert "Near ties and random draws were allowed to differ." in said
    assert weight_types(half)["A"] == weight_types(half)["B"] == "float16"


def test_a_choice_from_wrong_scores_is_a_fault(eleven):
    ending = "far = Add(s, k) y = ArgMax<axis = 1>(far)"
    model = parse(SCORES.format("int64[64, 1] y", ending), A=random(16, 16), B=random(16, 500, scale=0.01), k=3000.0)
    half, x = build(eleven, model)[1], random(64, 16)
    assert (compute(half, x=x) == compute(model, x=x)).mean() > 0.9


def test_a_wrong_choice_from_right_scores_is_a_fault(eleven):
    eleven.world["miscompiles"] = ["ArgMax", ["INT64"]]
    model = parse(SCORES.format("int64[64, 1] y", "y = ArgMax<axis = 1>(s)"), **CROWDED)
    assert "goes wrong is 'ArgMax_3'" in build(eleven, model, code=1)[0]


def test_random_draws_are_no_fault(strong):
    ending = "noise = RandomNormalLike(s) y = Add(s, noise)"
    said, half = build(strong, parse(SCORES.format("float[64, 500] y", ending), **CROWDED))
    assert (said[:17], weight_types(half)["B"]) == ("The engine agrees", "float16")


def test_nan_in_the_original_is_no_fault(eleven):
    said, _ = build(eleven, parse("(float[64] x) => (float[64] y) { y = Sqrt(x) }"))
    assert said.startswith("The engine agrees") and "kept 0 nodes" in said
    assert "The original itself gives NaN on" in said
    endless = parse("(float[64] x) => (float[64] y) { y = Div(x, k) }", k=0.0)
    assert "The original itself gives infinity on" in build(eleven, endless)[0]
    never = parse("(float[64] x) => (float[64] y) { a = Sub(x, k) y = Sqrt(a) }", k=5.0)
    assert build(eleven, never)[0].startswith(
        "The FP16 engine is unchecked. On generated inputs, the original itself gives only NaN."
    )


def test_a_model_that_the_cpu_cannot_run_is_written_and_called_unchecked(host):
    text = """(float[4] x) => (float[4] y) { b = Cast<to = 16>(x) r = Relu(x) y = Add(r, x) }"""
    model = parse(text)
    model.opset_import[0].version = 99
    said, _ = build(host, model)
    assert said.startswith("The FP16 engine is unchecked. On generated inputs, ONNX Runtime cannot")
    assert (host.folder / "m.engine").stat().st_size


def test_tensorrt_rtx_builds_a_scan(host):
    text = """(float[4] s, float[6, 4] xs) => (float[4] y) { y = Scan<num_scan_inputs = 1,
        body = b (float[4] h, float[4] x) => (float[4] o) {
            m = MatMul(x, W) a = Add(m, h) o = Tanh(a) }>(s, xs) }"""
    assert weight_types(build(host, parse(text, W=random(4, 4)))[1]) == {"W": "float16"}


def test_attention_keeps_a_row_that_is_all_masked(host):
    text = """(float[1, 2, 8, 16] x, float[1, 1, 8, 8] mask) => (float[1, 2, 8, 16] y) {
        q = MatMul(x, W) y = Attention(q, x, x, mask) }"""
    half = build(host, parse(text, opset=23, W=random(16, 16, scale=0.25)))[1]
    x, mask = random(1, 2, 8, 16), np.full((1, 1, 8, 8), -1e9, np.float32)
    uniform = np.broadcast_to(x.mean(2, keepdims=True), x.shape)
    assert compute(half, x=x, mask=mask) == pytest.approx(uniform, abs=0.005)


@pytest.mark.parametrize("options, heads", [("scale = 0.7", 4), ("is_causal = 1", 2)])
def test_attention_that_is_written_out_scales_only_its_scores(host, options, heads):
    text = f"""(float[1, 4, 8, 16] x, float[1, {heads}, 8, 16] k, float[1, 1, 8, 8] mask)
        => (float[1, 4, 8, 16] y) {{ q = MatMul(x, W) y = Attention<{options}>(q, k, k, mask) }}"""
    model = parse(text, opset=23, W=random(16, 16, scale=0.25))
    half = build(host, model)[1]
    given = {"x": random(1, 4, 8, 16), "k": random(1, heads, 8, 16), "mask": random(1, 1, 8, 8)}
    assert compute(half, **given) == pytest.approx(compute(model, **given), abs=0.02)
    assert not any("KTranspose" in node.input for node in half.graph.node if node.op_type == "Mul")


@pytest.mark.parametrize("mask", ["", ", x"])
def test_an_attention_that_stays_in_fp32_is_written_out(host, mask):
    text = '(float[1, 2, 8, 8] x) => (float[1, 2, 8, 8] y) { ["a"] y = Attention(x, x, x'
    model, x = parse(text + mask + ") }", opset=23), random(1, 2, 8, 8)
    half = build(host, model, "--layer-precisions", "a:fp32")[1]
    assert compute(half, x=x) == pytest.approx(compute(model, x=x), abs=1e-5)
    assert "one -o" in host.error("build", "m.onnx", "-o", "m.engine", "-o", "report.json")


def test_a_loop_that_would_never_converge_in_fp16_is_mended(host):
    text = """(float[4] x) => (float[4] y) { y = Loop(, yes, x) <
        body = b (int64 i, bool c, float[4] s) => (bool d, float[4] t) {
            h = MatMul(s, W) t = Tanh(h) o = Add(t, k) e = Sub(o, k) g = Sub(e, s) a = Abs(g)
            m = ReduceMax<keepdims = 0>(a) d = Greater(m, small) }> }"""
    model = parse(text, W=np.eye(4) * 2, k=40.0, small=1e-4, yes=True)
    assert "agrees with the original" in build(host, model)[0]


def test_an_id_that_is_computed_with_comes_out_whole(eleven):
    given = write_samples(eleven, np.float32([5001, 7]))
    _, half = build(eleven, parse("(float[2] x) => (float[2] y) { y = Add(x, k) }", k=2.0), *given)
    assert compute(half, x=np.float32([5001, 7])).tolist() == [5003, 9]


def test_it_says_what_the_samples_left_out(eleven):
    model, inputs = HARD_CASES["a merged decoder"]
    np.savez(eleven.folder / "both.npz", **inputs)
    assert "No sample reached 2 nodes" in build(eleven, model, "--input", "both.npz")[0]
    said = build(eleven, model, "--input", "x=both.npz")[0]
    assert "on 1 sample, with generated values for c" in said.replace("'", "")
    assert "No sample reached" not in said


@pytest.mark.parametrize(
    "flags, sizes", [((), [2, 3, 3]), (("--shapes", "x:8x16"), [8, 8, 8]), (("--dim", "n=1..4..9"), [1, 4, 9])]
)
def test_samples_size_the_engine_only_where_no_flag_does(eleven, flags, sizes):
    given = write_samples(eleven, random(2, 16), random(3, 16))
    assert "The engine agrees with the original on 2 samples." in build(eleven, LOUD, *given, *flags)[0]
    (allowed,) = eleven.json("inspect", "m.engine")["contents"]["tensors"][0]["profiles"]
    assert [shape[0] for shape in allowed.values()] == sizes


@pytest.mark.parametrize(
    "array, words", [(np.ones((2, 16)), "wrong type for 'x'"), (np.ones((2, 5), np.float32), "2x5")]
)
def test_a_bad_sample_is_bad_input(eleven, array, words):
    assert words in build(eleven, LOUD, *write_samples(eleven, array), "--batch", "2", code=2)[0]


@pytest.mark.parametrize("path", ["m.onnx", "m.engine", "samples/0.npy"])
def test_the_saved_model_replaces_nothing_of_the_build_s_own(host, path):
    given = write_samples(host, random(2, 16))
    assert path in host.error("build", saved(LOUD, host.folder), *given, "--save-onnx", path)


@pytest.mark.parametrize("release", [ELEVEN, TEN, "8.6.1.6"])
def test_an_engine_that_is_wrong_where_the_cpu_is_right_is_built_again(standin, release):
    standin.world |= {"tensorrt": release, "miscompiles": ["Softsign", ["HALF"]]}
    x = random(2, 16)
    found, run = standin.outputs(saved(LOUD, standin.folder), *FP16, x=x)
    assert found["y"] == pytest.approx(compute(LOUD, x=x), abs=0.01)
    assert run["engine"]["check"]["given_samples"] == 1
    if release == ELEVEN:
        assert run["engine"]["conversion"]["fp32_nodes"] == ["cut", "squash", "last"]


@pytest.fixture(params=[ELEVEN, TEN])
def broken(request, standin):
    """A builder that gets one node wrong in any type."""
    standin.world |= {"tensorrt": request.param, "miscompiles": ["Softsign", ["HALF", "FLOAT"]]}
    saved(LOUD, standin.folder)
    return standin


@pytest.mark.parametrize("command", ["build", "run", "compare", "capacity"])
def test_every_command_refuses_a_wrong_engine(broken, command):
    said = one_line((done := broken.cli(command, "m.onnx", *FP16, code=1)).stdout + done.stderr)
    assert "The FP16 engine gets the output 'y' wrong on generated inputs" in said
    assert "The first node that goes wrong is 'squash' (Softsign)." in said
    assert not (broken.folder / "m.engine").exists()


def test_a_suite_fails_on_it_and_keeps_its_baseline(broken):
    broken.write("s.toml", '[[case]]\nmodel = "m.onnx"\nprecision = "fp16"\nbatch = [1, 2]')
    flags = ("suite", "s.toml", *QUICK, "--save-baseline=b.json", "--no-engine-cache")
    faults, broken.world["miscompiles"] = broken.world["miscompiles"], None
    broken.cli(*flags)
    broken.world["miscompiles"] = faults
    assert [x["wrong_outputs"] for x in broken.json(*flags, code=1)["failures"]] == [True, True]
    assert len(broken.read_json("b.json")["runs"]) == 2


def test_the_api_raises_and_trtexec_only_warns(broken):
    program = """
import trtbench
try:
    trtbench.build("m.onnx", trtbench.RunSettings(build=trtbench.BuildSettings(precision=["fp16"])))
except trtbench.WrongOutputs as error:
    print(error.exit_code)
"""
    assert broken.python(program) == "1\n"
    done = broken.cli("trtexec", "--onnx=m.onnx", "--fp16", "--saveEngine=t.plan", "--skipInference")
    assert "[W] The FP16 engine gets the output 'y' wrong" in done.stderr
    assert "PASSED" in done.stdout and (broken.folder / "t.plan").exists()


def test_a_run_opens_with_what_was_checked(eleven):
    lines = eleven.cli("run", saved(LOUD, eleven.folder), *FP16, *QUICK).stdout.splitlines()
    assert one_line(lines[1]).startswith("FP16 The engine agrees with the original on generated")


def test_so_does_a_comparison(eleven):
    flags = (*FP16, *QUICK, "--rounds=2", *UNGATED)
    said = one_line(eleven.cli("compare", saved(LOUD, eleven.folder), *flags).stdout)
    assert said.startswith("FP16 The engine agrees with the original on generated inputs only.")


def test_int8_of_tensorrt_s_own_is_called_unchecked(standin):
    run = standin.run(standin.onnx("mlp"), "--precision=best")
    assert "INT8" in message(run, "unchecked")
    assert "unchecked" not in codes(standin.run(standin.onnx("mlp"), *FP16, "--no-check"))


def test_nan_is_not_blamed_on_random_inputs_if_there_were_none(standin):
    assert "Random" in message(standin.run("logarithm"), "non-finite-outputs")
    assert "Random" not in message(standin.run("logarithm", "--input", "x=-1"), "non-finite-outputs")


def test_an_empty_constant_brings_no_warning(host):
    model = parse("(float[1] x) => (float y) { y = Reshape(x, s) }", s=np.int64([]))
    assert "warning" not in build(host, model)[0]


def test_no_seed_changes_a_check_that_is_cached(broken):
    command = ("run", saved(LOUD, broken.folder), *FP16, "--seed")
    assert len({broken.error(*command, seed, code=1)[:150] for seed in "12"}) == 1
