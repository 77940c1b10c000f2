import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtbench.analysis import layer_diff, layer_groups
from trtbench.analysis.attribution import Traced, attribute, shared_times
from trtbench.analysis.pairing import Pair
from trtbench.errors import InputError
from trtbench.spec.result import Layer, Run


def test_overlap_is_shared_and_gaps_are_idle():
    run = [
        Traced("gemm", "a", 1000, 5000, 7),
        Traced("pool", "b", 3000, 7000, 9),
        Traced("memset", None, 8000, 8500, 7),
        Traced("bias", "a", 9000, 10000, 7),
    ]
    layers, profile = attribute([run])
    assert [(x.name, x.ms, x.kernels) for x in layers] == [
        ("a", 0.004, ["gemm", "bias"]),
        ("b", 0.003, ["pool"]),
    ]
    assert (profile.idle_ms, profile.unattributed_ms) == (0.0015, 0.0005)
    assert [(span.stream, span.layer) for span in profile.timeline] == [
        (0, 0),
        (1, 1),
        (0, None),
        (0, 0),
    ]


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 30)), min_size=1, max_size=20))
def test_shared_times_sum_to_the_time_that_the_gpu_was_busy(spans):
    run = [Traced("k", None, start, start + length, 0) for start, length in spans]
    busy = {tick for each in run for tick in range(each.start_ns, each.end_ns)}
    assert sum(shared_times(run)) == pytest.approx(len(busy))


def layer(name, ms, *nodes, **fields):
    return Layer(name=name, ms=ms, onnx_nodes=list(nodes), **fields)


def changes(base, new):
    return layer_diff.changes(Pair("net", [Run(name="", layers=base)], [Run(name="", layers=new)]))


def test_layers_match_by_their_nodes_across_fusions():
    base = [
        layer("f0", 3, "conv", "relu"),
        layer("f1", 1, "pool", precision="int8"),
        layer("f2", 1, "old"),
    ]
    new = [layer("g0", 4, "conv"), layer("g1", 2, "relu"), layer("g2", 2, "pool", precision="fp16")]
    rows = changes(base, [*new, layer("copy", 2, reformat=True)])
    assert [(row.status, row.new_layers, row.change_ms, row.share) for row in rows] == [
        ("fused-differently", ["g0", "g1"], 3, 0.6),
        ("added", ["copy"], 2, 0.4),
        ("matched", ["g2"], 1, 0.2),
        ("removed", [], -1, -0.2),
    ]
    assert (rows[2].base_precision, rows[2].new_precision) == ("int8", "fp16")


def test_a_node_that_many_layers_mention_does_not_merge_them():
    base = [layer(f"l{i}", 1, f"attention{i}", "mask") for i in range(3)]
    new = [layer(f"m{i}", 1 + (i == 1), f"attention{i}", "mask") for i in range(3)]
    assert [row.new_layers for row in changes(base, new)] == [["m1"], ["m0"], ["m2"]]


def test_without_nodes_layers_match_by_name():
    base = [layer("conv1 + relu1", 2), layer("__myl_Add_myl0_4", 1), layer("fc [profile 1]", 1)]
    new = [layer("conv1", 2), layer("relu1", 1), layer("__myl_Add_myl0_5", 1), layer("fc", 1)]
    assert [row.status for row in changes(base, new)] == ["fused-differently", "matched", "matched"]


_LAYERS = st.lists(
    st.builds(
        layer,
        st.sampled_from(["a", "b", "a + b", "c"]),
        st.integers(0, 9),
        *[st.sampled_from("vwxyz")] * 2,
    ),
    min_size=1,
)


@given(_LAYERS, _LAYERS)
def test_every_layer_is_in_exactly_one_row(base, new):
    rows = changes(base, new)
    assert sum(len(row.base_layers) for row in rows) == len(base)
    assert sum(len(row.new_layers) for row in rows) == len(new)
    assert sum(row.change_ms for row in rows) == sum(x.ms for x in new) - sum(x.ms for x in base)


def test_a_side_without_layers_is_an_error():
    with pytest.raises(InputError, match="--layers"):
        changes([], [layer("a", 1)])


def test_prefixes_are_cut_deep_enough_to_tell_parts_apart():
    layers = [layer("", i + 1, f"/model/encoder/layer.{i}/mlp/MatMul") for i in range(4)]
    groups = layer_groups.by_prefix([*layers, layer("__myl_Move", 1)])
    assert [group.name for group in groups][:2] == [
        "/model/encoder/layer.3",
        "/model/encoder/layer.2",
    ]
    assert sum(group.ms for group in groups) == 11
