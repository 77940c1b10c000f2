"""The models of the demo and the benchmarks. Their weights are random."""

import numpy as np
from onnx import helper

from .graph import Graph

PLANTED_IN = {"ResNet-50": "/layer2/block1/conv2", "BERT": "/layer3/mlp/up"}
_WIDTH = 384  # of BERT and the ViT


def one_kernel(batch=1):
    g = Graph()
    g.output(g.op("Relu", g.input("x", [batch, 1024])), "y", [batch, 1024])
    return g


def chain(links):
    """Each link costs the same, so 105 links are 5% slower than 100."""
    g = Graph()
    x = g.input("x", [256, 256])
    for link in range(links):
        x = g.op("MatMul", x, g.random((256, 256), 1 / 16), scope=f"/link{link}")
        x = g.op("Tanh", x, scope=f"/link{link}")
    g.output(x, "y", [256, 256])
    return g


def _stem(g, batch):
    x = g.conv(g.input("x", [batch, 3, 224, 224]), 3, 64, 7, "/stem", stride=2)
    return _pool(g, x, "/stem", 2)


def _pool(g, x, scope, stride):
    return g.op("MaxPool", x, scope=scope, kernel_shape=[3, 3], strides=[stride] * 2, pads=[1] * 4)


def _head(g, x, channels, batch):
    x = g.op("Flatten", g.op("GlobalAveragePool", x, scope="/head"), scope="/head")
    g.output(g.linear(x, channels, 1000, "/head/fc"), "y", [batch, 1000])
    return g


def resnet(depth, batch=1, dtype=np.float16, planted=3):
    """ResNet-18, -34 or -50, with batch normalisation folded in. A named `batch` is dynamic.

    `planted` is the kernel of one convolution of ResNet-50.
    """
    g = Graph(dtype)
    x, before = _stem(g, batch), 64
    for stage, blocks in enumerate((2, 2, 2, 2) if depth == 18 else (3, 4, 6, 3)):
        width = 64 << stage
        after = width * 4 if depth == 50 else width
        for block in range(blocks):
            at, stride = f"/layer{stage + 1}/block{block}", 2 if stage and not block else 1
            if depth == 50:
                kernel = planted if f"{at}/conv2" == PLANTED_IN["ResNet-50"] else 3
                y = g.conv(x, before, width, 1, f"{at}/conv1")
                y = g.conv(y, width, width, kernel, f"{at}/conv2", stride)
                y = g.conv(y, width, after, 1, f"{at}/conv3", relu=False, gain=0.2)
            else:
                y = g.conv(x, before, width, 3, f"{at}/conv1", stride)
                y = g.conv(y, width, after, 3, f"{at}/conv2", relu=False, gain=0.2)
            if before != after:
                x = g.conv(x, before, after, 1, f"{at}/downsample", stride, relu=False)
            x, before = g.op("Relu", g.op("Add", x, y, scope=at), scope=at), after
    return _head(g, x, before, batch)


def branching():
    """Nine Inception blocks of four parallel branches, which auxiliary streams can overlap."""
    g = Graph()
    x, before = _pool(g, g.conv(_stem(g, 1), 64, 192, 3, "/stem/conv2"), "/stem", 2), 192
    for block, width in enumerate((64, 96, 128, 128, 128, 128, 192, 192, 256)):
        at, half = f"/inception{block}", width // 2
        branches = [
            g.conv(x, before, width, 1, f"{at}/a"),
            g.conv(g.conv(x, before, half, 1, f"{at}/b1"), half, width, 3, f"{at}/b2"),
            g.conv(g.conv(x, before, half, 1, f"{at}/c1"), half, width, 5, f"{at}/c2"),
            g.conv(_pool(g, x, f"{at}/d", 1), before, width, 1, f"{at}/d"),
        ]
        x, before = g.op("Concat", *branches, scope=at, axis=1), 4 * width
        if block in (1, 6):
            x = _pool(g, x, at, 2)
    return _head(g, x, before, 1)


def bert(dtype=np.float16, planted=0):
    """`planted` sines follow one of its products."""
    g = Graph(dtype)
    table, ids = g.random((30522, _WIDTH), 1), g.input("ids", [1, 128], np.int64)
    return _encoder(g, g.op("Gather", table, ids, scope="/embed"), 128, planted)


