"""A failure, or an amount of work, that comes from a shape or an input that nobody gave."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from benchmarks.graph import Graph
from tests.machines import CPU, RTX, codes, message
from tests.run.test_samples import folder
from trtbench.models.onnx.control_inputs import control_inputs_of


def saved(machine, g, last):
    g.output(last, "y", None)
    return g.save(machine.folder / "m.onnx")


@pytest.mark.parametrize("command", [("run", *CPU), ("build", *RTX)])
def test_a_guessed_shape_is_named_in_the_error(host, command):
    g = Graph(np.float32)
    wave = g.input("wave", ["batch", 1, "samples"])
    model = saved(host, g, g.op("Conv", wave, g.constant(np.ones((2, 1, 9)))))
    said = host.error(command[0], model, *command[1:])
    assert "guessed and set to 1: wave:1x1x1. Give real sizes with --shapes" in said
    host.cli(command[0], model, *command[1:], "--shapes=wave:1x1x99")


def test_a_bucket_past_a_table_of_positions_is_named_in_the_error(host):
    g = Graph(np.float32)
    ids, mask = (g.input(name, ["batch", "tokens"], np.int64) for name in ("ids", "mask"))
    start, axis = (g.constant([value], np.int64) for value in (0, 1))
    places = g.op("Slice", g.constant(np.ones((1, 8)), np.int64), start, g.op("Shape", ids, start=1), axis)
    folder(host, [3, 7])
    flags = (saved(host, g, g.op("Cast", g.op("Mul", mask, places), to=1)), *CPU, "--input=samples")
    assert "The longest request is 7" in host.error("run", *flags, "--buckets=9")
    assert "long-bucket" not in codes(host.run(*flags, "--buckets=8"))


def test_a_generated_input_is_named_in_the_error(host):
    g = Graph(np.float32)
    start, axis = (g.constant([value], np.int64) for value in (0, 2))
    cut = g.op("Slice", g.input("x", [1, 1, 64]), start, g.input("length", [1], np.int64), axis)
    model = saved(host, g, g.op("Conv", cut, g.constant(np.ones((1, 1, 5)))))
    said = host.error("run", model, *CPU)
    assert "of 'length', 'x' were generated at random. Give real ones with --input" in said
    assert "made up" not in host.error("run", model, *CPU, "--input", "*=1")
    assert codes(host.run(model, *CPU, "--input", "length=64")) <= {"unsettled"}


def test_an_error_with_a_known_cause_blames_nothing_else(host):
    assert "made up" not in host.error("run", host.onnx("unknown"), *CPU)


@pytest.mark.parametrize("seed", ["0", "2"])
def test_random_inputs_that_set_the_amount_of_work(host, seed):
    g = Graph(np.float32)
    count = g.op("Max", g.op("Mul", g.input("rate", [1]), g.constant([4e3])), g.constant([1]))
    ones = g.op("Expand", g.constant([1]), g.op("Cast", count, to=TensorProto.INT64))
    model = saved(host, g, g.op("Mul", ones, g.input("gain", [1])))
    said = message(host.run(model, *CPU, "--seed", seed), "data-dependent-work")
    assert "depends on the values of 'rate', which are random" in said


def test_an_engine_s_data_dependent_output_is_warned_of(standin):
    assert "'x'" in message(standin.run("nonzero"), "data-dependent-work")
    assert "data-dependent-work" not in codes(standin.run("nonzero", "--input", "x=1"))


def test_shapes_do_not_steer_and_values_in_a_branch_do():
    g = Graph(np.float32)
    x, flag, outer = g.input("x", ["n"]), g.input("flag", [], bool), g.input("outer", [4])
    g.op("Reshape", x, g.op("Shape", x))
    branch = helper.make_graph([helper.make_node("NonZero", [outer], ["found"])], "branch", [], [])
    g.op("If", flag, then_branch=branch, else_branch=branch)
    assert control_inputs_of(helper.make_graph(g.nodes, "g", g.inputs, [])) == {"flag", "outer"}


@pytest.mark.parametrize(
    "operator, inputs, words",
    [
        ("DynamicQuantizeLinear", 1, "ONNX Runtime's dynamic quantisation"),
        ("MatMulInteger", 2, "ONNX Runtime's dynamic quantisation"),
        ("QLinearMatMul", 8, "ONNX Runtime's quantised operators"),
    ],
)
def test_onnx_runtime_s_quantisation_is_not_blamed_on_a_plugin(host, operator, inputs, words):
    g = Graph(np.float32)
    said = host.error("build", saved(host, g, g.op(operator, *[g.input("x", [4, 4])] * inputs)))
    assert words in said
    assert "float model" in said
    assert "Q/DQ" in said
    assert "--plugin" not in said


def test_tensorrt_rtx_is_not_taken_at_its_word_on_tf32(host):
    said = host.cli("build", host.onnx("mlp"), "-o", "m.engine", "--no-tf32").stderr
    assert "--no-tf32 does nothing on TensorRT-RTX" in said
