"""A layer's FLOPs and bytes, from the dimensions of its tensors. What they leave open is None."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from trtbench.models.engine.layer_info import compiled_steps
from trtbench.spec.result import Layer, LayerTensor

from .kinds import ATTENTION, CONVOLUTION, COPY, MAY_MULTIPLY, NO_WORK, PRODUCT, plain_kind
from .names import main_kind, operations

_MOST_OPERANDS = 24


class Product(NamedTuple):
    """The arithmetic of a convolution, a matrix product or an attention."""

    flops: int  # two for each multiply-add
    widths: tuple[int, ...] = ()  # the sizes that tensor cores want aligned
    weights: LayerTensor | None = None  # the operand that holds them, if one does
    unlisted: bool = False  # the engine lists no weights, so they are inferred


def size(tensor: LayerTensor) -> int:
    return math.prod(tensor.shape)


def bits(dtype: str | None) -> int | None:
    digits = "8" if dtype in ("bool", "e8m0") else (dtype or "").lstrip("abfinptu")
    return int(digits) if digits.isdecimal() and len(digits) < 3 else None


def bytes_of(tensors: Sequence[LayerTensor]) -> int | None:
    if not all(bits(tensor.dtype) and min(tensor.shape, default=0) >= 0 for tensor in tensors):
        return None
    return sum(size(tensor) * (bits(tensor.dtype) or 0) for tensor in tensors) // 8


def product_of(layer: Layer) -> Product | None:
    tensors = (*layer.inputs, *layer.constants, *layer.outputs)
    if not layer.inputs or len(layer.outputs) != 1 or len(tensors) > _MOST_OPERANDS:
        return None
    if any(min(tensor.shape, default=1) < 1 for tensor in tensors):
        return None
    kind = plain_kind(layer)
    word = (layer.type or "").lower()
    if kind == ATTENTION:
        return _attention(layer)
    # The output of these has been through a second step, which hides the first one's.
    if kind not in (CONVOLUTION, PRODUCT) or "pool" in word or "depsep" in word:
        return None
    by_type = main_kind(word)
    if by_type == "deconvolution":
        return _deconvolution(layer)
    return _convolution(layer) if by_type == CONVOLUTION else _matrix_product(layer)


def _convolution(layer: Layer) -> Product | None:
    data, output = layer.inputs[0].shape, layer.outputs[0].shape
    kernels = [
        tensor
        for tensor in (*layer.constants, *layer.inputs[1:])
        if len(tensor.shape) == len(output) == len(data) > 2
        and tensor.shape[0] == output[1]
        and tensor.shape != output  # which would be a residual
        and data[1] % tensor.shape[1] == 0
    ]
    if not kernels:
        return None
    weights = max(kernels, key=lambda tensor: (tensor in layer.constants, size(tensor)))
    maps, channels = weights.shape[:2]
    flops = 2 * math.prod(output) * size(weights) // maps
    # An image's few channels and a depthwise convolution have kernels of their own.
    return Product(flops, (channels, maps) if channels > 4 else (), weights)


def _deconvolution(layer: Layer) -> Product | None:
    data = layer.inputs[0].shape
    weights = max(layer.constants, key=size, default=None)
    if not weights or len(data) < 3 or len(weights.shape) != len(data) or size(weights) % data[1]:
        return None
    return Product(2 * math.prod(data) * size(weights) // data[1], (), weights)


def _inner(tensor: LayerTensor, outer: int) -> set[int]:
    """A matrix's other dimension, whichever way round it is stored, if it has the `outer` one."""
    if len(tensor.shape) < 2 or outer not in tensor.shape[-2:]:
        return set()
    rows, columns = tensor.shape[-2:]
    return {columns if rows == outer else rows}


def _as_matrix(tensor: LayerTensor) -> LayerTensor:
    return replace(tensor, shape=tensor.shape[:2])


def _matrix_product(layer: Layer) -> Product | None:
    """The operands are those whose dimensions fit: the others are a bias, a scale or a residual."""
    output = layer.outputs[0]
    if output.shape[2:] == [1, 1] == layer.inputs[0].shape[2:]:  # as a fully connected layer's are
        inputs = [_as_matrix(tensor) for tensor in layer.inputs]
        return _matrix_product(replace(layer, inputs=inputs, outputs=[_as_matrix(output)]))
    rows, columns = (1, 1, *output.shape)[-2:]
    operands = [*layer.inputs, *layer.constants]
    fits = []  # of each pair that fits: the dimension that they share, and the later one's index
    for (i, left), (j, right) in itertools.permutations(enumerate(operands), 2):
        if min(i, j) < len(layer.inputs):
            shared = _inner(left, rows) & _inner(right, columns)
            fits += [(inner, max(i, j)) for inner in shared if inner != 1]
    if not fits:
        return _with_unlisted_weights(layer, rows, columns)
    weighted = [(inner, index) for inner, index in fits if index >= len(layer.inputs)]
    candidates = weighted or fits
    if len({inner for inner, _ in candidates}) > 1:
        return None
    inner, last = candidates[0]
    # A gated layer has two matrices, but a second constant that fits may only be added.
    named = sum(main_kind(word) == PRODUCT for word in operations(layer))
    most = max(compiled_steps(layer.name).count("Fc"), named)
    count = min(len({index for _, index in weighted}), most) or 1
    weights = operands[last] if weighted else None
    is_left = weights and columns not in weights.shape[-2:]
    flops = 2 * size(output) * inner * count
    return Product(flops, (inner, rows if is_left else columns), weights)


