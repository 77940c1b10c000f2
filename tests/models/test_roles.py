"""Decoders of other exporters. The reference is a plain loop that knows each model's inputs."""

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks import decoders
from benchmarks.graph import Graph
from tests.machines import codes, message
from tests.worker.test_generation import CPU, PROMPT, SHORT, renamed

NEW = 20  # more than a recurrent state is wide
BATCH = len(PROMPT)
SOUND = np.random.default_rng(1).normal(size=(BATCH, 12, 8)).astype(np.float32)
FEW_TOKENS = ("--prompt-tokens", "2", "--new-tokens", "3")


def optimum_inputs(ids, past):
    batch, length = ids.shape[:2]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
    }


def sherpa_inputs(ids, past):
    return {"tokens": ids, "offset": np.array([past])}


def zeros(**shapes):
    return {f"past_key_values.{name}": np.zeros(shape, "f") for name, shape in shapes.items()}


def empty_cache(layer):
    return zeros(**{f"{layer}.{kind}": (BATCH, 2, 0, 16) for kind in ("key", "value")})


SHERPA_CACHE = {f"in_n_layer_self_{kind}_cache": np.zeros((1, BATCH, 48, 32), "f") for kind in "kv"}
FOLDED_CACHE = zeros(**{"0.key": (BATCH * 2, 16, 0), "0.value": (BATCH * 2, 0, 16)})
HYBRID_CACHE = empty_cache(1) | zeros(**{"0.conv_state": (BATCH, 32, 1), "0.recurrent_state": (BATCH, 2, 16, 16)})


def assert_as_a_plain_loop(machine, tokens, model, inputs_at, cache):
    """The loop reads our tokens, so that a near tie on a GPU does not change the later ones."""
    session = onnxruntime.InferenceSession(model)
    names = [output.name for output in session.get_outputs()]
    ids = PROMPT
    past = 0
    assert tokens.shape == (BATCH, NEW) and len(np.unique(tokens)) > 5
    for chosen in tokens.T:
        outputs = dict(zip(names, session.run(None, inputs_at(ids, past) | cache), strict=True))
        scores = outputs["logits"][:, -1]
        slack = 0.02 if machine.kind == "gpu" else 1e-5
        np.testing.assert_allclose(scores[range(BATCH), chosen], scores.max(1), atol=slack)
        cache = {name: outputs[name.replace("past_key_values", "present").replace("in_n", "out_n")] for name in cache}
        past += ids.shape[1]
        ids = chosen[:, None]


@pytest.fixture(params=["cpu", "engine"])
def generate(request, machine):
    """The tokens and the run of a model, with ONNX Runtime and with TensorRT."""
    if request.param == "cpu" and machine.kind == "gpu":
        pytest.skip("It needs no GPU.")
    provider = ("--provider", "cpu") if request.param == "cpu" else ()

    def generate(model, *flags, **inputs):
        flags = (*provider, *SHORT, "--new-tokens", NEW, *flags)
        outputs, run = machine.outputs(model, *flags, **inputs)
        return next(outputs[name] for name in outputs if name.endswith("tokens")), run

    return generate


def saved(machine, graph):
    return graph.save(machine.folder / "model.onnx")


def relabelled(model, **names):
    """A copy with other names for its tensors, and the same for its dimensions."""
    proto = onnx.load(model)
    for value in (*proto.graph.input, *proto.graph.output):
        value.name = names.get(value.name, value.name)
    for node in proto.graph.node:
        for field in (node.input, node.output):
            field[:] = [names.get(name, name) for name in field]
    path = model.with_name("relabelled.onnx")
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize("flags", [(), ("--input", "offset=0")])
def test_an_offset_advances(machine, generate, flags):
    model = saved(machine, decoders.sliced())
    tokens, run = generate(model, *flags, tokens=PROMPT)
    assert_as_a_plain_loop(machine, tokens, model, sherpa_inputs, SHERPA_CACHE)
    assert not codes(run) & {"inputs-not-advanced", "shapes-guessed"}


def test_an_offset_may_be_a_scalar(machine, generate):
    graph = decoders.sliced()
    expected, _ = generate(saved(machine, graph), tokens=PROMPT)
    graph.inputs = [value for value in graph.inputs if value.name != "offset"]
    operands = graph.input("start_pos", [], np.int64), graph.constant([1], np.int64)
    graph.nodes.insert(0, onnx.helper.make_node("Reshape", operands, ["offset"]))
    tokens, _ = generate(saved(machine, graph), "--role=start_pos=start", tokens=PROMPT)
    assert tokens.tolist() == expected.tolist()


