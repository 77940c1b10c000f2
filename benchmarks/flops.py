"""The FLOPs of engines of PyTorch's models, beside PyTorch's own count."""

import functools
from concurrent.futures import ThreadPoolExecutor

from .exports import NAMES
from .roofline import FLAGS, share_with_a_bound


def exported(bench, name):
    """An engine in FP16 with a warm cache, and what `FlopCounterMode` gives."""
    onnx = bench.folder / f"torch-{name.replace('/', '')}.onnx"
    flops = int(bench.python("-m", "benchmarks.exports", name, onnx).stdout.split()[-1])
    bench.cli("build", onnx, "--precision", "fp16", "--runtime", "rtx")
    bench.warm(engine := onnx.with_suffix(".engine"))
    return engine, flops


def measure(bench):
    with ThreadPoolExecutor() as threads:
        made = list(threads.map(functools.partial(exported, bench), NAMES))
    columns = ("PyTorch, GFLOPs", "`flops` (3%)", "The layers' sum", "Time with a bound (90%)")
    bench.table("FLOPs of engines", "Model", *columns, "First finding")
    for name, (engine, theirs) in zip(NAMES, made, strict=True):
        run = bench.run(engine, *FLAGS, "-o", bench.results / f"{engine.stem}.json")
        whole, bounded = run.get("flops", 0) / theirs - 1, share_with_a_bound(run)
        layers = sum(layer.get("flops", 0) for layer in run["layers"]) / theirs - 1
        first = next(iter(run["advice"]), None)
        finding = f"{first['code']}: {first['evidence']}" if first else "none"
        met = abs(whole) <= 0.03 and bounded >= 0.9
        met &= name != "ViT-S/16" or "patch_embed" in finding
        bench.missed += not met
        figures = (f"{theirs / 1e9:.3f}", f"{whole:+.2%}", f"{layers:+.2%}", f"{bounded:.0%}")
        bench.row(name if met else f"**missed:** {name}", *figures, finding)
