"""Replaying traces from end to end. tests/files/test_arrival_trace.py has their many forms."""

import numpy as np
import pytest

from tests.machines import CPU, codes
from trtbench.spec.traffic import Traffic
from trtbench.worker.batcher import Queue
from trtbench.worker.servers import Server

SPARSE = "timestamp\n0\n0.2\n0.5\n0.9\n120\n"
ODD = "hits_a,when,n\n9,0,30\n9,1000,50\n"


def replayed(machine, text, *flags):
    machine.write("trace.csv", text)
    flags += ("--warmup", "0s", "--arrivals", "trace.csv")
    return machine.json("run", machine.engine("batched"), *flags)["runs"][0]


def test_a_replay_starts_at_once_and_reports_the_rate_of_its_part(standin):
    run = replayed(standin, SPARSE, "--duration", "1s")
    load = run["load"]
    service_s = run["metrics"]["service_ms"]["mean"] / 1e3
    assert load["requests"] == 4
    assert load["offered_per_s"] == pytest.approx(3 / 0.9, rel=1e-4)
    assert load["achieved_per_s"] == pytest.approx(3 / 0.9, rel=0.01)
    assert 4 * service_s / load["busy"] == pytest.approx(0.9, rel=0.05)  # how long it took


def test_a_part_with_one_request_has_the_rate_of_its_duration(standin):
    load = replayed(standin, SPARSE, "--duration", "100ms")["load"]
    assert (load["requests"], load["offered_per_s"]) == (1, 10)


def test_the_part_that_is_replayed_has_the_rate_that_was_asked_for(standin):
    run = replayed(standin, SPARSE, "--iterations", "4", "--rate", "30/s")
    load = run["load"]
    service_s = run["metrics"]["service_ms"]["mean"] / 1e3
    assert load["offered_per_s"] == 30
    assert 4 * service_s / load["busy"] == pytest.approx(0.1, rel=0.05)


def test_whole_seconds_and_counts_give_the_latency_of_the_true_stamps(standin):
    stamps = np.sort(np.random.default_rng(5).random(3000) * 10)
    exact = replayed(standin, "\n".join(map(str, stamps)))
    whole = "\n".join(map(str, stamps.astype(int)))
    per_second = np.bincount(stamps.astype(int))
    counts = "".join(f"{second},{count}\n" for second, count in enumerate(per_second))
    p99 = exact["metrics"]["request_ms"]["p99"]
    for text in (whole, "timestamp,requests\n" + counts):
        run = replayed(standin, text)
        assert run["load"]["offered_per_s"] == 300
        assert run["metrics"]["request_ms"]["p99"] == pytest.approx(p99, rel=0.15)
        assert ("trace-spread" in codes(run)) == (text == whole)
    bursts = replayed(standin, whole, "--arrivals-spread", "0s")
    assert bursts["metrics"]["request_ms"]["p99"] > 50 * p99


def test_the_columns_can_be_named_by_flags_in_a_suite_and_from_python(standin):
    flags = ("--arrivals-column", "when", "--arrivals-unit", "ms", "--arrivals-count", "n")
    assert replayed(standin, ODD, *flags)["load"]["offered_per_s"] == 40
    engine = str(standin.engine("batched"))
    keys = "arrivals = 'trace.csv'\narrivals-column = 2\narrivals-unit = 'ms'\narrivals-count = 'n'"
    standin.write("bench.toml", f"[[case]]\nname = 'm'\nmodel = '{engine}'\n{keys}\n")
    assert standin.json("suite", "bench.toml")["runs"][0]["load"]["offered_per_s"] == 40
    source = f"""
import trtbench
load = trtbench.LoadSettings(
    arrivals="trace.csv", arrivals_column="when", arrivals_unit="ms", arrivals_count="n"
)
print(trtbench.run({engine!r}, trtbench.RunSettings(load=load)).runs[0].load.offered_per_s)
"""
    assert standin.python(source) == "40.0\n"
    search = ("--max-batch=1", "--streams=1", "--rate=50/s")
    standin.write("trace.csv", ODD.replace("30", "70"))
    result = standin.json("capacity", engine, "--arrivals=trace.csv", *flags, *search)
    assert result["runs"][0]["load"]["offered_per_s"] == 50


def test_mooncakes_json_lines_are_in_milliseconds(host):
    host.write("t.jsonl", "".join(f'{{"timestamp": {ms}, "input_length": 9}}\n' for ms in (0, 25, 80)))
    flags = (*CPU, "--arrivals=t.jsonl", "--iterations=3")
    load = host.json("run", host.onnx("affine"), *flags)["runs"][0]["load"]
    assert (load["requests"], load["offered_per_s"]) == (3, 25)


def test_a_co_located_model_s_trace_starts_again_at_its_own_rate():
    traffic = Traffic(rate_per_s=2.0, count=2, max_batch=1)
    queue = Queue([Server(lambda samples: None)], [0.0, 0.5], traffic, endless=True)
    ready = []
    for _ in range(4):
        ready.append(queue.ready_at)
        queue.step(origin=-1e9)
    assert ready == [0, 0.5, 1, 1.5]
