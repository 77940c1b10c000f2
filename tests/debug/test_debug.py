"""`debug`: each cause is named at its node, and a repair is right by an independent run."""

import shlex
import signal

import numpy as np
import onnx
import pytest

from benchmarks.faults_models import NODE, PLANTED, network
from benchmarks.graph import Graph
from tests.machines import CPU, FP16, QUICK, RTX, TIMED, one_line
from tests.worker.rewrites.graphs import compute, parse, random


def diagnose(machine, model, *flags, code=0):
    path = model.save(machine.folder / "m.onnx")
    return machine.json("debug", path, *flags, code=code)["diagnosis"]


def sine(g, x):
    return g.op("Sin", g.op("Cos", x, name="/cos"), name=NODE)


@pytest.mark.parametrize("name", ["a large product", "a small scale", "an epsilon", "an offset"])
def test_a_simulation_names_the_cause_and_mends_it(host, name):
    cause, plant = PLANTED[name]
    model = network(plant, 2)
    found = diagnose(host, model, *FP16, *CPU, "--save-onnx", "new.onnx", "-o", "r.html")
    assert (found["cause"], found["nodes"][0], found["builds"]) == (cause, NODE, 0)
    assert found["unseen_samples"] and len(found["fp32_nodes"]) <= 5
    x = random(16, 64, scale=0.5)
    mended = compute(onnx.load(host.folder / "new.onnx"), x=x)
    assert np.abs(mended - compute(model.model(), x=x)).max() < 0.1
    assert "The error along the network" in host.read("r.html")


@pytest.mark.parametrize(
    "x, said",
    [
        ([1, -1], "'0', the original itself gives NaN on the CPU, first at '/root' (Sqrt)"),
        ([-1, -1], "first at '/root' (Sqrt)"),
        ([1, np.nan], "first in its input 'x'"),
        ([np.inf, np.inf], "gives infinity on the CPU, first in its input 'x'"),
    ],
)
@pytest.mark.parametrize("scale", [1, 6e4])  # the second also overflows, which can be mended
def test_nan_that_the_original_gives_too_is_not_called_healthy(host, x, said, scale):
    g = Graph(np.float32)
    masked = g.op("Log", g.op("Neg", g.op("Abs", g.input("x", [2]))))  # NaN that goes nowhere
    kept = g.op("Where", g.op("IsNaN", masked), "x", masked)
    root = g.op("Mul", g.op("Sqrt", kept, name="/root"), g.constant(scale))
    g.output(g.op("Div", root, g.constant(scale)), "y", [2])
    for index, values in enumerate((x, [4, 4])):
        np.save(host.folder / f"{index}.npy", np.float32(values))
    model = g.save(host.folder / "m.onnx")
    assert said in host.error("debug", model, *FP16, *CPU, "--input=.", code=1)


def test_a_repair_also_mends_what_only_an_unseen_sample_shows(host):
    text = """(float[16] x, float[16] z) => (float[16] y) { a = Mul(x, k) b = Softsign(a)
        c = Mul(z, k) d = Softsign(c) y = Add(b, d) }"""
    onnx.save(parse(text, k=500.0), host.folder / "m.onnx")
    quiet, loud = np.ones(16, np.float32), np.full(16, 900, np.float32)
    np.savez(host.folder / "0.npz", x=loud, z=quiet)
    np.savez(host.folder / "1.npz", x=quiet, z=loud)
    host.cli("debug", "m.onnx", *FP16, *CPU, "--input=.", "--save-onnx=new.onnx")
    mended = compute(onnx.load(host.folder / "new.onnx"), x=loud, z=loud)
    assert mended == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("kind, dtype", [("float", np.float32), ("float16", np.float16)])
def test_rounding_inside_an_attention_is_found(host, kind, dtype):
    text = f"""({kind}[1, 2, 8, 16] x, {kind}[1, 1, 8, 8] mask) => ({kind}[1, 2, 8, 16] y) {{
        ["a"] y = Attention(x, x, x, mask) }}"""
    onnx.save(parse(text, opset=23), host.folder / "m.onnx")
    given = {"x": dtype(random(1, 2, 8, 16)), "mask": np.full((1, 1, 8, 8), -1e4, dtype)}
    np.savez(host.folder / "0.npz", **given)
    flags = (*FP16, *CPU, "--input=0.npz", "--save-onnx=new.onnx")
    found = host.json("debug", "m.onnx", *flags)["diagnosis"]
    assert (found["cause"], "a/Add" in str(found["nodes"][:3])) == ("rounding", True)
    wide = parse(text.replace("float16", "float"), opset=23)
    right = compute(wide, **{name: np.float32(array) for name, array in given.items()})
    assert compute(onnx.load(host.folder / "new.onnx"), **given) == pytest.approx(right, abs=0.02)


