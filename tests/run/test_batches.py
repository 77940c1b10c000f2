"""Batches of different samples: `--batch`, `--max-batch`, `--buckets` and `--pad`."""

import csv
import io

import numpy as np
import pytest

from benchmarks.graph import Graph
from tests.machines import CPU, QUICK, UNGATED, codes, one_line

from .test_samples import folder

LENGTHS = [4, 32, 9, 5, 17]
TRAFFIC = ("--input", "samples", "--rate", "20000/s", "--iterations", "400", "--warmup", "0s")


def assert_each_is_its_own(outputs, samples, stride=1):
    assert list(outputs) == [f"{name}/{output}" for name in samples for output in ("y", "mean")]
    for name, ids in samples.items():
        expected = (ids - ids.mean())[:, ::stride]
        np.testing.assert_allclose(outputs[f"{name}/y"], expected, atol=1e-4)


def sent(machine):
    """The ids of each inference, from the last to the first."""
    return [np.array(call["values"]) for call in machine.calls("input")][::-1]


@pytest.mark.parametrize(
    "flags, batches, padded",
    [
        (("--batch", "3"), 2, 3 * 32 + 2 * 17),
        (("--batch", "3", "--buckets", "8,32", "--require-graph"), 2, 2 * 8 + 3 * 32),
        (("--buckets", "32", "--streams", "2"), 5, 5 * 32),
    ],
)
def test_a_batch_holds_different_samples_and_gives_each_its_own(machine, flags, batches, padded):
    samples = folder(machine, LENGTHS)
    outputs, run = machine.outputs("pooled", "--input", "samples", *flags)
    assert_each_is_its_own(outputs, samples)
    dataset = run["dataset"]
    assert (dataset["samples"], dataset["batches"]) == (5, batches)
    assert dataset["padding_share"] == pytest.approx(1 - sum(LENGTHS) / padded, abs=1e-4)
    assert run["samples_per_s"] == pytest.approx(run["throughput_per_s"] * 5 / batches, rel=1e-4)


def test_an_output_with_a_length_of_its_own_is_cut_to_it(host):
    samples = folder(host, [*LENGTHS, *range(10, 16)])
    outputs, _ = host.outputs(host.onnx("strided"), *CPU, "--input", "samples", "--batch", "4")
    assert_each_is_its_own(outputs, samples, stride=2)


@pytest.mark.parametrize("length", [32, "n"])
def test_an_embedding_as_wide_as_the_padding_is_not_cut(standin, length):
    folder(standin, [4, 9])
    g = Graph(np.float32)
    ids, mask = (g.input(name, ["batch", length], np.int64) for name in ("ids", "mask"))
    y = g.op("Gather", g.constant(np.tri(100, 32, -1)), g.op("Mul", ids, mask))
    g.output(g.op("ReduceMax", y, axes=[1], keepdims=0), "pooled", ["batch", 32])
    g.output(g.op("Neg", y), "y", ["batch", length, 32])
    flags = ("--input=samples", "--batch=2", "--min-shapes=ids:1x32", "--max-shapes=ids:2x32")
    outputs, _ = standin.outputs(g.save(standin.folder / "m.onnx"), *flags)
    assert [array.shape for array in outputs.values()][:2] == [(1, 32), (1, 4, 32)]


def test_samples_that_are_batches_are_taken_apart_and_joined_again(host):
    (host.folder / "x").mkdir()
    arrays = [np.full((rows, 16), rows, "f") + np.arange(rows)[:, None] for rows in (2, 3, 1)]
    for index, array in enumerate(arrays):
        np.save(host.folder / "x" / f"{index}.npy", array.astype("f"))
    outputs, run = host.outputs(host.onnx("affine"), *CPU, "--input", "x", "--batch", "4")
    assert [array.tolist() for array in outputs.values()] == [(2 * x + 1).tolist() for x in arrays]
    assert run["dataset"]["mean_batch"] == 3


def test_a_batch_is_padded_only_as_far_as_the_engine_needs(standin):
    samples = folder(standin, LENGTHS)
    outputs, run = standin.outputs("pooled-by-4", "--input", "samples", "--batch", "4")
    assert_each_is_its_own(outputs, samples)
    assert [row["name"] for row in run["dataset"]["by_shape"]] == ["ids:4x17", "ids:4x32"]
    assert "padding-unchecked" in codes(run)
    assert "would run at 16" in standin.error("run", run["engine"]["path"], *TRAFFIC, "--buckets=8,32")
    flags = ("--max-batch=4", "--rate=100/s")
    assert standin.run("pooled-by-4", *TRAFFIC[:2], *flags)["load"]["padded_to"] == 4


@pytest.mark.parametrize("flags", [("--batch", "2"), ("--rate", "99/s", "--max-batch", "2")])
def test_padding_that_changes_the_outputs_fails(machine, flags):
    folder(machine, [4, 32])
    command = ("run", machine.engine("unmasked"), "--input=samples", *flags, *QUICK)
    error = machine.error(*command, code=1)
    assert "Padding changes the outputs. For the sample 's8', padded from 4 to 32" in error
    machine.cli(*command, "--atol", "1000")


