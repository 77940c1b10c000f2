import re
from dataclasses import replace

import pytest

from tests import results
from trtbench.report.html import render
from trtbench.report.html.roofline import roofline
from trtbench.spec.result import Layer, Result, Roofs, Work

PEAKS = {"fp16": 100.0, "int8": 200.0, "fp32": 10.0, "tf32": 50.0}
ROOFS = Roofs(tflops_per_s=PEAKS, memory_gb_per_s=1e3, l2_gb_per_s=4e3, l2_bytes=1, floor_ms=0.001)
WORK = {"kind": "convolution", "precision": "fp16", "bytes": 10**7, "bound": "compute"}


def worked(names=("/blocks.1/a/Conv", "/blocks.10/Conv", "/blocks.1/b/Conv", "Add"), **fields):
    """A run whose layers have their work counted, on a card whose roofs are known."""
    layers = [
        Layer(name=name, ms=i, flops=10 ** (12 - i % 9), roof_ms=i / 4, onnx_nodes=[name], **WORK)
        for i, name in enumerate(names, 1)
    ]
    return results.profiled_run(**{"layers": layers, "work": Work(roofs=ROOFS), **fields})


def tips(run, tag):
    return [mark.tip for mark in roofline(run, 200).marks if mark.tag == tag and mark.tip]


def test_the_roofline_has_the_roofs_in_use_and_a_dot_for_each_layer():
    run = worked()
    assert tips(run, "line") == ["memory 1,000 GB/s", "L2 4,000 GB/s", "fp16 100 TFLOP/s"]
    last = "/blocks.1/a/Conv: 1.000 ms, 25.0% of its roof, 100 TFLOP/s, 10,000 FLOPs/byte"
    assert tips(run, "circle")[3:] == [last]
    assert roofline(run, 200).key["A"].startswith("Add: 4.000 ms")
    single = worked(layers=[replace(run.layers[0], precision="fp32")])
    assert tips(single, "line")[2:] == ["tf32 50.0 TFLOP/s", "fp32 10.0 TFLOP/s"]
    assert tips(worked(work=None), "line") == []
    assert roofline(results.profiled_run(), 200) is None


@pytest.mark.parametrize("field", ["ms", "flops", "bytes", "roof_ms"])
@pytest.mark.parametrize("value", [None, 0, 1, 10**11])
def test_any_figures_are_drawn_inside_the_axes(field, value):
    layer = replace(worked().layers[0], **{field: value})
    for work in (None, Work(roofs=ROOFS), Work(roofs=replace(ROOFS, l2_gb_per_s=0))):
        page = render(Result(runs=[worked(layers=[layer], work=work)]))
        assert all(0 <= float(place) <= 100 for place in re.findall(r'[xy]\d?="([^"]*)%"', page))
