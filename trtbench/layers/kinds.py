"""What a layer does, in a plain word, whichever runtime named it."""

import re

from trtbench.models.engine.layer_info import compiled_steps, is_resize
from trtbench.spec.result import Layer

from .names import HELPER, main_kind, operations

CONVOLUTION, PRODUCT, ATTENTION = "convolution", "matrix product", "attention"
OPAQUE, PLUGIN, COPY, NO_WORK = "opaque", "plugin", "copy", "no work"
ARITHMETIC = (CONVOLUTION, PRODUCT, ATTENTION)
RECURRENT = "recurrent"
MAY_MULTIPLY = (*ARITHMETIC, RECURRENT, OPAQUE, PLUGIN, None)

_ATTENTION = re.compile(r"(?<![a-z])f?mha(?![a-z])|attention(?![a-z_])|flash_?attn")
_NO_WORK = ("noop", "constant", "shape_call", "shapehosttodevice", "signal", "wait")
_COPYING_STEPS = ("Mov", "Tra", "Res", "Cas", "Con", "Sli", "Rep", "Gat", "Pad", "Sca")
# By a type or an operation. The first that any of a layer's words fits wins.
_LIGHT = {
    "normalisation": re.compile(r"norm|softmax|lrn"),
    "pooling": re.compile(r"pool"),
    "reduction": re.compile(r"reduce|^mean$|topk|arg(?:max|min)|cumsum"),
    "elementwise": re.compile(
        r"wise|activation|unary|^scale$|elu|silu|swish|sigmoid|tanh|erf|resize|quantiz"
        r"|^(?:add|sub|mul|div|pow|sqrt|exp|log|neg|abs|clip|where|sum|min|max|sin|cos)$"
    ),
    COPY: re.compile(
        r"shuffle|slice|concat|pad|gather|scatter|transpose|reshape|squeeze|flatten|split|cast"
        r"|identity|expand|tile|memcpy|memset|reformat|reorder"
    ),
}


def plain_kind(layer: Layer) -> str | None:
    """A layer's kind, or None where neither its type nor its names tell."""
    if layer.kind:
        return layer.kind
    word = (layer.type or "").lower()
    nodes = operations(layer)
    steps = compiled_steps(layer.name) or compiled_steps("".join(layer.kernels[:1]))
    if word in _NO_WORK:
        return NO_WORK
    if layer.reformat or HELPER.match(layer.name):
        return COPY
    if "ForeignNode" in layer.name or word == "myelin":
        return OPAQUE
    by_nodes = next(filter(None, map(_arithmetic, nodes)), None)
    if _ATTENTION.search(" ".join([word, *layer.kernels, *nodes]).lower()) or _is_mha(layer.name):
        return ATTENTION
    if "plugin" in word:
        return PLUGIN
    # A convolution may run as a product, and a product as a convolution or as a sum.
    if by_type := _arithmetic(word):
        return by_nodes or by_type
    if "Fc" in steps:
        return by_nodes or PRODUCT
    if "Mul" in steps and "Sum" in steps:
        if by_nodes:
            return by_nodes
        if _of_steps(steps) == "reduction" and _light(nodes) != "reduction":
            return None
    if steps:
        return _of_steps(steps)
    quantises = "elementwise" if "quantizelinear" in layer.name.lower() else None
    return _light([word]) or by_nodes or _light(nodes) or quantises


def _is_mha(name: str) -> bool:
    """Whether TensorRT named it as fused attention. Other names may only say where it lies."""
    return name.startswith("_gemm_mha")


def _arithmetic(word: str) -> str | None:
    """The kind of a type or an operation, if it is one that multiplies."""
    if word in ("lstm", "gru", "rnn"):
        return RECURRENT
    if word == "einsum":
        return PRODUCT
    kind = main_kind(word)
    if kind == "deconvolution":
        return CONVOLUTION
    return kind if kind in ARITHMETIC else None


def _light(words: list[str]) -> str | None:
    for kind, pattern in _LIGHT.items():
        if any(pattern.search(word) for word in words):
            return kind
    return None


def _of_steps(steps: list[str]) -> str:
    stems = {step[:3] for step in steps}
    if {"Mea", "Sqr"} <= stems or {"Exp", "Sum"} <= stems:
        return "normalisation"
    if stems & {"Mea", "Sum", "Top"} or {"Maxr", "Minr"} & set(steps):
        return "reduction"
    copies = all(step.startswith(_COPYING_STEPS) and not is_resize(step) for step in steps)
    return COPY if copies else "elementwise"
