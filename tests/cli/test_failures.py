"""Each failure ends in one clear message, the right exit code, and nothing left running."""

import json
import os
import signal
import subprocess
import time

import pytest

from tests.machines import ASCII_LOCALE, QUICK, codes, wait_until


def test_no_gpu(host):
    assert "no GPU" in host.error("run", host.engine("mlp"), code=3)
    assert "no GPU" in host.error("run", host.onnx("mlp"), code=3)


def test_the_wrong_device(standin):
    assert "no GPU 3" in standin.error("run", standin.engine("mlp"), "--device", "3", code=3)


def test_no_tensorrt(standin):
    said = standin.error("run", standin.engine("mlp"), "--runtime=dispatch", code=3)
    assert "pip install 'tensorrt-dispatch==10.16.1.*'" in said


def test_an_engine_from_another_release(standin):
    engine = standin.engine("mlp")
    standin.world["tensorrt"] = "11.1.0.106"
    said = standin.error("run", engine, code=3)
    assert "built with TensorRT 10.16.1.11, but this is TensorRT 11.1.0.106" in said
    assert "TensorRT says: Error Code 1" in said
    assert "pip install 'tensorrt==10.16.1.*'" in said


@pytest.mark.parametrize(
    "logged, words, code",
    [
        ("The engine plan file is generated on an incompatible device", "another GPU", 3),
        ("getPluginCreator could not find plugin: Foo version: 1", "--plugin LIB", 2),
        ("NCCL communicator is not set", "several GPUs", 2),
    ],
)
def test_tensorrt_s_reason_gets_its_remedy(standin, logged, words, code):
    engine = standin.engine("mlp")
    standin.world["load_error"] = logged
    said = standin.error("run", engine, code=code)
    assert words in said
    assert logged in said


def test_a_plan_that_is_too_small_for_its_weights_was_stripped(standin):
    size = standin.engine("mlp").stat().st_size
    standin.world["refittable_bytes"] = 4 * size  # as with INT8
    assert standin.run("mlp")["metrics"]
    standin.world["refittable_bytes"] = 20 * size
    assert "without its weights" in standin.error("run", standin.engine("mlp"))


def test_stripped_weights(standin):
    standin.world["missing_weights"] = ["weight0"]
    assert "without its weights" in standin.error("run", standin.engine("mlp"))


