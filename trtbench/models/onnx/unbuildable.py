"""Why TensorRT could not build an ONNX model, as far as the file itself tells."""

from pathlib import Path

from .skeleton import operations_among, skeleton

# MatMulNBits is not among them, since TensorRT-RTX reads it.
_QUANTISED = r"DynamicQuantize\w+|(?:MatMul|Conv)Integer\w*|QLinear\w+|QAttention|QGemm"
_FUSED = r"Fused(?:Conv|Gemm|MatMul)"
_QUANTISE = (
    "Use the float model, or quantise it statically in the Q/DQ format, with symmetric INT8 and "
    "with biases left in float."
)


def why_unbuildable(model: Path) -> str | None:
    data = skeleton(model)
    if operations_among(data, "GroupQueryAttention"):
        return "TensorRT lacks its GroupQueryAttention."
    refused = operations_among(data, _QUANTISED)
    if not refused and operations_among(data, "QuantizeLinear|DequantizeLinear"):
        refused = _refused_qdq(model, data)
    if refused:
        return f"It is quantised in a form that TensorRT refuses: {', '.join(refused)}. {_QUANTISE}"
    if fused := operations_among(data, _FUSED):
        return (
            f"ONNX Runtime optimised it into operators that TensorRT lacks: {', '.join(fused)}. "
            "Use the model as it was exported."
        )
    return None


def _refused_qdq(model: Path, data: bytes) -> list[str]:
    try:
        from .quantisation import refused_quantisation
        from .shape_walk import parsed
    except ImportError:  # the onnx package is optional, and `inspect` says that it is missing
        return []
    return refused_quantisation(parsed(model, data))
