"""Work that must not be lost, and files that must not pile up."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc

import filelock
import numpy as np
import pytest

from tests import results
from tests.machines import ASCII_LOCALE, QUICK, UNGATED, message, wait_until
from trtbench import MachineError, RunSettings, load
from trtbench.files import disk
from trtbench.spec.description import Tensor
from trtbench.spec.result import Failure, Result, Sweep
from trtbench.suite import baseline
from trtbench.worker.runtime.feed import Feed
from trtbench.worker.runtime.layout import Layout


def swept(*names, **fields):
    sweep = Sweep(name="net", runs=list(names), strict=True)
    return Result(runs=[results.run(name) for name in names], sweeps=[sweep], **fields)


@pytest.mark.parametrize("code", [3, 130])
@pytest.mark.parametrize("finished", [[], ["net 1"]])
def test_a_sweep_s_unfinished_case_stays_in_the_baseline(tmp_path, code, finished):
    path, names = tmp_path / "base.json", ["net 1", "net 2"]
    results.save_baseline(path, swept(*names), ["net", "other"])
    cut = [Failure(name=n, message="", exit_code=code) for n in names if n not in finished]
    results.save_baseline(path, swept(*finished, failures=cut), ["net", "other"])
    results.save_baseline(path, Result(runs=[results.run("other")]), ["net", "other"])
    stored = load(path)
    assert [sorted(sweep.runs) for sweep in stored.sweeps] == [names]
    assert sorted(run.name for run in stored.runs) == [*names, "other"]


def test_shards_keep_each_other_s_entries_after_a_job_was_killed(tmp_path):
    (tmp_path / ".base.json.lock").touch()
    source = """
import sys, pathlib, tests.results, trtbench.spec.result as r
names = [f"{s}{n}" for s in "abc" for n in range(15)]
for n in range(15):
    result = r.Result(runs=[r.Run(name=f"{sys.argv[2]}{n}")])
    tests.results.save_baseline(pathlib.Path(sys.argv[1]), result, names)
"""
    shards = [subprocess.Popen([sys.executable, "-c", source, tmp_path / "base.json", s]) for s in "abc"]
    assert [shard.wait() for shard in shards] == [0] * 3
    assert len(load(tmp_path / "base.json").runs) == 45


def test_a_baseline_is_never_written_unlocked(tmp_path, monkeypatch):
    monkeypatch.setattr(baseline, "_LOCK_WAIT_S", 0)
    with filelock.FileLock(tmp_path / ".base.json.lock"), pytest.raises(MachineError, match="lock"):
        results.save_baseline(tmp_path / "base.json", Result(runs=[results.run("a")]), ["a"])
    (aside,) = tmp_path.glob("*.json")
    assert (aside.name[:12], load(aside).runs[0].name) == ("base.unsaved", "a")


def test_a_full_cache_drops_its_oldest_files_but_not_the_one_in_use(tmp_path):
    for age, name in enumerate("abcd"):
        (tmp_path / name).write_text("ten bytes.")
        os.utime(tmp_path / name, (9 - age,) * 2)
    disk.prune([*tmp_path.iterdir(), tmp_path / "gone"], 25, spared=tmp_path / "d")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "d"]


def test_a_log_on_a_full_disk_costs_only_itself(standin):
    assert "No space left" in message(standin.run("mlp", "--log-file", "/dev/full"), "log-not-saved")


def test_a_run_that_is_killed_leaves_its_log(standin):
    log, flags = standin.folder / "trt.log", ("--duration", "9h", "--log-file", "trt.log")
    with standin.start("run", standin.engine("mlp"), *flags) as process:
        try:
            wait_until(lambda: log.exists() and "Loaded engine" in log.read_text())
        finally:
            process.send_signal(signal.SIGKILL)
    assert "Loaded engine" in log.read_text()


def test_a_sweep_keeps_a_built_engine_only_while_it_needs_it(standin):
    flags = ("--batch=1,2", "--streams=1,2")
    builds, most = 0, 0
    with standin.start("run", standin.onnx("affine"), *QUICK, *flags) as process:
        for line in process.stderr:
            builds += line.startswith("Building")
            most = max(most, len(list(standin.scratch.glob("trtbench-*/*.engine"))))
    assert (process.returncode, builds, most) == (0, 2, 1)


@pytest.mark.parametrize("inputs", [["x={}"], ["{}", "big=1"]])
def test_an_npz_s_unused_members_are_not_read(tmp_path, inputs):
    np.savez_compressed(tmp_path / "in.npz", x=np.ones(4, np.float32), big=np.zeros(1 << 22))
    tensors = [Tensor(name=name, mode="input", dtype="fp32", shape=(4,)) for name in ("x", "big")]
    tracemalloc.start()
    feed = Feed(tensors, RunSettings(inputs=[text.format(tmp_path / "in.npz") for text in inputs]))
    found = feed.given_shapes(), feed.array(Layout("fp32", (4,)), "x").tolist()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == ({"x": (4,)}, [1] * 4)
    assert peak < 1 << 22


def test_progress_stays_out_of_stdout_when_stderr_is_closed(standin):
    arguments = ("run", standin.engine("mlp"), *QUICK, "--format=json")
    with standin.start(*arguments, stderr=None, preexec_fn=lambda: os.close(2)) as process:
        assert json.load(process.stdout)["runs"]


def test_names_and_paths_from_files_work_in_an_ascii_locale(standin):
    standin.copy(standin.engine("affine"), "é.engine")
    np.save(standin.folder / "é.npy", np.ones((3, 16), np.float32))
    case = "[[case]]\nmodel = 'é.engine'\ninput = 'x=é.npy'"
    standin.write("s.toml", case)
    standin.variables |= ASCII_LOCALE
    standin.cli("suite", "s.toml", *QUICK, "--filter=é", "-o", "base.json")
    (run,) = standin.json("compare", "base.json", "é.engine")["runs"]
    assert (run["name"], run["batch"]) == ("é", 3)


def test_a_case_keeps_its_baseline_when_its_siblings_rename_it(standin):
    def suite(keys, *flags):
        case = f"[[case]]\nname = 'a'\nmodel = '{standin.engine('affine')}'\n{keys}"
        standin.write("s.toml", case)
        result = standin.json("suite", "s.toml", *QUICK, *flags, "--save-baseline=base.json")
        return [row["name"] for row in result["comparisons"] if row["gated"]], result["failures"]

    suite("batch = 2")
    assert suite("batch = [2, 4]", "--baseline", "base.json") == (["a batch=2"], [])
    wider = suite("batch = [2, 4]\nstreams = [1, 2]", "--baseline", "base.json")
    assert wider == (["a batch=2 streams=1", "a batch=4 streams=1"], [])


def test_each_new_side_may_have_its_own_name_for_a_case(standin):
    for path, batches in (("base.json", "1,2"), ("both.json", "1,2"), ("one.json", "1")):
        standin.cli("run", standin.engine("affine"), *QUICK, "--batch", batches, "-o", path)
    result = standin.json("compare", "base.json", "both.json", "one.json", *UNGATED)
    assert len([row for row in result["comparisons"] if row["gated"]]) == 3
