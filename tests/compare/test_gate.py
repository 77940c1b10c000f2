"""With default settings, a change that a reviewer would stop does not exit 0."""

from dataclasses import replace

import numpy as np
import pytest

import trtbench
from benchmarks.graph import Graph
from tests import results, small_models
from tests.machines import CPU, FEW, OUTPUTS_ONLY, QUICK, UNGATED, one_line
from trtbench.files import result_json
from trtbench.spec.result import Engine, Load, Method, Result
from trtbench.spec.warnings import Notice


@pytest.fixture
def compare(tmp_path):
    def compare(past, new, **rules):
        for name, runs in (("past", past), ("new", [new])):
            dated = [replace(run, created=f"2026-01-{i + 1:02} {len(name):02}:00") for i, run in enumerate(runs)]
            (tmp_path / name).write_text(result_json.render(Result(runs=dated)))
        rules = trtbench.CompareSettings(**rules)
        return trtbench.compare(tmp_path / "past", tmp_path / "new", compare_settings=rules)

    return compare


def waiting(latency_ms, **fields):
    run = results.run(**fields)
    return replace(run, metrics=run.metrics | {"latency_ms": results.summary(latency_ms)})


def served(request_ms, overloaded=False):
    load = Load(
        arrivals="poisson",
        offered_per_s=100,
        achieved_per_s=100,
        requests=1000,
        overloaded=overloaded,
        max_batch=1,
        max_delay_ms=0,
        mean_batch=1,
        busy=0.2,
        late_p99_ms=0,
        late_share=0,
    )
    run = results.run(load=load)
    return replace(run, metrics=run.metrics | {"request_ms": results.summary(request_ms)})


def test_a_longer_wait_fails_though_the_gpu_time_held(compare):
    result = compare([waiting(2.5)], waiting(25))
    assert (result.exit_code, result.conclusion[:41]) == (1, "new is 10.0 times as slow for its callers")
    assert "as fast for its callers" in compare([served(25)], served(2.5)).conclusion
    assert compare([waiting(2.5)], waiting(25), gate=("gpu",)).exit_code == 0
    assert compare([waiting(2.5)], waiting(25), threshold=10).exit_code == 0
    assert compare([results.run()], results.run(throughput_per_s=40)).exit_code == 1


def test_a_smaller_change_of_the_wait_is_in_the_conclusion(compare):
    result = compare([waiting(2.5)], waiting(2.7))
    assert result.exit_code == 0
    assert result.conclusion.endswith("; the wait is 8.0% longer (3.8 to 12.3%).")


def test_a_large_change_that_does_not_fail_is_said(compare):
    larger = compare([results.run()], results.run(memory_bytes={"total": 640 << 20}))
    assert (larger.exit_code, "times as large in memory" in larger.conclusion) == (0, True)
    assert "lower in throughput" in compare([results.run()], results.run(throughput_per_s=220)).conclusion


def test_under_traffic_the_wait_is_gated(compare):
    assert compare([served(3)], served(36)).exit_code == 1
    steady = compare([served(3)], served(3.01))
    assert steady.exit_code == 0
    assert "request_ms" in [row.metric for row in steady.comparisons if row.gated]
    tail = served(3)
    tail.metrics["request_ms"] = replace(tail.metrics["request_ms"], p99=50)
    assert compare([served(3)], tail).exit_code == 1


def test_an_overloaded_job_is_no_base(compare):
    result = compare([served(3), served(3.01), served(2.99), served(900, True)], served(12))
    assert [row.verdict for row in result.comparisons if row.failed] == ["regressed"]


def test_past_jobs_that_disagree_excuse_nothing(compare):
    past = [results.run(gpu_ms=100), results.run(gpu_ms=300)]
    result = compare(past, results.run(gpu_ms=500))
    assert (result.exit_code, result.comparisons[0].base) == (1, 300)


