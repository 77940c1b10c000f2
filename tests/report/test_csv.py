import csv
import io
from dataclasses import replace

import pytest

from tests import results
from trtbench.report.formats.csv import render, render_layers
from trtbench.spec.result import Dataset, Result, Run, Slice, Stage, StageChange


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def columns(text, names):
    table = []
    for row in rows(text):
        table.append(tuple(row[name] for name in names.split()))
    return table


def test_a_run():
    (row,) = rows(render(results.plain()))
    expected = {
        "name": "resnet18",
        "status": "ok",
        "gpu": "Test GPU",
        "shapes": "x:1x3x224x224",
        "batch": "1",
        "streams": "1",
        "graph": "off",
        "transfers": "true",
        "processes": "3",
        "gpu_ms_count": "1000",
        "gpu_ms_median": "2.0",
        "gpu_ms_p99": "2.6",
        "gpu_ms_median_low": "1.98",
        "latency_ms_median_high": "2.6",
        "throughput_per_s": "400.0",
        "throughput_per_s_low": "320.0",
        "memory_total_bytes": "67108864",
        "warnings": "throttled",
    }
    assert {key: row[key] for key in expected} == expected


def test_absent_figures_are_empty_and_the_columns_stay():
    (row,) = rows(render(results.imported()))
    assert (row["pipelined_gpu_ms_median"], row["trtexec_latency_ms_median"]) == ("1.5", "2.0")
    absent = ("gpu_ms_median", "pipelined_gpu_ms_p99", "memory_total_bytes", "batch", "processes")
    assert {row[key] for key in absent} == {""}
    assert render(results.empty()) == ",".join(row) + "\n"


def test_statuses():
    assert columns(render(results.suite()), "name status message") == [
        ("good", "ok", ""),
        ("slow", "failed", "limit on throughput_per_s"),
        ("wrong", "failed", "output y: 3 values differ."),
        ("gone", "failed", "It is in the baseline only."),
        ("huge", "error", "Out of memory. Use a smaller batch."),
    ]
    assert columns(render(results.sweep()), "status") == [("ok",), ("ok",), ("over-limit",)]


def test_comparisons():
    text = render(results.comparison())
    assert columns(text, "name status metric statistic ratio ratio_low verdict failed") == [
        ("resnet18", "failed", "gpu_ms", "median", "1.1", "1.08", "regressed", "true"),
        ("resnet18", "failed", "throughput_per_s", "", "0.909", "0.89", "regressed", "false"),
        ("bert", "ok", "gpu_ms", "median", "1.01", "0.97", "inconclusive", "false"),
    ]


def test_cases_that_were_not_compared_keep_a_row():
    result = replace(results.suite(), comparisons=[results.row("slow", failed=False)])
    assert columns(render(result), "name status ratio") == [
        ("slow", "failed", "1.1"),
        ("good", "ok", ""),
        ("wrong", "failed", ""),
        ("gone", "failed", ""),
        ("huge", "error", ""),
    ]


def test_layers():
    assert render_layers(results.empty()).endswith(",kernels,kind,flops,bytes,bound,roof_ms\n")
    result = Result(runs=[results.profiled_run(), *results.imported().runs])
    assert columns(render_layers(result), "name position layer ms method reformat kernels") == [
        ("resnet18", "1", "conv", "1.2", "cupti", "false", "im2col | gemm"),
        ("resnet18", "2", "pool", "0.5", "cupti", "false", "max"),
        ("resnet18", "3", "copy", "0.2", "cupti", "true", "transpose"),
        ("net", "1", "conv", "1.001", "profiler", "false", ""),
        ("net", "2", "shape", "", "profiler", "false", ""),
        ("net", "3", "fc", "0.25", "profiler", "false", ""),
    ]


def test_layer_changes_keep_negative_numbers_as_numbers():
    assert columns(render_layers(results.comparison()), "status base_layers new_ms change_ms") == [
        ("fused-differently", "conv | relu", "1.5", "0.3"),
        ("removed", "copy", "", "-0.1"),
    ]


@pytest.mark.parametrize(
    "name, cell",
    [
        *((name, f"'{name}") for name in ("=1+1", "+1", "-1", "@SUM(A1)", " =1")),
        ("\t=1", "\\t=1"),
        ("\r=1", "\\r=1"),
        ('a,"b"=1', 'a,"b"=1'),
    ],
)
def test_formulas_stay_text(name, cell):
    assert columns(render(Result(runs=[Run(name=name)])), "name") == [(cell,)]


@pytest.mark.parametrize("write", [render, render_layers])
@pytest.mark.parametrize("example", [results.hostile, results.hostile_comparison])
def test_hostile_text_keeps_to_its_cell(write, example):
    text = write(example()).encode().decode()
    table = list(csv.reader(io.StringIO(text)))
    assert len(table) == len(text.splitlines()) > len(results.HOSTILE_NAMES)
    assert len(set(map(len, table))) == 1
    for row in table:
        assert not any(cell.startswith("=") for cell in row)


def test_stages_and_shapes_follow_the_runs():
    metrics = {"gpu_ms": results.summary(0.5)}
    shapes = [Slice(name="x:1x8", samples=3, metrics=metrics)]
    dataset = Dataset(samples=3, shapes=1, digest="", by_shape=shapes)
    run = results.run("p", stages=[Stage(name="unet", repeat=4, metrics=metrics)], dataset=dataset)
    assert columns(render(Result(runs=[run])), "part part_name repeat samples gpu_ms_median") == [
        ("", "", "", "", "2.0"),
        ("stage", "unet", "4", "", "0.5"),
        ("shape", "x:1x8", "", "3", "0.5"),
    ]
    added = StageChange(name="p", stage="vae", metric="gpu_ms", new_ms=3, change_ms=3)
    changes = [added, replace(added, base_ms=2, change_ms=1, interval=(1.4, 1.6))]
    text = render(replace(results.comparison(), stage_changes=changes))
    assert columns(text, "name part_name base ratio ratio_low change_ms failed")[3:] == [
        ("p", "vae", "", "", "", "3", "false"),
        ("p", "vae", "2", "1.5", "1.4", "1", "false"),
    ]