@pytest.mark.parametrize("command", ["run", "inspect"])
@pytest.mark.parametrize(
    "content, words",
    [
        (None, "does not exist"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        (bytes(range(255, 0, -1)), "not a TensorRT engine"),
    ],
)
def test_a_file_that_is_no_engine(host, command, content, words):
    if content is not None:
        (host.folder / "m.engine").write_bytes(content)
    assert words in host.error(command, "m.engine")


def test_out_of_memory(standin):
    engine = standin.engine("heavy")
    standin.world["memory"] = 10 << 20
    assert "out of memory: 8.06 MiB more is needed" in standin.error("run", engine, code=3)


def test_a_crash(standin):
    engine = standin.engine("mlp")
    standin.world["on_load"] = "crash"
    said = standin.error("run", engine, code=3)
    assert "crashed (Segmentation fault). It said: about to go wrong" in said


def test_a_hang(standin):
    engine = standin.engine("mlp")
    standin.world["on_load"] = "hang"
    assert "stopped after 1 s" in standin.error("run", engine, "--timeout", "1s", code=3)


def endless(machine, command, *more):
    """The command, once it has loaded an engine and is timing it."""
    engine, flags = machine.engine("mlp"), ("--duration", "9h", "--log-level", "info")
    machine.write("s.toml", f"[[case]]\nmodel = '{engine}'")
    arguments = {
        "run": (engine, *flags),
        "compare": (engine, engine, *flags),
        "suite": ("s.toml", *flags),
        "trtexec": (f"--loadEngine={engine}", "--duration=99999"),
    }
    process = machine.start(command, *arguments[command], *more)
    stream, sign = (process.stdout, "native") if command == "trtexec" else (process.stderr, "Loaded")
    next(line for line in stream if sign in line)
    return process


@pytest.mark.parametrize("command", ["run", "compare", "suite", "trtexec"])
def test_ctrl_c(machine, command):
    with endless(machine, command) as process:
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    assert (process.returncode, said.splitlines()[-1]) == (130, "Interrupted.")
    assert not machine.leftovers()


def test_a_killed_worker(machine):
    with endless(machine, "run") as process:
        os.kill(*machine.workers(), signal.SIGKILL)
        said = process.communicate()[1]
    assert (process.returncode, "crashed (Killed)" in said) == (3, True)


def test_workers_die_with_a_killed_parent(machine):
    with endless(machine, "compare", "--check-outputs") as process:
        assert machine.workers()
        wait_until(lambda: list(machine.scratch.glob("trtbench-*/*.npz")))
        process.kill()
    wait_until(lambda: not machine.workers())
    assert machine.leftovers()
    machine.cli("inspect", machine.onnx("mlp"))  # which must leave nothing behind


def test_an_interrupt_as_a_worker_starts_does_not_lose_it(host):
    said = host.python("""
import signal, subprocess
from trtbench import RunSettings
from trtbench.measure.workspace import Workspace
started, popen = [], subprocess.Popen
def interrupted(*arguments, **options):
    started.append(popen(*arguments, **options))
    signal.raise_signal(signal.SIGINT)
    return started[0]
subprocess.Popen = interrupted
try:
    with Workspace() as workspace:
        workspace.worker("m", RunSettings())
except KeyboardInterrupt:
    print("ended with", started[0].returncode)
""")
    assert said == "ended with 0\n"


def test_an_interrupted_build_leaves_no_engine(host):
    with host.start("build", host.onnx("resnet18"), "-o", "m.engine") as process:
        wait_until(host.workers)
        process.terminate()
    assert process.returncode == 130
    assert not [*host.folder.glob("*.engine"), *host.folder.glob(".trtbench*"), *host.leftovers()]


@pytest.mark.parametrize("path", ["/proc/r.json", "r.what", "jsno:r", "r.trace.json", ".scratch"])
def test_a_bad_output_is_caught_before_measuring(standin, path):
    said = standin.cli("run", standin.engine("mlp"), "-o", path, code=2).stderr
    assert said.startswith("error: ")


def test_an_input_is_never_overwritten(standin):
    standin.cli("run", standin.engine("mlp"), *QUICK, "-o", "r.json")
    assert "also an input" in standin.error("show", "r.json", "-o", "csv:r.json")


def test_a_full_disk_loses_no_other_output(standin):
    flags = ("-o", "json:/dev/full", "-o", "kept.json")
    done = standin.cli("run", standin.engine("mlp"), *QUICK, *flags, code=3)
    assert "No space left" in done.stderr
    assert "GPU time" in done.stdout
    assert standin.read_json("kept.json")["runs"]


def test_a_closed_stdout_keeps_the_files_and_the_exit_code(standin):
    flags = ("--max-latency=1ns", "-o", "kept.json")
    with standin.start("run", standin.engine("mlp"), *QUICK, *flags) as process:
        process.stdout.close()
        said = process.stderr.read()
    assert (process.returncode, said) == (1, "Measuring mlp\n")
    assert (standin.folder / "kept.json").exists()


def test_accents_an_ascii_locale_and_a_home_that_cannot_be_written(machine):
    model = machine.copy(machine.onnx("mlp"), "mes modèles/é 1.onnx")
    machine.variables |= ASCII_LOCALE
    machine.variables |= {"HOME": "/proc/nobody", "XDG_CACHE_HOME": ""}
    said = machine.cli("run", model, *QUICK, "-o", model.with_suffix(".json")).stdout
    assert said.isascii()
    assert "cache-not-saved" in codes(json.loads(model.with_suffix(".json").read_text())["runs"][0])


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_gets_live_progress_and_colour(standin, no_colour):
    standin.variables |= {"TERM": "xterm", "NO_COLOR": no_colour, "CI": ""}
    engine, (ours, theirs) = standin.engine("mlp"), os.openpty()
    with standin.start("run", engine, "--max-p99", "1s", stdout=theirs, stderr=theirs):
        os.close(theirs)
        seen = subprocess.run(["cat"], stdin=ours, capture_output=True).stdout.decode()
    os.close(ours)
    assert "Measuring mlp" in seen
    assert "\x1b[2K" in seen and " s so far" in seen
    assert ("\x1b[32m" in seen) == (not no_colour)
