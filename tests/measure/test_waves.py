"""How a live comparison starts its workers, and how many rounds it takes."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from benchmarks.verdicts import half_width
from tests.machines import QUICK, UNGATED, codes, message, wait_until
from trtbench.measure.wave import rounds_that_fit
from trtbench.spec.protocol import Footprint

BRIEF = ("--warmup", "0s", "--iterations", "2")


def compare(machine, *flags, model="mlp", prelude="", cores=8):
    """The result of an engine against itself, after `prelude` has run in the user's process."""
    engine = str(machine.engine(model))
    machine.world["log"] = True
    words = ["trtbench", "compare", engine, engine, *flags, *UNGATED, "--format=json"]
    program = f"""
import os, sys
os.sched_getaffinity = lambda pid: range({cores})
{prelude}
sys.argv = {words!r}
from trtbench.cli.main import main
main()
"""
    return json.loads(machine.python(program))


def waves(calls):
    """The sizes of the waves, once it is sure that no worker came or went while one measured."""
    found, loaded, timing = [], [], False
    for call in calls:
        if call["call"] == "load":
            loaded, timing = [*([] if timing else loaded), call["process"]], False
            continue
        assert call["alive"] == sorted(loaded)
        found += [] if timing else [len(loaded)]
        timing = True
    return found


@pytest.mark.parametrize(
    "cores, mebibytes, sizes",
    [(8, 1024, [16, 2]), (99, 1024, [18]), (3, 1024, [6, 6, 6]), (8, 60, [6, 6, 6]), (8, 20, [2] * 9)],
)
def test_waves_fit_the_cores_and_the_memory_and_never_overlap(standin, cores, mebibytes, sizes):
    standin.world["memory"] = mebibytes << 20
    plenty = "import trtbench.measure.wave as w; f = w.rounds_that_fit\n"
    plenty += "w.rounds_that_fit = lambda each, n: f([{'gpu': x['gpu']} for x in each], n)"
    result = compare(standin, "--rounds", "9", *BRIEF, cores=cores, prelude=plenty)
    calls = standin.calls("load", "hold")
    assert waves(calls) == sizes
    assert [call["forked"] for call in calls if "forked" in call] == [False] * 2 + [True] * 16
    assert result["comparisons"][0]["count"] == 9
    assert "shared-gpu" not in codes(result["runs"][0])


def test_the_host_s_memory_and_the_number_of_sides_count_too():
    worker = {"gpu": Footprint(used=1, free=1000), "host": Footprint(used=100, free=800)}
    assert rounds_that_fit([worker] * 2, 16) == 4
    assert rounds_that_fit([{}] * 3, 16) == 6
    assert rounds_that_fit([{}] * 20, 16) == 1


def test_a_wave_that_runs_out_of_memory_is_made_smaller(standin):
    standin.world["memory"] = 40 << 20
    wrong = "import trtbench.measure.wave as w; w.rounds_that_fit = lambda *_: 4"
    result = compare(standin, "--rounds", "4", *BRIEF, prelude=wrong)
    assert result["comparisons"][0]["count"] == 4
    assert "loaded-in-turn" not in codes(result["runs"][0])


@pytest.mark.parametrize("why", ["no fork", "a thread", "CUDA fails"])
def test_where_forks_do_not_work_workers_are_started_afresh(standin, why):
    prelude = {
        "no fork": "import trtbench.measure.workspace as w, types; w.sys = types.SimpleNamespace(platform='win32')",
        "a thread": "import threading, trtbench.worker.backends.tensorrt.backend as o; "
        "o.preload = lambda *_: threading.Thread(target=threading.Event().wait).start()",
    }.get(why, "")
    standin.world["survives_fork"] = why != "CUDA fails"
    result = compare(standin, "--rounds", "3", *BRIEF, prelude=prelude)
    assert [call["forked"] for call in standin.calls("load")] == [False] * 6
    assert result["comparisons"][0]["count"] == 3


@pytest.mark.parametrize("victim", ["a fork", "its server", "the command"])
def test_nothing_is_left_when_a_process_is_killed(machine, victim):
    engine = machine.engine("mlp")
    with machine.start("compare", engine, engine, "--rounds", "2", "--duration", "9h") as process:
        wait_until(lambda: len(machine.workers()) == 5)
        parents = {
            pid: int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]) for pid in machine.workers()
        }
        fork = next(pid for pid, parent in parents.items() if parent != process.pid)
        log = machine.folder / ".device" / str(fork)
        wait_until(log.exists if machine.kind == "standin" else lambda: True)
        pid = {"a fork": fork, "its server": parents[fork], "the command": process.pid}[victim]
        os.kill(pid, signal.SIGKILL)
        if victim != "the command":
            wait_until(lambda: fork not in machine.workers())
            process.send_signal(signal.SIGINT)  # one that died as it loaded has been replaced
        said = process.communicate()[1]
    assert process.returncode in (3, 130, -signal.SIGKILL)
    assert ("crashed (Killed)" in said) == (process.returncode == 3)
    wait_until(lambda: not machine.workers())


