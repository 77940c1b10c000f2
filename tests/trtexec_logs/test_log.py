import itertools
import re

import pytest

from tests.trtexec_samples import LAYERS, SET_UP, log, run_of, runs_of, summary, table
from trtbench.errors import InputError
from trtbench.spec.result import Environment, LayerProfile, Method, Summary


def test_a_whole_log(tmp_path):
    run = run_of(tmp_path, log())
    assert (run.name, run.engine.path) == ("net", "models/net.engine")
    assert run.created == "2025-03-14T09:26:53"
    assert run.environment == Environment(
        gpu="NVIDIA L4", compute_capability="8.9", runtime="tensorrt", runtime_version="10.3.0"
    )
    assert run.method == Method(
        tool="trtexec",
        command="trtexec --loadEngine=models/net.engine",
        graph="off",
        transfers=True,
        streams=1,
        opt_profile=0,
        idle_ms=0,
    )
    assert (run.shapes, run.output_shapes) == ({"pixels:0": [8, 3, 32, 32]}, {"scores": [8, 10]})
    assert (run.batch, run.throughput_per_s, run.samples_per_s) == (8, 500, 4000)
    assert run.metrics["pipelined_gpu_ms"] == Summary(
        count=5, min=1, median=2, mean=2.5, p90=3, p95=3.25, p99=3.5, max=4
    )
    assert {metric: run.median(metric) for metric in run.metrics} == {
        "pipelined_gpu_ms": 2,
        "trtexec_latency_ms": 2.5,
        "enqueue_ms": 0.125,
        "h2d_ms": 0.25,
        "d2h_ms": 0.25,
    }
    assert (run.settings, run.warnings, run.processes) == ({}, [], [])


@pytest.mark.parametrize(
    "banner, line, runtime, version",
    [
        ("8003", "TensorRT version: 8003", "tensorrt", "8.0.3"),
        ("8601", "", "tensorrt", "8.6.1"),
        ("101601", "", "tensorrt", "10.16.1"),
        ("10601", "", "rtx", "1.6.1"),
        ("10601", "TensorRT-RTX version: 1.6.1", "rtx", "1.6.1"),
    ],
)
def test_versions(tmp_path, banner, line, runtime, version):
    environment = run_of(tmp_path, log(version=banner, set_up=[line])).environment
    assert (environment.runtime, environment.runtime_version) == (runtime, version)


@pytest.mark.parametrize(
    "version, flags, lines, graph, transfers",
    [
        ("100300", "--useCudaGraph --noDataTransfers", [], "captured", False),
        ("110100", "", [], "captured", False),
        ("110100", "--noCudaGraph --includeDataTransfers", [], "off", True),
        ("10601", "", [], "captured", False),
        ("110100", "", ["CUDA Graph: Disabled", "Data transfers: Enabled"], "off", True),
        ("100300", "", ["CUDA Graph: Enabled", "Data transfers: Disabled"], "captured", False),
        ("110100", "", ["[W] Not permitted under CUDA graph capture mode."], "fell-back", False),
    ],
)
def test_graphs_and_transfers(tmp_path, version, flags, lines, graph, transfers):
    run = run_of(tmp_path, log(flags, version=version, set_up=lines))
    assert (run.method.graph, run.method.transfers) == (graph, transfers)
    assert ("h2d_ms" in run.metrics) == ("d2h_ms" in run.metrics) == transfers


def test_a_bare_log_falls_back_on_its_command_line(tmp_path):
    flags = r"--onnx=C:\My Models\net.onnx --shapes='a:0':2x5,b:scalar --infStreams=3 "
    run = run_of(tmp_path, log(flags + "--useProfile=1 --idleTime=2.5", set_up=[]))
    assert (run.name, run.shapes, run.batch) == ("net", {"a:0": [2, 5], "b": []}, 2)
    assert (run.method.streams, run.method.opt_profile, run.method.idle_ms) == (3, 1, 2.5)


def test_an_implicit_batch_is_one_inference(tmp_path):
    run = run_of(tmp_path, log(body=summary(count=20), set_up=["Batch: 4"], version="8201"))
    assert (run.batch, run.throughput_per_s, run.samples_per_s) == (4, 125, 500)
    assert run.metrics["pipelined_gpu_ms"].count == 5


def test_version_7(tmp_path):
    body = ["Host Latency", "median: 3 ms (end to end 6 ms)", "throughput: 0 qps", "GPU Compute"]
    body += ["min: 1 ms", "median: 2 ms", "percentile: 4 ms at 99%", "total compute time: 3 s"]
    run = run_of(tmp_path, log(body=body, version=None))
    assert run.metrics == {"pipelined_gpu_ms": Summary(min=1, median=2, p99=4), "trtexec_latency_ms": Summary(median=3)}
    assert run.throughput_per_s is None


