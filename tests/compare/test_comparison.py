from dataclasses import replace

import pytest

import trtbench
from tests.results import run, summary
from trtbench import CompareSettings, InputError
from trtbench.compare import noise
from trtbench.files import result_json
from trtbench.spec.result import Environment, Failure, Limit, Method, Result, Sweep


@pytest.fixture
def compare(tmp_path):
    def write(name, runs):
        result = runs if isinstance(runs, Result) else Result(runs=runs)
        (tmp_path / name).write_text(result_json.render(result))
        return tmp_path / name

    def compare(base, *new, **settings):
        paths = [write(f"new{index}.json", runs) for index, runs in enumerate(new)]
        return trtbench.compare(write("base.json", base), paths, compare_settings=CompareSettings(**settings))

    return compare


@pytest.mark.parametrize(
    "gpu_ms, sentence",
    [
        (2.2, "new is 10.0% slower (8.2 to 11.9%)."),
        (1.8, "new is 10.0% faster (8.5 to 11.5%)."),
        (0.74, "new is 2.70 times as fast (2.66 to 2.75)."),
        (6, "new is 3.00 times as slow (2.95 to 3.05)."),
        (2.0, "new is the same as base, within 2% (-1.7 to +1.7%)."),
        (2.04, "new may be 2.0% slower (0.3 to 3.7%), which is inconclusive against 2%."),
    ],
)
def test_the_last_sentence(compare, gpu_ms, sentence):
    assert compare([run("old")], [run("renamed", gpu_ms)]).conclusion == sentence


def test_a_wide_interval_of_a_gain_is_in_factors(compare):
    result = compare([run("old")], [run("new", 1.8)], noise=2.0)
    assert "1.11 times as fast (0.370 to 3.33)" in result.conclusion


def test_each_gate_judges_its_own_figure(compare):
    larger = run(gpu_ms=2.4, memory_bytes={"total": 32 << 20})
    result = compare([run()], [larger], gate=("p99", "throughput", "memory"), noise=0.01)
    assert [(row.metric, row.statistic, row.verdict, row.gated) for row in result.comparisons] == [
        ("latency_ms", "p99", "regressed", True),
        ("throughput_per_s", None, "regressed", True),
        ("memory_bytes", None, "improved", True),
        ("latency_ms", "median", "regressed", False),
    ]


def test_the_first_metric_that_both_sides_have_is_gated(compare):
    imported = run(metrics={"pipelined_gpu_ms": summary(2.1)}, method=Method(tool="trtexec"))
    result = compare([imported], [run()])
    assert [(row.metric, row.ratio) for row in result.comparisons] == [("pipelined_gpu_ms", 1)]
    with pytest.raises(InputError, match="no latency figure in common"):
        compare([imported], [run()], gate=("latency",))


def test_an_explicit_gate_leaves_worse_latency_to_a_warning(compare):
    metrics = run().metrics | {"latency_ms": summary(5), "enqueue_ms": summary(3.5)}
    result = compare([run()], [run(metrics=metrics)], gate=("gpu",))
    assert result.exit_code == 0
    assert "launch-bound" in next(w.message for w in result.warnings if w.code == "latency-regressed")


@pytest.mark.parametrize(
    "change, what",
    [
        ({"environment": Environment(gpu="Other GPU")}, "gpu"),
        ({"shapes": {"x": [8, 3, 224, 224]}}, "shapes"),
        ({"method": Method(graph="captured")}, "graph"),
        ({"method": Method(transfers=False)}, "transfers"),
        ({"method": Method(streams=2)}, "streams"),
    ],
)
def test_unlike_sides_are_refused_unless_forced(compare, change, what):
    with pytest.raises(InputError, match=f"{what}: base"):
        compare([run()], [run(**change)])
    assert [row.what for row in compare([run()], [run(**change)], force=True).differences] == [what]


def test_other_differences_are_shown_and_not_refused(compare):
    environment = replace(run().environment, driver="590.2", runtime_version="11.0.0")
    new = run(environment=environment, method=Method(graph="fell-back"), shapes={"in": [1, 3, 224, 224]})
    found = {row.what for row in compare([run()], [new]).differences}
    assert found == {"driver", "runtime", "graph", "shapes"}


