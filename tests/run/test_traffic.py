"""`run --rate`. On the stand-in's clock a batch's time is known, so queueing theory applies."""

import csv
import io
import itertools

import numpy as np
import pytest

from tests.machines import CPU, codes, message, one_line

EVENLY = ("--rate", "1000/s", "--arrivals", "constant")


def served(machine, model, *flags, code=0):
    path = machine.engine(model) if isinstance(model, str) else model
    (run,) = machine.json("run", path, "--warmup=0s", *flags, code=code)["runs"]
    return run


def stamps(machine, milliseconds):
    machine.write("trace.txt", "".join(f"{ms / 1e3}\n" for ms in milliseconds))
    return "--arrivals", "trace.txt"


@pytest.mark.parametrize("use, requests", [(0.3, 30_000), (0.6, 40_000), (0.9, 200_000)])
def test_mean_waits_are_those_of_an_m_d_1_queue(standin, use, requests):
    engine = standin.engine("logarithm")
    standin.world |= {"node_us": 900, "poll_us": 1000}  # so that every service takes one poll
    flags = ("--no-transfers", "--cuda-graph")
    service = served(standin, engine, *flags, "--rate", "10/s")["metrics"]["service_ms"]["mean"]
    rate = use / service * 1e3
    run = served(standin, engine, *flags, "--rate", f"{rate}/s", "--iterations", requests)
    request, queue, own = (run["metrics"][f"{x}_ms"] for x in ("request", "queue", "service"))
    assert queue["mean"] == pytest.approx(use * service / (2 * (1 - use)), rel=0.05)
    assert request["mean"] == pytest.approx(queue["mean"] + own["mean"], rel=1e-4)
    assert request["p99"] < request["p999"] < request["max"]
    load = run["load"]
    assert (load["requests"], load["mean_batch"], load["overloaded"]) == (requests, 1, False)
    assert load["achieved_per_s"] == pytest.approx(rate, rel=0.002)
    assert load["busy"] == pytest.approx(use, rel=0.01)
    assert load["energy_per_request_j"] == pytest.approx(100 / rate, rel=0.01)  # it draws 100 W


def assert_the_tail_of_a_stall(run):
    """The p99 of 2,000 is the 20th behind a stall of 100 ms. Each came 1 ms after the last."""
    service = run["metrics"]["service_ms"]["median"]
    assert run["metrics"]["request_ms"]["p99"] == pytest.approx(80 + 21 * service, abs=0.5)


def test_a_stall_shows_in_the_tail_and_is_no_overload(standin):
    engine, flags = standin.engine("batched"), (*EVENLY, "--max-p99", "5ms")
    assert served(standin, engine, *flags)["metrics"]["request_ms"]["p99"] < 2
    standin.world["stall"] = [2000, 0.1]  # one inference holds up a twentieth of the requests
    run = served(standin, engine, *flags, code=1)
    assert_the_tail_of_a_stall(run)
    assert run["metrics"]["service_ms"]["p99"] < 1
    assert not run["load"]["overloaded"]
    assert not codes(run) & {"overloaded", "loop-late"}


def test_our_own_lateness_is_counted_and_owned_up_to(standin):
    engine = standin.engine("batched")
    standin.world["host_stall"] = [500, 0.1]
    run = served(standin, engine, *EVENLY)
    assert_the_tail_of_a_stall(run)
    assert run["load"]["late_share"] > 0.95
    assert "not the model's" in message(run, "loop-late")


def test_a_batch_goes_when_it_is_full_or_its_oldest_has_waited(standin):
    # Four that fill a batch in 3 ms, two that wait out the delay, and one that waits alone.
    trace = stamps(standin, [0, 1, 2, 3, 100, 104, 200])
    run = served(standin, "batched", *trace, "--max-batch", "4", "--max-delay", "10ms")
    waits = run["processes"][0]["samples"]["queue_ms"]
    assert waits == pytest.approx([3, 2, 1, 0, 10, 6, 10], abs=0.01)
    assert run["load"]["mean_batch"] == pytest.approx(7 / 3, rel=1e-5)
    assert run["load"]["offered_per_s"] == pytest.approx(30)


@pytest.mark.parametrize("model, mean_batch", [("batched", 1), ("text", 1.5)])
def test_with_fixed_dims_a_batch_closes_when_its_delay_is_over(standin, model, mean_batch):
    """The third request comes after the second's delay, and before the first has ended."""
    standin.world |= {"node_us": 10_000, "poll_us": 100}
    flags = ("--max-batch=4", "--max-delay=1ms", "--require-graph")
    assert served(standin, model, *stamps(standin, [0, 5, 9]), *flags)["load"]["mean_batch"] == (mean_batch)


def ends(run, due):
    return np.add(due, run["processes"][0]["samples"]["request_ms"])


@pytest.mark.parametrize(
    "flags, batches",
    [
        (("--require-graph",), [1, 4, 1]),
        (("--require-graph", "--streams", "2"), [1, 1, 4]),
        ((), [1, 2, 3]),  # with no graph, the first of its four nodes consumes the inputs
    ],
)
def test_a_stream_that_has_consumed_its_inputs_takes_all_that_wait(standin, flags, batches):
    due = [0, 0.05, 0.06, 0.2, 0.21, 0.22]
    run = served(standin, "batched", *stamps(standin, due), "--max-batch", "4", *flags)
    groups = itertools.groupby(ends(run, due).round(3))
    assert [len(list(group)) for _, group in groups] == batches