def _with_unlisted_weights(layer: Layer, rows: int, columns: int) -> Product | None:
    """A matrix product as classic TensorRT lists it, with its input and its output alone."""
    output = layer.outputs[0]
    inputs = [tensor for tensor in layer.inputs if tensor.shape != output.shape] or layer.inputs[:1]
    if len(inputs) != 1 or any(size(tensor) > columns for tensor in layer.constants):
        return None
    data = inputs[0]
    # Products that were merged share their input, and stack their outputs.
    merged = output.shape[0] if data.shape[:-1] == [1, rows] and len(output.shape) == 3 else 1
    inner, left_over = divmod(size(data) * columns * merged, size(output))
    if left_over or inner not in (*data.shape[-1:], size(data)):
        return None
    weights = LayerTensor(shape=[merged, inner, columns], dtype=data.dtype)
    return Product(2 * size(output) * inner, (inner, columns), weights, unlisted=True)


def _attention(layer: Layer) -> Product | None:
    """Only keys that are stored transposed tell a sequence's axis from that of the heads."""
    output = layer.outputs[0]
    query = tuple(output.shape[-2:])
    ends = [tuple(tensor.shape[-2:]) for tensor in layer.inputs]
    if len(query) < 2 or query not in ends:
        return None
    ends.remove(query)
    lengths = {
        keys[1]
        for keys, values in itertools.permutations(ends, 2)
        if len(keys) == 2 and keys[0] == query[1] and values == keys[::-1]
    }
    return Product(4 * size(output) * lengths.pop()) if len(lengths) == 1 else None


def moved_bytes(layer: Layer, product: Product | None) -> int | None:
    """The bytes of each tensor once, and no more of one than the layer can have read."""
    read = [*layer.inputs, *layer.constants]
    if not layer.outputs or bytes_of(read) is None:
        return None
    if layer.kind in MAY_MULTIPLY:
        if not product:
            return None
        weights = product.weights
        if weights and product.unlisted:
            read.append(weights)
        if weights and layer.kind == CONVOLUTION and len(weights.shape) > 3:
            reach = size(layer.outputs[0]) // weights.shape[0] * math.prod(weights.shape[2:])
            read[0] = _at_most(read[0], reach * math.prod(read[0].shape[1:2]))  # it may stride
    elif layer.kind == COPY or _picks(layer):
        read = [_at_most(tensor, sum(map(size, layer.outputs))) for tensor in read]
    return bytes_of([*read, *layer.outputs])


def _picks(layer: Layer) -> bool:
    """Whether it gathers or slices, and so reads only a part of its input."""
    words = (*operations(layer), *compiled_steps(layer.name))
    return any(word.lower().startswith(("gat", "sli")) for word in words)


def _at_most(tensor: LayerTensor, count: int) -> LayerTensor:
    return replace(tensor, shape=[min(size(tensor), count)])


def _without_padding(layer: Layer, product: Product, writer: Layer | None) -> int:
    """Its FLOPs, less those of the fourth channel of zeros that TensorRT-RTX gives an image."""
    if not writer or layer.kind != CONVOLUTION or writer.onnx_nodes != layer.onnx_nodes:
        return product.flops
    pads = writer.kind == COPY and writer.constants and len(writer.inputs) == 1
    if not pads:
        return product.flops
    real, padded = size(writer.inputs[0]), size(layer.inputs[0])
    return product.flops * real // padded if 0 < real < padded else product.flops


def counted(layers: Sequence[Layer]) -> list[Layer]:
    """The layers with their kinds, and as much of their work as their own tensors tell."""
    filled = []
    writers: dict[str | None, Layer] = {}  # by the name of the tensor that they write
    for layer in layers:
        layer = replace(layer, kind=plain_kind(layer))
        flops = None if layer.kind in MAY_MULTIPLY else 0
        if product := product_of(layer):
            flops = _without_padding(layer, product, writers.get(layer.inputs[0].name))
        moved = 0 if layer.kind == NO_WORK else moved_bytes(layer, product)
        filled.append(replace(layer, flops=flops, bytes=moved))
        writers |= {tensor.name: layer for tensor in layer.outputs if tensor.name}
    return filled
