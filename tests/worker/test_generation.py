"""Generation. The reference runs the whole text at once, with no cache to get wrong."""

import contextlib
import json

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks import decoders
from benchmarks.graph import Graph
from tests.machines import UNGATED, codes, message
from trtbench.errors import MachineError
from trtbench.worker import host as device_host
from trtbench.worker.stages.shape_memory import ShapeMemory
from trtbench.worker.stages.tokens import largest

SHORT = ("--iterations", "2")
CPU = ("--provider", "cpu", "--warmup", "0s", *SHORT)
PROMPT = np.random.default_rng(0).integers(97, size=(3, 5))


def assert_greedy(model, prompt, tokens, **others):
    """Each token has the best score, to within a GPU's rounding, given all those before it."""
    session = onnxruntime.InferenceSession(model)
    text = np.concatenate([prompt, tokens[:, :-1]], axis=1)
    batch, length = text.shape
    feed = {
        "input_ids": text,
        "attention_mask": np.ones_like(text),
        "position_ids": np.tile(np.arange(length), (batch, 1)),
        "write_indices": np.zeros(batch, np.int64),
        **others,
    }
    for tensor in session.get_inputs():
        if tensor.name.startswith("past"):
            _, heads, room, width = tensor.shape
            room = room if isinstance(room, int) else 0
            feed[tensor.name] = np.zeros((batch, heads, room, width), "f")
    feed = {tensor.name: feed[tensor.name] for tensor in session.get_inputs()}
    scores = session.run(["logits"], feed)[0][:, prompt.shape[1] - 1 :]
    chosen = np.take_along_axis(scores, tokens[..., None], -1)[..., 0]
    np.testing.assert_allclose(chosen, scores.max(-1), atol=0.02)
    assert len(np.unique(tokens)) > 5


def generated(machine, model, *flags):
    outputs, run = machine.outputs(model, *SHORT, "--new-tokens", "24", *flags, input_ids=PROMPT)
    assert outputs["tokens"].shape == (3, 24)
    return outputs["tokens"], run


@pytest.mark.parametrize("name", ["two-layers", "in-place"])
@pytest.mark.parametrize("graph", [(), ("--cuda-graph",)])
def test_the_tokens_are_those_of_the_whole_text(machine, name, graph):
    tokens, run = generated(machine, name, *graph)
    assert_greedy(machine.onnx(name), PROMPT, tokens)
    assert run["generation"]["opt_profiles"] == [0, 1]
    grows = name == "two-layers"
    assert run["generation"]["cache_bytes"] == 3 * 32 * 4 * (4 * 28 if grows else 2 * 64)
    assert run["generation"]["cache"] == ("growing" if grows else "in-place")
    if_asked = "fell-back" if grows else "captured"
    assert run["method"]["graph"] == (if_asked if graph else "off")
    if graph and grows:
        assert "every step has new shapes" in message(run, "graph-fallback")


@pytest.mark.parametrize("name", ["two-layers", "in-place"])
def test_on_the_cpu_from_onnx(host, name):
    tokens, run = generated(host, host.onnx(name), "--provider=cpu")
    assert_greedy(host.onnx(name), PROMPT, tokens)
    assert (run["batch"], run["generation"]["prompt_tokens"]) == (3, 5)
    assert not codes(run) - {"unsettled"}


def test_scores_may_have_their_steps_first_and_follow_other_logits(host):
    model = onnx.load(host.onnx("two-layers"))
    graph, helper = model.graph, onnx.helper
    next(node for node in graph.node if "logits" in node.output).output[0] = "plain"
    graph.node.append(helper.make_node("Transpose", ["plain"], ["logits"], perm=[1, 0, 2]))
    graph.node.append(helper.make_node("Neg", ["plain"], ["router_logits"]))
    logits = next(output for output in graph.output if output.name == "logits")
    graph.output.insert(0, onnx.ValueInfoProto(name="router_logits", type=logits.type))
    logits.CopyFrom(helper.make_tensor_value_info("logits", 1, [None, None, 97]))
    onnx.save(model, host.folder / "m.onnx")
    assert_greedy(host.onnx("two-layers"), PROMPT, generated(host, host.folder / "m.onnx", "--provider=cpu")[0])


