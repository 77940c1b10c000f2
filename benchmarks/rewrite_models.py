"""Models in which a rewrite should matter. Their weights are random, and their shapes fixed."""

from functools import partial

import numpy as np

from . import models
from .graph import Graph


def _conv(g, x, before, after, size, scope, stride=1, dilation=1):
    weights = g.random((after, before, size), (before * size) ** -0.5), g.random(after, 0.01)
    pads = [dilation * (size // 2) * (stride == 1)] * 2
    return g.op("Conv", x, *weights, scope=scope, strides=[stride], dilations=[dilation], pads=pads)


def _swap(g, x, scope):
    return g.op("Transpose", x, scope=scope, perm=[0, 2, 1])


def vocos(dtype=np.float32, frames=512, width=512):
    """Eight ConvNeXt blocks on a mel spectrogram, and an inverse STFT as a ConvTranspose."""
    g = Graph(dtype)
    x = _swap(g, _conv(g, g.input("mel", [1, 80, frames]), 80, width, 7, "/embed"), "/embed")
    for block in range(8):
        at, weights = f"/block{block}", g.random((width, 1, 7), 0.4)
        y = g.op("Conv", _swap(g, x, at), weights, scope=at, group=width, pads=[3, 3])
        y = g.linear(g.norm(_swap(g, y, at), width, at), width, 3 * width, f"{at}/up")
        x = g.op("Add", x, g.linear(g.gelu(y, at), 3 * width, width, f"{at}/down"), scope=at)
    x = _swap(g, g.linear(g.norm(x, width, "/head"), width, 1026, "/head"), "/head")
    x = g.op("ConvTranspose", x, g.random((1026, 1, 1024), 1 / 64), scope="/istft", strides=[256])
    g.output(x, "audio", [1, 1, 256 * frames + 768])
    return g


def hifi_gan(dtype=np.float32, frames=256):
    """The stages of HiFi-GAN V3, which Piper's voices use, with one branch in each."""
    g = Graph(dtype)
    x, width = _conv(g, g.input("mel", [1, 80, frames]), 80, 256, 7, "/pre"), 256
    for stage, stride in enumerate((8, 8, 4)):
        at, x = f"/up{stage}", g.op("LeakyRelu", x, scope=f"/up{stage}")
        weights = g.random((width, width // 2, 2 * stride), width**-0.5), g.random(width // 2, 0.01)
        x = g.op("ConvTranspose", x, *weights, scope=at, strides=[stride], pads=[stride // 2] * 2)
        width //= 2
        for dilation in (2, 6):
            y = _conv(g, g.op("LeakyRelu", x, scope=at), width, width, 5, at, dilation=dilation)
            x = g.op("Add", x, y, scope=at)
    x = g.op("Tanh", _conv(g, x, width, 1, 7, "/post"), scope="/post")
    g.output(x, "audio", [1, 1, 256 * frames])
    return g


def speech_encoder(dtype=np.float32):
    """An STFT of 30 seconds as a convolution, and two convolutions as Whisper's."""
    g = Graph(dtype)
    x = _conv(g, g.input("audio", [1, 1, 480_240]), 1, 402, 400, "/stft", stride=160)
    x = g.gelu(_conv(g, g.op("Abs", x, scope="/stft"), 402, 384, 3, "/conv1"), "/conv1")
    g.output(_conv(g, x, 384, 384, 3, "/conv2"), "y", [1, 384, 3000])
    return g


def decoder_step(dtype=np.float32, batch=8, width=768, past=256):
    """One token for each sequence through DistilGPT-2's layers and head, with a given cache."""
    g = Graph(dtype)
    x, heads = g.input("x", [batch, 1, width]), width // 64
    for layer in range(6):
        at = f"/layer{layer}"
        y = g.linear(g.norm(x, width, at), width, width, f"{at}/query")
        y = g.reshape(y, [batch, heads, 1, 64], at)
        y = g.op("MatMul", y, g.input(f"keys{layer}", [batch, heads, 64, past]), scope=at)
        y = g.op("Softmax", g.op("Mul", y, g.constant(1 / 8), scope=at), scope=at, axis=-1)
        y = g.op("MatMul", y, g.input(f"values{layer}", [batch, heads, past, 64]), scope=at)
        y = g.linear(g.reshape(y, [batch, 1, width], at), width, width, f"{at}/out")
        x = g.op("Add", x, y, scope=at)
        y = g.gelu(g.linear(g.norm(x, width, at), width, 4 * width, f"{at}/up"), at)
        x = g.op("Add", x, g.linear(y, 4 * width, width, f"{at}/down"), scope=at)
    x = g.op("MatMul", g.norm(x, width, "/head"), g.random((width, 50257), 0.04), scope="/head")
    g.output(x, "logits", [batch, 1, 50257])
    return g


# Each gives a Graph, in FP32 unless it is given another `dtype`.
MODELS = {
    "ViT-B, batch 32": partial(models.vit, dtype="f4", layers=12, batch=32, width=768),
    "ViT-S, batch 8": partial(models.vit, dtype="f4", layers=12, batch=8),
    "ConvNeXt-T, batch 8": partial(models.convnext, dtype="f4", batch=8),
    "ResNet-18, batch 32": partial(models.resnet, 18, batch=32, dtype="f4"),
    "Vocos": vocos,
    "HiFi-GAN": hifi_gan,
    "speech encoder": speech_encoder,
    "decoder's step": decoder_step,
}
