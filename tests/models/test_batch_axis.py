"""Which axis counts as a batch of requests, in `run`, under load and in `capacity`."""

import json

import numpy as np
import pytest

from benchmarks.graph import Graph
from tests.machines import CPU, QUICK, UNGATED, codes
from trtbench import RunSettings
from trtbench.models.batches import batch_in, with_batch_axes
from trtbench.models.onnx.batches import with_onnx_batch_axes
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.spec.description import Range, Tensor

LOAD = ("--rate", "200/s")
SLOW = {"poll_us": 1000, "node_us": 5000}  # so that a search is few requests


def lstm(steps, batch, transposed=False, state=False, features=16):
    g = Graph(np.float32)
    shape = [batch, steps, features] if transposed else [steps, batch, features]
    x = g.input("x", shape)
    if transposed:
        x = g.op("Transpose", x, perm=[1, 0, 2])
    weights = [g.random((1, 32, 16), 0.1), g.random((1, 32, 8), 0.1)]
    states = ["", "", g.input("h", [1, batch, 8])] if state else []
    g.output(g.op("LSTM", x, *weights, *states, hidden_size=8), "y", [steps, 1, batch, 8])
    return g


def image(*shape, order=None):
    """With three axes or two, it is one image, which the graph makes a batch of."""
    g = Graph(np.float32)
    x = g.op("Div", g.input("x", shape), g.constant(255))
    if order:
        x = g.op("Transpose", x, perm=order)
    if added := list(range(4 - len(shape))):
        x = g.op("Unsqueeze", x, g.constant(added, np.int64))
    g.output(g.conv(x, 1 if len(shape) == 2 else 3, 4, 3, "/conv"), "y", [None, 4, None, None])
    return g


def attention(first, second, order):
    """`order` brings the batch to the front, after four heads are split off."""
    g = Graph(np.float32)
    x = g.linear(g.input("x", [first, second, 16]), 16, 16, "")
    x = g.op("Transpose", g.reshape(x, [0, 0, 4, 4], ""), perm=order)
    g.output(g.op("MatMul", x, g.op("Transpose", x, perm=[0, 1, 3, 2])), "y", [None] * 4)
    return g


def embedded(steps, batch):
    g = Graph(np.float32)
    x = g.op("Gather", g.random((99, 16), 1), g.input("x", [steps, batch], np.int64))
    weights = g.random((1, 24, 16), 0.1), g.random((1, 24, 8), 0.1)
    g.output(g.op("GRU", x, *weights, hidden_size=8), "y", [steps, 1, batch, 8])
    return g


def rectifier(*shape):
    g = Graph(np.float32)
    g.output(g.op("Relu", g.input("x", shape)), "y", shape)
    return g


def mixed(rows):
    g = Graph(np.float32)
    x = g.input("x", [rows, 8])
    g.output(g.op("MatMul", g.op("MatMul", x, g.op("Transpose", x)), x), "y", [rows, 8])
    return g


def pooled(points):
    g = Graph(np.float32)
    g.output(g.op("ReduceMax", g.input("x", [points, 3]), axes=[0]), "y", [1, 3])
    return g


@pytest.mark.parametrize(
    "graph, axis",
    [
        (lstm(50, 4), 1),
        (lstm(50, 1), "none"),
        (lstm(None, None), 1),
        (lstm("batch", 1), "none"),  # a common slip in an export
        (lstm(50, 4, transposed=True), 0),
        (lstm(1, "n", state=True), 1),
        (embedded(35, 4), 1),
        (attention(50, 4, [1, 2, 0, 3]), 1),
        (attention(4, 50, [0, 2, 1, 3]), 0),
        (image(3, 8, 8), "none"),
        (image(8, 8, 3, order=[2, 0, 1]), "none"),
        (image(8, 6), "none"),
        (image(5, 3, 8, 8), 0),
        (image("frames", 3, 8, 8), "unknown"),
        (rectifier(3, 8, 8), "unknown"),
        (rectifier("n", 8, 8), 0),
        (rectifier("time", "batch", 8), 1),
        (rectifier(35, "bsz"), 1),
        (rectifier("tokens", 8), "unknown"),
        (image("batch * views", 3, 8, 8), "unknown"),
        (rectifier(None), "unknown"),
        (rectifier(4, 8), 0),
        (pooled("n"), "unknown"),
        (mixed(50), "none"),
    ],
)
def test_the_graph_and_the_names_tell_the_axis(tmp_path, graph, axis):
    path = graph.save(tmp_path / "m.onnx")
    assert with_onnx_batch_axes(path, onnx_tensors(path), RunSettings())[0].batch_axis == axis


@pytest.mark.parametrize(
    "inputs, output, batch",
    [
        ([[8, 3, 224, 224]], [8, 1000], 8),
        ([[8, 3, 224, 224]], [1, 400], None),
        ([[8, 128], [8, 128, 768]], [8, 2], 8),
        ([[3, 224, 224]], [3, 224, 224], None),
        ([[50, 1, 16]], [50, 1, 8], None),
        ([[35, 4], [2, 4, 64]], [35, 4, 9], None),
        ([[1, 80, 3000]], [1, 1500, 384], 1),
    ],
)
def test_what_shapes_alone_tell(inputs, output, batch):
    shapes = {str(index): shape for index, shape in enumerate(inputs)}
    assert batch_in(shapes, {"y": output}) == batch