@pytest.mark.parametrize("name_first, medians", [(False, True), (True, True), (True, False)])
def test_the_table_of_layers(tmp_path, name_first, medians):
    run = run_of(tmp_path, log(body=table(name_first=name_first, medians=medians)))
    factor = 1 if medians else 2
    expected = [(name, ms * factor) for name, ms in LAYERS]
    assert [(layer.name, layer.ms) for layer in run.layers] == expected
    assert [layer.reformat for layer in run.layers] == [False, True, False]
    assert run.layer_profile == LayerProfile(method="profiler", iterations=40)
    assert run.metrics == {}


def prefixed(prefix):
    return lambda text: "".join(prefix + line for line in text.splitlines(keepends=True))


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("[I]", "\x1b[1;32m[I]\x1b[0m").replace("\n", "\x1b[K\n"),
        lambda text: "\0" * 5001 + text,
        lambda text: "Pulling an image\n" * 5000 + text + "[E] another tool's trouble\n",
        lambda text: text + "[03/14/2025-09:26:54] [V] Latency: min = 9 ms, median = 9 ms\n",
        prefixed("2025-03-14T09:26:53.1234567Z "),
        prefixed("2025-03-14T09:26:53.123456Z 01O "),
        prefixed("[2025-03-14T09:26:53.123Z] "),
        prefixed("09:26:53  "),
        prefixed("bench-1  | "),
        prefixed("#7 12.34 "),
        prefixed("0: "),
        prefixed("> "),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: "".join(f"{n}: {line}\n" for n, line in enumerate(text.split("\n"))),
        lambda text: text.replace("ms", "ms\x1b(B\x1b[m").replace("\n", "\x1b(B\x1b[m\n"),
        lambda text: '{"job": 7}\n' + text,
        lambda text: re.sub(r"\[.*\] \[I\] ", "", text).replace("\n", "\n[03/14/2025-09:26:53] [W] x\n", 1),
    ],
)
def test_what_consoles_and_ci_add_changes_nothing(tmp_path, dress):
    text = log(body=summary() + table())
    assert run_of(tmp_path, dress(text)) == run_of(tmp_path, text)


@pytest.mark.parametrize("labels", [("a-1  | ", "b-1  | "), (" 0: ", "10: "), ("[1,0]<stdout>:", "[1,1]<stdout>:")])
def test_processes_that_take_turns(tmp_path, labels):
    first = prefixed(labels[0])(log("--loadEngine=a.plan", summary(1))).splitlines()
    second = prefixed(labels[1])(log("--loadEngine=b.plan", summary(4))).splitlines()
    text = "\n".join(itertools.chain.from_iterable(zip(first, second, strict=True)))
    medians = [(run.name, run.median("pipelined_gpu_ms")) for run in runs_of(tmp_path, text)]
    assert medians == [("a", 1), ("b", 4)]


def test_several_runs_share_a_name_only_when_they_repeat_a_command(tmp_path):
    text = log("--help", [], status=None) + log("--onnx=n.onnx --skipInference", [])
    commands = ["--onnx=n.onnx", "--onnx=n.onnx --fp16", "--onnx=n.onnx --exportTimes=t.json"]
    text += "".join(map(log, [*commands, "--onnx=m.onnx --int8"]))
    assert [run.name for run in runs_of(tmp_path, text)] == ["n", "n --fp16", "n", "m"]


def test_warnings_after_the_banner_belong_to_the_run_before(tmp_path):
    late = "[03/14/2025-09:26:57] [W] * GPU compute time is unstable, with variance = 4.5%.\n"
    runs = runs_of(tmp_path, log() + late + log())
    assert [run.metrics["pipelined_gpu_ms"].cv_percent for run in runs] == [4.5, None]


def test_doubts_about_a_run_that_passed_are_warnings(tmp_path):
    (notice,) = run_of(tmp_path, log(set_up=[*SET_UP, "[E] Error[1]: bad launch"])).warnings
    assert notice.code == "trtexec-error"
    assert "bad launch" in notice.message
    tail = run_of(tmp_path, log().split("\n", 6)[-1])
    assert [notice.code for notice in tail.warnings] == ["log-start-missing"]
    assert (tail.name, tail.median("pipelined_gpu_ms"), tail.environment.gpu) == ("net", 2, None)


@pytest.mark.parametrize(
    "text, words",
    [
        (log(body=["[E] No such plugin"], status="FAILED"), r"failed.*\[E\] No such plugin"),
        (log(status=None), "the run is cut off"),
        (log() + log(status=None) + log(), "the run at line 19 is cut off"),
        (log().split("\n", 17)[-1], "start is cut off"),
        (log(body=summary()[:4]), "summary is cut off"),
        (log(body=table()[:-1]), "table of layers is cut off"),
        (log(body=summary() + summary(3)), "two runs are mixed"),
        (log().replace("median = 2 ms", "median = nan ms"), "'nan' stands where"),
        (log("--onnx=n.onnx --skipInference", []), "no timings"),
    ],
    ids=lambda value: value[:20],
)
def test_logs_that_cannot_be_used(tmp_path, text, words):
    with pytest.raises(InputError, match=words) as caught:
        runs_of(tmp_path, text)
    assert "saved.txt" in caught.value.message
