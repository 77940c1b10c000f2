"""The command that `inspect` suggests, which TensorRT-RTX must build."""

import shlex

import numpy as np
import pytest

from benchmarks.graph import Graph
from tests.machines import CPU, QUICK, RTX, codes, message, one_line
from tests.models.test_batch_axis import lstm


def ending(g, x):
    g.output(g.op("Relu", x), "y", None)
    return g


def speech():
    """As Whisper's encoder: 80 channels, and as many frames as halve to its 1,500 positions."""
    g = Graph(np.float32)
    x = g.input("x", ["batch_size", "feature_size", "encoder_sequence_length"])
    x = g.op("Conv", x, g.random((4, 80, 3), 0.1), pads=[1, 1], strides=[2])
    return ending(g, g.op("Add", g.op("Transpose", x, perm=[0, 2, 1]), g.random((1500, 4), 1)))


def digits():
    g = Graph(np.float32)
    x = g.conv(g.input("x", [None] * 4), 1, 2, 3, "", stride=2)
    return ending(g, g.op("Gemm", g.op("Flatten", x), g.random((2 * 14 * 14, 10), 0.1)))


def u_net(levels):
    g = Graph(np.float32)
    skips = [g.input("x", [1, 1, "height", "width"])]
    for _ in range(levels):
        skips.append(g.op("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2]))
    x = skips.pop()
    for skip in reversed(skips):
        x = g.op("Add", skip, g.op("ConvTranspose", x, g.random((1, 1, 2, 2), 1), strides=[2, 2]))
    return ending(g, x)


def positions():
    """Its table of positions is cut to the length."""
    g = Graph(np.float32)
    x = g.input("x", ["batch", "seq", "width"])
    length = g.op("Shape", x, start=1, end=2)
    zero = g.constant([0], np.int64)
    table = g.op("Slice", g.random((77, 24), 1), zero, length, zero)
    return ending(g, g.op("Add", x, table))


def short_decoder():
    """It has 448 positions, as Whisper's has."""
    g = Graph(np.float32)
    ids = g.input("input_ids", ["batch_size", "sequence_length"], np.int64)
    past = g.input("past_key_values.0.key", ["batch_size", "past_sequence_length", 8])
    zero = g.constant([0], np.int64)
    table = g.op("Slice", g.random((448, 8), 1), zero, g.op("Shape", ids, start=1), zero)
    x = g.op("Add", g.op("Gather", g.random((32, 8), 1), ids), table)
    g.output(g.op("Concat", past, x, axis=1), "present.0.key", ["batch_size", "total", 8])
    g.output(g.op("Relu", x), "logits", ["batch_size", "sequence_length", 8])
    return g


def one_at_a_time():
    g = Graph(np.float32)
    return ending(g, g.reshape(g.input("x", ["batch", 6]), [1, 2, 3], ""))


def wide_window():
    g = Graph(np.float32)
    return ending(g, g.op("Conv", g.input("x", [1, 2, "seq"]), g.random((2, 2, 9), 0.1)))


def steered(operation, shape, *before, after=()):
    """The input `k` is an operand of the operator, between those `before` and `after`."""
    g = Graph(np.float32)
    first = [g.input("x", [4, 6]) if x == "x" else g.constant(x, np.int64) for x in before]
    last = [g.constant(x, np.int64) for x in after]
    x = g.op(operation, *first, g.input("k", shape, np.int64), *last)
    if operation == "TopK":
        g.nodes[-1].output.append("indices")
    return ending(g, g.op("Cast", x, to=1))


@pytest.mark.parametrize(
    "graph, flags",
    [
        (speech(), "batch_size=1..1..8 --dim feature_size=80 --dim encoder_sequence_length=3000"),
        (digits(), "--dim size1=1 --dim size2=28 --dim size3=28"),
        (u_net(6), "--dim height=256 --dim width=256"),
        (positions(), "--dim seq=1..77..77 --dim width=24"),
        (short_decoder(), "--prompt-tokens 224 --new-tokens 224"),
        (one_at_a_time(), "--dim batch=1"),
        (wide_window(), "--dim seq=9..128..512"),
        (lstm("t", "n", features="f"), "--dim t=128 --dim n=1..1..8 --dim f=16"),
        (steered("Range", [], 0, after=[1]), "--shapes k:8"),
        (steered("TopK", [1], "x"), "--shapes k:2"),
        (steered("Tile", [2], "x"), "--shapes k:8x8"),
        (steered("Reshape", [3], "x"), "--shapes k:1x1x24"),
        (steered("Expand", [2], "x"), "--shapes k:1x1"),
        (steered("Gather", [], "x"), "m.onnx"),
    ],
)
def test_it_has_the_sizes_that_the_model_takes_and_builds(host, graph, flags):
    graph.save(host.folder / "m.onnx")
    found = host.json("inspect", "m.onnx")
    assert found["build_command"].endswith(flags)
    assert not found["warnings"]
    done = host.cli(*shlex.split(found["build_command"])[1:], *RTX)
    assert "guessed" not in done.stderr


def test_init_writes_them_too(host):
    (host.folder / "models").mkdir()
    for name, graph in (("speech", speech()), ("digits", digits()), ("tile", steered("Tile", [2], "x"))):
        graph.save(host.folder / "models" / f"{name}.onnx")
    host.cli("init", "models", *CPU)
    runs = host.json("suite", "bench.toml", *QUICK, "--rounds=1")["runs"]
    assert [run["shapes"] for run in runs] == [
        *({"x": [1, 1, 28, 28]}, {"x": [1, 80, 3000]}, {"x": [4, 6], "k": [8, 8]})
    ]


def test_a_scalar_that_is_left_out_is_asked_for_as_one_value(host):
    model = steered("Range", [], 0, after=[1]).save(host.folder / "m.onnx")
    assert host.error("build", model, *RTX).endswith("--shapes k:8")


def test_it_says_where_no_size_fits(host):
    g = Graph(np.float32)
    x = g.op("Concat", *[g.input("x", [1, "n"])] * 2, axis=1)
    ending(g, g.op("MatMul", x, g.random((7, 2), 1))).save(host.folder / "m.onnx")
    assert "the MatMul node '/MatMul'" in message(host.json("inspect", "m.onnx"), "shapes-guessed")


def quantised(zero_point, weights):
    g = Graph(np.float32)
    scales = g.constant(0.1), g.constant(zero_point, zero_point.dtype)
    x = g.op("DequantizeLinear", g.op("QuantizeLinear", g.input("x", [1, 16]), *scales), *scales)
    stored = g.constant(np.ones((16, 16)), weights), g.constant(0.1), g.constant(0, weights)
    return ending(g, g.op("MatMul", x, g.op("DequantizeLinear", *stored)))


def integer_product():
    g = Graph(np.float32)
    x = g.op("MatMulInteger", g.input("x", [1, 16], np.int8), g.constant(np.eye(16), np.int8))
    return ending(g, g.op("Cast", x, to=1))


@pytest.mark.parametrize(
    "graph, cause",
    [
        (quantised(np.int8(3), np.int8), "zero points other than 0"),
        (quantised(np.int8(0), np.uint8), "UINT8 weights"),
        (quantised(np.int8(0), np.int32), "INT32 weights"),
        (integer_product(), "MatMulInteger"),
    ],
)
def test_a_quantised_form_that_tensorrt_refuses_gets_a_command_that_runs(host, graph, cause):
    graph.save(host.folder / "m.onnx")
    found = host.json("inspect", "m.onnx")
    assert (found["build_command"], codes(found)) == (None, {"not-buildable"})
    assert f"TensorRT refuses: {cause}" in one_line(host.cli("inspect", "m.onnx").stdout)
    assert "symmetric INT8" in host.error("build", "m.onnx", *RTX)
    host.cli(*shlex.split(found["run_command"])[1:], *QUICK)


def test_a_symmetric_one_builds(host):
    quantised(np.int8(0), np.int8).save(host.folder / "m.onnx")
    host.cli(*shlex.split(host.json("inspect", "m.onnx")["build_command"])[1:], *RTX)


def test_a_decoders_default_lengths_fit_its_positions(host):
    model = short_decoder().save(host.folder / "m.onnx")
    assert "up to 224 tokens and 224 new" in one_line(host.cli("build", model, *RTX).stderr)