def test_an_export_that_overflows_is_mended_and_timed(machine):
    machine.world["rounds"] = True
    model = network(PLANTED["a large product"][1], 1, np.float16)
    found = diagnose(machine, model, "-o", "new.engine", *TIMED)
    assert (found["cause"], found["nodes"], found["builds"]) == ("overflow", [NODE], 2)
    assert found["time_interval"][0] <= found["time_ratio"] <= found["time_interval"][1]
    assert np.abs(machine.outputs(machine.folder / "new.engine")[0]["y"]).max() > 0.5


def test_a_healthy_engine_gives_none(machine):
    found = diagnose(machine, network(blocks=1))
    assert (found["cause"], found["nodes"], found["builds"]) == ("none", [], 1)


@pytest.mark.parametrize(
    "fault, cause, is_mended",
    [
        ({"miscompiles": ["Sin", ["HALF"]]}, "compiler", True),
        ({"misfuses": ["Cos", "Sin"]}, "compiler", True),
        ({"races": NODE}, "unstable", False),
    ],
)
def test_a_fault_of_the_engine_is_found_and_cut_out(standin, fault, cause, is_mended):
    standin.world |= fault
    model = network(sine, 12, np.float16)
    found = diagnose(standin, model, "--reproducer", "r.onnx", *TIMED, code=1 - is_mended)
    assert (found["cause"], found["repaired"]) == (cause, is_mended)
    assert NODE in found["nodes"][:2]
    nodes = [node.name for node in onnx.load(standin.folder / "r.onnx").graph.node]
    assert nodes == (["/cos", NODE] if "misfuses" in fault else [NODE])
    again = standin.json(*shlex.split(found["notes"][-1])[1:], *TIMED, code=1 - is_mended)
    assert again["diagnosis"]["cause"] == cause


@pytest.mark.parametrize("periods", [(5, 50), (200, 200)])
def test_a_rare_race_is_not_called_healthy_or_mended(standin, periods):
    standin.world |= {"races": NODE, "race_periods": periods}
    found = diagnose(standin, network(sine, 1), "-o", "new.engine", *TIMED, code=1)
    assert found["cause"] == "unstable" and f"probably at {NODE}" in found["summary"] and not found["files"]


@pytest.mark.parametrize("command", ["run --expect out.npz", "build --precision fp16", "tune --try rewrites"])
def test_other_checks_fail_on_a_race_too(standin, command):
    standin.world["races"] = NODE
    model = network(sine, 1).save(standin.folder / "m.onnx")
    standin.outputs(model, *CPU, x=random(16, 64))
    standin.cli(*command.split(), model, "--input=in.npz", code=1)


def test_an_error_that_builds_up_is_traced_to_its_start(standin):
    standin.world["miscompiles"] = ["Gemm", ["HALF"]]  # by 1 in 300, too little to be wrong
    g = Graph(np.float16)
    x = g.op("LayerNormalization", g.input("x", [16, 64]), g.constant(np.ones(64)))
    for step in range(14):
        if step == 2:
            x = g.op("Div", g.op("Gemm", x, g.constant(300 * np.eye(64)), name=NODE), g.constant(300))
        x = g.op("MatMul", x, g.constant(np.eye(64) + (step > 1) / 128))  # which magnifies a mean
    g.output(x, "y", [16, 64])
    found = diagnose(standin, g, *TIMED)
    assert (found["cause"], found["nodes"], found["fp32_nodes"]) == ("compiler", [NODE], [NODE])


def test_of_two_faults_the_one_that_was_seen_leads(standin):
    standin.world |= {"rounds": True, "misfuses": ["Cos", "Tanh"]}
    model = network(lambda g, x: g.op("Tanh", g.op("Cos", PLANTED["a large product"][1](g, x), name="/cos")), 1)
    found = diagnose(standin, model, *FP16, *TIMED)
    assert (found["cause"], found["nodes"], found["repaired"]) == ("overflow", [NODE], True)
    assert any("a second fault" in note and "compiler at /cos" in note for note in found["notes"])


def test_a_sum_that_may_overflow_on_longer_inputs_is_named(host):
    text = "(float[1, n, 4] x) => (float[1, 4, 4] y) { k = Abs(x) t = Transpose<perm = [0, 2, 1]>(k) y = MatMul(t, k) }"
    onnx.save(parse(text), host.folder / "m.onnx")
    np.save(host.folder / "x.npy", np.full((1, 16, 4), 8, np.float32))
    said = host.cli("debug", "m.onnx", *FP16, *CPU, "--dim", "n=1..16..8192", "--input=x.npy").stdout
    assert "'y' may overflow on longer inputs" in said


