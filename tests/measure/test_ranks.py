"""Multi-device engines, on a stand-in whose collectives hang if the ranks fall out of step."""

import signal
from collections import Counter

import numpy as np
import onnx
import pytest

from tests.machines import CPU, QUICK, UNGATED, codes

TWO = ("--ranks", "2", "--timeout", "30s")


def spanning(machine, text="header {\n  world_size = 2\n}"):
    model = onnx.load(machine.onnx("affine"))
    model.doc_string = text
    onnx.save(model, machine.folder / "split.onnx")
    machine.cli("build", "split.onnx", "--shapes=x:2x16", "--runtime=tensorrt")
    return machine.folder / "split.engine"


@pytest.fixture
def engine(standin):
    standin.world |= {"gpus": 4, "node_us": 1000}
    return spanning(standin)


def test_a_run_has_the_slowest_rank_s_time(standin, engine):
    standin.world["on_gpu"] = {"1": {"node_us": 3000, "throttle": 4}}
    x = np.ones((2, 16), np.float32)
    outputs, run = standin.outputs(engine, *TWO, "--devices", "3,1,0", "-o", "r.json", x=x)
    np.testing.assert_array_equal(outputs["y"], 2 * x + 1)
    fast, slow = run["ranks"]
    assert [(rank["index"], rank["device"]) for rank in run["ranks"]] == [(0, 3), (1, 1)]
    assert fast["gpu_uuid"] != slow["gpu_uuid"]
    for key in ("gpu_ms", "latency_ms"):
        assert run["metrics"][key]["median"] == slow["median_ms"][key] > 2 * fast["median_ms"][key]
    assert run["throughput_per_s"] == pytest.approx(1e3 / slow["median_ms"]["gpu_ms"], rel=0.05)
    assert "throttled" in codes(run)
    rows = [line.split()[:2] for line in standin.cli("show", "r.json").stdout.splitlines()]
    assert rows[rows.index(["Rank", "GPU"]) + 1 :][:2] == [["0", "3"], ["1", "1"]]


def test_a_run_has_the_largest_rank_s_memory(standin, engine):
    standin.world["on_gpu"] = {"1": {"temporary": 4096}}  # which makes both ranks start again
    run = standin.run(engine, *TWO)
    assert [rank["memory_bytes"]["temporary"] for rank in run["ranks"]] == [0, 4096]
    assert run["memory_bytes"] == run["ranks"][1]["memory_bytes"]


def test_no_rank_starts_until_all_have_queued(standin, engine):
    standin.world["log"] = True
    standin.run(engine, *TWO, "--no-transfers")
    queued, started, held, checked = Counter(), Counter(), set(), 0
    for call in standin.calls("hold", "enqueue", "collective"):
        process = call["process"]
        queued[process] += call["call"] == "enqueue"
        started[process] += call["call"] == "collective"
        if call["call"] == "hold":
            held.add(process)
        elif call["call"] == "collective" and process in held:
            held.remove(process)
            assert min(queued.values()) >= started[process]
            checked += 1
    assert checked >= 40


@pytest.mark.parametrize(
    "odd, flags, warning",
    [
        ({"can_capture": False}, ["--cuda-graph"], "graph-fallback"),
        ({"can_hold": False}, [], "stream-not-held"),
        ({"queue": 3}, [], "stream-not-held"),
        ({"crashes_in": ["power"]}, [], "instrument-failed"),
        ({"launch_us": 5000}, [], "launch-bound"),
    ],
)
def test_what_befalls_one_rank_holds_for_all(standin, engine, odd, flags, warning):
    standin.world["on_gpu"] = {"1": odd}
    run = standin.run(engine, *TWO, *flags)
    assert warning in codes(run)
    assert not run.keys() & {"graph", "graph_throughput_per_s"}
    assert all(rank["median_ms"].keys() == run["metrics"].keys() for rank in run["ranks"])


@pytest.mark.parametrize(
    "odd, words",
    [
        ({"on_load": "crash"}, "rank 1 of split.engine crashed"),
        ({"halt": [30, signal.SIGKILL]}, "rank 1 of split.engine crashed"),
        ({"halt": [30, signal.SIGSTOP]}, "was stopped after 5 s"),
        ({"memory": 1 << 10}, "In rank 1 of split.engine: The GPU is out of memory"),
        ({"nccl": "no shared memory"}, "NCCL says: unhandled system error: no shared memory"),
        ({"nccl": False}, "nvidia-nccl-cu13"),
    ],
)
def test_a_rank_that_fails_ends_them_all(standin, engine, odd, words):
    standin.world["on_gpu"] = {"1": odd}
    limit = ("--timeout", "5s") * ("stopped" in words)
    assert words in standin.error("run", engine.name, *QUICK, *TWO, *limit, code=3)


