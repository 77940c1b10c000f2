"""A quantised build keeps its bound, says how much it quantised, and suits its runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.machines import CPU, QUICK, codes, one_line
from tests.worker.rewrites.graphs import convolutional, parse, random, saved, transformer

MODELS = {"convolutional": convolutional, "transformer": transformer}
INT8 = ("--precision", "int8")
LOOSE = ("--accuracy", "cosine=0.9")
TYPES = {
    "int8": "INT8",
    "int8 --weights-only": "INT8",
    "fp8": "FLOAT8E4M3FN",
    "fp8 --weights-only": "FLOAT8E4M3FN",
    "int4": "INT4",
    "bf16": "BFLOAT16",
}


def prepare(machine, model):
    """The model's file, and the flags that give it samples."""
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    (machine.folder / "samples").mkdir()
    for seed in range(4):
        np.save(machine.folder / "samples" / f"{seed}.npy", random(*shape, seed=100 + seed))
    return saved(model, machine.folder), "--input", "samples"


def on_cpu(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


def cosine(first, second):
    return float((first * second).sum() / np.linalg.norm(first) / np.linalg.norm(second))


def with_an_outlier():
    """One huge channel reaches the second product, which ignores it. INT8 loses the others."""
    weights = {name: random(32, 32, scale=0.2, seed=seed) for seed, name in enumerate("ABC")}
    weights["B"][0] = 0
    return parse(
        """(float[8, 32] x) => (float[8, 32] y) {
            ["first"] a = MatMul(x, A) b = Mul(a, gain) ["second"] c = MatMul(b, B)
            ["third"] y = MatMul(c, C)
        }""",
        gain=np.float32([500] + [1] * 31),
        **weights,
    )


@pytest.mark.parametrize("flags", TYPES)
@pytest.mark.parametrize("name", MODELS)
def test_tensorrt_rtx_builds_each_type(host, name, flags):
    given = prepare(host, MODELS[name]())
    quick = ("--no-layer-details", "--save-onnx=q.onnx")
    said = host.cli("build", *given, "--precision", *flags.split(), *LOOSE, *quick).stdout
    assert "On the CPU, the converted model keeps its accuracy." in one_line(said)
    onnx.checker.check_model(model := onnx.load(host.folder / "q.onnx"), full_check=True)
    types = {onnx.TensorProto.DataType.Name(each.data_type) for each in model.graph.initializer}
    has_activations = any(node.op_type == "QuantizeLinear" for node in model.graph.node)
    assert TYPES[flags] in types and ("FLOAT" in types) == has_activations  # for the scales
    assert has_activations == (flags in ("int8", "fp8"))
    assert ("has no INT8 convolution" in one_line(said)) == ((name, flags) == ("convolutional", "int8"))


@pytest.mark.parametrize("flags", TYPES)
@pytest.mark.parametrize("name", MODELS)
def test_an_engine_of_each_type_is_right_on_an_unseen_input(machine, name, flags):
    machine.world["tensorrt"] = "11.1.0.106"
    if machine.kind == "standin" and "int8" not in flags:
        pytest.skip("the stand-in has no such type")
    path, *given = prepare(machine, MODELS[name]())
    said = machine.cli("build", path, *given, "--precision", *flags.split(), *LOOSE).stdout
    assert "The engine keeps its accuracy." in one_line(said) and "(engine)" not in said
    x = random(*np.load(machine.folder / "samples/0.npy").shape, seed=7)
    outputs, _ = machine.outputs(machine.folder / "m.engine", x=x)
    assert cosine(outputs["y"], on_cpu(path, x)) > (0.95 if flags == "int4" else 0.99)


def test_branches_may_share_an_activation_and_weights(host):
    text = """(float[8, 32] x) => (float[8, 32] y) {
        a = Relu(x) s = ReduceSum<keepdims = 0>(x) c = Less(s, zero)
        y = If(c) <then_branch = t () => (float[8, 32] p) { p = MatMul(a, W) },
            else_branch = e () => (float[8, 32] q) { q = MatMul(a, W) }> }"""
    given = prepare(host, parse(text, W=random(32, 32), zero=0.0))
    assert "2 of 2 products" in host.cli("build", *given, *INT8, *LOOSE).stdout


@pytest.mark.parametrize(
    "name, kernels", [("convolutional", {"QLinearConv", "QLinearAdd", "QGemm"}), ("transformer", set())]
)
def test_the_cpu_s_model_is_fused_into_integer_kernels(host, name, kernels):
    path, *given = prepare(host, MODELS[name]())
    host.write("hidden/tensorrt_rtx.py", "raise ImportError")
    host.put_first_on_path(host.folder / "hidden")
    host.cli("build", path, *given, *CPU, *INT8, *LOOSE)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(host.folder / "fused.onnx")
    onnxruntime.InferenceSession(host.folder / "m.cpu.onnx", options)
    nodes = onnx.load(host.folder / "fused.onnx").graph.node
    assert kernels <= {node.op_type for node in nodes}
    wide = [node for node in nodes if node.op_type.removeprefix("Fused") in ("Conv", "Gemm", "MatMul")]
    assert len(wide) == (1 if kernels else 2)  # the stem, or the products of two activations


@pytest.mark.parametrize("op", ["MatMul", "Conv"])
def test_no_cpu_s_sum_of_two_products_saturates(host, op):
    shape, weights = ("1, 32, 5, 5", random(32, 32, 3, 3)) if op == "Conv" else ("8, 32", random(32, 32))
    model = parse(f"(float[{shape}] x) => (float[N, M] y) {{ a = {op}(x, W) y = Flatten(a) }}", W=abs(weights))
    path, *given = prepare(host, model)
    host.cli("build", path, *given, *CPU, *INT8, "--no-check", "-o", "q.onnx")
    tensors = map(onnx.numpy_helper.to_array, onnx.load(host.folder / "q.onnx").graph.initializer)
    narrow = next(array for array in tensors if array.shape == weights.shape).astype(int)
    summed = narrow.transpose(2, 3, 1, 0).reshape(-1, 32) if op == "Conv" else narrow
    assert 126 <= (summed[1:] + summed[:-1]).max() <= 32767 // 255


def test_the_part_that_costs_most_stays_wide_and_a_run_times_the_very_file(host):
    flags = (*prepare(host, with_an_outlier()), *CPU, *INT8, "--accuracy", "cosine=0.99")
    host.cli("build", *flags, "-o", "q.onnx")
    host.run(flags[0], *flags[1:4], "cpu", "--save-outputs=y.npz")
    engine = host.run(*flags, "--expect=y.npz")["engine"]
    record = engine["quantisation"]
    assert (record["nodes"], record["wide_nodes"]) == (["first", "third"], {"second": "check"})
    assert record["errors"]["second"] > 10 * record["errors"]["first"] > 0
    assert engine["rewrites"] == [{"name": "int8", "nodes": 2}]
    assert engine["sha256"] == host.run(host.folder / "q.onnx", *CPU)["engine"]["sha256"]
    assert "Using the cached" in host.cli("run", *flags, *QUICK, "--expect=y.npz").stderr
    unchecked = host.run(*flags[:-2], "--no-check")["engine"]["quantisation"]
    assert len(unchecked["nodes"]) == 3


def test_a_build_that_quantises_little_or_nothing_says_so(host):
    flags = ("build", *prepare(host, with_an_outlier()), *CPU, *INT8)
    said = host.error(*flags, code=1)
    assert "No part of the model passes the check in INT8." in said and "--accuracy" in said
    assert not (host.folder / "m.cpu.onnx").exists()
    said = host.cli(*flags, "--accuracy=cosine=0.99", "--layer-precisions=third:fp32").stdout
    assert said.startswith("Only 33.3% of the weights are in INT8. A looser --accuracy")


def test_tensorrt_8_refuses_the_weights_alone(standin):
    standin.world["tensorrt"] = "8.6.1.6"
    flags = (*prepare(standin, transformer()), *INT8, "--weights-only", "--runtime", "tensorrt")
    assert "need TensorRT 10 or later" in standin.error("run", *flags)


def test_a_name_keeps_its_whole_attention_block_wide(standin):
    flags = (*prepare(standin, transformer()), *INT8, "--layer-precisions", "key:fp16")
    run = standin.run(*flags, "--no-check", "--strongly-typed")
    record = run["engine"]["quantisation"]
    others = dict.fromkeys(("query", "value", "scores", "context", "out"), "block")
    assert record["wide_nodes"] == {"key": "named", **others}
    assert record["blocks"] == [record["nodes"]] == [["up", "down"]]
    assert "outputs-meaningless" not in codes(run)


def test_classic_tensorrt_quantises_on_samples_unless_it_is_told_not_to_check(standin):
    flags = (*prepare(standin, transformer()), *INT8)
    assert "Quantised 8 of 8 products to INT8" in standin.cli("build", *flags, *LOOSE).stdout
    run = standin.run(*flags, "--no-check")
    assert "outputs-meaningless" in codes(run) and "quantisation" not in run["engine"]


def test_compare_sets_the_cpu_s_model_against_its_original(host):
    flags = (*CPU, *INT8, *LOOSE, *QUICK, "--rounds=2", "--fail-on=never", "--format=json")
    result = json.loads(host.cli("compare", *prepare(host, transformer()), *flags).stdout)
    (new,) = result["runs"]
    assert new["engine"]["quantisation"]["share"] == 1 and 0.99 < new["accuracy"][0]["value"] < 1


@pytest.mark.parametrize(
    "flags, words",
    [
        ("int8", "needs real samples to calibrate on"),
        ("fp8 --input x=0..1 --no-check", "Give some with --input"),
        ("int8,fp8 --weights-only", "quantised to one type"),
        ("fp16 --weights-only", "--weights-only needs --precision"),
        ("fp8 --weights-only --provider cpu", "cannot honour --precision fp8"),
        ("int4", "every product stays wide. The main reason is 'no-kernel'"),
    ],
)
def test_what_cannot_be_quantised_is_refused(host, flags, words):
    path = saved(with_an_outlier(), host.folder)
    assert words in host.error("build", path, "--precision", *flags.split())


def test_no_input_is_left_to_be_generated(host):
    text = "(float[8, 32] x, float[8, 32] z) => (float[8, 32] y) { a = Add(x, z) y = MatMul(a, W) }"
    path, *_ = prepare(host, parse(text, W=random(32, 32)))
    said = host.error("build", path, "--input", "x=samples/0.npy", *CPU, *INT8)
    assert "--input gives no real ones for 'z'" in said


def test_an_engine_that_less_quantising_does_not_mend_is_not_written(standin):
    standin.world |= {"tensorrt": "11.1.0.106", "miscomputes": "QuantizeLinear"}
    said = standin.error("build", *prepare(standin, transformer()), *INT8, *LOOSE, code=1)
    assert "The INT8 engine misses --accuracy" in said and "may be TensorRT's" in said
    assert not (standin.folder / "m.engine").exists()
