"""The multiply-adds of each ONNX operator, from the shapes of its operands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from trtbench.spec.shapes import Shape


@dataclass(frozen=True)
class Call:
    """A node's shapes and attributes. `call[slot]` raises LookupError for an unknown shape."""

    operands: Mapping[int, Shape | None]  # by slot; None if not wholly known
    output: Shape | None  # the first one's, likewise
    attributes: Mapping[str, Any]  # their values, by name
    numbers: Mapping[int, int]  # the operands that are one known integer

    def __getitem__(self, slot: int) -> Shape:
        return _known(self.operands[slot])

    @property
    def size(self) -> int:
        """The elements of its output."""
        return prod(_known(self.output))

    def past(self, slot: int) -> int:
        """The tokens in the cache at this slot, if it has one."""
        return self[slot][-2] if slot in self.operands else 0


def _known(shape: Shape | None) -> Shape:
    if shape is None:
        raise LookupError
    return shape


def _einsum(call: Call) -> int:
    """Operands are taken from left to right. A pair with nothing to sum over counts for nothing."""
    left, arrow, right = call.attributes["equation"].decode().replace(" ", "").partition("->")
    if len(call.operands) == 1:
        return 0
    terms = [_einsum_sizes(term, call[slot]) for slot, term in enumerate(left.split(","))]
    # With no arrow, the output has the labels that appear once. It always has those of an ellipsis.
    output: set[str | int] = set(right)
    if not arrow:
        output = {label for label in left if left.count(label) == 1}
    for term in terms:
        output.update(label for label in term if isinstance(label, int))
    total = 0
    held = terms[0]
    for index, term in enumerate(terms[1:], 2):
        needed = output.union(*terms[index:])
        sizes = held | term
        summed = [sizes[label] for label in held if label in term and label not in needed]
        held = {label: size for label, size in sizes.items() if label in needed}
        if summed:
            total += prod(held.values()) * prod(summed)
    return total


def _einsum_sizes(term: str, shape: Shape) -> dict[str | int, int]:
    """An operand's sizes other than 1, by label. An ellipsis's axes are labelled -1, -2, ..."""
    before, _, after = term.partition("...")
    labels: list[str | int] = [*before, *range(len(before + after) - len(shape), 0), *after]
    return {label: size for label, size in zip(labels, shape, strict=True) if size != 1}


def _attention(call: Call) -> int:
    """ONNX's own. As in PyTorch, what a mask or a window hides is counted."""
    return (prod(call[0]) + call.size) * (call[1][-2] + call.past(4))