def test_an_offset_that_is_part_of_the_shapes_is_never_frozen_in_a_graph(machine):
    model = saved(machine, decoders.sliced())
    machine.cli("build", model, "--batch", BATCH, "--prompt-tokens", 8, "--new-tokens", 24)
    engine = model.with_suffix(".engine")
    flags = (*SHORT, "--new-tokens", NEW, "--cuda-graph")
    outputs, run = machine.outputs(engine, *flags, tokens=PROMPT)
    assert_as_a_plain_loop(machine, outputs["tokens"], model, sherpa_inputs, SHERPA_CACHE)
    assert "every step has new shapes" in message(run, "graph-fallback")
    assert "would reach 44 tokens" in machine.error("run", engine, "--input=in.npz", "--new-tokens=40")


@pytest.mark.parametrize("role", ["start", "positions"])
def test_roles_stand_in_for_names(machine, generate, role):
    model = saved(machine, decoders.sliced())
    odd = relabelled(model, offset="where", tokens="words")
    tokens, _ = generate(odd, "--role", f"where={role}", "--role=words=tokens", words=PROMPT)
    assert_as_a_plain_loop(machine, tokens, model, sherpa_inputs, SHERPA_CACHE)


def test_a_mask_and_positions_by_their_roles(machine, generate):
    model = saved(machine, decoders.growing(1))
    odd = relabelled(model, attention_mask="seen", position_ids="places")
    tokens, _ = generate(odd, "--role=seen=mask,pla*=positions", input_ids=PROMPT)
    assert_as_a_plain_loop(machine, tokens, model, optimum_inputs, empty_cache(0))


def test_embeddings(machine, generate):
    model = saved(machine, decoders.embedded())
    prompt = np.random.default_rng(2).normal(size=(*PROMPT.shape, 32)).astype(np.float32)

    def inputs_at(ids, past):
        usual = optimum_inputs(ids, past)
        return {
            "inputs_embeds": prompt[:, -1:] if past else prompt,
            "attention_mask": usual["attention_mask"],
            "position_ids": np.stack([usual["position_ids"]] * 3),
        }

    tokens, run = generate(model, inputs_embeds=prompt)
    assert_as_a_plain_loop(machine, tokens, model, inputs_at, empty_cache(0))
    assert (run["batch"], run["generation"]["prompt_tokens"]) == PROMPT.shape
    assert "not the model's own text" in message(run, "inputs-not-advanced")

    g = Graph(np.float32)
    rows = g.op("Identity", g.input("rows", [decoders.B, decoders.S, 32]))
    g.output(rows, "embedded", [decoders.B, decoders.S, 32])
    g.save(machine.folder / "embed.onnx")
    odd = relabelled(model, inputs_embeds="x")
    stages = f'[[stage]]\nmodel = "embed.onnx"\n[[stage]]\nmodel = "{odd.name}"\n'
    pipeline = machine.write("p.toml", stages + 'feed.x = "embed.embedded"')
    tokens, run = generate(pipeline, "--role=x=embeddings", rows=prompt)
    assert_as_a_plain_loop(machine, tokens, model, inputs_at, empty_cache(0))
    assert "shapes-guessed" not in codes(run)


@pytest.mark.parametrize(
    "rows, flags",
    [
        ("batch_size * num_heads", ("--dim", "num_heads=2")),
        ("batch_size x num_heads", ("--dim", "num_heads=2")),
        ("batch_size x num_heads", ("--dim", "batch_size x num_heads=6")),
        ("rows", ("--dim", "rows=6")),
        (None, ("--shapes", "*.key:6x16x0,*.value:6x0x16")),
    ],
)
def test_heads_that_are_folded_into_the_batch(machine, generate, rows, flags):
    model = saved(machine, decoders.folded(rows))
    tokens, run = generate(model, *flags, input_ids=PROMPT)
    assert_as_a_plain_loop(machine, tokens, model, optimum_inputs, FOLDED_CACHE)
    assert run["batch"] == BATCH and "shapes-guessed" not in codes(run)


@pytest.mark.parametrize("has_names", [True, False])
def test_an_engine_knows_its_folded_heads(machine, has_names):
    model = saved(machine, decoders.folded())
    built = model
    flags = ["--dim", "num_heads=2"]
    if not has_names:
        built = renamed(model, machine.folder / "plain.onnx")
        flags = [
            f"--{bound}-shapes=input_ids:{n}x{new},position_ids:{n}x{new},"
            f"attention_mask:{n}x{past + new},*.key:{2 * n}x16x{past},*.value:{2 * n}x{past}x16"
            for bound, n, new, past in (("min", 1, 1, 0), ("opt", 2, 1, 8), ("max", 4, 8, 32))
        ]
    machine.cli("build", built, *flags)
    flags = (*SHORT, "--new-tokens", NEW)
    outputs, _ = machine.outputs(built.with_suffix(".engine"), *flags, input_ids=PROMPT)
    assert_as_a_plain_loop(machine, outputs["tokens"], model, optimum_inputs, FOLDED_CACHE)


