"""An engine that we write is as fast in a plain program as we say, and `--layers` explains it."""

import onnx
import pytest

from tests import small_models
from tests.machines import CPU, FP16, QUICK, codes, message
from trtbench.build.layer_details import with_details


def described(run):
    return [(x.get("type"), x["onnx_nodes"], x["outputs"], x.get("flops")) for x in run["layers"]]


def build(machine, model, name, *flags):
    machine.cli("build", machine.onnx(model), "-o", name, *machine.runtime, *small_models.MODELS[model][1], *flags)
    return machine.folder / name


@pytest.mark.parametrize(
    "model, flags", [("mlp", ()), ("profiles", ("--opt-profile", "1")), ("decoder", ("--new-tokens", "4"))]
)
def test_the_kept_details_are_those_that_the_engine_would_hold(machine, model, flags):
    plain = machine.run(build(machine, model, "plain.engine"), "--layers", *flags)
    embedded = build(machine, model, "embedded.engine", "--embed-layer-details")
    assert described(plain) == described(machine.run(embedded, "--layers", *flags))
    assert any(layer["onnx_nodes"] for layer in plain["layers"])
    machine.cache = machine.folder / "another machine's"
    elsewhere = machine.run(machine.folder / "plain.engine", "--layers", *flags)
    assert not any(layer["onnx_nodes"] for layer in elsewhere["layers"])


@pytest.mark.gpu
def test_an_engine_built_with_no_gpu_is_explained_where_there_is_one(gpu):
    machine, gpu.cache = gpu, gpu.folder / "cache"
    machine.variables["CUDA_VISIBLE_DEVICES"] = ""
    engine = build(machine, "mlp", "m.engine", *FP16)
    assert list(machine.cache.glob("trtbench/layers/*.twin"))
    del machine.variables["CUDA_VISIBLE_DEVICES"]
    assert any(layer["onnx_nodes"] for layer in machine.run(engine, "--layers")["layers"])
    assert not list(machine.cache.glob("trtbench/layers/*.twin"))


def test_details_are_timed_as_a_plain_program_has_them(standin):
    standin.world["details_us"] = 600
    plain, detailed = (standin.engine("mlp"), build(standin, "mlp", "d.engine", "--embed-layer-details"))
    usual = standin.run(plain)["metrics"]["latency_ms"]["median"]
    for model, flags, extra in ((standin.onnx("mlp"), (), 0), (detailed, (), 0.6), (detailed, ("--nvtx", "names"), 0)):
        run = standin.run(model, *flags)
        assert run["metrics"]["latency_ms"]["median"] == pytest.approx(usual + extra, abs=0.03)
        assert ("detailed-engine" in codes(run)) == bool(extra)
    assert "of a request's time" in message(standin.run(detailed), "detailed-engine")


def test_a_twin_with_other_layers_explains_nothing():
    names, twin = {"Layers": ["a", "b"]}, [{"Name": "b"}, {"Name": "a"}]
    assert with_details(names, {"Layers": twin}) == {"Layers": twin[::-1]}
    assert with_details(names, {"Layers": twin[:1]}) == with_details(names, None) == names


def test_the_dynamo_exporter_s_modules(standin):
    model = small_models.mlp().model()
    for index, node in enumerate(model.graph.node):
        module = f"blocks.{index // 2}.{'act' if index % 2 else 'fc'}"
        node.name = f"node_{'tanh' if index % 2 else 'linear'}_{index}"
        scopes = ["", "blocks", f"blocks.{index // 2}", module, node.name[5:]]
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    onnx.save(model, standin.folder / "m.onnx")
    standin.cli("build", "m.onnx", "--runtime=tensorrt")
    for command in (("m.engine",), ("m.onnx", *CPU)):
        said = standin.cli("run", *command, *QUICK, "--layers", "-o", "r.json").stdout
        assert "/blocks." in said and "node_linear" not in said
    assert ["/blocks.0/fc/MatMul"] in [x["node_paths"] for x in standin.read_json("r.json")["runs"][0]["layers"]]