def _projected_attention(call: Call) -> int | None:
    if call.attributes.get("past_present_share_buffer"):
        return None
    query, _, value = call.attributes.get("qkv_hidden_sizes") or [call[1][1] // 3] * 3
    attended = int(query + value) * (call[0][1] + call.past(4))
    return prod(call[0][:2]) * (prod(call[1]) + attended)


def _multi_head(call: Call) -> int | None:
    if 8 in call.operands:  # the cache is a buffer, of which an input says how much is filled
        return None
    query = call[0]
    key = call[1] if 1 in call.operands else query
    length = key[2 if len(key) == 4 else 1] + call.past(6)
    packed = 3 if len(query) == 5 else 1  # it may hold the keys and the values too
    return (prod(query) // packed + call.size) * length


def _multi_head_shape(call: Call) -> Shape:
    value = call[2 if 2 in call.operands else 0]
    heads = {3: 1, 4: value[1], 5: value[2]}[len(value)]  # where they have an axis of their own
    return (*call[0][:2], value[-1] * heads)


def _grouped(call: Call) -> int:
    total_length = call.numbers.get(6, call.past(3) + call[0][1])
    return 2 * call.size * total_length


def _grouped_shape(call: Call) -> Shape:
    heads = call.attributes["num_heads"]
    kv_heads = call.attributes["kv_num_heads"]
    packed = heads if 1 in call.operands else heads + 2 * kv_heads
    return (*call[0][:2], call[0][2] // packed * heads)


def _projected_shape(call: Call) -> Shape:
    return (*call[0][:2], call.attributes.get("qkv_hidden_sizes", [call[1][1] // 3])[-1])


def _conv(weights_slot: int) -> Callable[[Call], int]:
    return lambda call: call.size * prod(call[weights_slot][1:])


def _product(call: Call) -> int:
    is_transposed = call.attributes.get("transA") and len(call[0]) > 1
    return call.size * call[0][-2 if is_transposed else -1]


def _recurrent(call: Call) -> int:
    return prod(call[0][:2]) * (prod(call[1]) + prod(call[2]))


def _each(names: str, value: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


# ONNX Runtime's operators have `ms.` before their names.
MULTIPLY_ADDS: dict[str, Callable[[Call], int | None]] = {
    **_each("Conv ConvInteger DeformConv ms.FusedConv", _conv(1)),
    "QLinearConv": _conv(3),
    "ConvTranspose": lambda call: prod(call[0]) * prod(call[1][1:]),
    **_each(
        "MatMul MatMulInteger QLinearMatMul Gemm ms.FusedGemm ms.FusedMatMul ms.QGemm "
        "ms.MatMulNBits ms.MatMulIntegerToFloat ms.DynamicQuantizeMatMul",
        _product,
    ),
    **_each("LSTM GRU RNN ms.DynamicQuantizeLSTM", _recurrent),
    "Einsum": _einsum,
    "Attention": _attention,
    "ms.Attention": _projected_attention,
    "ms.MultiHeadAttention": _multi_head,
    "ms.GroupQueryAttention": _grouped,
    # These hold products, though they are standard.
    **_each("LinearAttention CausalConvWithState FlexAttention", lambda _: None),
}

# The first output of operators that the onnx package cannot infer.
SHAPES: dict[str, Callable[[Call], Shape]] = {
    "ms.MatMulNBits": lambda call: (*call[0][:-1], call.attributes["N"]),
    "ms.Attention": _projected_shape,
    "ms.MultiHeadAttention": _multi_head_shape,
    "ms.GroupQueryAttention": _grouped_shape,
    "ms.EmbedLayerNormalization": lambda call: (*call[0], call[2][1]),
    **_each(
        "GroupNormalization SimplifiedLayerNormalization ms.SkipLayerNormalization "
        "ms.SkipSimplifiedLayerNormalization ms.Gelu ms.BiasGelu ms.FastGelu ms.QuickGelu "
        "ms.RotaryEmbedding ms.GroupNorm ms.QLinearSigmoid ms.QLinearLeakyRelu ms.QLinearSoftmax "
        "ms.QuantizeLinear ms.DequantizeLinear trt.TRT_FP8QuantizeLinear "
        "trt.TRT_FP8DequantizeLinear trt.DequantizeLinear",
        lambda call: call[0],
    ),
}
# Those that are shaped as a standard operator is, on these of their operands.
SHAPED_AS: dict[str, tuple[str, Sequence[int]]] = {
    "ms.FusedConv": ("Conv", (0, 1)),
    "ms.FusedGemm": ("Gemm", (0, 1)),
    "ms.QGemm": ("Gemm", (0, 3)),
    "ms.QLinearGlobalAveragePool": ("GlobalAveragePool", (0,)),
    **_each("ms.FusedMatMul ms.MatMulIntegerToFloat ms.DynamicQuantizeMatMul", ("MatMul", (0, 1))),
    **_each("ms.QLinearAdd ms.QLinearMul", ("Add", (0, 3))),
}
# The operands that may be parameters, where the others are scales, statistics, bounds or tables.
WEIGHTS: dict[str, Sequence[int]] = {
    **_each("Shape Size Range ms.GroupQueryAttention", ()),
    **_each(
        "Resize Upsample Clip Pad CastLike RotaryEmbedding ms.RotaryEmbedding "
        "ms.GatherBlockQuantized ms.QLinearGlobalAveragePool ms.QLinearSigmoid "
        "ms.QLinearLeakyRelu ms.QLinearSoftmax",
        (0,),
    ),
    **_each("ConvInteger MatMulInteger", (0, 1)),
    **_each("QLinearMatMul ms.QLinearAdd ms.QLinearMul", (0, 3)),
    "BatchNormalization": (0, 1, 2),
    "QLinearConv": (0, 3, 8),
    "ms.QGemm": (0, 3, 6),
    "ms.MatMulNBits": (1, 5),
    "ms.MatMulIntegerToFloat": (1, 6),
    "ms.DynamicQuantizeMatMul": (1, 4),
    "ms.DynamicQuantizeLSTM": (1, 2, 3, 7),
}