def test_one_unlike_job_in_a_history_is_noticed(compare):
    with pytest.raises(InputError, match="Other GPU"):
        compare([run(environment=Environment(gpu="Other GPU")), run(), run()], [run()])


def test_a_case_that_vanished_fails_and_a_new_one_is_noted(compare):
    result = compare([run("a"), run("b")], [run("a", 2.001), run("c")])
    assert [(failure.name, failure.exit_code) for failure in result.failures] == [("b", 1)]
    assert "'c' is new" in result.warnings[0].message
    assert compare([run("a"), run("b")], [run("a", 2.001)], [run("b", 2.001)]).exit_code == 0


def test_a_case_that_crashed_keeps_its_reason(compare):
    crashed = Result(runs=[run("a")], failures=[Failure(name="b", message="Crashed.", exit_code=3)])
    assert [failure.message for failure in compare([run("a"), run("b")], crashed).failures] == ["Crashed."]


def test_sides_with_nothing_in_common_are_an_error(compare):
    with pytest.raises(InputError, match="no case in common"):
        compare([run("a"), run("b")], [run("c")])


def test_merged_shards_get_one_conclusion(compare, tmp_path):
    for name, gpu_ms in (("a", 2.001), ("b", 3.0)):
        (tmp_path / f"{name}.out").write_text(result_json.render(compare([run(name)], [run(name, gpu_ms)])))
    merged = trtbench.load(tmp_path / "a.out", tmp_path / "b.out")
    assert merged.conclusion.startswith("1 of 2 cases regressed: b is 50.0% slower")


def jobs(*times, name="resnet18"):
    return [run(name, ms, created=f"2026-01-{day:02}") for day, ms in enumerate(times, 1)]


def test_a_past_speed_up_does_not_blind_the_gate(compare):
    history = jobs(1.0, 1.002, 0.999, 1.001, 0.7, 0.701, 0.699, 0.7)
    result = compare(history, [run(gpu_ms=1.0)])
    assert result.conclusion.startswith("new is 42.9% slower")
    assert "newest 4 of 8" in result.warnings[0].message
    verdicts = [compare(history[:n], [run(gpu_ms=0.7)]).comparisons[0].verdict for n in (5, 6)]
    assert verdicts == ["improved", "same"]


def test_a_run_counts_once_and_is_not_its_own_baseline(tmp_path):
    runs = jobs(2.0, 2.01, 1.99, 2.0, 2.08)
    (past := tmp_path / "past").mkdir()
    for name, each in {"all": runs, **{str(i): [one] for i, one in enumerate(runs)}}.items():
        (past / f"{name}.json").write_text(result_json.render(Result(runs=each)))
    row = trtbench.compare(past, past / "4.json").comparisons[0]
    assert (row.count, row.verdict) == (5, "regressed")


def test_a_case_that_was_retired_long_ago_fails_nothing(compare):
    result = compare([run("old"), *jobs(2.0, 2.0, name="kept")], [run("kept")])
    assert result.exit_code == 0
    assert "'old' of the base was not compared" in result.warnings[0].message


def test_a_sweep_keeps_its_excuse_among_several_sides(compare):
    runs = [
        run(name, limits=[Limit(metric="gpu_ms", bound=1, value=value, passed=value < 1)])
        for name, value in (("a", 0.5), ("b", 2))
    ]
    sweep = Result(runs=runs, sweeps=[Sweep(name="net", runs=["a", "b"], best="a")])
    assert compare([run("a", 2.001), run("b", 2.001)], sweep, sweep).exit_code == 0


def test_any_setting_that_shapes_the_work_is_shown(compare):
    old = run(created="2025-01-01", settings={"seed": 0, "context": {"allocation": "static"}})
    new = run(settings={"seed": 4, "context": {"allocation": "shapes"}})
    assert [row.what for row in compare([old], [new]).differences] == ["seed", "context.allocation"]


def test_a_stored_cpu_run_is_unlike_a_gpu_s(compare):
    with pytest.raises(InputError, match="gpu: base Test GPU, new none"):
        compare([run()], [run(method=Method(provider="cpu"))])