@pytest.mark.alone
def test_every_process_has_every_figure_and_a_round_is_spent_on_what_is_gated(machine):
    def counts(*flags):
        engine = machine.engine("mlp")
        result = machine.json("compare", engine, engine, "--rounds=2", *flags, *UNGATED)
        processes = result["runs"][0]["processes"]
        assert all(each["throughput_per_s"] and each["total_memory_bytes"] for each in processes)
        return {key: summary["count"] for key, summary in processes[1]["metrics"].items()}

    by_gpu, by_latency = counts(), counts("--gate", "latency")
    assert by_gpu.keys() == by_latency.keys() >= {"gpu_ms", "pipelined_gpu_ms", "h2d_ms"}
    assert by_latency["latency_ms"] > 3 * by_gpu["latency_ms"]
    if machine.kind == "standin":
        assert by_gpu["gpu_ms"] > 3 * by_latency["gpu_ms"]


def test_a_round_is_spent_on_the_pipelined_time_where_there_is_no_gpu_time(standin):
    standin.world["can_hold"] = False
    result = compare(standin, "--rounds", "2")
    assert result["comparisons"][0]["metric"] == "pipelined_gpu_ms"
    assert result["runs"][0]["processes"][0]["metrics"]["pipelined_gpu_ms"]["count"] > 40


@pytest.mark.parametrize("graph", [(), ("--require-graph",)])
def test_a_round_is_not_left_to_the_luck_of_one_place_in_memory(standin, graph):
    true_ms = standin.run("mlp", *graph)["metrics"]["gpu_ms"]["median"]
    standin.world["luck"] = 0.1
    assert standin.run("mlp", *graph)["metrics"]["gpu_ms"]["median"] > 1.08 * true_ms
    (run,) = compare(standin, "--rounds", "2", *graph)["runs"]
    medians = [each["metrics"]["gpu_ms"]["median"] for each in run["processes"]]
    assert medians == pytest.approx([true_ms] * 2, rel=0.015)
    streams = {call["stream"] for call in standin.calls("enqueue")}
    assert len(streams) == 1


@pytest.mark.alone
@pytest.mark.parametrize("graph", [(), ("--require-graph",)])
def test_the_other_places_are_not_counted_as_the_engine_s_memory(machine, graph):
    engine = machine.engine("branching" if machine.kind == "gpu" else "mlp")
    (run,) = machine.json("compare", engine, engine, "--rounds=2", *graph, *UNGATED)["runs"]
    assert run["memory_bytes"]["total"] == machine.run(engine, *graph)["memory_bytes"]["total"]


def test_a_process_s_luck_with_launches_is_measured_and_taken_out(standin):
    standin.world["launch_luck_us"] = 10  # a tenth of the time, so ±4% over these rounds
    result = compare(standin, "--rounds", "16", *BRIEF)
    assert half_width(result["comparisons"][0]) < 0.005
    assert result["comparisons"][0]["ratio"] == pytest.approx(1, abs=0.006)


def test_only_rounds_with_no_graph_time_a_launch(machine):
    engine = machine.engine("mlp")
    for flags, timed in (((), True), (("--cuda-graph",), False)):
        result = machine.json("compare", engine, engine, "--rounds=2", *BRIEF, *UNGATED, *flags)
        assert [each.get("launch_us", 0) > 0 for each in result["runs"][0]["processes"]] == [timed] * 2


def test_a_full_gpu_leaves_a_round_where_it_was_loaded(standin):
    total = standin.run("mlp")["memory_bytes"]["total"]
    standin.world["memory"] = 2 * total
    result = compare(standin, "--rounds", "2")
    assert result["comparisons"][0]["metric"] == "gpu_ms"
    assert "loaded-in-turn" not in codes(result["runs"][0])


def test_rounds_are_added_until_the_interval_is_as_narrow_as_asked(standin):
    no_time = "from trtbench.compare import live as c; c._PATIENCE_S = 0"
    result = compare(standin, "--resolution", "0.13%", *BRIEF, "--layers", prelude=no_time)
    row = result["comparisons"][0]
    assert half_width(row) <= 0.0013
    assert sum("layer_ms" in each for each in result["runs"][0]["processes"]) == row["count"]


