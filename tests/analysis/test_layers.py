import pytest
from hypothesis import given
from hypothesis import strategies as st

from trtbench.analysis import layer_groups
from trtbench.analysis.attribution import Traced, attribute, shared_times
from trtbench.spec.result import Layer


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


def test_prefixes_are_cut_deep_enough_to_tell_parts_apart():
    layers = [layer("", i + 1, f"/model/encoder/layer.{i}/mlp/MatMul") for i in range(4)]
    groups = layer_groups.by_prefix([*layers, layer("__myl_Move", 1)])
    assert [group.name for group in groups][:2] == [
        "/model/encoder/layer.3",
        "/model/encoder/layer.2",
    ]
    assert sum(group.ms for group in groups) == 11
