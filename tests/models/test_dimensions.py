"""`--dim`, `--resident`, and what `inspect` says of an ONNX model."""

import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import decoders
from benchmarks.graph import Graph
from tests.machines import CPU, QUICK, RTX, codes, message, one_line
from trtbench import InputError, RunSettings
from trtbench.models.sizing import complete
from trtbench.spec import dimensions
from trtbench.spec.description import Tensor
from trtbench.spec.shapes import by_name, folded

STEP = ("--dim", "sequence_length=1", "--dim", "batch_size=2")


@pytest.mark.parametrize(
    "text, value",
    [
        ("past + n", 13),
        ("past+1", 11),
        ("past - 1", 9),
        ("past-1", 9),
        ("2*past + n // 2", 21),
        ("past / 4", 2),
        ("past*n", 30),
        ("seq-len", 7),
        ("__import__('os').getpid()", None),
        ("past +", None),
        ("other + 1", None),
    ],
)
def test_a_sum_of_names(text, value):
    assert dimensions.value_of(text, {"past": 10, "n": 3, "seq-len": 7}) == value


def test_a_guess_leaves_no_axis_empty():
    x = Tensor(name="x", mode="input", dtype="fp32", shape=(-1, -1), dims=("n / 2", "past"))
    assert complete([x], {}, {"past": 0}, None) == {"x": (1, 0)}


@given(st.text("ab1 +-*/()", max_size=12))
def test_any_name_is_read_without_an_error(text):
    sizes = dict.fromkeys(dimensions.names_in([text]), 2)
    assert (dimensions.value_of(text, sizes) is None) == (not text)


@given(st.dictionaries(st.from_regex(r"(a|ab|b)\.?\d{0,2}(\.k|\.v)?", fullmatch=True), st.booleans()))
def test_folded_names_unfold_to_the_same(values):
    assert by_name(folded(values), list(values)) == values


def test_an_engine_remembers_its_names_and_a_list_sweeps(machine):
    engine = machine.engine("two-layers")
    past = "past_sequence_length"
    runs = machine.json("run", engine, *QUICK, *STEP, "--dim", f"{past}=3,20")["runs"]
    assert [run["name"] for run in runs] == [f"two-layers {past}={size}" for size in (3, 20)]
    assert [run["shapes"]["attention_mask"] for run in runs] == [[2, 4], [2, 21]]
    assert runs[1]["output_shapes"]["present.1.value"] == [2, 2, 21, 16]
    text = machine.cli("run", engine, *QUICK, *STEP, "--dim", f"{past}=3").stdout
    assert "past_key_values.*:2x2x3x16" in text and "past_key_values.0" not in text
    assert machine.json("inspect", engine)["dimensions"] == ["batch_size", "sequence_length", past]


def test_a_range_makes_the_profile(standin):
    ranges = ("--dim", "batch=1..2..8", "--dim", "tokens=4..32")
    standin.cli("build", standin.onnx("text"), "-o", "t.engine", *ranges)
    mask = standin.json("inspect", "t.engine")["contents"]["tensors"][1]
    assert mask["profiles"] == [{"min": [1, 4], "opt": [2, 32], "max": [8, 32]}]
    assert "an engine runs at one size" in standin.error("run", "t.engine", *ranges)


def test_in_python_a_range_is_a_tuple_since_a_suite_s_list_sweeps():
    assert RunSettings(dims={"n": (1, 8, 64)}).sizes(2) == {"n": 64}
    with pytest.raises(InputError, match="a sweep or a range"):
        RunSettings(dims={"n": [1, 8, 64]})


def test_shapes_may_use_names_that_the_model_lacks(host):
    flags = ("--shapes=ids:[2, past+1],mask:[2,past+1]", "--dim", "past=3,6")
    runs = host.json("run", host.onnx("text"), *CPU, *QUICK, *flags)["runs"]
    assert [(run["name"], run["shapes"]["mask"]) for run in runs] == [("text past=3", [2, 4]), ("text past=6", [2, 7])]


@pytest.mark.parametrize(
    "flags, words",
    [
        (("--dim", "token=4"), "Did you mean 'tokens'?"),
        (("--dim", "tokens=4", "--shapes", "ids:1x8"), "--dim makes 'tokens' 4"),
        (("--dim", "batch=4", "--batch", "2"), "--dim makes 'batch' 4"),
        (("--shapes", "ids:[1,n]"), "Add --dim n=N"),
        (("--dim", "tokens=8..4"), "cannot be 8..4..4"),
        (("--dim", "tokens=-1"), "cannot be -1"),
        (("--dim", "4"), "is not NAME=SIZE"),
    ],
)
def test_a_bad_dimension_names_its_fault(host, flags, words):
    assert words in host.error("run", host.onnx("text"), *CPU, *flags)


def test_a_stored_sweep_is_run_again_at_its_sizes(standin):
    engine = standin.engine("text")
    standin.cli("run", engine, *QUICK, "--dim", "tokens=4,16", "-o", "base.json")
    runs = standin.json("compare", "base.json", engine)["runs"]
    assert [run["shapes"]["ids"] for run in runs] == [[2, 4], [2, 16]]


def unnamed():
    g = Graph(np.float32)
    g.output(g.op("Relu", g.input("x", [None, 3, None, "width"])), "y", [None, 3, None, "width"])
    return g


@pytest.mark.parametrize("make", [unnamed, decoders.growing, decoders.in_place, decoders.encoder])
def test_inspect_gives_a_command_that_builds_the_model(host, make):
    make().save(host.folder / "my model.onnx")
    inspection = host.json("inspect", "my model.onnx")
    assert inspection["build_command"] in host.cli("inspect", "my model.onnx").stdout
    done = host.cli(*shlex.split(inspection["build_command"])[1:], *RTX)
    assert "guessed" not in done.stderr
    assert b"trtbench dims" in (host.folder / "my model.engine").read_bytes()[:4096]


def test_inspect_lists_names_and_types_and_folds_the_cache(host):
    text = one_line(host.cli("inspect", host.onnx("two-layers")).stdout)
    assert "past_key_values.* (4) input fp32 [batch_size, 2, past_sequence_length, 16]" in text


def test_a_copied_cache_is_warned_of_and_the_advice_keeps_it_on_the_gpu(machine):
    flags = (*STEP, "--dim", "past_sequence_length=40")
    outputs, copied = machine.outputs("two-layers", *flags)
    advice = shlex.split(message(copied, "state-copied").partition("add ")[2].partition(". To")[0])
    kept, resident = machine.outputs("two-layers", *flags, *advice)
    assert "state-copied" not in codes(resident)
    for name, array in outputs.items():
        np.testing.assert_array_equal(kept[name], array)
    if machine.kind == "standin":
        for copy in ("h2d_ms", "d2h_ms"):
            assert resident["metrics"][copy]["median"] < copied["metrics"][copy]["median"] / 2


def test_resident_names_are_checked_and_both_sides_must_have_them(standin):
    engine = standin.engine("counter")
    assert "No input or output is named 'z*'" in standin.error("run", engine, "--resident", "z*")
    standin.cli("run", engine, *QUICK, "-o", "a.json")
    standin.cli("run", engine, *QUICK, "--resident", "state*", "-o", "b.json")
    assert "resident: base default, new state*" in standin.error("compare", "a.json", "b.json")
