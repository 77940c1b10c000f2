import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import results
from trtbench.errors import InputError
from trtbench.report.formats.perfetto import render
from trtbench.spec.result import Layer, LayerProfile, Result, Run, Span


def processes(result):
    """By process and track: each slice's name, start and length in microseconds."""
    by_name, by_pid, by_tid = {}, {}, {}
    for event in json.loads(render(result))["traceEvents"]:
        if event["ph"] == "X":
            by_tid[event["tid"]].append((event["name"], event["ts"], event["dur"]))
        elif event["name"] == "process_name":
            by_name[event["args"]["name"]] = by_pid[event["pid"]] = {}
        else:
            assert event["tid"] not in by_tid
            by_pid[event["pid"]][event["args"]["name"]] = by_tid[event["tid"]] = []
    return by_name


def traced(spans):
    profile = LayerProfile(method="cupti", timeline=spans)
    run = Run(name="net", layers=[Layer(name="a"), Layer(name="b")], layer_profile=profile)
    return processes(Result(runs=[run]))["net"]


def test_a_timeline():
    assert processes(results.plain())["resnet18"] == {
        "Stream 0 layers": [("conv", 0, 1200)],
        "Stream 0 layers (overlapping, 2)": [("pool", 1190, 500)],
        "Stream 0 kernels": [("im2col", 0, 200), ("gemm", 200, 1000), ("memset", 1900, 100)],
        "Stream 0 kernels (overlapping, 2)": [("max", 1190, 500)],
        "Stream 1 layers": [("copy", 300, 200)],
        "Stream 1 kernels": [("transpose", 300, 200)],
    }


def test_layers_without_a_timeline_lie_end_to_end():
    assert processes(results.imported())["net"] == {
        "Layers, end to end (start times not measured)": [("conv", 0, 1001), ("fc", 1001, 250)]
    }


def test_a_layer_does_not_cover_another_that_interrupts_it():
    owners = [0, 1, 0, 7, -1]
    spans = [Span(name="k", start_ms=i, ms=1, layer=layer) for i, layer in enumerate(owners)]
    tracks = traced(spans)
    assert tracks["Stream 0 layers"] == [("a", 0, 1000), ("b", 1000, 1000), ("a", 2000, 1000)]
    assert len(tracks["Stream 0 kernels"]) == 5


def test_each_run_with_layer_times_is_a_process():
    run = results.profiled_run("a")
    result = Result(runs=[run, results.run("b"), run], base_runs=[run])
    assert list(processes(result)) == ["a", "a #2", "a (base)"]


def test_hostile_names():
    by_name = processes(results.hostile())
    assert by_name["lone\\udc80"]["Stream 0 kernels"] == [("lone\\udc80", 0, 1000)]


def test_no_layer_times():
    with pytest.raises(InputError, match="Add --layers"):
        render(Result(runs=[results.run(layers=[Layer(name="described only")])]))


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 20), st.integers(0, 1)), min_size=1))
def test_no_track_overlaps_and_no_time_changes(kernels):
    tracks = traced([Span(name="k", start_ms=at / 1e3, ms=us / 1e3, layer=layer) for at, us, layer in kernels])
    for slices in tracks.values():
        for (_, start, length), (_, next_start, _) in itertools.pairwise(slices):
            assert start + length <= next_start
    drawn = []
    for title, slices in tracks.items():
        if "kernels" in title:
            drawn += [(start, length) for _, start, length in slices]
    assert sorted(drawn) == sorted(kernel[:2] for kernel in kernels)