def test_traffic_is_checked_on_padding_that_the_folder_s_order_lacks(machine):
    folder(machine, [4, 4, 32, 32])
    flags = ("--input=samples", "--rate=99/s", "--max-batch=2", *QUICK)
    assert "padded from 4 to 32" in machine.error("run", machine.engine("unmasked"), *flags, code=1)


def test_the_filler_is_the_one_that_is_given(standin):
    folder(standin, [2, 4])
    command = ("run", standin.engine("pooled"), "--input=samples", "--batch=2", *QUICK)
    standin.world |= {"log": True, "log_inputs": True}
    standin.cli(*command, "--pad", "ids=7")
    assert sent(standin)[0][0, 2:].tolist() == [7, 7]
    assert "Padding changes" in standin.error(*command, "--pad", "mask=1", code=1)


@pytest.mark.parametrize("graph", [(), ("--require-graph",)])
def test_under_traffic_a_batch_is_its_requests_padded_to_their_longest(standin, graph):
    samples = {ids.size: ids[0].tolist() for ids in folder(standin, LENGTHS).values()}
    engine = standin.engine("pooled")
    standin.world |= {"log": True, "log_inputs": True, "node_us": 10}
    load = standin.run(engine, *TRAFFIC, "--max-batch=4", *graph)["load"]
    batches = sent(standin)[10 : round(400 / load["mean_batch"])]
    real = 0
    for batch in batches:
        lengths = [max(n for n in samples if row[:n] == samples[n]) for row in batch.tolist()]
        assert batch.shape[1] == max(lengths)
        real += sum(lengths)
    assert len({len(batch) for batch in batches}) > 1
    padding = 1 - real / sum(batch.size for batch in batches)
    assert load["padding_share"] == pytest.approx(padding, abs=0.02)


def test_each_bucket_has_a_queue_and_figures_of_its_own(machine):
    samples = folder(machine, LENGTHS)
    flags = ("--max-batch=2", "--buckets=8,32,16", "--require-graph", "--max-delay=1ms")
    flags += ("--rate", "500/s", "--input", "samples", "--iterations", "100", "--rounds", "2")
    outputs, run = machine.outputs("pooled", *flags, "-o", "r.csv", "-o", "markdown:r.md")
    assert_each_is_its_own(outputs, samples)
    load = run["load"]
    assert (load["buckets"], load["requests"]) == ([8, 16, 32], 200)
    assert [(row["name"], row["samples"]) for row in load["by_bucket"]] == [*(("8", 80), ("16", 40), ("32", 80))]
    assert load["padding_share"] == pytest.approx(1 - sum(LENGTHS) / 96, abs=0.01)
    means = [row["metrics"]["request_ms"]["mean"] * row["samples"] for row in load["by_bucket"]]
    assert run["metrics"]["request_ms"]["mean"] == pytest.approx(sum(means) / 200, rel=1e-3)
    rows = csv.DictReader(io.StringIO(machine.read("r.csv")))
    assert [row["part_name"] for row in rows if row["part"] == "bucket"] == ["8", "16", "32"]
    assert "in buckets of 8, 16, 32" in machine.read("r.md")


def test_one_overloaded_bucket_overloads_the_run(standin):
    folder(standin, [4, 32, 32, 32])
    flags = ("--input=samples", "--buckets=8,32", "--duration=10s", "--rate")
    assert not standin.run("pooled", *flags, "800/s")["load"]["overloaded"]
    load = standin.run("pooled", *flags, "2000/s")["load"]
    assert load["overloaded"] and load["requests"] < 2000


def test_on_the_cpu_the_buckets_take_turns(host):
    folder(host, LENGTHS)
    flags = (*CPU, *TRAFFIC, "--max-batch=4", "--buckets=8,40")
    load = host.run(host.onnx("pooled"), *flags, "--rate=20000/s")["load"]
    assert sum(row["samples"] for row in load["by_bucket"]) == load["requests"]


@pytest.mark.parametrize("release", ["8.6.1.6", "10.16.1.11"])
def test_an_onnx_model_gets_a_profile_for_each_bucket(standin, release):
    standin.world["tensorrt"] = release
    samples = folder(standin, LENGTHS)
    flags = ("--max-batch=4", "--buckets=8,32", "--rate=100/s", "--input=samples")
    outputs, run = standin.outputs(standin.onnx("pooled"), *flags, "--runtime", "tensorrt")
    assert_each_is_its_own(outputs, samples)
    assert run["engine"]["profiles"] == 2


