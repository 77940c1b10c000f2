"""The multiply-adds of each ONNX operator, from the shapes of its operands."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from trtbench.spec.shapes import Shape


@dataclass(frozen=True)
class Call:
    """A node's shapes, by position. One that is not wholly known is None."""

    operands: Mapping[int, Shape | None]
    output: Shape | None
    attributes: Mapping[str, Any]
    numbers: Mapping[int, int]  # the operands that are one known integer

    def __getitem__(self, slot: int) -> Shape:
        return _known(self.operands[slot])

    @property
    def size(self) -> int:
        return prod(_known(self.output))

    def past(self, slot: int) -> int:
        return self[slot][-2] if slot in self.operands else 0


def _known(shape: Shape | None) -> Shape:
    if shape is None:
        raise LookupError
    return shape


def _einsum(call: Call) -> int:
    """From left to right. A pair with nothing to sum over is an elementwise product."""
    left, arrow, right = call.attributes["equation"].decode().replace(" ", "").partition("->")
    if len(call.operands) == 1:
        return 0
    terms: list[dict[str | int, int]] = []
    for slot, term in enumerate(left.split(",")):
        before, _, after = term.partition("...")
        labels: list[str | int] = [
            *before,
            *range(len(before + after) - len(call[slot]), 0),
            *after,
        ]
        terms.append({x: size for x, size in zip(labels, call[slot], strict=True) if size != 1})
    final = {*(right if arrow else (x for x in left if left.count(x) == 1))}
    final |= {x for term in terms for x in term if isinstance(x, int)}
    total, held = 0, terms[0]
    for index, own in enumerate(terms[1:], 2):
        needed, both = final.union(*terms[index:]), held | own
        summed = [both[x] for x in held if x in own and x not in needed]
        held = {x: size for x, size in both.items() if x in needed}
        total += prod(held.values()) * prod(summed) if summed else 0
    return total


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
    query, key = call[0], call[1 if 1 in call.operands else 0]
    length = key[2 if len(key) == 4 else 1] + call.past(6)
    return (prod(query) // (3 if len(query) == 5 else 1) + call.size) * length


def _multi_head_shape(call: Call) -> Shape:
    value = call[2 if 2 in call.operands else 0]
    return (*call[0][:2], value[-1] * {3: 1, 4: value[1], 5: value[2]}[len(value)])


def _grouped_shape(call: Call) -> Shape:
    heads, shared = call.attributes["num_heads"], call.attributes["kv_num_heads"]
    packed = heads if 1 in call.operands else heads + 2 * shared
    return (*call[0][:2], call[0][2] // packed * heads)


def _projected_shape(call: Call) -> Shape:
    return (*call[0][:2], call.attributes.get("qkv_hidden_sizes", [call[1][1] // 3])[-1])


def _conv(weights: int) -> Callable[[Call], int]:
    return lambda x: x.size * prod(x[weights][1:])


def _product(call: Call) -> int:
    return call.size * call[0][-2 if call.attributes.get("transA") and call[0][1:] else -1]


def _recurrent(call: Call) -> int:
    return prod(call[0][:2]) * (prod(call[1]) + prod(call[2]))


def _each(names: str, value: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


# ONNX Runtime's operators have `ms.` before their names.
MULTIPLY_ADDS: dict[str, Callable[[Call], int | None]] = {
    **_each("Conv ConvInteger DeformConv ms.FusedConv", _conv(1)),
    "QLinearConv": _conv(3),
    "ConvTranspose": lambda x: prod(x[0]) * prod(x[1][1:]),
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
    "ms.GroupQueryAttention": lambda x: 2 * x.size * x.numbers.get(6, x.past(3) + x[0][1]),
    # These hold products, though they are standard.
    **_each("LinearAttention CausalConvWithState FlexAttention", lambda _: None),
}

# The first output of operators that the onnx package cannot infer.
SHAPES: dict[str, Callable[[Call], Shape]] = {
    "ms.MatMulNBits": lambda x: (*x[0][:-1], x.attributes["N"]),
    "ms.Attention": _projected_shape,
    "ms.MultiHeadAttention": _multi_head_shape,
    "ms.GroupQueryAttention": _grouped_shape,
    "ms.EmbedLayerNormalization": lambda x: (*x[0], x[2][1]),
    **_each(
        "GroupNormalization SimplifiedLayerNormalization ms.SkipLayerNormalization "
        "ms.SkipSimplifiedLayerNormalization ms.Gelu ms.BiasGelu ms.FastGelu ms.QuickGelu "
        "ms.RotaryEmbedding ms.GroupNorm ms.QLinearSigmoid ms.QLinearLeakyRelu ms.QLinearSoftmax "
        "ms.QuantizeLinear ms.DequantizeLinear trt.TRT_FP8QuantizeLinear "
        "trt.TRT_FP8DequantizeLinear trt.DequantizeLinear",
        lambda x: x[0],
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
