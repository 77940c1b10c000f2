import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtbench.errors import InputError
from trtbench.layers import alignment

from .layer_cases import changes, layer


def pairs(base, new):
    return {(*row.base_layers, "/", *row.new_layers): row.changed for row in changes(base, new)}


def added(base, new):
    rows = changes(base, new)
    assert not [row for row in rows if row.status in ("removed", "fused-differently")]
    names = []
    for row in rows:
        if row.status == "added":
            names += row.new_layers
    return names


def test_layers_match_by_their_nodes_across_fusions():
    base = [layer("f0", 3, "conv", "relu"), layer("f1", 1, "pool", precision="int8"), layer("f2", 1, "old")]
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
    st.builds(layer, st.sampled_from(["a", "b", "a + b", "c"]), st.integers(0, 9), *[st.sampled_from("vwxyz")] * 2),
    min_size=1,
)


@given(_LAYERS, _LAYERS)
def test_every_layer_is_in_exactly_one_row(base, new):
    rows = changes(base, new)
    assert sum(len(row.base_layers) for row in rows) == len(base)
    assert sum(len(row.new_layers) for row in rows) == len(new)
    change_ms = sum(after.ms for after in new) - sum(before.ms for before in base)
    assert sum(row.change_ms for row in rows) == change_ms


def test_a_side_without_layers_is_an_error():
    with pytest.raises(InputError, match="--layers"):
        changes([], [layer("a", 1)])


def test_a_quantised_export_is_paired_with_the_float_one(host):
    sides = {
        "float": {"Conv_0 + Relu_1": 0.4, "MaxPool_2": 0.1, "Gemm_4": 0.1, "reshape_after_Gemm_4": 0},
        "int8": {
            "QuantizeLinear_1": 0.05,
            "stem.weight + QuantizeLinear_3 + Conv_5": 0.2,
            "MaxPool_8": 0.15,
            "fc.weight + QuantizeLinear_12 + Gemm_14": 0.01,
        },
    }
    for side, times in sides.items():
        rows = [{"name": name, "timeMs": ms * 10, "averageMs": ms} for name, ms in times.items()]
        host.write(f"{side}.profile.json", json.dumps([{"count": 10}, *rows]))
    stdout = host.cli("compare", "float.profile.json", "int8.profile.json", "-o", "out.json").stdout
    assert stdout.split()[:4] == ["base", "float", "new", "int8"]
    rows = host.read_json("out.json")["layer_changes"]
    assert {(*row["base_layers"], *row["new_layers"]) for row in rows} == {
        ("Conv_0 + Relu_1", "stem.weight + QuantizeLinear_3 + Conv_5"),
        ("MaxPool_2", "MaxPool_8"),
        ("Gemm_4", "fc.weight + QuantizeLinear_12 + Gemm_14"),
        ("QuantizeLinear_1",),
        ("reshape_after_Gemm_4",),
    }


@pytest.mark.parametrize("name", ["Conv_{}", "/Conv_{}", "node_conv2d_{}", "/features/features.{}/Conv"])
def test_a_layer_that_renumbers_those_after_it_is_the_one_that_was_added(name):
    def net(widths):
        names = map(name.format, range(len(widths)))
        return [layer(node, 1, node, shape=[1, width]) for node, width in zip(names, widths, strict=True)]

    assert added(net([8, 16, 32, 64]), net([8, 12, 16, 32, 64])) == [name.format(1)]


def test_with_no_shapes_the_times_tell_which_of_several_alike_was_added():
    def net(times):
        return [layer(f"Conv_{2 * i} + Relu_{2 * i + 1}", ms) for i, ms in enumerate(times)]

    assert added(net([1, 2, 4]), net([1, 9, 2, 4])) == ["Conv_2 + Relu_3"]


def test_counted_names_hold_if_the_export_is_the_same_and_only_the_order_differs():
    base = [layer("Conv_1", 1), layer("Conv_2", 2), layer("Conv_3", 3)]
    assert [row.change_ms for row in changes(base, base[::-1])] == [0, 0, 0]


def test_names_that_gained_a_word_are_matched_even_out_of_order():
    base = [layer("net/block1_a/Conv2D", 1), layer("net/block1_b/Conv2D", 5)]
    new = [layer("net/quant_block1_b/Conv2D", 1), layer("net/quant_block1_a/Conv2D", 5)]
    assert {(*row.base_layers, *row.new_layers) for row in changes(base, new)} == {
        (base[0].name, new[1].name),
        (base[1].name, new[0].name),
    }


def test_what_went_from_one_end_is_not_what_came_at_the_other():
    kept = layer("/body/Conv", 1)
    rows = changes([layer("/stem/Conv", 1), kept], [kept, layer("/head/Conv", 1)])
    assert [row.status for row in rows] == ["added", "matched", "removed"]


def test_layers_of_other_kinds_are_not_paired():
    rows = changes([layer("Conv_0", 1)], [layer("MaxPool_1", 1)])
    assert {row.status for row in rows} == {"added", "removed"}


