"""Completion, progress, privacy, `init` and the GitHub Action."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.machines import CPU, QUICK, ROOT, wait_until
from trtbench.capacity.progress import TrafficCount
from trtbench.cli import pace, status


@pytest.mark.parametrize("line, word", [("ca", "capacity"), ("run --flu", "--flush-l2")])
def test_completion(host, line, word):
    host.variables |= {"_TRTBENCH_COMPLETE": "complete_bash", "COMP_WORDS": f"trtbench {line}"}
    host.variables["COMP_CWORD"] = str(len(line.split()))
    assert host.cli().stdout.split() == [word]


def test_the_help_of_build_lists_its_common_flags(host):
    assert "--workspace" in host.cli("build", "--help").stdout


def test_a_long_job_logs_few_lines_with_the_time_left(monkeypatch, capsys):
    done = 0
    for module in (pace, status):
        monkeypatch.setattr(module, "monotonic", lambda: 3 * done)
    shown = status.Plain()
    for done in range(1000):
        shown.count(done, 1000)
        shown.stage("Measuring")
    lines = capsys.readouterr().err.splitlines()
    assert lines[20] == "20 of 1,000 done, 60 s so far, about 49 min left"
    assert len(lines) < 40


def test_compiling_does_not_slow_the_estimate_of_a_search(monkeypatch):
    shown = pace.Pace()
    counter = TrafficCount(shown, 10, 4, 45)
    counter.probing(1)
    monkeypatch.setattr(pace, "monotonic", lambda: shown.start + 70)
    counter.probing(1)
    assert shown.summary().endswith(("about 13 s left", "about 14 s left"))


def test_nor_does_it_slow_that_of_a_run(monkeypatch):
    now = 0
    monkeypatch.setattr(pace, "monotonic", lambda: now)
    (shown := pace.Pace()).wave(1)
    for now in 60, 62:
        shown.update("", (now - 58) / 8)
    assert shown.summary() == "62 s so far, about 4 s left"


def test_onnx_runtime_sends_no_telemetry(host, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with host.start("run", host.onnx("mlp"), *CPU, "--duration", "60s") as process:
        variables = Path(f"/proc/{wait_until(host.workers)[0]}/environ").read_bytes()
        process.terminate()
    assert b"ORT_DISABLE_TELEMETRY=1\0" in variables


def test_init(standin):
    assert "Cannot list" in standin.error("init", "~")
    standin.write("~/.hidden.engine", "")
    assert "no engine" in standin.error("init", "~")
    odd = "é \"'\\[*]\n\x7f😀"
    for name in ("a.engine", "a.plan", f"b/{odd}.trt"):
        standin.copy(standin.engine("mlp"), f"~/{name}")
    for file in ("bench.toml", "ci/b.toml"):
        standin.cli("init", "~", "-o", file)
        runs = standin.json("suite", file, *QUICK)["runs"]
        assert [run["name"] for run in runs] == ["a.engine", "a.plan", f"b/{odd}"]
    assert "exists already" in standin.error("init", "~")


@pytest.mark.parametrize(
    "more, code", [("", 0), ("--max-p99 1ns", 1), ("'", 2), ("\\\n  --max-p99 \\ \n1ns\\\r\n \\ --details \\", 1)]
)
def test_the_action(standin, more, code):
    import yaml

    (step,) = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    assert "${{" not in step["run"]
    for name, does in (("pip", "echo"), ("trtbench", f"'{sys.executable}' -m trtbench")):
        standin.write(f"trtbench/bin/{name}", f'#!/bin/sh\n{does} "$@"').chmod(0o755)
    standin.copy(standin.engine("mlp"), "$a \\ *.plan")
    args = f"compare \"$a \\ *.plan\" '$a \\ *.plan'\n--rounds 2 {more}"
    given = dict(zip(step["env"], (args, "rtx", "a>1"), strict=True))
    given |= {"RUNNER_TEMP": ".", "GITHUB_ACTION_PATH": "/a", "GITHUB_STEP_SUMMARY": "s"}
    script = ["bash", "-ec", f"python3() {{ :; }}\n{step['run']}"]
    env = standin.environment | given
    done = subprocess.run(script, cwd=standin.folder, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert done.stdout.startswith("install -q /a[rtx] a>1\n")
    assert code == 2 or standin.read("s").startswith("### Comparison of")
