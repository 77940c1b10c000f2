"""Two things that `tune` must not fall for: luck among like candidates, and a wrong rewrite."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np

from . import models
from .graph import Graph
from .harness import ROOT

# It leaves out the blocks. If BLIND is set, it also gets past the build's own check.
_WRONG_REWRITE = """
import os
from onnx_ir.passes.common import RemoveUnusedNodesPass
from trtbench.worker.rewrites.checking.rewriting import Rewriting

def rewrite(model, options):
    if os.environ.get("BLIND"):
        Rewriting.check = lambda self, inputs, later: later
    sums = [node for node in model.graph if node.op_type == "Add"]
    for node in sums:
        node.outputs[0].replace_all_uses_with(node.inputs[0])
    RemoveUnusedNodesPass()(model)
    return [node.name for node in sums]
"""
# Identical builds would have the same bytes, and so would not be timed at all.
_TIMING_REPEATS = """
from trtbench.cli.main import main
from trtbench.tune.search import Search
Search._is_repeat = lambda self, entry: False
main()
"""


def patched(blocks=2, batch=1, seed=0):
    """A patch convolution, residual blocks and ten classes."""
    g = Graph(np.float32, seed)
    x = g.input("x", [batch, 3, 8, 8])
    x = g.op("Conv", x, g.random((16, 3, 4, 4), 0.2), scope="/patch", strides=[4, 4])
    x = g.op("Flatten", x)
    for block in range(blocks):
        y = g.op("MatMul", x, g.random((64, 64), 0.2), scope=f"/block{block}")
        x = g.op("Add", x, g.op("Tanh", y, scope=f"/block{block}"), scope=f"/block{block}")
    g.output(g.op("MatMul", x, g.random((64, 10), 0.1), scope="/head"), "logits", [batch, 10])
    return g


def with_wrong_rewrite(folder):
    """A copy of the package in `folder`, whose patch-conv is fast and wrong."""
    shutil.copytree(ROOT / "trtbench", folder / "trtbench")
    (folder / "trtbench/worker/rewrites/catalog/patch_conv.py").write_text(_WRONG_REWRITE)
    return folder


def _search(bench, name, model, *flags, program=("-m", "trtbench"), **options):
    """It shares the GPU with the searches beside it, which only adds to the noise."""
    files = ("-o", bench.folder / f"{name}.engine", "-o", bench.results / f"tune-{name}.json")
    bench.python(*program, "tune", model, *flags, *files, "--share-gpu", **options)
    return json.loads(files[-1].read_text())


def _planted(bench):
    source = with_wrong_rewrite(bench.folder / "planted")

    def search(seed):
        model = patched(12, 64, seed).save(bench.folder / f"planted{seed}.onnx")
        flags = ("--try", "rewrites", *(["--accuracy", "cosine=0.99"] * (seed // 2 % 2)))
        blind = "1" * (seed % 2)
        result = _search(bench, f"planted{seed}", model, *flags, source=source, BLIND=blind)
        return next(row for row in result["candidates"] if row["name"] == "patch-conv")

    with ThreadPoolExecutor(8) as threads:
        rows = list(threads.map(search, range(8)))
    bench.table("A planted rewrite that is fast and wrong", "What", "Target", "Measured")
    rejected = sum(row["outcome"] == "inaccurate" for row in rows)
    bench.target("Rejected", "8 of 8", f"{rejected} of 8", rejected == 8)
    fast = sum(row.get("ratio", 1) < 0.9 for row in rows)
    bench.target("Past the build's check, and 10% faster", "4", fast, fast == 4)


def _alike(bench):
    """No option changes what a chain of products runs. The first search fills the cache."""
    model = models.chain(10).save(bench.folder / "alike.onnx")

    def search(index):
        program = ("-c", _TIMING_REPEATS)
        return _search(bench, f"alike{index}", model, "--try", "options", program=program)

    results = [search(0)]
    with ThreadPoolExecutor(6) as threads:
        results += threads.map(search, range(1, 40))
    timed = 0
    for result in results:
        timed += any(row["outcome"] != "skipped" for row in result["candidates"][1:])
    claims = sum(result["tuning"]["confirmed"] for result in results)
    bench.table("40 searches among identical candidates", "What", "Target", "Measured")
    bench.target("Timed a candidate", "40", timed, timed == 40)
    bench.target("Claimed a gain", "At most 1", claims, claims <= 1)


ALIKE, PLANTED = SimpleNamespace(measure=_alike), SimpleNamespace(measure=_planted)