def masked_encoder(dtype=np.float16, opset=17):
    """BERT's encoder at any batch and length. It gives the mean of the real tokens."""
    g = Graph(dtype)
    g.opset = opset
    ids, mask = (g.input(name, ["batch", "tokens"], np.int64) for name in ("ids", "mask"))
    kept = g.op("Cast", mask, to=helper.np_dtype_to_tensor_dtype(g.dtype))
    hidden = g.op("Mul", g.op("Sub", kept, g.constant(1)), g.constant(1e4))
    x = g.op("Gather", g.random((30522, _WIDTH), 1), ids)
    hidden = g.reshape(hidden, [0, 1, 1, -1], "/mask")
    if opset >= 23:  # its Attention has a row for each query
        hidden = g.op("Expand", hidden, g.op("Shape", g.reshape(mask, [0, 1, -1, 1], "/mask")))
    x = _layers(g, g.norm(x, _WIDTH, "/embed"), mask=hidden)
    shares = g.op("Div", kept, g.op("ReduceSum", kept, g.constant([1], np.int64)))
    mean = g.op("MatMul", g.reshape(shares, [0, 1, -1], "/pool"), x)
    g.output(mean, "y", ["batch", 1, _WIDTH])
    return g


def vit(dtype=np.float16, layers=6, batch=1, width=_WIDTH):
    """BERT's encoder on 196 patches of an image."""
    g = Graph(dtype)
    x, weights = g.input("x", [batch, 3, 224, 224]), g.random((width, 3, 16, 16), 1 / 16)
    x = g.op("Conv", x, weights, scope="/embed", strides=[16, 16])
    x = g.reshape(x, [batch, width, 196], "/embed")
    x = g.op("Transpose", x, scope="/embed", perm=[0, 2, 1])
    return _encoder(g, x, 196, layers=layers, batch=batch, width=width)


def convnext(dtype=np.float16, batch=1):
    """ConvNeXt-T's stages and blocks."""
    g = Graph(dtype)
    x, before = g.input("x", [batch, 3, 224, 224]), 3
    for stage, (blocks, width) in enumerate(((3, 96), (3, 192), (9, 384), (3, 768))):
        size = 2 if stage else 4
        weights = g.random((width, before, size, size), (before * size * size) ** -0.5)
        x, before = g.op("Conv", x, weights, scope=f"/stage{stage}", strides=[size] * 2), width
        for block in range(blocks):
            at, weights = f"/stage{stage}/block{block}", g.random((width, 1, 7, 7), 1 / 7)
            y = g.op("Conv", x, weights, scope=at, group=width, pads=[3] * 4)
            y = g.norm(g.op("Transpose", y, scope=at, perm=[0, 2, 3, 1]), width, at)
            y = g.gelu(g.linear(y, width, 4 * width, f"{at}/up"), at)
            y = g.op("Mul", g.linear(y, 4 * width, width, f"{at}/down"), g.constant(0.1), scope=at)
            x = g.op("Add", x, g.op("Transpose", y, scope=at, perm=[0, 3, 1, 2]), scope=at)
    return _head(g, x, before, batch)


def _encoder(g, x, tokens, planted=0, layers=6, batch=1, width=_WIDTH):
    x = g.norm(g.op("Add", x, g.random((tokens, width), 1), scope="/embed"), width, "/embed")
    g.output(_layers(g, x, planted, layers, width), "y", [batch, tokens, width])
    return g


def _layers(g, x, planted=0, layers=6, width=_WIDTH, mask=None):
    heads = width // 64

    def norm(x, scope):
        return g.norm(x, width, scope)

    def split(x, scope, order=(0, 2, 1, 3)):
        x = g.reshape(g.linear(x, width, width, scope), [0, 0, heads, width // heads], scope)
        return g.op("Transpose", x, scope=scope, perm=order)

    def attend(x, at):
        query = split(x, f"{at}/query")
        if g.opset >= 23:
            key, value = split(x, f"{at}/key"), split(x, f"{at}/value")
            return g.op("Attention", query, key, value, mask, scope=at)
        y = g.op("MatMul", query, split(x, f"{at}/key", (0, 2, 3, 1)), scope=at)
        y = g.op("Mul", y, g.constant((width // heads) ** -0.5), scope=at)
        if mask:
            y = g.op("Add", y, mask, scope=at)
        y = g.op("Softmax", y, scope=at, axis=-1)
        return g.op("MatMul", y, split(x, f"{at}/value"), scope=at)

    for layer in range(layers):
        at = f"/layer{layer}/attention"
        y = attend(x, at)
        y = g.reshape(g.op("Transpose", y, scope=at, perm=[0, 2, 1, 3]), [0, 0, width], at)
        x = norm(g.op("Add", x, g.linear(y, width, width, f"{at}/out"), scope=at), at)
        at = f"/layer{layer}/mlp"
        y = g.linear(x, width, 4 * width, f"{at}/up")
        for _ in range(planted if f"{at}/up" == PLANTED_IN["BERT"] else 0):
            y = g.op("Sin", y, scope=f"{at}/up")
        y = g.linear(g.gelu(y, at), 4 * width, width, f"{at}/down")
        x = norm(g.op("Add", x, y, scope=at), at)
    return x
