"""Models converted to FP16 as they are built, beside the same models exported in FP16."""

import functools
import time

import numpy as np

from . import models

_MODELS = {
    "ResNet-50": ("ResNet-50, batch 1", functools.partial(models.resnet, 50)),
    "BERT": ("BERT", models.bert),
    "ViT": ("ViT", models.vit),
}
_QUICK = ("--require-graph", "--rounds", "3")


def measure(bench):
    columns = ("Against FP32", "Largest error", "Against an FP16 export", "Build")
    bench.table("Converted to FP16, under a graph", "Model", *columns)
    for name, (exported, make) in _MODELS.items():
        onnx = make(dtype=np.float32).save(bench.folder / f"{name}-fp32.onnx")
        converted, start = onnx.with_suffix(".engine"), time.perf_counter()
        bench.cli("build", onnx, "--precision", "fp16", "--runtime", "rtx")
        seconds = time.perf_counter() - start
        gain, _ = bench.compare(onnx, "--precision", "fp16", "--runtime", "rtx", *_QUICK)
        (check,) = gain["runs"][0]["output_checks"]
        ratio = bench.compare(bench.engine(exported), converted, *_QUICK)[0]["comparisons"][0]["ratio"]
        bench.missed += not check["passed"] or ratio > 1.05
        bench.row(
            name,
            f"{gain['comparisons'][0]['ratio'] - 1:+.0%}",
            f"{check['max_abs_error']:.2g}, {'passed' if check['passed'] else '**missed**'}",
            "**missed:** " * (ratio > 1.05) + f"{ratio - 1:+.1%}",
            f"{seconds:.1f} s",
        )
    masked_attention(bench)


def masked_attention(bench):
    """Opset 23's node, which the conversion writes out."""
    engines = []
    for dtype in (np.float16, np.float32):
        make = functools.partial(models.masked_encoder, dtype, opset=23)
        flags = ("--shapes", "16x256", "--precision", "fp16")
        engines.append(bench.engine(f"attention {dtype.__name__}", make, flags))
    ratio = bench.compare(*engines, *_QUICK)[0]["comparisons"][0]["ratio"]
    bench.target("A masked Attention against its export", "5%", f"{ratio - 1:+.1%}", ratio <= 1.05)
