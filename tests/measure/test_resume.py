"""After any ending, the same command with --resume measures only what is missing."""

import json
import os
import shutil
import signal
import time

import numpy as np
import pytest

from tests.machines import CPU, QUICK, UNGATED, one_line, wait_until

# The last case fails, so that the journal is kept.
SWEEP = ("run", "m.engine", *QUICK, "--streams", "1,2,12")


@pytest.fixture
def user(standin):
    standin.copy(standin.engine("affine"), "m.engine")
    standin.cache = standin.folder / "cache"
    standin.world["memory"] = (8 << 20) + 30_000
    return standin


def entries(machine):
    return sorted(machine.cache.glob("trtbench/journal/[!.]*"), key=os.path.getmtime)


def reused(done):
    return [line.endswith("done before") for line in done.stderr.splitlines() if "Measuring" in line]


@pytest.mark.parametrize("signals", [[signal.SIGKILL], [signal.SIGHUP], [signal.SIGINT, signal.SIGINT]], ids=str)
def test_a_suite_loses_nothing_that_finished(machine, signals):
    engine, machine.cache = machine.engine("mlp"), machine.folder / "cache"
    text = f"[defaults]\nmodel = '{engine}'\niterations = 5\n[[case]]\nname = 'quick'\n"
    machine.write("s.toml", text + "[[case]]\nname = 'last'\nduration = '9h'")
    with machine.start("suite", "s.toml", "-o", "first.json") as process:
        next(line for line in process.stderr if "Measuring last" in line)
        for number in signals:
            process.send_signal(number)
        process.communicate()
    wait_until(lambda: not machine.workers())
    for folder in machine.scratch.glob("trtbench-*"):
        shutil.rmtree(folder)
    (kept,) = (json.loads(path.read_text())["0"]["run"] for path in entries(machine))
    if signals == [signal.SIGHUP]:
        assert process.returncode == 130
        assert machine.json("show", "first.json")["runs"][0]["name"] == "quick"

    machine.write("s.toml", text + "[[case]]\nname = 'last'\nseed = 1")
    done = machine.cli("suite", "s.toml", "--resume", "--format=json")
    assert reused(done) == [True, False]
    assert json.loads(done.stdout)["runs"][0]["processes"] == kept["processes"]
    assert entries(machine) == []


def test_a_terminal_that_hangs_up_still_gets_its_files_written(user):
    user.variables |= {"TERM": "xterm", "CI": ""}
    cases = "[[case]]\nname = 'a'\niterations = 5\n[[case]]\nname = 'b'\nduration = '9h'"
    user.write("s.toml", f"[defaults]\nmodel = 'm.engine'\n{cases}")
    ours, theirs = os.openpty()
    with user.start("suite", "s.toml", "-o", "out.json", stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        seen = b""
        while b"Measuring b" not in seen:
            seen += os.read(ours, 4096)
        process.send_signal(signal.SIGSTOP)  # so that it finds both as it wakes
        os.close(ours)
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGCONT)
    assert process.returncode == 130
    assert [run["name"] for run in user.json("show", "out.json")["runs"]] == ["a"]


def test_a_live_comparison_keeps_its_rounds_and_its_outputs(user):
    flags = ("--rounds=3", "--check-outputs", *UNGATED, "--input", "x=4")
    flags += ("--iterations", "1000")  # or the last round could end before the signal comes
    command = ("compare", "m.engine", user.engine("tripled"), *flags)
    user.world["memory"] = 20 << 20  # room for one round at a time
    with user.start(*command) as process:
        next(line for line in process.stderr if "Round 3" in line)
        process.terminate()
        assert "--resume keeps 2 finished rounds" in process.communicate()[1]
    done = user.cli(*command, "--resume", "--format=json", code=1)
    assert done.stderr.count("done before") == 2
    result = json.loads(done.stdout)
    assert result["comparisons"][0]["count"] == 3
    assert result["runs"][0]["output_checks"][0]["max_abs_error"] == 4
    assert entries(user) == []


def test_a_case_that_dies_does_not_lose_a_stored_sweep_s_comparison(user):
    little, user.world["memory"] = user.world["memory"], 1 << 30
    brief = ("--warmup=0s", "--iterations=2")
    user.cli("run", "m.engine", *brief, "--streams=1,12", "-o", "base.json")
    plenty, user.world["memory"] = user.world["memory"], little
    result = user.json("compare", "base.json", "m.engine", "--force", code=3)  # a smaller GPU
    assert {row["name"] for row in result["comparisons"]} == {"m streams=1"}
    assert [failure["name"] for failure in result["failures"]] == ["m streams=12"]
    user.world["memory"] = plenty
    again = user.cli("compare", "base.json", "m.engine", "--force", "--resume")
    assert reused(again) == [True, False]


def test_nothing_is_reused_unless_asked_and_a_torn_entry_is_dropped(user):
    user.cli(*SWEEP, code=3)
    assert reused(user.cli(*SWEEP, code=3)) == [False] * 3
    assert len(entries(user)) == 2
    os.truncate(entries(user)[-1], 200)
    assert reused(user.cli(*SWEEP, "--resume", "--timeout", "99s", code=3)) == [True, False, False]