def test_adaptive_counts_keep_in_step_and_energy_is_summed(standin, engine):
    standin.world |= {"node_us": 5000, "on_gpu": {"1": {"drift": 0.01}}}
    runs = standin.json("run", engine, *TWO, "--duration=9s")["runs"]
    watts = runs[0]["energy_per_inference_j"] * runs[0]["throughput_per_s"]
    assert watts == pytest.approx(200, rel=0.05)
    (run,) = standin.json("run", engine, *TWO, "--flush-l2", "--idle", "1ms")["runs"]
    assert run["metrics"]["gpu_ms"]["count"] >= 10


def test_errors_say_what_the_engine_needs(standin, engine):
    needs = "needs 2 ranks on 2 GPUs"
    assert f"{needs}, but --ranks is 3" in standin.error("run", engine, "--ranks", "3")
    said = standin.error("run", engine, *TWO, "--device", "3", code=3)
    assert f"{needs}. --ranks 2 would use GPUs 3, 4, but this machine shows 4 GPUs" in said
    assert "--devices lists 1" in standin.error("run", engine, *TWO, "--devices=1")
    assert "built for one GPU, not 2" in standin.error("run", standin.engine("mlp"), *TWO)
    assert "no-effect" in codes(standin.run("mlp", "--ranks", "1"))
    program = (
        "import trtbench\ntry: trtbench.run('split.engine')\n"
        "except trtbench.errors.NeedsRanks as error: print(error.ranks, error.remedy)"
    )
    assert standin.python(program) == "2 Add --ranks 2.\n"
    spanning(standin, "world_size: 2")  # a plan that does not show its size
    assert standin.python(program).startswith("None Add --ranks N")
    assert needs in standin.error("run", engine, "--ranks", "1")


def test_what_cannot_have_ranks_is_refused(standin, engine):
    standin.write("p.toml", '[[stage]]\nname = "a"\nmodel = "split.engine"')
    for words in (
        ("run", "p.toml"),
        ("run", engine, "--feed", "y=x"),
        ("run", engine, "--streams", "2"),
        ("run", engine, "--layers"),
        ("run", engine, "--rate", "10/s"),
        ("run", "split.onnx", *CPU),
        ("capacity", engine, "--limit", "request_ms.p99=50ms"),
    ):
        said = standin.error(*words, *TWO)
        assert said.startswith("--ranks")
        assert "cannot be used" in said


def test_nccl_stays_on_loopback_unless_it_is_told(standin, engine):
    standin.world["log"] = True
    for given, ours in (
        ({}, {"NCCL_SOCKET_IFNAME": "=lo", "NCCL_RAS_ENABLE": "0"}),
        ({"NCCL_SOCKET_IFNAME": "eth0", "NCCL_RAS_ENABLE": "1"}, {}),
    ):
        standin.variables |= given
        standin.run(engine, *TWO)
        made = standin.calls("communicator")
        assert [each["variables"].items() >= (given | ours).items() for each in made] == [True] * 2


def test_a_comparison_gives_each_trial_its_own_ranks(standin, engine):
    standin.world |= {"log": True, "node_us": 5000}
    flags = ("--rounds=3", "--cuda-graph", *UNGATED, "-o", "c.json")
    (run,) = standin.json("compare", engine, engine, *TWO, *flags)["runs"]
    assert (len(run["processes"]), len(run["ranks"]), run["method"]["graph"]) == (3, 2, "captured")
    assert "shared-gpu" not in codes(run)
    assert list(Counter(each["name"] for each in standin.calls("communicator")).values()) == [2] * 6
    standin.run("affine", "--cuda-graph", "--name", run["name"], "-o", "one.json")
    assert "ranks: base 1, new 2" in standin.error("compare", "one.json", "c.json")
    (again,) = standin.json("compare", "c.json", engine, *QUICK, *UNGATED)["runs"]
    assert len(again["ranks"]) == 2  # as the stored side had


def test_devices_alone_give_a_multi_device_engine_its_ranks(standin, engine):
    run = standin.run(engine, "--devices=3,1,0")
    assert [rank["device"] for rank in run["ranks"]] == [3, 1]
    compared = standin.json("compare", engine, engine, *QUICK, "--rounds", 2, "--devices=all")
    assert len(compared["runs"][0]["ranks"]) == 2
    assert "needs 2 ranks" in standin.error("run", engine, "--devices=1")
