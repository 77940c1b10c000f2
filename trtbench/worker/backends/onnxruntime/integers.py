"""ONNX Runtime's arithmetic for quantising to integers."""

import numpy as np
from onnxruntime.quantization import QuantType, quant_utils

from trtbench.files.dtypes import Array


def unsigned_scale(low: float, high: float) -> tuple[Array, Array]:
    """The scale and the zero point by which UINT8 covers a range, and 0 exactly."""
    ends = np.array(low, np.float32), np.array(high, np.float32)
    limits = np.array(0, np.uint8), np.array(255, np.uint8)
    zero, scale = quant_utils.compute_scale_zp(*ends, *limits)
    return np.asarray(scale, np.float32), np.asarray(zero, np.uint8)


def to_integers(array: Array, scale: Array, zero: Array, largest: int) -> Array:
    """The values in the type of `zero`, none of whose magnitudes is over `largest`."""
    kind = QuantType.QUInt8 if zero.dtype == np.uint8 else QuantType.QInt8
    integers: Array = quant_utils.quantize_nparray(kind.tensor_type, array, scale, zero, -largest, largest)
    return integers