def test_opaque_names_are_paired_by_their_types_and_shapes():
    base = [layer(f"a{i}x", 1, type="kgen", shape=[size]) for i, size in enumerate((4, 8))]
    new = [layer(f"b{i}y", 1, type="kgen", shape=[size]) for i, size in enumerate((4, 6, 8))]
    assert added(base, new) == ["b1y"]


@pytest.mark.parametrize(
    "other, changed",
    [
        ({}, []),
        ({"precision": "int8"}, ["precision"]),
        ({"precision": None, "kernels": []}, []),
        ({"kernels": ["slow"]}, ["kernel"]),
        ({"shape": [2, 8]}, ["shape"]),
        ({"nodes": ("/a/Conv",)}, ["fusion"]),
        ({"nodes": ("/b/Conv", "/b/Relu")}, ["name"]),
    ],
)
def test_it_says_what_changed_in_a_matched_layer(other, changed):
    def net(nodes=("/a/Conv", "/a/Relu"), **fields):
        usual = {"precision": "fp16", "kernels": ["fast"], "shape": [1, 8]}
        return [layer("l", 1, *nodes, **usual | fields)]

    assert pairs(net(), net(**other)) == {("l", "/", "l"): changed}


def test_past_the_limit_layers_are_not_paired_by_order(monkeypatch):
    monkeypatch.setattr(alignment, "MOST_CELLS", 3)
    base = [layer("Conv_0", 1), layer("Conv_1", 1)]
    rows = changes(base, [layer("Conv_7", 1), layer("Conv_8", 1)])
    assert sorted(row.status for row in rows) == ["added"] * 2 + ["removed"] * 2


def blocks(times, path="/blocks/blocks.{}"):
    """Each block has a product of its own cost, between layers that are alike in all of them."""
    layers = []
    for index, ms in enumerate(times):
        for node, cost in (("norm/Norm", 0.1), ("fc/MatMul", ms), ("Add", 0.1)):
            layers.append(layer(f"{path.format(index)}/{node}", cost))
    return layers


@pytest.mark.parametrize(
    "new, place", [([9, 1, 2, 4], 0), ([1, 9, 2, 4], 1), ([1, 2, 4, 9], 3), ([1, 2.1, 4, 2], 3), ([1, 2, 4, 4], 3)]
)
def test_with_no_shapes_the_times_tell_where_a_list_of_modules_grew(new, place):
    short, long = blocks([1, 2, 4]), blocks(new)
    block = {member.name for member in long if f".{place}/" in member.name}
    assert set(added(short, long)) == block
    removed = [row.base_layers for row in changes(long, short) if row.status != "matched"]
    assert set().union(*removed) == block


def test_a_block_that_slowed_is_not_taken_for_one_that_was_put_in():
    rows = changes(blocks([1, 2, 4, 8]), blocks([1, 3, 4, 8, 16]))
    assert [row.new_layers[0] for row in rows[:2]] == [f"/blocks/blocks.{i}/fc/MatMul" for i in (4, 1)]


def test_alike_blocks_that_were_renamed_keep_their_numbers():
    new = blocks([1.01, 1, 1.02, 1], "/layers/layers.{}")
    assert set(added(blocks([1, 1.02, 1]), new)) == {member.name for member in new[-3:]}


def test_a_node_that_renumbers_those_of_its_module_is_the_one_that_was_added():
    def net(times):
        names = ["/attn/MatMul", "/attn/MatMul_1", "/attn/MatMul_2", "/attn/MatMul_3"]
        return [layer(name, ms) for name, ms in zip(names, times, strict=False)]

    assert added(net([1, 8, 2]), net([0.1, 1, 8, 2])) == ["/attn/MatMul"]


def test_blocks_that_were_put_in_at_two_places_are_found_by_their_shapes():
    def net(widths):
        return [layer(f"/net.{i}/Conv", 1, shape=[width]) for i, width in enumerate(widths)]

    names = added(net([1, 2, 3, 4, 5, 6]), net([1, 9, 2, 3, 4, 9, 5, 6]))
    assert names == ["/net.1/Conv", "/net.5/Conv"]


def test_a_quantised_convolution_is_known_by_its_scope_if_its_node_is_named_for_its_bias():
    new = layer("net/quant_conv1/Quant/ReadVariableOp:0 + QuantLinear__6 + net/quant_conv1/BiasAdd", 1)
    assert [row.status for row in changes([layer("Conv__435", 1)], [new])] == ["matched"]


def test_of_neighbours_that_nearly_agree_the_best_fit_is_the_one_that_went():
    rows = changes(blocks([1, 1.08, 2, 4]), blocks([1.08, 2, 4]))
    assert rows[0].base_layers == ["/blocks/blocks.0/fc/MatMul"]


def test_a_transpose_that_is_named_after_a_convolution_is_not_taken_for_it():
    base = [layer("net/conv1/Conv2D__6", 1), layer("Conv__435", 3)]
    assert ("Conv__435", "/", "net/stem/Conv2D") in pairs(base, [layer("net/stem/Conv2D", 1)])