@pytest.mark.parametrize("rows, words", [("batch_size x num_heads", "--dim num_heads=N"), (None, "batch times heads")])
def test_a_missing_number_of_heads_is_named(host, rows, words):
    model = saved(host, decoders.folded(rows))
    assert words in host.error("run", model, *CPU, *FEW_TOKENS, "--batch=2")


@pytest.mark.parametrize("name", ["recurrent_state", "value"])
def test_a_recurrent_state_never_fills_and_starts_afresh(machine, generate, name):
    model = saved(machine, decoders.hybrid())
    prefixes = ("past_key_values", "present")
    names = {f"{prefix}.0.recurrent_state": f"{prefix}.0.{name}" for prefix in prefixes}
    tokens, _ = generate(relabelled(model, **names), input_ids=PROMPT)
    assert_as_a_plain_loop(machine, tokens, model, optimum_inputs, HYBRID_CACHE)


def test_a_role_lifts_the_limit_of_what_is_named_as_a_cache(host):
    g = Graph(np.float32)
    ids = g.op("Cast", g.input("input_ids", [1, 1], np.int64), to=1)
    ids = g.op("Add", ids, g.op("Cast", g.input("position_ids", [1, 1], np.int64), to=1))
    total = g.output(g.op("Add", g.input("past_kv", [1, 2, 2]), ids), "present_kv", [1, 2, 2])
    g.output(g.op("Identity", total), "logits", [1, 2, 2])
    flags = (saved(host, g), *CPU, "--new-tokens=5", "--input", "input_ids=1")
    assert "--role NAME=state" in host.error("run", *flags)
    outputs, _ = host.outputs(*flags, "--role", "past_kv=state")
    assert outputs["first_logits"].tolist() == [[1, 1]]


def test_an_encoder_gives_its_length_to_the_cache_and_the_mask(machine, generate):
    model = saved(machine, decoders.translator())
    encoder = decoders.encoder().save(machine.folder / "encoder.onnx")
    stages = '[[stage]]\nmodel = "encoder.onnx"\n[[stage]]\nmodel = "model.onnx"\n'
    feed = 'feed.encoder_hidden_states = "encoder.last_hidden_state"'
    flags = ("--limit", "latency_ms=1000s")
    pipeline = machine.write("p.toml", stages + feed)
    tokens, run = generate(pipeline, *flags, input_features=SOUND, input_ids=PROMPT)
    assert "shapes-guessed" not in codes(run)
    (heard,) = onnxruntime.InferenceSession(encoder).run(None, {"input_features": SOUND})

    def inputs_at(ids, past):
        return optimum_inputs(ids, past) | {
            "encoder_hidden_states": heard,
            "encoder_attention_mask": np.ones((BATCH, 12), np.int64),
            "use_cache_branch": np.array([past > 0]),
        }

    cache = empty_cache("0.decoder")
    cache |= zeros(**{f"0.encoder.{kind}": (BATCH, 2, 12, 16) for kind in ("key", "value")})
    assert_as_a_plain_loop(machine, tokens, model, inputs_at, cache)


def test_a_fed_size_settles_the_name_that_it_is_half_of(host):
    g = Graph(np.float32)
    x = g.op("ReduceSum", g.input("x", ["n", "frames / 2", 32]))
    g.output(g.op("Add", g.input("weights", ["n", "frames"]), x), "y", [1, "n", "frames"])
    saved(host, g)
    host.copy(host.onnx("encoder"), "encoder.onnx")
    stages = '[[stage]]\nmodel = "encoder.onnx"\n[[stage]]\nmodel = "model.onnx"\n'
    pipeline = host.write("p.toml", stages + 'feed.x = "encoder.last_hidden_state"')
    run = host.run(pipeline, *CPU, "--batch=1")
    assert run["shapes"]["model.weights"] == [1, 24] and "shapes-guessed" not in codes(run)


def with_input(host, name, shape, dtype, twin=False):
    """A decoder with one more input, which it reads."""
    g = decoders.growing(1)
    extra = g.input(name, shape, dtype)
    g.output(g.op("Identity", extra), "echo", shape, dtype)
    if not twin:
        g.outputs.pop()
        g.output(g.op("ReduceSum", g.op("Cast", "echo", to=1), keepdims=0), "sum", [])
    return saved(host, g)


