"""Blocks of trtexec's output that people paste, alone or in documents."""

import pytest

from tests.trtexec_samples import log, run_of, runs_of, statistics, summary, table, write
from trtbench.compare.stored import load
from trtbench.errors import InputError
from trtbench.spec.result import Environment, Method, Summary

GPU = "pipelined_gpu_ms"
STAMP = "[03/14/2025-09:26:53] [I] "
PREFIXES = [STAMP, "[I] ", "", "> ", "> > [I] ", "    ", "0: ", "- ", STAMP[:22]]


def pasted(lines, prefix=""):
    return "".join(f"{prefix}{line}\n" for line in lines)


def warnings(run):
    return {notice.code: notice.message for notice in run.warnings}


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_summary_gives_its_figures_and_nothing_that_it_does_not_tell(tmp_path, prefix):
    run = run_of(tmp_path, "Batch: 8\nStreams: 2\n" + pasted(summary(), prefix) + "That is all.\n")
    assert run.metrics == run_of(tmp_path, log()).metrics
    assert (run.name, run.throughput_per_s, run.batch) == ("saved", 500, None)
    assert (run.method, run.environment) == (Method(tool="trtexec"), Environment())
    assert list(warnings(run)) == ["log-start-missing"]


def test_option_lines_that_were_pasted_too_are_read(tmp_path):
    lines = ["CUDA Graph: Enabled", "Selected Device: NVIDIA L4", *summary(1)]
    lines += ["Selected Device: NVIDIA T4", *summary(4)]
    runs = runs_of(tmp_path, pasted(lines, STAMP))
    setups = [(run.environment.gpu, run.method.graph, run.method.transfers) for run in runs]
    assert setups == [("NVIDIA L4", "captured", None), ("NVIDIA T4", None, None)]


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("between", ["", "```\n\n## FP16\n\n```text\n"])
def test_each_summary_of_a_document_is_a_case(tmp_path, prefix, between):
    text = between.join(pasted(summary(ms)[1:], prefix) for ms in (4, 1))
    runs = runs_of(tmp_path, f"Throughput: 9 qps\n\n## GPU Compute\n\nWe ran:\n```\n{text}```\n")
    figures = [(run.name, run.median(GPU), run.throughput_per_s) for run in runs]
    assert figures == [("block 1", 4, 250), ("block 2", 1, 1000)]


def test_lines_of_different_blocks_are_not_put_together(tmp_path):
    first = statistics("Latency", 9)
    second = statistics("GPU Compute Time", 2)
    runs = runs_of(tmp_path, f"{first}\nAnd with FP16:\n{second}\n")
    assert [list(run.metrics) for run in runs] == [["trtexec_latency_ms"], [GPU]]
    mixed = []
    for pair in zip(summary(1), summary(4), strict=True):
        mixed += pair
    for start in (0, 4):
        with pytest.raises(InputError, match="two runs are mixed"):
            runs_of(tmp_path, pasted(mixed[start:], "[I] "))


def test_lines_that_were_left_out_are_named(tmp_path):
    lines = summary()
    run = run_of(tmp_path, pasted([*lines[1:4], "...", lines[7]]))
    assert (run.median(GPU), run.median("trtexec_latency_ms")) == (2, 2.5)
    assert "lacks Enqueue Time, H2D Latency, D2H Latency." in warnings(run)["log-incomplete"]


def test_a_line_that_is_cut_anywhere_never_gives_a_wrong_figure(tmp_path):
    lines = summary(2.125)
    whole = vars(run_of(tmp_path, pasted(lines)).metrics[GPU])
    for end in range(1, len(lines[7])):
        run = run_of(tmp_path, pasted([*lines[:7], lines[7][:end], *lines[8:]], "[I] "))
        read = vars(run.metrics.get(GPU, Summary()))
        assert all(value in (None, whole[key]) for key, value in read.items())
        assert "GPU Compute Time" in warnings(run)["log-incomplete"]


def test_lines_that_a_window_cut_off_give_no_shape(tmp_path):
    binding = f"Created input binding for {'x' * 49} with dimensions 1x3x224"
    lines = [line[: len(binding) - 1] for line in [binding, *summary()]]
    run = run_of(tmp_path, pasted(lines, "[I] "))
    assert (run.median(GPU), run.shapes) == (2, {})


@pytest.mark.parametrize("prefix", ["[I] ", ""])
def test_version_7(tmp_path, prefix):
    lines = ["GPU Compute", "min: 1 ms", "max: 5 ms", "median: 2 ms", "percentile: 4 ms at 99%"]
    run = run_of(tmp_path, pasted([*lines, "median: 7 ms"], prefix))
    assert run.metrics == {GPU: Summary(min=1, max=5, median=2, p99=4)}
    assert "only a part of GPU Compute Time" in warnings(run)["log-incomplete"]


@pytest.mark.parametrize("prefix", ["[I] ", "", "> "])
@pytest.mark.parametrize("name_first", [False, True])
def test_tables(tmp_path, prefix, name_first):
    lines = table(name_first=name_first)
    for start in (0, 1):
        run = run_of(tmp_path, pasted(lines[start:], prefix) + "That is all.\n")
        assert [layer.ms for layer in run.layers] == [0.75, 0.25, 1]
        assert list(warnings(run)) == ["log-start-missing"]
    run = run_of(tmp_path, pasted([*lines[:3], "...", *lines[4:]], prefix))
    assert "add up to 140 ms of a Total of 160 ms" in warnings(run)["log-incomplete"]


def test_a_block_that_cannot_be_read_is_named(tmp_path):
    broken = pasted(table()[:-1], "[I] ")
    with pytest.raises(InputError, match="table of layers is cut off"):
        runs_of(tmp_path, broken)
    run = run_of(tmp_path, f"```\n{broken}```\n{pasted(summary())}")
    assert "line 2 is left out: its table of layers is cut off" in warnings(run)["log-incomplete"]
    run = run_of(tmp_path, pasted(summary(), "[I] ") + broken)
    assert (run.median(GPU), run.layers) == (2, [])
    assert "table of layers is cut off" in warnings(run)["log-incomplete"]


def test_figures_that_a_script_repeats_are_not_another_run(tmp_path):
    assert run_of(tmp_path, log() + pasted(summary()[7:8], STAMP)).warnings == []


def test_a_document_in_a_history_is_a_case_of_its_own(tmp_path):
    files = {"1.log": '{"job": 1}\n' + log(), "README.md": pasted(summary(8))}
    files |= {"notes.md": f"```\n{log(body=summary(9))}```\n"}
    files |= {"cells.json": '{"cells": [\n"' + statistics("Latency", 1) + '"\n]}'}
    write(tmp_path, files)
    figures = {run.name: run.median(GPU) for run in load(tmp_path).runs}
    assert figures == {"net": 2, "README.md": 8, "net in notes.md": 9}