def test_one_file_on_a_shared_cpu_is_seldom_slower_than_itself(compare):
    def job(ms, sha256="a"):
        metrics = {"latency_ms": results.summary(ms)}
        engine = Engine(path="m.onnx", sha256=sha256)
        return results.run(metrics=metrics, method=Method(provider="cpu"), engine=engine)

    assert compare([job(1)], job(2.2)).exit_code == 0
    assert compare([job(1)], job(2.2)).model_changes[0].kind == "same-file"
    assert compare([job(1)], job(3)).exit_code == 1
    assert compare([job(1.5)], job(3, "b")).exit_code == 1


def test_a_busy_host_excuses_what_the_fastest_sample_does_not_show(compare):
    def job(median, fastest):
        metrics = {"latency_ms": replace(results.summary(median), min=fastest)}
        return results.run(metrics=metrics, method=Method(provider="cpu"))

    assert compare([job(1, 0.9)], job(2.2, 1)).exit_code == 0
    assert compare([job(1, 0.9)], job(2.2, 2)).exit_code == 1


def test_copies_that_slow_only_the_caller_fail_live_and_under_traffic(standin):
    def model(name, columns):
        g = Graph(np.float32)
        x = g.op("Expand", g.input("x", [1, 1]), g.constant([1, columns], np.int64))
        g.output(x, "y", [1, columns])
        standin.cli("build", g.save(standin.folder / f"{name}.onnx"), "--runtime=tensorrt")
        return f"{name}.engine"

    sides = model("old", 4), model("new", 1 << 20)
    for traffic, metric in (((), "latency_ms"), (("--rate", "200/s"), "request_ms")):
        rows = standin.json("compare", *sides, *FEW, *traffic, code=1)["comparisons"]
        assert metric in [row["metric"] for row in rows if row["failed"]]


def save(host, name, graph):
    return graph.save(host.folder / f"{name}.onnx")


@pytest.mark.parametrize("scale", [np.nan, np.inf])
def test_outputs_that_are_no_longer_finite_fail_live_and_stored(host, scale):
    for name, each in (("old", 2), ("new", scale)):
        host.cli("run", save(host, name, small_models.affine(scale=each)), *CPU, *QUICK, "-o", f"{name}.json")
    live = ("old.onnx", "new.onnx", *CPU, *FEW)
    for sides in (live, ("old.json", "new.json"), ("old.json", "new.onnx")):
        said = one_line(host.cli("compare", *sides, *UNGATED, code=1).stdout)
        assert "16 of 16 values are NaN or infinite, where the base had 0" in said
    host.cli("compare", "new.json", "new.onnx", *UNGATED)


@pytest.mark.parametrize("scale", [np.nan, np.inf])
def test_nan_against_nan_gives_no_figures(host, scale):
    model = save(host, "m", small_models.affine(scale=scale))
    result = host.json("compare", model, model, *CPU, *OUTPUTS_ONLY, code=1)
    assert result["runs"][0]["output_checks"][0].keys() == {"name", "passed", "problem"}


def test_nan_in_one_sample_of_a_folder_is_seen(host):
    (host.folder / "samples").mkdir()
    for name, value in (("a", -1), ("b", 1)):
        np.save(host.folder / "samples" / name, np.full(64, value, np.float32))
    run = host.run(host.onnx("logarithm"), *CPU, "--input=samples")
    assert run["fingerprints"]["y"]["nan"] == 64


def renamed_output():
    g = Graph(np.float32)
    g.output(g.op("Add", g.op("Mul", g.input("x", ["n", 16]), g.constant(2)), g.constant(1)), "z", ["n", 16])
    return g


@pytest.mark.parametrize(
    "graph, said",
    [
        (small_models.affine(), "Both sides are the same file."),
        (small_models.affine(scale=2.001), None),
        (small_models.affine(scale=-2), "The outputs changed ('y')."),
        (renamed_output(), "The output 'y' was renamed 'z'."),
        (small_models.affine(name="pixels"), "The input 'x' was renamed 'pixels'."),
    ],
)
def test_the_first_lines_say_what_became_of_the_model(host, graph, said):
    for name, each in (("old", small_models.affine()), ("new", graph)):
        host.cli("run", save(host, "net", each), *CPU, *QUICK, "-o", f"{name}.json")
    done = host.cli("compare", "old.json", "new.json", *UNGATED, "-o", "c.md")
    for text in (done.stdout, host.read("c.md").replace("\n\n", "\n")):
        assert [x for x in text.splitlines()[:6] if x.startswith(("Both", "The "))] == [said] * bool(said)


