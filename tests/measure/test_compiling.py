"""Commands compile side by side, and have the GPU to themselves to measure."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.machines import QUICK, codes, wait_until
from trtbench.build import kernel_cache
from trtbench.models.engine.locate import locate
from trtbench.spec.plan import Header
from trtbench.spec.settings import RunSettings

# The stand-in is classic TensorRT, which compiles nothing as it loads.
AS_IF_IT_COMPILED = """
import sys
from trtbench.build import kernel_cache
from trtbench.cli.main import main
kernel_cache.will_compile = lambda *_: True
main()
"""


def start(machine, *arguments):
    command = [sys.executable, "-c", AS_IF_IT_COMPILED, *map(str, arguments), "--format", "json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=machine.folder, env=machine.environment, **pipes)


def run_of(process):
    stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == 0, stderr
    return json.loads(stdout)["runs"][0]


def test_two_commands_load_at_once_and_each_then_measures_alone(standin):
    engine = standin.engine("mlp")
    standin.world |= {"loads_meet": 2, "log": True}
    commands = [start(standin, "run", engine, *QUICK, "--timeout", "60s") for _ in range(2)]
    runs = [run_of(command) for command in commands]
    calls = standin.calls("load", "hold")
    loaders = [call["process"] for call in calls if call["call"] == "load"]
    holds = [call for call in calls if call["call"] == "hold"]
    assert {call["process"] for call in holds} == set(loaders[2:]) and len(loaders) == 4
    assert all(call["alive"] == [call["process"]] for call in holds)
    assert not any("shared-gpu" in codes(run) for run in runs)


@pytest.mark.parametrize("command, models, loads", [("run", 1, 2), ("compare", 2, 4)])
def test_a_command_that_compiled_alone_does_not_load_again(standin, command, models, loads):
    engines = [standin.engine("mlp")] * models
    standin.world["log"] = True
    run_of(start(standin, command, *engines, *QUICK, "--rounds", "2"))
    assert len(standin.calls("load")) == loads


def test_nothing_compiles_while_another_command_measures(standin):
    engine = standin.engine("mlp")
    standin.world["log"] = True
    log = standin.folder / ".device" / "calls"
    with start(standin, "run", engine, "--duration", "1000000s") as measuring:
        try:
            wait_until(lambda: log.exists() and '"hold"' in log.read_text())
            waiting = start(standin, "run", engine, *QUICK)
            assert f"process {measuring.pid}" in next(x for x in waiting.stderr if "Waiting" in x)
            assert log.read_text().count('"load"') == 1
        finally:
            measuring.kill()
    assert run_of(waiting)["metrics"]


def test_only_an_rtx_engine_with_no_kernels_yet_will_compile(host, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(host.folder))
    rtx = locate(host.engine("mlp"), None, host.folder)
    classic = replace(rtx, header=Header(flavour="tensorrt"))
    assert kernel_cache.will_compile(rtx, RunSettings())
    assert not kernel_cache.will_compile(classic, RunSettings())
    assert not kernel_cache.will_compile(rtx, RunSettings(use_runtime_cache=False))
    host.write(f"trtbench/{kernel_cache.fingerprint(rtx)}0123.runtime", "")
    assert not kernel_cache.will_compile(rtx, RunSettings())


@pytest.mark.gpu
def test_on_the_gpu_two_new_engines_compile_without_waiting(gpu, monkeypatch):
    engines = [gpu.engine(name) for name in ("mlp", "deep")]
    gpu.cache = gpu.folder / "cache"
    commands = [gpu.start("run", engine, *QUICK, "--format", "json") for engine in engines]
    lock = wait_until(lambda: list((gpu.folder / ".device").glob("*.lock")))[0]
    wait_until(lambda: "compiling with others" in lock.read_text())
    assert all(run_of(command)["metrics"]["gpu_ms"] for command in commands)
    monkeypatch.setenv("XDG_CACHE_HOME", str(gpu.cache))
    assert not kernel_cache.will_compile(locate(engines[0], None, gpu.folder), RunSettings())
