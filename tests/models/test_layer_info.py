import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtbench.errors import InputError
from trtbench.models.engine.layer_info import describe, read_layers
from trtbench.spec.result import Layer, LayerTensor


def layer_of(**entry):
    return read_layers({"Layers": [{"Name": "a", **entry}]})[0]


def tensors(*types):
    return [{"Format/Datatype": kind} for kind in types]


def test_a_layer_keeps_its_tensors_dimensions():
    tensor = {"Name": "x", "Dimensions": [-1, 3, 8], "Format/Datatype": "Half"}
    layer = layer_of(Inputs=[tensor, {"Dimensions": "?"}], Constants=[{"Dimensions": []}], Outputs=[tensor])
    (timed,) = describe([Layer(name="a", ms=1.0)], [layer])
    assert timed.inputs == timed.outputs == [LayerTensor(shape=[-1, 3, 8], dtype="fp16", name="x")]
    assert timed.constants == [LayerTensor(shape=[])]


def test_a_detailed_layer():
    assert layer_of(
        LayerType="correlation",
        Inputs=tensors("Half"),
        TacticName="sm89_fprop",
        Metadata="[ONNX Layer: /b[0]/Conv]\x1e[ONNX Layer: relu]\x1f[ONNX Layer: relu]",
    ) == Layer(
        name="a", type="correlation", precision="fp16", onnx_nodes=["/b[0]/Conv", "relu"], kernels=["sm89_fprop"]
    )


@pytest.mark.parametrize(
    "tensor, precision",
    [
        ({"Format/Datatype": "Row major linear FP32"}, "fp32"),
        ({"Format/Datatype": "Channel major FP16 format where channel % 8 == 0"}, "fp16"),
        ({"Format/Datatype": "Thirty-two wide channel vectorized row major Int8 format"}, "int8"),
        ({"Format/Datatype": "BFloat16"}, "bf16"),
        ({"Format/Datatype": "UInt8"}, "uint8"),
        ({"Format/Datatype": "FP4E2M1"}, "fp4"),
        ({"Format": "Linear", "Datatype": "Float"}, "fp32"),
        ({"Format": "Linear", "Datatype": "FP8"}, "fp8"),
        ({"Format/Datatype": "N/A due to dynamic shapes"}, None),
    ],
)
def test_spellings_of_a_type(tensor, precision):
    assert layer_of(Inputs=[tensor]).precision == precision


@pytest.mark.parametrize(
    "inputs, outputs, precision",
    [
        (["Int8"], ["Float"], "int8"),
        (["Int64"], ["Half"], "fp16"),
        (["Bool", "Half"], ["Float"], "fp16"),
        (["Int32"], ["Int64"], "int32"),
        ([], ["Half"], "fp16"),
    ],
)
def test_precision_is_that_of_the_data(inputs, outputs, precision):
    assert layer_of(Inputs=tensors(*inputs), Outputs=tensors(*outputs)).precision == precision


def test_reformats_are_known_by_type_or_by_name():
    copy = "Reformatting CopyNode for Input Tensor 0 to a"
    entries = ["a", copy, {"Name": "b", "LayerType": "Reformat"}]
    layers = read_layers({"Layers": [*entries, {"Name": copy, "LayerType": "NoOp"}]})
    assert [layer.reformat for layer in layers] == [False, True, True, False]


def test_repeated_names_pair_off_in_order():
    timed = [Layer(name="a", ms=1), Layer(name="b", ms=2), Layer(name="a", ms=3, kernels=["ran"])]
    described = [Layer(name="a", type=kind, kernels=["planned"]) for kind in ("gemm", "kgen")]
    assert describe(timed, described) == [
        Layer(name="a", ms=1, type="gemm", kernels=["planned"]),
        Layer(name="b", ms=2),
        Layer(name="a", ms=3, type="kgen", kernels=["ran"]),
    ]


def test_a_profile_suffix_is_matched_exactly_or_else_ignored():
    described = [Layer(name="a", type="first"), Layer(name="a [profile 1]", type="second")]
    timed = [Layer(name="a [profile 1]"), Layer(name="a [profile 2]")]
    assert [layer.type for layer in describe(timed, described)] == ["second", "first"]
    assert describe([Layer(name="a")], described[1:])[0].type == "second"


KEYS = st.sampled_from(["Layers", "Name", "LayerType", "Inputs", "Metadata", "Datatype"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@given(st.lists(VALUES, max_size=2) | VALUES)
def test_any_document_gives_layers_or_an_input_error(entries):
    try:
        assert len(read_layers({"Layers": entries})) == len(entries)
    except InputError as error:
        assert "layer information" in error.message