def test_what_all_values_share_hides_no_change(host):
    for name, scale in (("old", 1), ("new", -1), ("rounded", 1.01)):
        g = Graph(np.float32)
        logits = g.op("Mul", g.input("x", [1000]), g.constant(np.float32(scale)))
        g.output(g.op("Sub", logits, g.constant(np.float32(40))), "y", [1000])
        host.cli("run", save(host, "net", g), *CPU, *QUICK, "-o", f"{name}.json")
    for name, is_changed in (("new", True), ("rounded", False)):
        said = host.cli("compare", "old.json", f"{name}.json", *UNGATED).stdout
        assert ("The outputs changed" in said) == is_changed


def test_a_renamed_input_is_named_as_the_cause(host):
    sides = (save(host, "old", small_models.affine()), save(host, "new", small_models.affine(name="pixels")))
    conclusion = host.json("compare", *sides, *CPU, *OUTPUTS_ONLY, code=1)["conclusion"]
    assert conclusion.endswith("1 output could not be checked; the input 'x' was renamed 'pixels'.")
    np.save(host.folder / "x.npy", np.ones((1, 16), np.float32))
    host.cli("compare", *sides, *CPU, *OUTPUTS_ONLY, "--input=x.npy")


def embedding(shift):
    g, table = Graph(np.float32), np.arange(400.0).reshape(100, 4)
    table[2:] = np.roll(table[2:], shift, axis=0)
    ids = g.op("Identity", g.input("ids", [2, 16], np.int64))
    g.output(g.op("Gather", g.constant(table), ids), "y", [2, 16, 4])
    return g


def test_ids_cover_their_table(standin):
    sides = [save(standin, f"shift{shift}", embedding(shift)) for shift in (0, 1)]
    standin.cli("compare", *sides, *CPU, *OUTPUTS_ONLY, code=1)
    standin.cli("compare", *sides, *CPU, *OUTPUTS_ONLY, "--input", "ids=0..1")
    for name, code in (("y.npz", 1), ("y.npy", 0)):
        standin.run(sides[0], *CPU, "--save-outputs", name)
        assert ("ids-not-covered" in str(standin.run(sides[0], *CPU, "--expect", name))) != code
        standin.run(sides[1], *CPU, "--expect", name, code=code)
    for side in sides:
        standin.cli("build", side, "--runtime=tensorrt")
    engines = ("shift0.engine", "shift1.engine", *OUTPUTS_ONLY)
    standin.cli("compare", *engines, code=1)
    standin.cache = standin.folder / "elsewhere"  # which knows nothing of their models
    assert "but only ids of 0 and 1 were tried" in standin.json("compare", *engines)["conclusion"]


def test_ids_that_were_only_0_and_1_are_owned_up_to(host):
    g = Graph(np.float32)
    ids = g.input("ids", [16], np.int64)
    long, short = (g.constant(np.arange(rows, dtype=np.float32)) for rows in (100, 10))
    y = g.op("Add", g.op("Gather", long, ids), g.op("Gather", short, g.op("Abs", ids)))
    g.output(y, "y", [16])
    model = save(host, "two", g)
    assert "only ids of 0 and 1" in host.json("compare", model, model, *CPU, *OUTPUTS_ONLY)["conclusion"]
    host.run(model, *CPU, "--save-outputs=y.npz")
    assert "were only 0 and 1" in one_line(host.cli("run", model, *CPU, *QUICK, "--expect=y.npz").stdout)