def test_any_padding_of_the_same_requests_compares(standin):
    folder(standin, LENGTHS)
    flags = (standin.engine("pooled"), *TRAFFIC[:2], "--rate=500/s", "--max-batch=4", *QUICK)
    standin.cli("run", *flags, "-o", "a.json")
    for name in "bc":
        standin.cli("run", *flags, "--buckets=8,16,32", "-o", f"{name}.json")
    result = standin.json("compare", "a.json", "b.json", *UNGATED)
    assert "buckets" in [row["what"] for row in result["differences"]]
    assert result["runs"][0]["fingerprints"] == result["base_runs"][0]["fingerprints"]
    assert not result.get("model_changes")
    sides = ("--buckets=32", "--buckets=8,32", "--rounds=2", *UNGATED)
    result = standin.json("compare", *flags, *sides)
    runs = (*result["base_runs"], *result["runs"])
    assert [run["load"]["buckets"] for run in runs] == [[32], [8, 32]]
    for sides, figure in (("ab", ("samples_per_s", None)), ("bc", ("gpu_ms", "mean"))):
        row = standin.json("compare", *(f"{side}.json" for side in sides), *UNGATED)["comparisons"][0]
        assert (row["metric"], row.get("statistic")) == figure


def test_a_suite_s_list_of_numbers_is_one_set_of_buckets(standin):
    folder(standin, LENGTHS)
    case = f'name = "a"\nmodel = "{standin.engine("pooled")}"\ninput = "samples"\niterations = 5'
    standin.write("s.toml", f"[[case]]\n{case}\nbuckets = [8, 32]")
    (run,) = standin.json("suite", "s.toml")["runs"]
    assert run["settings"]["buckets"] == [8, 32]


@pytest.mark.parametrize("title", ["CONTEXTTOKENS", "input_length"])
def test_a_trace_gives_each_request_its_length(standin, title):
    lengths = [3, 30, 0, 12, 3]
    rows = "".join(f"{index**2 / 10},{length},9\n" for index, length in enumerate(lengths))
    standin.write("t.csv", f"TIMESTAMP,{title},GeneratedTokens\n{rows}")
    command = ("run", standin.engine("pooled"), "--arrivals=t.csv", "--warmup=0s")
    standin.world |= {"log": True, "log_inputs": True}
    standin.cli(*command)
    shapes = [batch.shape for batch in sent(standin)[:5]][::-1]
    assert shapes == [(1, 3), (1, 30), (1, 1), (1, 12), (1, 3)]
    (run,) = standin.json(*command, "--buckets=4,32", "--max-batch=2")["runs"]
    assert [row["samples"] for row in run["load"]["by_bucket"]] == [3, 2]
    for flags in (("--arrivals-length", "none"), ("--shapes", "ids:1x8,mask:1x8")):
        assert "dataset" not in standin.json(*command, *flags)["runs"][0]
    assert "A request has a length of 30" in standin.error(*command, "--buckets=16")


@pytest.mark.parametrize("model", ["decoder", "two-layers"])
def test_prompts_of_unlike_lengths_generate_what_they_do_alone(machine, model):
    (machine.folder / "ids").mkdir()
    for length in (3, 9, 6):
        prompt = np.random.default_rng(length).integers(97, size=(1, length))
        np.savez(machine.folder / "ids" / f"{length}.npz", input_ids=prompt)
    flags = ("--input=ids", "--new-tokens=6", "--iterations=1")
    alone, _ = machine.outputs(machine.onnx(model), *CPU, *flags)
    source = machine.onnx(model) if model == "two-layers" else model
    together, run = machine.outputs(source, *flags, "--batch", "2")
    assert list(together) == list(alone)
    for name in ("3/tokens", "6/tokens", "9/tokens"):
        assert together[name].tolist() == alone[name].tolist()
    assert run["tokens_per_s"] == pytest.approx(run["throughput_per_s"] * 1.5 * 6, rel=1e-4)


@pytest.mark.parametrize(
    "flags, said",
    [
        ("--input samples --buckets 8,16", "'s9' has a length of 32, which is past the last"),
        ("--input samples --buckets 64", "does not take 'ids' as 1x64"),
        ("--input samples --buckets 0,8", "each at least 1"),
        ("--input samples --buckets 64,1,024", "Write 1,024 as 1024"),
        ("--buckets 8", "--buckets needs requests of their own lengths"),
        ("--input samples --pad idz=1", "Did you mean 'ids'?"),
        ("--input samples --pad ids=0.5", "cannot hold 0.5"),
        ("--input samples --pad ids=x", "'x' is not a number"),
        ("--arrivals t.csv --arrivals-length note", "'n/a' in line 3 is no length"),
        ("--arrivals t.csv --arrivals-length note --input samples", "both give the lengths"),
        ("--arrivals t.csv", "both 'tokens' and 'length' could be"),
    ],
)
def test_what_cannot_be_padded_is_refused(standin, flags, said):
    folder(standin, [4, 32])
    standin.write("t.csv", "time,tokens,length,note\n0,1,1,1\n0.3,1,1,n/a\n1,1,1,1\n")
    assert said in one_line(standin.error("run", standin.engine("pooled"), *flags.split()))
