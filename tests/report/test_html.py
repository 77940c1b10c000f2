import html
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import results
from trtbench.report.html import render
from trtbench.spec.result import Process, Result, Sweep
from trtbench.stats import plotting
from trtbench.text import visible

from .test_html_layers import worked


def captions(result):
    return re.findall("<figcaption>(.*?)<", render(result))


@pytest.mark.parametrize("example", results.EXAMPLES)
def test_a_page_is_clean_text_that_refers_to_nothing(example):
    page = render(example())
    assert page.startswith("<!doctype html>") and "default-src 'none'" in page
    assert page.count("<script") == 1
    assert not re.search(r"src=|href=|url\(|@import|https?:|\b(None|nan|inf)\b", page)
    assert all(line == visible(line) for line in page.split("\n"))


def test_each_kind_of_result_has_its_charts():
    run = {"GPU time: distribution", "Latency: samples in order", "Kernels of one inference"}
    assert run | {"Memory"} <= set(captions(results.plain()))
    assert captions(results.sweep())[0] == "net: throughput against latency"
    assert captions(results.comparison())[0] == "Intervals against the threshold"
    assert captions(results.imported()) == []


def test_the_verdict_comes_first_and_each_failure_once():
    page = render(results.comparison())
    assert page.index("10% slower") < page.index("<table")
    assert render(Result(runs=results.suite().runs[1:2])).count("under its limit") == 1


@pytest.mark.parametrize("undated", [None, "last week"])
def test_a_trend_goes_by_date_and_an_undated_run_keeps_its_place(undated):
    runs = [results.run(gpu_ms=day, created=f"2025-03-0{day}T00:00:00Z") for day in (3, 1, 2)]
    dots = r"<title>[^<]*: (\d)\.000 ms"
    assert re.findall(dots, render(Result(runs=runs)))[:3] == ["1", "2", "3"]
    runs[1] = replace(runs[1], created=undated)
    assert re.findall(dots, render(Result(runs=runs)))[:3] == ["2", "1", "3"]


def test_thinning_keeps_a_lone_outlier():
    samples = [1 + i % 7 / 1000 for i in range(100_000)]
    samples[75_000] = 9.0
    trace = plotting.trace(samples, 200)
    assert trace.outliers == [(pytest.approx(0.75, abs=1e-4), 9.0)]
    assert len(trace.columns) == 200 and max(high for *_, high in trace.columns) < 1.01


@settings(max_examples=60)
@given(st.lists(st.floats(0, 1e8), min_size=1))
def test_any_samples_are_drawn_inside_their_axes(samples):
    bins = plotting.shared_bins([samples], 0)
    assert sum(bins.percents[0]) + 100 * bins.beyond / len(samples) == pytest.approx(100)
    page = render(Result(runs=[results.run(processes=[Process(samples={"gpu_ms": samples})])]))
    assert all(-0.1 <= float(place) <= 100.1 for place in re.findall('="([^"]*)%"', page))


def test_large_results_make_small_pages():
    long = ["kernel<float>" * 40]
    deep = worked([f"/b{i // 9}/{long[0]}{i}/Conv" for i in range(5000)])
    layers = [replace(layer, kernels=long) for layer in deep.layers]
    process = Process(samples={"gpu_ms": [1 + i % 997 / 1e4 for i in range(10**6)]})
    large = results.profiled_run(layers=layers, processes=[process])
    assert len(render(Result(runs=[large])).encode()) < 5e6
    runs = [results.profiled_run(f"net {i}") for i in range(128)]
    sweep = Sweep(name="net", runs=[run.name for run in runs])
    for result in (Result(runs=runs, sweeps=[sweep]), Result(runs=runs * 8)):
        page = html.unescape(render(result))
        assert len(page) < 2e6 and f"for 12 of the {len(result.runs):,} runs" in page
