"""What the device is really asked to do, from the stand-in's log of calls and its clock."""

import itertools
from collections import Counter

import pytest

from tests.machines import QUICK, UNGATED, codes


def test_the_sides_take_turns_block_by_block(standin):
    sides = standin.engine("mlp"), standin.engine("deep")
    standin.world["log"] = True
    standin.cli("compare", *sides, "--rounds=2", "--warmup=0s", "--no-transfers", code=1)
    turns = itertools.groupby(call["process"] for call in standin.calls("hold"))
    each = Counter(process for process, _ in turns)
    assert len(each) == 4
    assert min(each.values()) > 1  # one worker after another would have one turn each


def test_a_gpu_that_slows_as_it_works_favours_neither_side(standin):
    engine = standin.engine("mlp")
    standin.world["wear"] = 3
    flags = ("--rounds=2", "--warmup=0s", *UNGATED)
    result = standin.json("compare", engine, engine, *flags)
    processes = [each for side in ("base_runs", "runs") for each in result[side][0]["processes"]]
    means = [process["metrics"]["gpu_ms"]["mean"] for process in processes]
    for samples in (process["samples"]["gpu_ms"] for process in processes):
        assert samples[-1] > 1.1 * samples[0]
    assert max(means) < 1.04 * min(means)


@pytest.mark.parametrize("streams", ["1", "2"])
def test_l2_is_flushed_before_each_request(standin, streams):
    engine = standin.engine("mlp")
    standin.world["log"] = True
    standin.run(engine, "--streams", streams)
    assert standin.calls("memset") == []
    standin.run(engine, "--streams", streams, "--flush-l2")
    calls = standin.calls("memset", "enqueue")
    flushed = [a["size"] for a, b in itertools.pairwise(calls) if a["call"] != b["call"] == "enqueue"]
    assert len(flushed) >= 20 + 20 * int(streams)
    assert set(flushed) == {2 << 16}


def test_idle_time_comes_before_each_request(standin):
    engine = standin.engine("mlp")
    standin.world["log"] = True
    standin.run(engine, "--idle", "7ms")
    calls = standin.calls("sleep", "enqueue")
    waits = [a["seconds"] for a, b in itertools.pairwise(calls) if a["call"] != b["call"] == "enqueue"]
    assert len(waits) >= 2 * 20
    assert set(waits) == {0.007}


def test_each_copy_in_waits_until_the_input_is_consumed(standin):
    engine = standin.engine("mlp")
    standin.world["log"] = True
    standin.run(engine, "--input-consumed")
    given, *waits = standin.calls("consumed", "wait")
    assert given["call"] == "consumed"
    assert sum(wait["event"] == given["event"] for wait in waits) >= 2 * 20 + 8


@pytest.mark.parametrize("streams", ["1", "2"])
def test_the_pauses_between_blocks_do_not_make_the_tail(standin, streams):
    standin.world["wake_us"] = 400
    (run,) = standin.json("run", standin.engine("mlp"), "--streams", streams)["runs"]
    for metric in ("latency_ms", "enqueue_ms"):
        summary = run["metrics"][metric]
        assert summary["p99"] < summary["median"] + 0.03


@pytest.mark.parametrize("flags", [(), ("--streams", "2"), ("--cuda-graph", "--no-transfers")])
def test_the_enqueue_is_part_of_the_very_requests_whose_latency_is_given(machine, flags):
    samples = machine.run("mlp", *flags)["processes"][0]["samples"]
    pairs = zip(samples["enqueue_ms"], samples["latency_ms"], strict=True)
    assert all(0 < part < whole for part, whole in pairs)


def test_a_slow_model_s_copies_have_samples_enough(standin):
    standin.world["node_us"] = 20_000
    (run,) = standin.json("run", standin.engine("mlp"))["runs"]
    assert run["metrics"]["h2d_ms"]["count"] >= 100


@pytest.mark.parametrize("flags, level", [((), "LAYER_NAMES_ONLY"), (("--nvtx", "detailed"), "DETAILED")])
def test_nvtx_is_detailed_only_when_asked(standin, flags, level):
    engine = standin.onnx("mlp")
    standin.world["log"] = True
    standin.run(engine, *flags)
    assert {call["nvtx"] for call in standin.calls("enqueue")} == {level}


def test_an_engine_of_two_profiles_draws_no_warning(machine):
    engine = machine.engine("profiles")
    assert machine.json("inspect", engine)["warnings"] == []
    assert "tensorrt" not in codes(machine.json("run", engine, *QUICK)["runs"][0])