def test_the_figures_add_up(standin):
    run = standin.run("decoder", *SHORT, "--prompt-tokens=7", "--new-tokens=17", "--batch=2")
    whole, first, step = (run["metrics"][f"{name}_ms"] for name in ("latency", "first_token", "inter_token"))
    assert (whole["count"], step["count"]) == (2, 32)
    assert whole["mean"] == pytest.approx(first["mean"] + 16 * step["mean"], rel=1e-3)
    assert run["tokens_per_s"] == pytest.approx(2 * 17 / whole["mean"] * 1e3, rel=1e-4)
    stretches = run["generation"]["by_context"]
    assert [row["name"] for row in stretches] == [f"{n}-{n + 1}" for n in range(8, 24, 2)]
    assert {row["metrics"]["inter_token_ms"]["count"] for row in stretches} == {4}
    assert run["memory_bytes"]["cache"] == 2 * run["generation"]["cache_bytes"]


def test_a_step_that_waits_for_its_launches_says_so(standin):
    flags = (*SHORT, "--new-tokens=4")
    assert "launch-bound" not in codes(standin.run("in-place", *flags))
    standin.world["launch_us"] = 200
    assert "--cuda-graph" in message(standin.run("in-place", *flags), "launch-bound")
    assert "fixed size" in message(standin.run("decoder", *flags), "launch-bound")
    assert "launch-bound" not in codes(standin.run("in-place", *flags, "--cuda-graph"))


def renamed(path, target, **names):
    model = onnx.load(path)
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
        for dim in value.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
    for node in model.graph.node:
        for field in (node.input, node.output):
            field[:] = [names.get(name, name) for name in field]
    onnx.save(model, target)
    return target


def test_feed_names_what_is_not_recognised(host):
    odd = {"past_key_values.0.key": "in1", "past_key_values.0.value": "in2", "logits": "out"}
    odd |= {"present.0.key": "b1", "present.0.value": "b2", "input_ids": "words"}
    model = renamed(host.onnx("decoder"), host.folder / "odd.onnx", **odd)
    assert "--feed 'state_out=state_in'" in host.error("run", model, *CPU, "--new-tokens=4")
    flags = ("--provider=cpu", *SHORT, "--new-tokens=24", "--feed=b*=in*,out=words")
    tokens = host.outputs(model, *flags, words=PROMPT)[0]["tokens"]
    assert_greedy(host.onnx("decoder"), PROMPT, tokens)


def test_an_engine_with_no_names_and_no_empty_cache_masks_its_start(machine):
    model = renamed(machine.onnx("decoder"), machine.folder / "plain.onnx")
    ranges = [
        f"--{bound}-shapes=input_ids:{n}x{new},position_ids:{n}x{new},"
        f"attention_mask:{n}x{past + new},past*:{n}x2x{past}x16"
        for bound, n, new, past in (("min", 1, 1, 1), ("opt", 2, 1, 8), ("max", 4, 8, 32))
    ]
    machine.cli("build", model, *ranges)
    tokens, run = generated(machine, model.with_suffix(".engine"))
    assert_greedy(machine.onnx("decoder"), PROMPT, tokens)
    assert run["generation"]["opt_profiles"] == [0, 0]


