"""`debug` on 20 faulty models and 10 healthy ones, and its memory on a large graph.

With no GPU it simulates, and leaves out the model whose fault only an engine shows.
"""

import itertools
import json
import os
import re
import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from . import models
from .faults_models import NODE, PLANTED, network
from .harness import median_us

_CPU = ("--provider", "cpu")
_FP16 = ("--precision", "fp16")
# Each real model's cause and true nodes. Where FP16 alone does no harm, a fault is planted.
_REAL = {
    "flan-t5-small": ("overflow", r"layer_norm/Pow|DenseReluDense/wo/MatMul"),
    "t5-small": ("overflow", r"layer_norm/Pow"),
    "minilm": ("underflow", NODE),
    "resnet-18": ("overflow", NODE),
    "dinov2": ("rounding", NODE),
}
_DETOURS = {"overflow": ("Mul", "Div", 6e4), "underflow": ("Mul", "Div", 1e-8), "rounding": ("Add", "Sub", 2e3)}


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
    """Searches share the GPU, so the cost that each gives is of no use, and is cut short."""
    flags += ("--share-gpu", "--rounds", "2", "--format", "json")
    done = bench.cli("debug", path, *flags, codes=(0, 1))
    return json.loads(done.stdout)["diagnosis"], done


def _search(bench, has_gpu, name, path, cause, nodes, flags):
    """Whether the fault was found, whether it was mended, and the engines that tell the cost."""
    repaired = bench.folder / f"{name} repaired.engine"
    where = ("-o", repaired) if has_gpu else () if cause == "build" else _CPU
    diagnosis, done = _debug(bench, path, *flags, *where)
    named = enumerate(diagnosis["nodes"], 1)
    place = next((place for place, node in named if re.search(nodes, node)), None)
    is_quick = diagnosis["builds"] <= 12 and done.seconds <= 120
    is_mended = diagnosis["repaired"] and diagnosis["unseen_samples"] > 0
    cells = (diagnosis["cause"], place, diagnosis["builds"], f"{done.seconds:.0f}", is_mended)
    bench.row(name, cause, *cells)
    runs = None
    if has_gpu and is_mended and flags[: len(_FP16)] == _FP16:
        runs = _engines_to_time(bench, path, repaired, flags[len(_FP16) :])
    return diagnosis["cause"] == cause and place in (1, 2, 3) and is_quick, is_mended, runs


def _engines_to_time(bench, path, repaired, samples):
    """The arguments that time the model in FP32, plainly converted, and repaired."""
    first = ("--input", min(samples[1].iterdir())) if samples else ()
    plain = (*_FP16, "--layer-precisions", "*:fp16", "--no-check")
    engines = [repaired.with_suffix(".single.engine"), repaired.with_suffix(".half.engine")]
    for engine, flags in zip(engines, ((), plain), strict=True):
        bench.cli("build", path, "-o", engine, *flags, *samples, "--share-gpu")
    runs = [(engine, *first, "--cuda-graph") for engine in (*engines, repaired)]
    for run in runs:
        bench.run(*run, "--iterations", "1", "--warmup", "0s", "--share-gpu")
    return runs


def _saving_kept(bench, runs):
    """The repair's share of the time that the plain conversion saves, if that is over a tenth."""
    single, half = (median_us(bench.run(*run), "gpu_ms") for run in runs[:2])
    if half > 0.9 * single:
        return None
    repaired = median_us(bench.run(*runs[2]), "gpu_ms")
    kept = (single - repaired) / (single - half)
    times = f"{repaired:.0f} µs, against {half:.0f}, and {single:.0f} in FP32"
    bench.row(runs[2][0].stem, "", f"{kept:.0%}: {times}")
    return kept


def _memory(bench):
    """The peak bytes of a run and of a search on 5,000 nodes, with no runtime for a GPU in them."""
    model = network(PLANTED["a large scale"][1], 1000, is_steady=True)
    path, quick = model.save(bench.folder / "large.onnx"), ("--iterations", "3", "--warmup", "0s")
    running = bench.cli("run", path, *quick, *_CPU).peak_bytes
    return running, _debug(bench, path, *_FP16, *_CPU)[1].peak_bytes


def measure(bench):
    has_gpu = "gpu 0" in json.dumps(bench.json("doctor", codes=(0, 3)))
    where = () if has_gpu else _CPU
    bench.table("Faults", "Model", "Cause", "Found", "True node's place", "Builds", "s", "Mended")
    faulty = list(_faulty(bench, has_gpu))[::-1]  # the slowest first
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        searches = [threads.submit(_search, bench, has_gpu, *model) for model in faulty]
        healthy = []
        for index, (model, flags) in enumerate(_healthy()):
            path = model.save(bench.folder / f"healthy{index}.onnx")
            healthy.append(threads.submit(_debug, bench, path, *flags, *where))
        memory = threads.submit(_memory, bench)
    hits, mended, timed = zip(*(search.result() for search in searches), strict=True)
    causes = [search.result()[0]["cause"] for search in healthy]
    running, searching = memory.result()
    ratio = searching / running
    mendable = [cause not in ("build", "unstable") for _, _, cause, *_ in faulty]
    unmended = sum(mendable) - sum(itertools.compress(mended, mendable))

    bench.table(f"Faults, {'on the GPU' if has_gpu else 'simulated'}", "What", "Target", "Measured")
    measured = f"{sum(hits)} of {len(hits)}"
    bench.target("Found in 12 builds and 2 minutes", "18 of 20", measured, sum(hits) >= 18)
    bench.target("Faults of precision that are not mended on unseen samples", "0", unmended, not unmended)
    savings = [_saving_kept(bench, runs) for runs in timed if runs]
    if savings := [saving for saving in savings if saving is not None]:
        kept = statistics.median(savings)
        bench.target("Of FP16's saving, the median repair keeps", "90%", f"{kept:.0%}", kept >= 0.9)
    bench.target("Healthy models with none", "10", causes.count("none"), set(causes) == {"none"})
    measured = f"{ratio:.2f} times {running >> 20} MiB"
    bench.target("Memory on 5,000 nodes, over a run's", "2 times", measured, ratio <= 2)