@pytest.mark.parametrize("change", ["engine", "input", "setting", "gpu", "tf32", "saved file", "replaced file"])
def test_a_record_is_reused_only_for_the_same_trial(user, change):
    np.save(user.folder / "x.npy", np.ones((2, 16), np.float32))
    flags = ("--input", "x=x.npy", "--save-outputs=y.npz", "--resume", "-o", "json:/dev/full")
    command = ["run", "m.engine", *QUICK, *flags]
    assert [reused(user.cli(*command, code=3)) for _ in range(2)] == [[False], [True]]
    if change == "engine":
        user.copy(user.engine("tripled"), "m.engine")
    elif change == "input":
        np.save(user.folder / "x.npy", np.zeros((2, 16), np.float32))
    elif change == "gpu":
        user.world["name"] = "Other GPU"
    elif change == "setting":
        command.append("--flush-l2")
        user.world["memory"] = 1 << 30
    elif change == "tf32":
        user.variables["NVIDIA_TF32_OVERRIDE"] = "0"
    elif change == "replaced file":
        user.run(user.engine("tripled"), "--save-outputs=y.npz")
    else:
        (user.folder / "y.npz").unlink()
    assert reused(user.cli(*command, code=3)) == [False]


def test_an_onnx_model_s_external_weights_count_as_its_bytes(host):
    import onnx

    host.cache = host.folder / "cache"
    model = onnx.load(host.onnx("mlp"))
    onnx.save(model, host.folder / "m.onnx", save_as_external_data=True, location="w.bin")
    command = ("run", "m.onnx", *QUICK, *CPU, "--resume", "-o", "json:/dev/full")
    assert [reused(host.cli(*command, code=3)) for _ in range(2)] == [[False], [True]]
    (host.folder / "w.bin").write_bytes(bytes((host.folder / "w.bin").stat().st_size))
    assert reused(host.cli(*command, code=3)) == [False]


def test_one_record_never_stands_for_two_measurements(user):
    command = ("run", "m.engine", "m.engine", *QUICK, "--resume", "-o", "json:/dev/full")
    assert reused(user.cli(*command, code=3)) == [False, False]


def test_what_was_never_resumed_goes_after_a_week(user):
    user.cli(*SWEEP, code=3)
    old, recent = entries(user)
    os.utime(old, (time.time() - 8 * 86400,) * 2)
    user.run(user.folder / "m.engine", "--seed=5")
    assert entries(user) == [recent]


def test_a_resumed_suite_is_judged_against_the_baseline_that_it_replaced(user):
    cases = "[[case]]\nname = 'a'\n[[case]]\nname = 'b'\nstreams = 12"
    user.write("s.toml", f"[defaults]\nmodel = 'm.engine'\n{cases}")
    command = ("suite", "s.toml", *QUICK, "--save-baseline=b.json")
    user.cli(*command, code=3)
    baseline = user.read_json("b.json")
    for each in (baseline["runs"][0], *baseline["runs"][0]["processes"]):
        each["metrics"]["gpu_ms"]["median"] /= 4
    user.write("b.json", json.dumps(baseline))
    for flags in ((), ("--resume",)):
        user.cli(*command, "--baseline=b.json", *flags, code=3)
    user.world["memory"] = 1 << 30
    result = user.json(*command, "--baseline=b.json", "--resume", code=1)
    assert [result["comparisons"][0][key] for key in ("name", "verdict")] == ["a", "regressed"]


def test_a_model_that_changes_after_its_build_is_not_credited_with_that_build(user):
    user.copy(user.onnx("affine"), "m.onnx")
    other, user.world["memory"] = user.onnx("tripled"), 1 << 30
    command = ("run", "m.onnx", "--runtime=tensorrt", *QUICK, "--streams=1,2")
    with user.start(*command, "-o", "json:/dev/full") as process:
        next(line for line in process.stderr if "Measuring" in line)
        user.copy(other, "m.onnx")
        process.communicate()
    assert len(entries(user)) == 2
    assert reused(user.cli(*command, "--resume")) == [False, False]


@pytest.mark.parametrize("builds_again", [False, True])
def test_a_resumed_run_builds_nothing_or_warns_of_its_second_build(user, builds_again):
    command = ("run", user.onnx("affine"), "--runtime=tensorrt", *QUICK, "--rounds=2")
    command += ("--no-engine-cache",) if builds_again else ()
    user.world["unique_builds"] = True
    assert "two builds" not in user.cli(*command, "-o", "json:/dev/full", code=3).stderr
    entries(user)[-1].unlink()
    said = one_line(user.cli(*command, "--resume").stderr)
    assert ("Building" in said, "two builds" in said) == (builds_again, builds_again)


def test_a_sweep_that_has_grown_keeps_the_old_run_that_it_could_not_repeat(user):
    def save(streams, code):
        case = f"[[case]]\nname = 'a'\nmodel = 'm.engine'\nstreams = {streams}"
        user.write("s.toml", case)
        user.cli("suite", "s.toml", *QUICK, "--save-baseline=b.json", code=code)
        runs = user.read_json("b.json")["runs"]
        return sorted(run["settings"]["streams"] for run in runs)

    little, user.world["memory"] = user.world["memory"], 1 << 30
    assert save(12, 0) == [12]
    user.world["memory"] = little
    assert save([1, 12], 3) == [1, 12]
    assert save([1, 2], 0) == [1, 2]


@pytest.mark.parametrize("change", [None, "age", "driver", "card"])
def test_only_recent_rounds_of_this_card_and_driver_are_reused_and_that_is_said(user, change):
    user.cli(*SWEEP, code=3)
    for path in entries(user):
        entry = json.loads(path.read_text())
        key = {"driver": "driver", "card": "gpu_uuid"}.get(change, "platform")
        entry["0"]["run"]["environment"][key] = "another"
        path.write_text(json.dumps(entry))
        os.utime(path, (time.time() - 60 * 86400 * (change == "age"),) * 2)
    done = user.cli(*SWEEP, "--resume", "-o", "report.md", code=3)
    assert any(reused(done)) == (change is None)
    assert ("reused 2 rounds of 'm.engine'" in user.read("report.md")) == (change is None)
