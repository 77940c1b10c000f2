"""What each rewrite gains, on each model that it applies to."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from trtbench.models.onnx.rewritable import matching_rewrites

from .rewrite_models import MODELS

_BUILD = ("--runtime", "rtx", "--no-check", "--no-layer-details", "--share-gpu")
_COMPARE = ("--require-graph", "--rounds", "2", "--check-outputs")


def measure(bench):
    with ThreadPoolExecutor(16) as threads:
        paths = dict(zip(MODELS, threads.map(lambda name: _save(bench, name), MODELS), strict=True))
        engines = {}
        for name, path in paths.items():
            if rewrites := matching_rewrites(path):
                for rewrite in (None, *rewrites):
                    engines[name, rewrite] = threads.submit(_build, bench, path, rewrite)
    columns = ("Model", "Rewrite", "Before, ms", "After, ms", "Change", "Outputs")
    bench.table("Rewrites in FP16, under a graph", *columns)
    for (name, rewrite), engine in engines.items():
        if rewrite is None:
            continue
        try:
            result, _ = bench.compare(engines[name, None].result(), engine.result(), *_COMPARE)
        except RuntimeError as error:  # the other pairs are still worth their time
            bench.missed += 1
            bench.row(name, rewrite, "", "", "**failed**", " ".join(str(error).split())[-300:])
            continue
        row = result["comparisons"][0]
        (output,) = result["runs"][-1]["output_checks"]
        figures = f"{row['base']:.3f}", f"{row['new']:.3f}", f"{row['ratio'] - 1:+.1%}"
        bench.row(name, f"`{rewrite}`", *figures, output.get("problem") or "agree")


def _save(bench, name):
    """The model is made in FP16, since converting ViT-B would run it on the CPU for its ranges."""
    stem = re.sub("[^a-z0-9]", "", name.lower())
    return MODELS[name](dtype=np.float16).save(bench.folder / f"{stem}-half.onnx")


def _build(bench, path, rewrite):
    engine = path.with_name(f"{path.stem}-{rewrite or 'plain'}.engine")
    bench.cli("build", path, "-o", engine, *_BUILD, *(["--rewrite", rewrite] if rewrite else []))
    bench.warm(engine)
    return engine
