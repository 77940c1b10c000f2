"""Small ONNX models, and how each is built. Most have an answer that NumPy can give."""

import numpy as np

from benchmarks import decoders, models
from benchmarks.graph import Graph

DYNAMIC = ("--min-shapes", "x:1x16", "--opt-shapes", "x:2x16", "--max-shapes", "x:8x16")
SECOND_PROFILE = ("--min-shapes", "x:8x16", "--opt-shapes", "x:32x16", "--max-shapes", "x:64x16")
_GENERATES = ("--batch", "4", "--prompt-tokens", "16", "--new-tokens", "32")


def affine(batch="n", scale=2, name="x"):
    """y = scale * x + 1"""
    g = Graph(np.float32)
    x = g.op("Mul", g.input(name, [batch, 16]), g.constant(scale), scope="/scale")
    g.output(g.op("Add", x, g.constant(1), scope="/shift"), "y", [batch, 16])
    return g


def mlp(widths=(64, 64, 64), batch=4):
    g = Graph(np.float32)
    x, before = g.input("x", [batch, 16]), 16
    for index, after in enumerate(widths):
        x = g.op("MatMul", x, g.random((before, after), before**-0.5), scope=f"/layer{index}")
        x, before = g.op("Tanh", x, scope=f"/layer{index}"), after
    g.output(x, "y", [batch, before])
    return g


def classifier(seed):
    g = Graph(np.float32, seed)
    logits = g.op("MatMul", g.input("x", [1, 16]), g.random((16, 1000), 0.1))
    g.output(g.op("Softmax", logits), "y", [1, 1000])
    return g


def convolutions(kernels):
    g = Graph()
    x = g.input("x", [4, 64, 56, 56])
    for index, size in enumerate(kernels):
        x = g.conv(x, 64, 64, size, f"/block{index}")
    g.output(x, "y", [4, 64, 56, 56])
    return g


def text():
    """Two inputs that share both their dimensions. y = ids * mask, looked up in a table."""
    g = Graph(np.float32)
    ids, mask = (g.input(name, ["batch", "tokens"], np.int64) for name in ("ids", "mask"))
    y = g.op("Gather", g.constant(np.arange(100)), g.op("Mul", ids, mask))
    g.output(y, "y", ["batch", "tokens"])
    return g


def pooled(masks=True, stride=1):
    """Each token less its sentence's mean, which padding changes unless the model `masks` it."""
    g = Graph(np.float32)
    ids, mask = (g.input(name, ["batch", "tokens"], np.int64) for name in ("ids", "mask"))
    x = g.op("Gather", g.constant(np.arange(100) + 1), ids)
    weights = g.op("Cast", mask if masks else g.op("Max", mask, g.constant(1, np.int64)), to=1)
    tokens = g.constant([1], np.int64)
    total = g.op("ReduceSum", g.op("Mul", x, weights), tokens)
    mean = g.op("Div", total, g.op("ReduceSum", weights, tokens))
    ends = (g.constant([value], np.int64) for value in (0, 1 << 30, 1, stride))
    g.output(g.op("Slice", g.op("Sub", x, mean), *ends), "y", ["batch", "frames"])
    g.output(g.op("Identity", mean), "mean", ["batch", 1])
    return g


def expand():
    """`size` is a shape tensor."""
    g = Graph(np.float32)
    y = g.op("Expand", g.input("x", [1, 1]), g.input("size", [2], np.int64))
    g.output(y, "y", ["rows", "columns"])
    return g


def nonzero():
    g = Graph(np.float32)
    g.output(g.op("NonZero", g.input("x", [8])), "y", [1, "found"], np.int64)
    return g


def logarithm():
    g = Graph(np.float32)
    g.output(g.op("Log", g.input("x", [64])), "y", [64])
    return g


def unknown_operator():
    g = Graph(np.float32)
    g.output(g.op("Frobnicate", g.input("x", [4])), "y", [4])
    return g


def counter():
    """A streaming model: its state adds up its inputs, and y is twice the state."""
    g = Graph(np.float32)
    total = g.op("Add", g.input("x", [1, 4]), g.input("state_in", [1, 4]))
    g.output(total, "state_out", [1, 4])
    g.output(g.op("Mul", "state_out", g.constant(2)), "y", [1, 4])
    return g


def _ranges(low, opt, high):
    return "--min-shapes", low, "--opt-shapes", opt, "--max-shapes", high


# Each model's graph, and its flags for `trtbench build`.
MODELS = {
    "affine": (affine, DYNAMIC),
    "tripled": (lambda: affine(scale=3), DYNAMIC),
    "profiles": (affine, DYNAMIC + SECOND_PROFILE),
    "twin-profiles": (affine, DYNAMIC + DYNAMIC),
    "empty": (affine, _ranges("x:0x16", "x:2x16", "x:8x16")),
    "marked": (affine, (*DYNAMIC, "--mark-debug", "/scale/Mul:0")),
    "hosted": (affine, (*DYNAMIC, "--version-compatible")),
    "odd-names": (lambda: affine(2, name="[bold]in:0|<b>"), ()),
    "mlp": (mlp, ()),
    "batched": (lambda: mlp((64, 64), "n"), _ranges("x:1x16", "x:8x16", "x:32x16")),
    "batched-deep": (lambda: mlp((64,) * 4, "n"), _ranges("x:1x16", "x:8x16", "x:32x16")),
    "classifier": (lambda: classifier(0), ()),
    "other-classifier": (lambda: classifier(1), ()),
    "deep": (lambda: mlp((64,) * 12), ()),
    "deeper": (lambda: mlp((64,) * 13), ()),
    "heavy": (lambda: mlp((1024, 1024, 1024)), ()),
    "streamed": (lambda: mlp((2048, 2048, 2048)), ("--allow-weight-streaming",)),
    "narrow": (lambda: convolutions((3, 3, 3, 3)), ()),
    "widened": (lambda: convolutions((3, 3, 7, 3)), ()),
    "text": (text, _ranges("ids:1x1", "ids:2x8", "ids:8x32")),
    "pooled": (pooled, _ranges("ids:1x1", "ids:2x8", "ids:8x32")),
    "pooled-by-4": (pooled, _ranges("ids:4x16", "ids:4x16", "ids:4x32")),
    "unmasked": (lambda: pooled(masks=False), _ranges("ids:1x1", "ids:2x8", "ids:8x32")),
    "strided": (lambda: pooled(stride=2), ()),
    "expand": (expand, _ranges("size:1x1", "size:2x3", "size:8x8")),
    "nonzero": (nonzero, ()),
    "logarithm": (logarithm, ()),
    "unknown": (unknown_operator, ()),
    "decoder": (lambda: decoders.growing(1), _GENERATES),
    "other-decoder": (lambda: decoders.growing(1, seed=1), _GENERATES),
    "two-layers": (decoders.growing, _GENERATES),
    "in-place": (lambda: decoders.in_place(1), ()),
    "encoder": (decoders.encoder, ("--dim", "batch_size=1..1..4")),
    "deep-encoder": (lambda: decoders.encoder(layers=4), ("--dim", "batch_size=1..1..4")),
    "listener": (lambda: decoders.growing(1, hears=True), (*_GENERATES, "--dim", "encoder_sequence_length=12")),
    "counter": (counter, ()),
    "long": (lambda: models.chain(1400), ()),
    "resnet18": (lambda: models.resnet(18), ()),
    "branching": (models.branching, ("--max-aux-streams", "3")),
}
