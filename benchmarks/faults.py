"""`debug` on 20 faulty models and 10 healthy ones, and its memory on a large graph.

With no GPU it simulates, and leaves out the model whose fault only an engine shows.
"""

import json
import re
import statistics

import numpy as np

from benchmarks import models
from benchmarks.faults_models import NODE, PLANTED, network

_FP16 = ("--precision", "fp16")
# Each real model's cause and true nodes. Where FP16 alone does no harm, a fault is planted.
_REAL = {
    "flan-t5-small": ("overflow", r"layer_norm/Pow|DenseReluDense/wo/MatMul"),
    "t5-small": ("overflow", r"layer_norm/Pow"),
    "minilm": ("underflow", NODE),
    "resnet-18": ("overflow", NODE),
    "dinov2": ("rounding", NODE),
}
_DETOURS = {
    "overflow": ("Mul", "Div", 6e4),
    "underflow": ("Mul", "Div", 1e-8),
    "rounding": ("Add", "Sub", 2e3),
}


def _with_detour(source, cause, target):
    """A copy in which one product's result goes through two nodes that undo each other."""
    import onnx
    from onnx import helper, numpy_helper

    model = onnx.load(source)
    nodes = model.graph.node
    products = [index for index, node in enumerate(nodes) if node.op_type in ("Conv", "MatMul")]
    index = products[len(products) // 2]
    name = nodes[index].output[0]
    nodes[index].output[0] = "before"
    there, back, constant = _DETOURS[cause]
    model.graph.initializer.append(numpy_helper.from_array(np.float32(constant), "detour"))
    nodes.insert(index + 1, helper.make_node(there, ["before", "detour"], ["moved"], NODE))
    nodes.insert(index + 2, helper.make_node(back, ["moved", "detour"], [name], f"{NODE}/back"))
    onnx.save(model, target)
    return target


def _faulty(bench, has_gpu):
    """Each one's name, file, cause, true nodes and flags."""
    for index, (name, (cause, plant)) in enumerate(PLANTED.items()):
        path = network(plant).save(bench.folder / f"faulty{index}.onnx")
        yield name, path, cause, NODE, () if cause == "build" else _FP16
    path = network(PLANTED["a large square"][1], dtype=np.float16).save(bench.folder / "16.onnx")
    yield "an FP16 export", path, "overflow", NODE, ()
    for name, folder in bench.pretrained(_REAL).items():
        cause, nodes = _REAL[name]
        path = folder / "model.onnx"
        if nodes == NODE:
            path = _with_detour(path, cause, bench.folder / f"{name}.onnx")
        yield name, path, cause, nodes, (*_FP16, "--input", folder / "seen")
    if has_gpu:  # the known fault of docs/support.md
        path = models.resnet(50, dtype=np.float32).save(bench.folder / "resnet.onnx")
        yield "ResNet-50 in FP32", path, "unstable", "/layer2/", ()


def _healthy():
    yield from ((network(blocks=count), _FP16) for count in (1, 8, 40))
    yield from ((network(blocks=count, dtype=np.float16), ()) for count in (2, 20))
    yield from ((model, ()) for model in (models.chain(20), models.resnet(18), models.bert()))
    yield from ((model, _FP16) for model in (models.vit(np.float32, 2), models.bert(np.float32)))


def _debug(bench, path, *flags):
    done = bench.cli("debug", path, *flags, "--format", "json", codes=(0, 1))
    return json.loads(done.stdout)["diagnosis"], done


def _saving_kept(bench, path, flags, diagnosis):
    """The repair's share of the time that the plain conversion saves, if that is over a tenth."""
    plain = ("--layer-precisions", "*:fp16", "--no-check")
    samples = flags[len(_FP16) :]
    times = []
    for extra in ((), (*_FP16, *plain)):
        times.append(bench.run(path, *samples, *extra)["metrics"]["gpu_ms"]["median"])
    single, half = times
    return (
        (single - half * diagnosis["time_ratio"]) / (single - half) if half < 0.9 * single else None
    )


def measure(bench):
    has_gpu = "gpu 0" in json.dumps(bench.json("doctor", codes=(0, 3)))
    where = () if has_gpu else ("--provider", "cpu")
    bench.table("Faults", "Model", "Cause", "Found", "True node's place", "Builds", "s", "Mended")
    hits, unmended, savings = [], 0, []
    for name, path, cause, nodes, flags in _faulty(bench, has_gpu):
        diagnosis, done = _debug(bench, path, *flags, *(() if cause == "build" else where))
        named = enumerate(diagnosis["nodes"], 1)
        place = next((place for place, node in named if re.search(nodes, node)), None)
        is_quick = diagnosis["builds"] <= 12 and done.seconds <= 120
        hits.append(diagnosis["cause"] == cause and place in (1, 2, 3) and is_quick)
        is_mended = diagnosis["repaired"] and diagnosis["unseen_samples"] > 0
        unmended += cause != "build" and not is_mended
        if "time_ratio" in diagnosis and flags[: len(_FP16)] == _FP16:
            savings.append(_saving_kept(bench, path, flags, diagnosis))
        cells = (diagnosis["cause"], place, diagnosis["builds"], f"{done.seconds:.0f}", is_mended)
        bench.row(name, cause, *cells)
    causes = []
    for model, flags in _healthy():
        path = model.save(bench.folder / "healthy.onnx")
        causes.append(_debug(bench, path, *flags, *where)[0]["cause"])
    path = network(PLANTED["a large scale"][1], 1000, is_steady=True).save(
        bench.folder / "large.onnx"
    )
    running = bench.cli("run", path, "--iterations", "3", "--warmup", "0s", *where).peak_bytes
    ratio = _debug(bench, path, *_FP16, *where)[1].peak_bytes / running

    bench.table(f"Faults, {'on the GPU' if has_gpu else 'simulated'}", "What", "Target", "Measured")
    measured = f"{sum(hits)} of {len(hits)}"
    bench.target("Found in 12 builds and 2 minutes", "18 of 20", measured, sum(hits) >= 18)
    bench.target("Not mended on unseen samples", "0", unmended, not unmended)
    if savings := [saving for saving in savings if saving is not None]:
        kept = statistics.median(savings)
        bench.target("Of FP16's saving, the median repair keeps", "90%", f"{kept:.0%}", kept >= 0.9)
    bench.target("Healthy models with none", "10", causes.count("none"), set(causes) == {"none"})
    measured = f"{ratio:.2f} times {running >> 20} MiB"
    bench.target("Memory on 5,000 nodes, over a run's", "2 times", measured, ratio <= 2)
