import itertools

import pytest

from tests.trtexec_samples import layer_info, log, profile, summary, table, times, write
from trtbench.compare.stored import load

EXPORTS = "--loadEngine=net.plan --exportTimes=out/t.json --exportProfile=out/p.json"


def outline(folder, files):
    """For each run: its name, its median, whether it has samples, and its first layer's time."""
    write(folder, files)
    rows = []
    for run in load(folder).runs:
        layer_ms = run.layers[0].ms if run.layers else None
        rows.append((run.name, run.median("pipelined_gpu_ms"), bool(run.processes), layer_ms))
    return rows


def test_four_files_make_one_run_in_any_order(tmp_path):
    files = {"a.txt": log(EXPORTS), "t.json": times(), "p.json": profile(), "l.json": layer_info()}
    paths = write(tmp_path, files)
    (run,) = load(*paths).runs
    assert (run.name, run.environment.gpu, run.throughput_per_s) == ("net", "NVIDIA L4", 500)
    assert run.median("enqueue_ms") == 0.125
    assert run.processes[0].samples["pipelined_gpu_ms"] == [1, 2, 2, 3, 2]
    assert [(layer.ms, layer.precision) for layer in run.layers][-1] == (1, "fp16")
    assert all(load(*order).runs == [run] for order in itertools.permutations(paths))


@pytest.mark.parametrize(
    "pattern", ["{run}.{kind}.json", "{kind}_{run}.json", "{run}/{kind}.json", "{kind}/{run}.json"]
)
def test_names_and_folders_sort_out_two_runs(tmp_path, pattern):
    files = {}
    for run, ms in (("fast", 1), ("slow", 4)):
        files[pattern.format(run=run, kind="times")] = times([ms])
        files[pattern.format(run=run, kind="profile")] = profile([("a", ms)])
    assert [row[1:] for row in outline(tmp_path, files)] == [(1, True, 1), (4, True, 4)]


def test_exports_with_arbitrary_names_join_when_there_is_one_of_each(tmp_path):
    assert outline(tmp_path, {"a": times(), "b": profile()}) == [("a", 2, True, 0.75)]


@pytest.mark.parametrize(
    "files, count",
    [
        ({"a": times(), "b": times(), "c": profile()}, 3),
        ({"base.times.json": times(), "new.profile.json": profile()}, 2),
        ({"x/times.json": times(), "y/profile.json": profile()}, 2),
        ({"a": times([500]), "b": profile()}, 2),
        ({"a.log": log(), "p.json": profile()}, 2),
        ({"a.log": log(EXPORTS), "t.json": times([3])}, 2),
        ({"a.log": log(EXPORTS, table()), "p.json": profile(count=41)}, 2),
        ({"a.profile.json": profile(), "a.layers.json": layer_info(["other"])}, 2),
    ],
)
def test_files_of_different_runs_stay_apart(tmp_path, files, count):
    assert len(outline(tmp_path, files)) == count


def test_times_find_their_log_by_their_figures(tmp_path):
    files = {"a.log": log("--onnx=a", summary(1)), "b.log": log("--onnx=b"), "x/y": times()}
    assert outline(tmp_path, files) == [("a", 1, False, None), ("b", 2, True, None)]


def test_an_overwritten_export_is_the_last_runs(tmp_path):
    files = {"a.log": log(EXPORTS) * 2, "t.json": times(), "p.json": profile()}
    assert outline(tmp_path, files) == [("net", 2, False, None), ("net", 2, True, 0.75)]


@pytest.mark.parametrize("count, kept", [(3, [2, 2, 2]), (5, [300, 300, 2, 2, 2])])
def test_the_log_says_which_rows_are_warm_up(tmp_path, count, kept):
    text = log(EXPORTS, summary(count=count), set_up=["Duration: 3s (+ 500ms warm up)"])
    write(tmp_path, {"a.log": text, "t.json": times([300, 300, 2, 2, 2], start=0)})
    (run,) = load(tmp_path).runs
    assert run.processes[0].samples["pipelined_gpu_ms"] == kept
