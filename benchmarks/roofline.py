"""Layers against the card's roofs, and whether advice finds what was planted."""

import numpy as np

from . import models
from .graph import Graph

FLAGS = ("--layers", "--cuda-graph", "--no-transfers")


def large(operation, side):
    g = Graph()
    g.output(g.op(operation, *(g.input(x, [side, side]) for x in "ab")), "y", [side, side])
    return g


def planted(fault=None, rows=4096, width=1024):
    """TensorRT-RTX itself mends a lone FP32 product, and an odd width between two products."""
    g, hidden = Graph(), 4 * width
    x = g.input("x", [rows, width])
    for index in range(3):
        at, odd = f"/block{index}", fault if index == 1 else None
        if odd == "fp32-layers":
            x, g.dtype = g.op("Cast", x, scope=at, to=1), np.dtype(np.float32)
        x = g.op("Relu", g.linear(x, width, hidden, f"{at}/up"), scope=at)
        if odd == "reformats":
            x = g.op("Transpose", g.reshape(x, [64, 64, 64, 64], at), scope=at, perm=[3, 2, 1, 0])
            x = g.reshape(x, [rows, hidden], at)
        x = g.linear(x, hidden, width, f"{at}/down")
        if odd == "fp32-layers":
            x, g.dtype = g.op("Cast", x, scope=at, to=10), np.dtype(np.float16)
    classes = 2 * hidden - (fault == "misaligned")
    g.output(g.linear(x, width, classes, "/head"), "y", [rows, classes])
    return g


MAKERS = {
    "A large product": lambda: large("MatMul", 6144),
    "A large sum": lambda: large("Add", 12288),
    "ViT": models.vit,
    "healthy": planted,
    **{x: lambda x=x: planted(x) for x in ("fp32-layers", "reformats", "misaligned")},
}


def share_with_a_bound(run):
    timed = [layer for layer in run["layers"] if layer.get("ms")]
    return sum(x["ms"] for x in timed if "bound" in x) / sum(x["ms"] for x in timed)


def _share(layer, roofs):
    """Of the compute roof. A layer that passes its roofs has no `roof_ms` to tell that."""
    rate = roofs["tflops_per_s"].get(layer.get("precision"))
    return layer["flops"] / layer["ms"] / rate / 1e9 if rate and layer.get("flops") else 0


def measure(bench):
    bench.table("Roofs and advice", "Figure", "Target", "Measured")
    runs = {}
    for name, make in (MAKERS | dict.fromkeys(("ResNet-18", "ResNet-50", "BERT"))).items():
        engine = bench.engine(name, make)
        runs[name] = bench.run(engine, *FLAGS, "-o", bench.results / f"{engine.stem}-layers.json")
    for name, bound, least in (("A large product", "compute", 0.85), ("A large sum", "memory", 0)):
        layer = max(runs[name]["layers"], key=lambda each: each["ms"])
        share, target = layer.get("roof_ms", 0) / layer["ms"], bound + ", 85%" * bool(least)
        met = layer.get("bound") == bound and share >= least
        bench.target(name, target, f"{layer.get('bound')}, {share:.0%}", met)
    layers = [(x, run["work"]["roofs"]) for run in runs.values() for x in run["layers"] if x["ms"]]
    most = max(_share(*each) for each in layers)
    bench.target("The highest share of a compute roof", "105%", f"{most:.0%}", most <= 1.05)
    share = min(map(share_with_a_bound, runs.values()))
    bench.target("The least share of the time with a bound", "90%", f"{share:.0%}", share >= 0.9)
    wanted = {"ViT": "far-from-roof", "healthy": "none"}
    for name in ("ViT", "healthy", "fp32-layers", "reformats", "misaligned"):
        first = next((each["code"] for each in runs[name]["advice"]), "none")
        target = wanted.get(name, name)
        bench.target(f"The first finding: {name}", target, first, first == target)