@pytest.mark.parametrize(
    "shape, name, other, other_opt, axis",
    [
        ((-1, -1), "src_len", (-1,), (4,), "unknown"),
        ((-1, -1), "src_len", (-1,), (35,), 0),
        ((-1, -1), "hidden", (2, -1, 64), None, "unknown"),
    ],
)
def test_another_tool_s_engine_may_show_steps_first(shape, name, other, other_opt, axis):
    def tensor(name, shape, opt):
        profiles = [Range(min=opt, opt=opt, max=opt)] if opt else []
        mode = "input" if opt else "output"
        return Tensor(name=name, mode=mode, dtype="int32", shape=shape, profiles=profiles)

    tensors = [tensor("ids", shape, (35, 4)), tensor(name, other, other_opt)]
    assert with_batch_axes(tensors, RunSettings())[0].batch_axis == axis


@pytest.mark.parametrize(
    "graph, flags, shape, batch",
    [
        (image(3, 8, 8), (), [3, 8, 8], 1),
        (lstm(50, 1), (), [50, 1, 16], 1),
        (lstm(50, 4), (), [50, 4, 16], 4),
        (lstm(None, 1), ("--shapes", "x:50x1x16"), [50, 1, 16], 1),
        (lstm("t", "n"), ("--dim", "t=50", "--batch", "4"), [50, 4, 16], 4),
    ],
)
def test_samples_and_requests_are_counted_along_it(host, graph, flags, shape, batch):
    model = graph.save(host.folder / "m.onnx")
    run = host.run(model, *CPU, *flags, *LOAD)
    assert (run["shapes"]["x"], run["batch"], run["load"]["max_batch"]) == (shape, batch, batch)
    assert run["samples_per_s"] == pytest.approx(batch * run["throughput_per_s"], rel=1e-3)


def test_batches_of_every_size_run_along_the_second_axis(host):
    np.save(host.folder / "x.npy", np.arange(80, dtype="f").reshape(5, 1, 16) / 80)
    model = lstm("t", "n", state=True).save(host.folder / "m.onnx")
    flags = ("--input", "x=x.npy", "--input", "h=0", "--max-batch=3")
    outputs, run = host.outputs(model, *CPU, *LOAD, *flags)
    assert run["shapes"] == {"x": [5, 3, 16], "h": [1, 3, 8]}
    assert "padded_to" not in run["load"]
    np.testing.assert_allclose(outputs["y"][:, :, 2], outputs["y"][:, :, 0], atol=1e-6)


@pytest.mark.parametrize("flags", [("--batch", "50"), ("--max-batch", "8", *LOAD)])
def test_steps_cannot_be_asked_for_as_a_batch(host, flags):
    model = lstm(None, 1).save(host.folder / "m.onnx")
    assert "is no batch" in host.error("run", model, *CPU, *flags)


def built(machine, graph, *flags):
    machine.cli("build", graph.save(machine.folder / "m.onnx"), *machine.runtime, *flags)
    return machine.folder / "m.engine"


def test_an_engine_remembers_its_batch_axis(machine):
    engine = built(machine, lstm(None, None), "--shapes", "x:[t,n,16]", "--dim", "t=1..50,n=1..4")
    assert machine.run(engine)["batch"] == 4
    run = machine.run(engine, *LOAD, "--max-batch=2")
    assert (run["shapes"]["x"], run["batch"]) == ([50, 2, 16], 2)


def test_capacity_batches_along_it_and_keeps_the_steps(standin):
    standin.world |= SLOW
    engine = built(standin, lstm("t", "n"), "--dim", "t=1..50,n=1..4")
    best = standin.json("capacity", engine, "--streams=1")["runs"][0]
    assert 1 < best["load"]["max_batch"] <= 4
    assert best["shapes"]["x"] == [50, best["load"]["max_batch"], 16]


def test_an_axis_in_doubt_counts_only_on_the_user_s_word(standin):
    standin.world |= SLOW
    ranges = ("--min-shapes", "x:1x1x16", "--max-shapes=x:50x1x16")
    engine = built(standin, rectifier(None, 1, 16), *ranges)
    assert "samples_per_s" not in standin.run(engine)
    best = standin.json("capacity", engine, "--streams=1")["runs"][0]
    assert (best["shapes"]["x"], best["load"]["max_batch"]) == ([50, 1, 16], 1)
    assert "batch-unknown" in codes(best)
    assert standin.run(engine, "--batch=8")["batch"] == 8
    best = standin.json("capacity", engine, "--streams=1", "--max-batch=4")["runs"][0]
    assert best["shapes"]["x"] == [best["load"]["max_batch"], 1, 16]
    assert "batch-unknown" not in codes(best)


def test_a_stored_run_that_counted_otherwise_still_compares(host):
    model = image(3, 8, 8).save(host.folder / "m.onnx")
    host.cli("run", model, *CPU, *QUICK, "-o", "new.json")
    result = host.json("run", model, *CPU, *QUICK)
    result["runs"][0]["batch"] = 3
    host.write("old.json", json.dumps(result))
    host.cli("compare", "old.json", "new.json", *UNGATED)