@pytest.mark.parametrize("how", ["error", "crash", "hang"])
def test_a_failed_build_is_reduced(standin, how):
    standin.world["unbuildable"] = ["Sin", how]
    model, flags = network(sine, 1), ()
    if how == "hang":  # each build that has the node waits for the time-out, so few should
        model, flags = Graph(np.float32), ("--timeout", "4s")
        model.output(sine(model, model.input("x", [16])), "y", [16])
    found = diagnose(standin, model, *flags, code=1)
    assert (found["cause"], found["nodes"]) == ("build", [NODE])


def test_tensorrt_rtx_fails_on_a_node_in_a_branch(host):
    pytest.importorskip("tensorrt_rtx")
    text = """(float[2, 8] x, bool c) => (float[2, 8] y) { a = Relu(x) y = If(c) <
        then_branch = t () => (float[2, 8] p) { b = Tanh(a) ["odd"] p = Unheard(b) },
        else_branch = e () => (float[2, 8] q) { q = Neg(a) }> }"""
    onnx.save(parse(text), host.folder / "m.onnx")
    command = host.error("build", "m.onnx", *RTX).partition("cause: trtbench ")[2]
    found = host.json(*shlex.split(command), "--reproducer", "r.onnx", code=1)["diagnosis"]
    assert (found["cause"], found["nodes"]) == ("build", ["odd"])
    assert "Unheard" in host.error("build", "r.onnx", *RTX)
    assert np.load(host.folder / "r.inputs.npz")["b"].shape == (2, 8)


def test_an_interrupted_search_keeps_its_answer(standin):
    standin.world["unbuildable"] = ["Sin", "error"]
    path = network(sine, 40).save(standin.folder / "m.onnx")
    with standin.start("debug", path, "-o", "r.json") as process:
        next(line for line in process.stderr if line.startswith("Build 2"))
        process.send_signal(signal.SIGINT)
        assert "best answer so far" in one_line(process.communicate(timeout=60)[0])
    assert process.returncode == 130 and not standin.leftovers()
    assert standin.read_json("r.json")["diagnosis"]["cause"] == "build"


def test_accuracy_and_against_decide_what_is_wrong(host):
    model = network(PLANTED["an offset"][1], 2)
    host.write("data.py", "import numpy as np\ndef load_data():\n  for i in range(4):\n"
               "    yield {'x': np.random.default_rng(i).random((16, 64), 'f')}")  # fmt: skip
    flags = (*FP16, *CPU, "--input=data.py", "--accuracy")
    assert diagnose(host, model, *flags, "cosine=0.5")["cause"] == "none"
    assert diagnose(host, model, *flags, "cosine=0.999")["cause"] == "rounding"
    network(sine, 2).save(host.folder / "other.onnx")
    said = host.error("debug", "m.onnx", *FP16, *CPU, "--against", "other.onnx", code=1)
    assert "two different models" in said


def test_a_failed_check_names_the_command(standin):
    network(blocks=1).save(standin.folder / "m.onnx")
    np.savez(standin.folder / "y.npz", y=np.zeros((16, 64), np.float32))
    said = standin.cli("run", "m.onnx", *QUICK, *FP16, "--expect=y.npz", code=1).stdout
    assert "trtbench debug m.onnx --precision fp16\n" in said


def test_refusals_and_the_api(host):
    network(PLANTED["a large scale"][1], 1).save(host.folder / "m.onnx")
    assert "also an input" in host.error("debug", "m.onnx", "--save-onnx=m.onnx")
    assert "builds no engine" in host.error("debug", "m.onnx", *CPU, "-o", "m.engine")
    program = """import trtbench as t
settings = t.RunSettings(provider="cpu", build=t.BuildSettings(precision=["fp16"]))
result = t.debug("m.onnx", settings)
print(result.diagnosis.cause, result.exit_code)"""
    assert host.python(program) == "overflow 0\n"


def test_a_fusion_in_fp32_is_broken_by_one_output(standin):
    standin.world["misfuses"] = ["Cos", "Sin"]
    found = diagnose(standin, network(sine, 60), "-o", "new.engine", *TIMED)
    assert (found["nodes"], found["extra_outputs"]) == (["/cos", NODE], ["/cos:0"])
    assert found["builds"] <= 12 and found["time_ratio"]
    assert set(standin.outputs(standin.folder / "new.engine")[0]) == {"y", "/cos:0"}