@pytest.mark.parametrize(
    "flags, seconds, more",
    [
        (("--threshold", "20%"), 999, False),
        (("--threshold", "0.01%"), 0, False),
        (("--threshold", "0.01%", "--rounds", "10"), 999, False),
        (("--threshold", "0.01%"), 3, True),
    ],
)
def test_by_default_the_threshold_asks_for_rounds_and_the_time_bounds_them(standin, flags, seconds, more):
    clock = f"""
import itertools, types
from trtbench.compare import live as c
c._PATIENCE_S, c.time = {seconds}, types.SimpleNamespace(monotonic=itertools.count().__next__)
"""
    result = compare(standin, *flags, *BRIEF, prelude=clock)
    assert (result["comparisons"][0]["count"] > 10) == more
    assert "resolution-not-reached" not in codes(result)


def test_a_resolution_that_is_out_of_reach_is_given_up_at_once(standin):
    result = compare(standin, "--resolution", "0.001%", *BRIEF)
    assert result["comparisons"][0]["count"] == 10
    assert "the most is 1,000, so it stopped at 10" in message(result, "resolution-not-reached")


@pytest.mark.parametrize(
    "sides, flags, words",
    [
        (("m", "m"), ("--rounds", "5"), "both set the number of rounds"),
        (("r.json", "m"), (), "a stored result cannot be measured further"),
        (("builds", "m"), (), "add builds"),
    ],
)
def test_a_resolution_that_cannot_apply_is_refused(standin, sides, flags, words):
    for name in ("m", "builds/1.engine", "builds/2.engine"):
        standin.copy(standin.engine("mlp"), name)
    standin.cli("run", "m", *QUICK, "-o", "r.json")
    assert words in standin.error("compare", *sides, *flags, "--resolution", "0.5%")


def test_a_load_is_not_kept_waiting_by_numpy(host):
    program = "import sys, trtbench.cli.app, trtbench.cli.measurement, trtbench.run.command\n"
    assert host.python(program + "print('numpy' in sys.modules)") == "False\n"


@pytest.mark.parametrize("gate, servers", [("latency", 1), ("memory", 0)])
def test_on_the_cpu_workers_are_forked_unless_their_memory_is_judged(host, gate, servers):
    model = str(host.onnx("mlp"))
    said = host.python(f"""
import trtbench, trtbench.measure.processes.fork_server as f
forks, fork = [], f.ForkServer.fork
f.ForkServer.fork = lambda self: forks.append(self) or fork(self)
settings = trtbench.RunSettings(provider="cpu", rounds=2, iterations=2, warmup_s=0)
trtbench.compare({model!r}, {model!r}, settings, trtbench.CompareSettings(gate=({gate!r},)))
print(len(forks))
""")
    assert int(said) == 2 * servers


@pytest.mark.parametrize("flags, t", [((), 2.306), (("--rounds", "10"), 2.262)])
def test_only_rounds_whose_number_was_not_fixed_pay_for_that(standin, flags, t):
    result = compare(standin, *flags, *BRIEF, "--threshold", "20%")
    base, new = (
        np.log([each["metrics"]["gpu_ms"]["median"] for each in result[side][0]["processes"]])
        for side in ("base_runs", "runs")
    )
    error = (new - base).std(ddof=1) / 10**0.5
    assert np.log1p(half_width(result["comparisons"][0])) / error == pytest.approx(t, abs=0.002)


def test_nothing_is_timed_while_the_server_imports(standin):
    standin.world["memory"] = 20 << 20  # so that the first wave has no fork to wait for
    slow = """
import threading, trtbench.worker.backends.tensorrt.backend as o
o.preload = lambda *_: (threading.Event().wait(1), __import__("world").log("imported"))
"""
    compare(standin, "--rounds", "2", *BRIEF, prelude=slow)
    assert standin.calls("imported", "hold")[0]["call"] == "imported"


def test_a_run_s_one_worker_starts_before_the_command_s_own_imports(standin):
    said = standin.python(f"""
import sys, trtbench.measure.processes.interpreter as s
spawn = s.spawn
s.spawn = lambda *given: print("typer" in sys.modules) or spawn(*given)
sys.argv = ["trtbench", "run", {str(standin.engine("mlp"))!r}, "--format", "csv"]
from trtbench.cli.main import main
main()
""")
    assert said.startswith("False\nname,")


def test_a_worker_s_waits_for_the_others_do_not_count_towards_its_timeout(standin):
    """The clock that the parent reads moves by 1,000 s between requests, and never during one."""
    slow = """
import types, trtbench.measure.processes.worker as p
now, send = [0.0], p.Worker.send
p.time = types.SimpleNamespace(monotonic=lambda: now[0])
p.Worker.send = lambda *given: now.__setitem__(0, now[0] + 1000) or send(*given)
"""
    result = compare(standin, "--rounds", "3", *BRIEF, "--timeout", "9s", prelude=slow)
    assert result["comparisons"][0]["count"] == 3


def test_a_percentage_that_is_out_of_range_is_refused_in_percent(host):
    said = host.error("compare", "a", "b", "--resolution", "0%")
    assert said == "--resolution must be from 0.001% to 100%, not 0%."