def test_a_guessed_length_is_held_to_nothing(host):
    model = host.copy(host.onnx("text"), "text.onnx")
    host.write("s.toml", "[[case]]\nmodel = 'text.onnx'\nprovider = 'cpu'\niterations = 3")
    host.write("live.toml", host.read("s.toml") + "\nbase = 'text.onnx'\nrounds = 2")
    host.cli("run", model, *CPU, *QUICK, "-o", "a.json")
    host.cli("run", model, *CPU, *QUICK, "-o", "b.json")
    for command in (
        ("run", model, *CPU, "--max-latency", "1s"),
        ("capacity", model, *CPU, "--max-p99", "1s"),
        ("compare", model, model, *CPU, *FEW, "--max-latency", "1s"),
        ("compare", "a.json", "b.json"),
        ("compare", "a.json", model),
        ("suite", "live.toml"),
        ("suite", "s.toml", "--baseline", "a.json"),
        ("suite", "s.toml", "--save-baseline", "saved.json"),
    ):
        done = host.cli(*command, code=2)
        assert "Give --dim tokens=N" in one_line(done.stdout + done.stderr)
    host.run(model, *CPU, "--max-latency=1s", "--dim", "tokens=1")
    host.run(host.onnx("affine"), *CPU, "--max-latency=1s")  # only its batch is guessed


def test_an_engine_remembers_that_its_length_was_guessed(standin):
    standin.cli("build", standin.onnx("text"), "-o", engine := standin.folder / "t.engine")
    assert "--dim tokens=N to `build`" in standin.error("run", engine, "--max-latency=1s")
    standin.run(engine, "--max-latency=1s", "--dim", "tokens=1")


def test_a_shared_base_passes_nothing_though_the_new_side_is_shared_too(compare):
    old, new = (results.run(warnings=[Notice(code="shared-gpu")]) for _ in "12")
    assert compare([old], new).comparisons[0].verdict == "inconclusive"
    assert compare([old], new, force=True).comparisons[0].verdict == "same"


def test_a_job_that_lost_a_case_cannot_retire_it(compare):
    result = compare([results.run("kept"), results.run("lost")], results.run("kept"))
    assert result.exit_code == 1 and result.runs[0].partial


def test_init_takes_a_run_s_flags_and_writes_the_sizes(host):
    g = Graph(np.float32)
    g.output(g.op("Relu", g.input("image", [None, 3, None, None])), "y", [None, 3, None, None])
    host.copy(host.onnx("text"), "models/text.onnx")
    g.save(host.folder / "models" / "image.onnx")
    flags = (*CPU, "--rounds=1", "--iterations=3", "--max-latency=9s")
    assert "are examples" in host.cli("init", "models", *flags).stdout
    runs = host.json("suite", "bench.toml")["runs"]
    assert [run["shapes"] for run in runs] == [{"image": [1, 3, 224, 224]}, {"ids": [1, 128], "mask": [1, 128]}]
    np.savez(host.folder / "real.npz", ids=np.ones((2, 9), int), mask=np.ones((2, 9), int))
    given = ("--input=real.npz", "--shapes=image:1x3x8x8", "-o", "ci/b.toml")
    assert "are examples" not in host.cli("init", "models", *flags, *given).stdout
    image, text = host.json("suite", "ci/b.toml")["runs"]
    assert (image["shapes"]["image"], text["shapes"]["ids"]) == ([1, 3, 8, 8], [2, 9])
    assert "No model has" in host.error("init", "models", "--dim", "typo=3", "-o", "c.toml")


@pytest.mark.parametrize("live", [False, True])
def test_the_walk_through_s_gate_gives_clear_answers(standin, live):
    def build(layers, folder):
        model = save(standin, "net", small_models.mlp((64,) * layers))
        standin.cli("build", model, "-o", f"{folder}/net.engine", "--runtime=tensorrt")

    build(10, "models"), build(10, "main")
    standin.cli("init", "models", *["--base", "main"] * live, *QUICK)
    gate = ("suite", "bench.toml", "-o", "comment.md", *["--baseline", "main.json"] * (not live))
    standin.cli("suite", "bench.toml", "--save-baseline=main.json")
    standin.cli(*gate)
    assert standin.read("comment.md").startswith("### Suite of 1 case: passed\n")
    build(11, "models")
    standin.cli(*gate, code=1)


def test_int8_ranges_are_not_invented_for_an_engine_to_keep(standin):
    command = ("build", standin.onnx("mlp"), "-o", "m.engine", "--runtime=tensorrt")
    assert "nonsense" in standin.error(*command, "--precision=int8")
    assert not (standin.folder / "m.engine").exists()
    standin.cli(*command, "--precision=int8", "--no-check")