def test_streams_take_batches_in_turn_even_if_another_is_free_first(standin):
    standin.world["node_us"] = 1000
    due = [*[0] * 32, 0.1, 4.5]  # the second batch ends at about 4.2 ms, and the first at 6
    flags = ("--max-batch=32", "--streams=2", "--require-graph")
    run = served(standin, "batched", *stamps(standin, due), *flags)
    *_, first, second, third = ends(run, due)
    assert second < 4.5 < first
    assert third == pytest.approx(first + second - 0.1, abs=0.1)
    assert run["load"]["late_p99_ms"] < 0.1


def test_an_end_is_dated_rightly_while_the_next_launch_holds_the_thread(standin):
    standin.world |= {"launch_us": 250, "node_us": 10}
    due = [0, 10, 10.1]
    run = served(standin, "batched", *stamps(standin, due))
    alone, followed, _ = run["processes"][0]["samples"]["request_ms"]
    assert followed == pytest.approx(alone, abs=0.03)


@pytest.mark.parametrize("graph", [(), ("--require-graph",)])
def test_a_batch_costs_what_its_size_does(standin, graph):
    flags = (*stamps(standin, [0, *[50] * 32]), "--max-batch=32", *graph)
    alone, *together = served(standin, "batched", *flags)["processes"][0]["samples"]["service_ms"]
    assert together[0] / alone == pytest.approx((1 + 0.512) / (1 + 0.016), rel=0.04)


def test_a_static_engine_pads(standin):
    run = served(standin, "mlp", "--rate", "100/s", "--arrivals", "constant")
    load = run["load"]
    assert (load["max_batch"], load["padded_to"], load["mean_batch"]) == (4, 4, 1)
    assert run["metrics"]["service_ms"]["median"] == pytest.approx(run["metrics"]["latency_ms"]["median"], rel=0.02)
    error = standin.error("run", standin.engine("mlp"), "--rate=1/s", "--max-batch=5")
    assert "--max-batch 5 needs an input whose first dimension is dynamic" in error


def test_batches_under_a_profiles_least_are_padded_to_it(standin):
    run = served(standin, "profiles", "--rate", "100/s", "--max-batch", "32")
    assert (run["method"]["opt_profile"], run["load"]["padded_to"]) == (1, 8)


@pytest.mark.parametrize("rate", ["2600/s", "10000/s", "900000000/s"])
def test_overload_ends_soon_and_breaks_every_limit(standin, rate):
    flags = ("--rate", rate, "--duration=1h", "--max-p99=1h", "--max-memory=1TiB")
    run = served(standin, "batched", *flags, code=1)
    assert run["load"]["overloaded"]
    assert run["load"]["requests"] < 3000
    assert run["load"]["achieved_per_s"] == pytest.approx(2300, rel=0.03)
    assert [limit["passed"] for limit in run["limits"]] == [False, False]
    assert "queue kept growing" in message(run, "overloaded")


def test_slight_overload_is_seen_and_a_burst_is_not_taken_for_it(standin):
    ceiling = served(standin, "batched", "--rate", "9000/s")["load"]["ceiling_per_s"]
    assert served(standin, "batched", "--rate", f"{ceiling * 1.02}/s")["load"]["overloaded"]
    assert not served(standin, "batched", "--rate", f"{ceiling * 0.95}/s")["load"]["overloaded"]
    run = served(standin, "batched", *stamps(standin, [*[0] * 2000, 5000]))
    assert (run["load"]["overloaded"], run["load"]["requests"]) == (False, 2001)


def test_arrivals_follow_the_seed(standin):
    def waits(*flags):
        run = served(standin, "batched", "--rate", "100/s", "--max-batch", "4", *flags)
        return np.array(run["processes"][0]["samples"]["queue_ms"])

    flags = ("--max-delay=20ms", "--iterations=50")
    assert waits(*flags) == pytest.approx(waits(*flags), abs=0.05)
    assert waits(*flags) != pytest.approx(waits(*flags, "--seed", "1"), abs=0.05)
    assert set(waits(*flags, "--arrivals", "Constant").round()) <= {0, 10, 20}


def test_a_sweep_is_judged_by_what_requests_wait(standin):
    flags = ("--rate=2000/s", "--max-batch=4,32", "--max-delay=1s", "--max-p99=10ms")
    result = standin.json("run", standin.engine("batched"), *flags, "-o", "r.html", "-o", "r.csv")
    small, large = result["runs"]
    assert result["sweeps"][0]["best"] == small["name"] == "batched max-batch=4"
    assert large["metrics"]["latency_ms"]["p99"] < 1 < 15 < large["metrics"]["request_ms"]["p99"]
    assert large["limits"][0]["metric"] == "request_ms"
    assert "latency against rate" in standin.read("r.html")
    rows = list(csv.DictReader(io.StringIO(standin.read("r.csv"))))
    assert [(row["status"], row["mean_batch"]) for row in rows] == [("ok", "4.0"), ("over-limit", "32.0")]


