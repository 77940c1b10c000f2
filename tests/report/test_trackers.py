"""The formats of the services that chart results from commit to commit."""

import json

import pytest

from tests import results
from trtbench.report.formats import bencher, github_benchmark, registry
from trtbench.spec.result import Result, Run, Summary


def entries(result):
    return json.loads(github_benchmark.render(result))


def benchmarks(result):
    return json.loads(bencher.render(result))


def test_github_entries_are_all_smaller_is_better():
    rows = entries(results.plain())
    assert [(row["name"], row["value"], row["unit"], row.get("range")) for row in rows] == [
        ("resnet18: gpu_ms", 2.0, "ms", "interval 1.98 to 2.02"),
        ("resnet18: pipelined_gpu_ms", 2.1, "ms", "samples 1.89 to 3.15"),
        ("resnet18: latency_ms", 2.5, "ms", "interval 2.4 to 2.6"),
        ("resnet18: ms_per_inference", 2.5, "ms", "interval 2 to 3.125"),
        ("resnet18: memory", 64, "MiB", None),
    ]
    assert rows[0]["extra"] == ("median of 1,000 samples\np99 2.600 ms\nTest GPU\ntensorrt 10.16.1\nx:1x3x224x224")


def test_github_leaves_out_what_is_absent_or_zero():
    zero = Run(name="zero", metrics={"gpu_ms": Summary(median=0.0)}, throughput_per_s=0.0)
    rows = entries(Result(runs=[*results.imported().runs, zero]))
    assert [row["name"] for row in rows] == ["net: pipelined_gpu_ms", "net: trtexec_latency_ms"]


def test_bencher_units_and_intervals():
    assert benchmarks(results.plain()) == {
        "resnet18": {
            "gpu-ms": {"value": 2.0, "lower_value": 1.98, "upper_value": 2.02},
            "gpu-p99-ms": {"value": 2.6},
            "pipelined-gpu-ms": {"value": 2.1},
            "pipelined-gpu-p99-ms": {"value": 2.73},
            "latency": {"value": 2_500_000, "lower_value": 2_400_000, "upper_value": 2_600_000},
            "latency-p99-ms": {"value": 3.25},
            "enqueue-ms": {"value": 0.2},
            "h2d-ms": {"value": 0.3},
            "d2h-ms": {"value": 0.01},
            "throughput": {"value": 400, "lower_value": 320, "upper_value": 500},
            "memory-bytes": {"value": 64 << 20},
            "file-size": {"value": 45 << 20},
        }
    }


@pytest.mark.parametrize("example", results.EXAMPLES)
def test_in_bencher_s_version_1_a_benchmark_is_a_list_of_variants(example):
    variants = {name: [{"measures": measures}] for name, measures in benchmarks(example()).items()}
    assert json.loads(registry.render(example(), "bencher-v1")) == variants


def test_trtexecs_latency_is_not_benchers():
    assert benchmarks(Result(runs=[*results.imported().runs, Run(name="bare")])) == {
        "net": {"pipelined-gpu-ms": {"value": 1.5}, "trtexec-latency-ms": {"value": 2.0}}
    }


def test_bencher_names_fit_and_stay_apart():
    names = benchmarks(Result(runs=[results.run("模" * 400)] * 2))
    assert len(names) == 2
    assert all(len(name.encode()) <= 1024 for name in names)


def test_runs_that_share_a_name_are_all_kept():
    result = Result(runs=[results.run("a", 1.0), results.run("a", 3.0)])
    by_name = {name: measures["gpu-ms"]["value"] for name, measures in benchmarks(result).items()}
    assert by_name == {"a": 1.0, "a #2": 3.0}
    by_name = {entry["name"]: entry["value"] for entry in entries(result)}
    assert (by_name["a: gpu_ms"], by_name["a #2: gpu_ms"]) == (1.0, 3.0)


def test_a_comparison_gives_its_new_side():
    assert benchmarks(results.comparison())["resnet18"]["gpu-ms"] == {"value": 2.2}
    assert entries(results.comparison())[0]["value"] == 2.2


@pytest.mark.parametrize("example", results.EXAMPLES)
def test_names_are_unique_and_printable(example):
    names = [entry["name"] for entry in entries(example())]
    assert len(set(names)) == len(names)
    assert len(benchmarks(example())) == len(example().runs)
    assert all(name.isprintable() for name in (*names, *benchmarks(example())))