@pytest.mark.parametrize(
    "call",
    [
        lambda: trtbench.compare("a.json", "b.json", CompareSettings()),
        lambda: trtbench.compare(Result(runs=[]), "b.json"),
        lambda: trtbench.run("a.onnx", {"batch": 2}),
        lambda: trtbench.load(3),
    ],
)
def test_the_api_names_an_argument_of_the_wrong_type(call):
    with pytest.raises(InputError, match="Expected a "):
        call()


@pytest.mark.parametrize("gate", ["gpu", "throughput"])
@pytest.mark.parametrize("gpu_ms, verdict", [(20, "regressed"), (4.4, "regressed"), (3.6, "same"), (0.9, "improved")])
def test_a_threshold_is_the_same_factor_for_a_time_and_a_rate(compare, gate, gpu_ms, verdict):
    result = compare([run()], [run(gpu_ms=gpu_ms)], gate=(gate,), threshold=1)
    assert result.comparisons[0].verdict == verdict


def test_cuda_s_overhead_does_not_hide_the_engine_s_own_growth(compare):
    base, new = (
        [run(memory_bytes={"weights": own << 20, "other": 536 << 20, "total": 536 + own << 20})] for own in (100, 108)
    )
    result = compare(base, new, gate=("memory",))
    assert [(row.metric, row.verdict, row.gated) for row in result.comparisons[:2]] == [
        ("memory_bytes", "same", True),
        ("engine_memory_bytes", "regressed", False),
    ]
    assert [notice.code for notice in result.warnings] == ["engine-memory-regressed"]
    result = compare(base, new, gate=("engine-memory",))
    assert (result.exit_code, result.comparisons[0].ratio) == (1, 1.08)


@pytest.mark.parametrize(
    "gate, enqueue_ms, provider, kind",
    [
        ("gpu", 0.2, None, noise.GPU),
        ("gpu", 3, None, noise.MANY_LAUNCHES),
        ("throughput", 0.2, None, noise.RATE),
        ("throughput", 3, None, noise.LAUNCH_BOUND),
        ("latency", 0.2, None, noise.LATENCY),
        ("latency", 3, None, noise.LAUNCH_BOUND),
        ("latency", 0.2, "cpu", noise.CPU),
        ("throughput", 0.2, "cpu", noise.CPU_RATE),
        ("p99", 0.2, None, noise.TAIL),
        ("p99", 3, None, noise.HOST_TAIL),
    ],
)
def test_each_kind_of_figure_has_its_own_noise(compare, gate, enqueue_ms, provider, kind):
    metrics = run().metrics | {"enqueue_ms": summary(enqueue_ms)}
    base, new = ([replace(job, metrics=metrics, method=Method(provider=provider))] for job in jobs(2, 2))
    result = compare(base, new, gate=(gate,))
    assert result.comparisons[0].interval[1] == pytest.approx(1 + kind.fraction)
    assert f"noise of {kind.kind}" in result.warnings[0].message
    assert compare(base, new, gate=(gate,), noise=0.01).comparisons[0].interval[1] == 1.01


@pytest.mark.parametrize("enqueue_ms, scatter", [(0.2, 1.27), (3, 3.31)])
def test_the_measured_scatter_of_p99_is_no_regression(compare, enqueue_ms, scatter):
    metrics = run().metrics | {"enqueue_ms": summary(enqueue_ms)}
    sides = [
        [run(metrics=metrics | {"latency_ms": replace(summary(2.5), p99=4 * x)})] for x in (1, scatter, 1.2 * scatter)
    ]
    assert [compare(sides[0], new, gate=("p99",)).exit_code for new in sides[1:]] == [0, 1]


@pytest.mark.parametrize("peak, code", [(280, 0), (310, 1)])
def test_the_heap_s_luck_is_no_regression(compare, peak, code):
    """One DINOv2 peaks at 252 or 280 MB."""
    sides = ([run(method=Method(provider="cpu"), memory_bytes={"host_peak": x << 20})] for x in (252, peak))
    assert compare(*sides, gate=("memory",)).exit_code == code


def test_becoming_launch_bound_does_not_excuse_a_slowdown(compare):
    before = run().metrics | {"latency_ms": summary(2.2), "enqueue_ms": summary(0.02)}
    after = run().metrics | {"latency_ms": summary(3.3), "enqueue_ms": summary(3.2)}
    assert compare([run(metrics=before)], [run(metrics=after)], gate=("latency",)).exit_code == 1
