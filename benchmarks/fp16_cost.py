"""The time and the memory that ranges and the CPU's check add to a build."""

import shutil

import numpy as np
import onnx

from trtbench.units import format_bytes

from .graph import Graph

_BUILD = ("--runtime", "rtx", "--precision", "fp16")


def measure(bench):
    bench.table("What the check of FP16 costs, with no GPU", "What", "Target", "Measured")
    (folder,) = bench.pretrained(["resnet-50"]).values()

    def build(model, *flags):
        engine = bench.folder / "cost.engine"
        return bench.cli("build", model, "-o", engine, *flags, CUDA_VISIBLE_DEVICES="")

    half = bench.folder / "half.onnx"
    few = build(folder / "model.onnx", *_BUILD, "--input", folder / "seen", "--save-onnx", half)
    added = few.seconds - build(half, "--runtime", "rtx").seconds
    what = "ResNet-50 and 8 samples, beyond building the converted model"
    bench.target(what, "10 s", f"{added:.1f} s", added <= 10)
    (more := bench.folder / "more").mkdir()
    for index in range(80):
        shutil.copy(folder / "seen" / f"{index % 8}.npz", more / f"{index}.npz")
    many = build(folder / "model.onnx", *_BUILD, "--input", more)
    sizes = f"{format_bytes(many.peak_bytes)} against {format_bytes(few.peak_bytes)}"
    measured = f"{sizes}, in {many.seconds:.0f} s against {few.seconds:.0f}"
    bench.target("Memory for 80 samples against 8", "no growth", measured, many.peak_bytes < 1.05 * few.peak_bytes)
    large = build(_over_two_gigabytes(bench.folder), *_BUILD)
    measured = f"{large.seconds:.0f} s and {format_bytes(large.peak_bytes)}"
    bench.target("A model of 2.25 GiB", "converts", measured, "agrees" in large.stdout)


def _over_two_gigabytes(folder):
    g = Graph(np.float32)
    x = g.input("x", [1, 4096])
    for _ in range(36):
        x = g.op("Tanh", g.op("MatMul", x, g.random((4096, 4096), 1 / 64)))
    g.output(x, "y", [1, 4096])
    onnx.save(g.model(), path := folder / "large.onnx", save_as_external_data=True)
    return path