@pytest.mark.parametrize(
    "model, flags, words",
    [
        ("decoder", "--prompt-tokens 16 --new-tokens 33", "context would reach 48 tokens"),
        ("decoder", "--prompt-tokens 17 --new-tokens 2", "prefill of 1 x 17 tokens does not fit"),
        ("decoder", "--batch 5 --new-tokens 2", "prefill of 5 x 16"),
        ("in-place", "--prompt-tokens 60 --new-tokens 6", "reach 65 tokens, and the model has room"),
        ("decoder", "--prompt-tokens 4 --dim sequence_length=2", "--prompt-tokens is 4"),
        ("decoder", "--new-tokens 4 --streams 2", "--streams cannot be used with generation"),
        ("mlp", "--new-tokens 4", "no cache with a usual name"),
        ("counter", "--prompt-tokens 4", "needs an input for tokens"),
        ("counter", "--feed y=state", "No input is named 'state'"),
        ("text", "--feed y=ids", "the output is fp32 2x8, and the input int64 2x8"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(standin, model, flags, words):
    engine = standin.engine(model)
    standin.world["log"] = True
    (standin.folder / ".device" / "calls").touch()
    assert words in standin.error("run", engine, *flags.split())
    assert standin.calls("enqueue") == []


def test_a_streaming_model_carries_its_state_from_chunk_to_chunk(machine):
    (folder := machine.folder / "chunks").mkdir()
    for index in range(1, 12):
        np.save(folder / f"{index}.npy", np.full((1, 4), index, np.float32))
    for flags in (("--feed", "state_out=state_in"), ("--feed", "state_in=state_out", "--cuda-graph")):
        outputs, run = machine.outputs("counter", *flags, "--input", "x=chunks")
        assert [outputs[f"{n}/y"][0, 0] for n in range(1, 12)] == [n * (n + 1) for n in range(1, 12)]
        assert "gpu_ms" in run["metrics"] and "state-copied" not in codes(run)


def test_steps_with_no_tokens_start_afresh_for_each_request(host):
    flags = ("--provider=cpu", "--new-tokens=5", "--input=x=1", "--input=state_in=10")
    outputs, run = host.outputs(host.onnx("counter"), *flags)
    assert (outputs["y"][0, 0], outputs["state_out"][0, 0]) == (30, 15)
    assert run["metrics"]["inter_token_ms"]["count"] == 80


def test_a_slower_step_fails_the_default_gate_live_and_stored(standin):
    base, new = standin.engine("decoder"), standin.engine("two-layers")
    flags = ("--prompt-tokens=4", "--new-tokens=4", "--warmup=0s", *SHORT)
    standin.cli("run", base, *flags, "-o", "base.json")
    for sides in ((base, new, *flags, "--rounds=3"), ("base.json", new, "--noise=5%")):
        rows = standin.json("compare", *sides, code=1)["comparisons"]
        assert {row["metric"] for row in rows if row["failed"]} == {*("latency_ms", "first_token_ms", "inter_token_ms")}
    standin.cli("run", base, flags[0], "--new-tokens=5", *SHORT, "-o", "longer.json")
    assert "new_tokens: base 4, new 5" in standin.error("compare", "base.json", "longer.json")


def test_other_tokens_fail_the_output_check(host):
    sides = (host.onnx("decoder"), host.onnx("other-decoder"))
    flags = (*CPU, "--new-tokens=4", "--rounds=2", "--check-outputs", *UNGATED)
    (run,) = host.json("compare", *sides, *flags, code=1)["runs"]
    assert [(check["name"], check["passed"]) for check in run["output_checks"]] == [
        *(("tokens", False), ("first_logits", False))
    ]


def test_limits_suites_and_traffic(standin):
    standin.write(
        "s.toml",
        f"""
[[case]]
model = "{standin.engine("decoder")}"
prompt-tokens = [4, 8]
new-tokens = 21
iterations = 1
limit = {{ "inter_token_ms.p99" = "1s", tokens_per_s = "100000/s" }}
""",
    )
    runs = standin.json("suite", "s.toml", code=1)["runs"]
    assert [run["name"] for run in runs] == ["decoder prompt=4", "decoder prompt=8"]
    assert [limit["passed"] for limit in runs[0]["limits"]] == [True, False]
    assert runs[0]["metrics"]["inter_token_ms"]["count"] == 100
    flags = ("--new-tokens=2", "--prompt-tokens=2", "--rate=50/s", "--max-batch=2")
    run = standin.run("decoder", *flags)
    assert (run["load"]["requests"], run["load"]["padded_to"]) == (20, 2)
    service, whole = (run["metrics"][key]["median"] for key in ("service_ms", "latency_ms"))
    assert service == pytest.approx(whole, rel=0.01)


def test_layers_are_those_of_one_step(machine):
    run = machine.run("decoder", *SHORT, "--prompt-tokens=4", "--new-tokens=6", "--layers")
    assert len(run["layers"]) > 3
    if machine.kind == "standin":
        step = run["metrics"]["inter_token_ms"]["median"]
        assert sum(layer["ms"] for layer in run["layers"]) == pytest.approx(step, rel=0.05)


def test_128_cache_tensors(standin):
    decoders.growing(64, width=4).save(standin.folder / "deep.onnx")
    standin.world["queue"] = 10_000
    flags = ("--prompt-tokens=2", "--new-tokens=4", "--iterations=1", "--warmup=0s")
    standin.cli("build", "deep.onnx")
    assert len(standin.json("inspect", "deep.engine")["dimensions"]) == 3
    text = standin.cli("run", "deep.engine", *flags, "--details").stdout
    assert "in 128 tensors that grow" in text
    error = standin.error("run", "deep.engine", "--new-tokens=4096")
    assert "'past_key_values.*'" in error and len(error) < 800


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_the_largest_score_whatever_its_type_and_sign(dtype):
    scores = np.random.default_rng(0).normal([[0], [-50], [50]], 3, (3, 1000)).astype(dtype)
    assert largest(scores).tolist() == scores.astype(np.float32).argmax(1).tolist()


def test_a_tensorrt_llm_engine_is_recognised(host):
    engine = host.copy(host.engine("mlp"), "llama/rank0.engine")
    config = {"build_config": {"plugin_config": {"gpt_attention_plugin": "auto"}}}
    host.write("llama/config.json", json.dumps(config))
    for path in (engine.parent, engine):
        assert "built by TensorRT-LLM" in host.error("run", path, "--new-tokens=4")
    assert "trtllm-bench" in host.cli("inspect", engine).stdout


def test_under_traffic_the_first_token_counts_from_when_its_request_was_due(standin):
    flags = ("--new-tokens=4", "--prompt-tokens=2", "--rate=45/s")
    run = standin.run("decoder", *flags, "--limit", "first_token_ms.mean=6ms", code=1)
    mean = {key: summary["mean"] for key, summary in run["metrics"].items()}
    assert mean["first_token_ms"] < 6 < mean["queue_ms"]
    assert run["limits"][0]["value"] == mean["request_first_token_ms"]
    waited = mean["queue_ms"] + mean["first_token_ms"]
    assert mean["request_first_token_ms"] == pytest.approx(waited, rel=0.01)


def test_another_starting_context_does_not_compare(host):
    flags = ("run", host.onnx("decoder"), *CPU, "--prompt-tokens=2", "--new-tokens=2")
    host.cli(*flags, "-o", "a.json")
    text = host.cli(*flags, "-o", "b.json", "--dim", "past_sequence_length=900").stdout
    assert "and a context of 900" in text
    assert "past_tokens: base 0, new 900" in host.error("compare", "a.json", "b.json")


def test_a_mask_that_is_given_is_never_dropped(host):
    flags = ("run", host.onnx("decoder"), *CPU, "--prompt-tokens=2", "--new-tokens=2")
    host.cli(*flags, "--input", "attention_mask=1")
    assert "sets 'attention_mask' itself" in host.error(*flags, "--input", "attention_mask=0")


def by_position(path, rows):
    """A decoder whose scores are those rows, with one name for its cache's length in and out."""
    g = Graph(np.float32)
    ids = g.op("Cast", g.input("input_ids", [1, "n"], np.int64), to=1)
    row = g.op("Unsqueeze", ids, g.constant([2], np.int64))
    cache = g.op("Concat", g.input("past_key", [1, "length", 1]), row, axis=1)
    g.output(cache, "present_key", [1, "length", 1])
    scores = g.op("Gather", g.constant(rows), g.input("position_ids", [1, "n"], np.int64))
    g.output(scores, "logits", [1, "n", 2])
    return g.save(path)


def test_a_later_step_s_faults_are_found(host):
    model = by_position(host.folder / "m.onnx", [[0, 1], [1, -np.inf], [np.nan, 1], [0, 1]])
    flags = (model, *CPU, "--prompt-tokens=1", "--new-tokens")
    run = host.run(*flags, "2")
    assert "non-finite-outputs" not in codes(run)
    assert run["generation"]["cache"] == "growing"
    assert "'logits_of_token_3'" in host.cli("run", *flags, "4").stdout
    assert "failed at a context of 5 tokens" in host.error("run", *flags, "6")


def test_a_sum_must_agree_with_its_parts(host):
    sizes = "past_sequence_length + sequence_length=20,past_sequence_length=16,sequence_length=1"
    assert "its parts come to 17" in host.error("run", host.onnx("decoder"), *CPU, "--dim", sizes)


def test_a_range_of_batches_alone_keeps_a_decoder_s_profiles(standin):
    flags = ("--runtime=tensorrt", "--dim=batch_size=1..2..12", "-o", "m.engine")
    standin.cli("build", standin.onnx("decoder"), *flags)
    flags = (*SHORT, "--batch=12", "--prompt-tokens=4", "--new-tokens=3")
    assert standin.run(standin.folder / "m.engine", *flags)["generation"]["opt_profiles"] == [0, 1]


def test_memory_that_the_runtime_keeps_for_each_length_is_told(standin):
    decoders.growing(1).save(standin.folder / "llm.onnx")
    flags = ("run", "llm.onnx", "--prompt-tokens", 2, "--new-tokens", 70, "--iterations", 1)
    assert "shapes-take-memory" not in codes(standin.json(*flags)["runs"][0])
    standin.world["shape_bytes"] = 4 << 20
    text = message(standin.json(*flags)["runs"][0], "shapes-take-memory")
    assert "keeps 4.0" in text and "That is 28" in text


@pytest.mark.parametrize("step_bytes, stops_at", [(2000, 66), (1000, None)])
def test_steps_that_would_fill_the_host_s_memory_stop_early(monkeypatch, step_bytes, stops_at):
    launches = []
    monkeypatch.setattr(device_host, "memory_bytes", lambda: step_bytes * len(launches))
    monkeypatch.setattr(device_host, "free_memory_bytes", lambda: 10**6)
    watch = ShapeMemory(1000)
    with pytest.raises(MachineError, match="is free") if stops_at else contextlib.nullcontext():
        for _ in range(1000):
            watch(lambda: launches.append(1))
    assert len(launches) == (stops_at or 1000)