@pytest.mark.parametrize(
    "name, shape, dtype, twin",
    [
        ("step", [1], np.int64, False),
        ("token_type_ids", [decoders.B, decoders.S], np.int64, False),
        ("encoder_lengths", [decoders.B], np.int32, False),
        ("allowed", [decoders.B, 1, decoders.S, decoders.TOTAL], np.bool_, False),
        ("offset", [decoders.B, 4], np.float32, False),
        ("t", [], np.float32, False),
        ("table", [decoders.S, 16], np.float32, False),
        ("rope_cos", [1, 1, 16], np.float32, False),
        ("h0", [decoders.B, 16], np.float32, True),
    ],
)
def test_an_unknown_input_is_never_made_up(host, name, shape, dtype, twin):
    flags = (with_input(host, name, shape, dtype, twin), *CPU, *FEW_TOKENS)
    assert f"--role {name}=ROLE" in host.error("run", *flags)


def test_an_unknown_input_may_be_given_or_called_data(host):
    flags = (with_input(host, "language", [1], np.int64), *CPU, *FEW_TOKENS)
    assert "--role" in message(host.run(*flags, "--input", "language=3"), "inputs-not-advanced")
    assert "inputs-not-advanced" not in codes(host.run(*flags, "--role", "language=data"))


@pytest.mark.parametrize("name, shape", [("audio", [decoders.B, 7, 16]), ("n_layer_cross_k", [2, decoders.B, 7, 16])])
def test_data_needs_no_role(host, name, shape):
    run = host.run(with_input(host, name, shape, np.float32), *CPU, *FEW_TOKENS, "--batch=2")
    assert "inputs-not-advanced" not in codes(run)


def test_a_fixed_cache_must_be_told_where_to_write(standin):
    model = relabelled(saved(standin, decoders.sliced()), offset="where")
    for provider in ((), CPU):
        flags = ("run", model, *FEW_TOKENS, *provider)
        assert "--role where=ROLE" in standin.error(*flags)
        assert "--role where=start" in standin.error(*flags, "--input", "where=0")


def test_tokens_with_no_usual_name_are_not_taken_for_data(host):
    model = relabelled(saved(host, decoders.sliced()), tokens="words")
    assert "--role words=ROLE" in host.error("run", model, *CPU, "--new-tokens=3")
    assert "--role NAME=tokens" in host.error("run", model, *CPU, *FEW_TOKENS)


def test_a_check_of_outputs_makes_up_only_tokens(host):
    model = relabelled(saved(host, decoders.sliced()), offset="where")
    flags = ("compare", model, model, *CPU, *FEW_TOKENS, "--rounds=2", "--fail-on=never")
    result = host.json(*flags, "--check-outputs", "--role", "where=start")
    assert all(check["passed"] for check in result["runs"][0]["output_checks"])
    assert "ids-not-covered" not in str(result)


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--role position_ids=position", "Did you mean 'positions'?"),
        ("--role position_id=start", "Did you mean 'position_ids'?"),
        ("--role *_ids=tokens", "Only one input can have the role tokens"),
        ("--role input_ids=embeddings", "so its role cannot be embeddings"),
        ("--role position_ids=state", "--feed 'OUTPUT=position_ids'"),
        ("--role *.key=data --feed present.0.key=*.key", "so its role cannot be data"),
    ],
)
def test_a_wrong_role_is_refused(host, flags, words):
    assert words in host.error("run", host.onnx("decoder"), *CPU, *flags.split())


def test_roles_in_a_build_a_suite_a_pipeline_and_python(standin):
    relabelled(saved(standin, decoders.sliced()), offset="where")
    standin.cli("build", "relabelled.onnx", "--role", "where=start", "-o", "m.engine")
    keys = 'model = "m.engine"\nprompt-tokens = 2\nnew-tokens = 2\nrole = { where = "start" }\n'
    standin.write("suite.toml", f"[[case]]\n{keys}iterations = 2")
    standin.write("p.toml", f"[[stage]]\n{keys}")
    (run,) = standin.json("suite", "suite.toml")["runs"]
    assert run["settings"]["roles"] == {"where": "start"}
    assert standin.run(standin.folder / "p.toml", *SHORT)["generation"]["new_tokens"] == 2
    assert "No stage that generates has an input named 'w'" in standin.error("run", "p.toml", "--role", "w=start")
    printed = standin.python(
        "import trtbench\n"
        "settings = trtbench.RunSettings(new_tokens=3, iterations=2, roles={'where': 'start'})\n"
        "print(trtbench.run('m.engine', settings).runs[0].generation.new_tokens)"
    )
    assert printed.split() == ["3"]