def test_a_limit_on_the_far_tail_gets_the_requests_that_it_needs(standin):
    run = served(standin, "batched", "--rate", "20/s", "--limit", "request_ms.p99.9=5ms")
    assert (run["load"]["requests"], run["limits"][0]["statistic"]) == (1000, "p999")


def test_the_closed_loop_sweep_says_what_it_assumes(standin):
    flags = ("--batch=1,8,32", "--min-sample-rate", "10000/s", "--max-p99=0.6ms")
    lines = standin.cli("run", standin.engine("batched"), *flags, "-o", "r.json").stdout
    text = one_line(lines)
    assert "full batches are always waiting" in text
    assert "trtbench capacity" in text
    assert "under" in text and "over p99" in text and "mJ" in text
    runs = standin.read_json("r.json")["runs"]
    assert [[limit["passed"] for limit in run["limits"]] for run in runs] == [
        [True, False],
        [True, True],
        [False, True],
    ]
    for run in runs:
        assert run["energy_per_inference_j"] == pytest.approx(100 / run["throughput_per_s"], 0.02)


@pytest.mark.parametrize("graph", [(), ("--require-graph",)])
def test_it_runs_with_every_size_and_leaves_the_engine_whole(machine, graph):
    np.save(machine.folder / "x.npy", np.arange(32, dtype=np.float32).reshape(2, 16))
    flags = ("--rate=20000/s", "--max-batch=3", "--max-delay=0.1ms", "--streams=2")
    flags += ("--iterations", "300", "--input", "x=x.npy", "--save-outputs", "y.npz", "--layers")
    run = served(machine, "affine", *flags, *graph)
    assert 1 < run["load"]["mean_batch"] <= 3
    assert (run["shapes"], run["output_shapes"]) == ({"x": [3, 16]}, {"y": [3, 16]})
    assert run["layers"]
    expected = 2 * np.resize(np.arange(32), (3, 16)) + 1
    np.testing.assert_array_equal(np.load(machine.folder / "y.npz")["y"], expected)


def test_an_onnx_model_is_built_for_every_size(machine):
    flags = ("--rate=200/s", "--max-batch=2", "--iterations=20", *machine.runtime)
    run = served(machine, machine.onnx("affine"), *flags)
    assert run["shapes"] == {"x": [2, 16]}
    assert "padded_to" not in run["load"]
    assert "shapes-guessed" not in codes(run)


def test_on_the_cpu(host):
    flags = (*CPU, "--rate=500/s", "--arrivals=constant", "--iterations=100")
    run = served(host, host.onnx("batched"), *flags, "--max-batch", "4", "--max-delay", "1s")
    assert (run["load"]["mean_batch"], run["load"]["requests"]) == (4, 100)
    assert run["metrics"]["queue_ms"]["mean"] >= 3  # they wait 6, 4, 2 and 0 ms for their batch
    run = served(host, host.onnx("heavy"), *CPU, "--rate", "10000000/s")
    assert run["load"]["overloaded"]


def test_from_python(standin):
    source = f"""
import trtbench
load = trtbench.LoadSettings(rate_per_s=1000, max_batch=2, max_delay_s=1)
run = trtbench.run({str(standin.engine("batched"))!r}, trtbench.RunSettings(load=load)).runs[0]
print(run.load.offered_per_s, run.load.mean_batch, run.metrics["request_ms"].count)
"""
    assert standin.python(source).split() == ["1000.0", "2.0", "2000"]


@pytest.mark.parametrize(
    "flags, said",
    [
        ("--rate 2000", "'2000' has no unit"),
        ("--rate 0/s", "must be at least 0.001"),
        ("--rate=-5/s", "is negative"),
        ("--rate nan/s", "is not a rate"),
        ("--rate 1e12/s", "must be at most"),
        ("--rate 0.001/s", "would take 2.8 hours"),
        ("--rate other=5/s", "'other', which is no model here"),
        ("--max-batch 4", "--max-batch needs --rate"),
        ("--max-delay 1ms", "--max-delay needs --rate"),
        ("--arrivals constant", "--arrivals needs --rate"),
        ("--rate 5/s --arrivals poison", "Did you mean 'poisson'?"),
        ("--rate 5/s --arrivals-unit ms", "--arrivals-unit needs a file"),
        ("--arrivals t.csv --arrivals-unit weeks", "--arrivals-unit"),
        ("--arrivals absent.csv", "absent.csv"),
        ("--rate 5/s --batch 2 --max-batch 4", "cannot be used together"),
        ("--rate 5/s --idle 1ms", "cannot be used together"),
        ("--rate 5/s --max-batch 64", "does not take 'x' as 64x16"),
        ("--rate 5/s --iterations 20000000", "10,000,000 at most"),
        ("--together", "two models or more"),
        ("--format triton", "`trtbench capacity`"),
    ],
)
def test_bad_traffic_is_refused(standin, flags, said):
    assert said in standin.error("run", standin.engine("batched"), *flags.split())
