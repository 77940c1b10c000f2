"""The scales and the values of quantised tensors."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from trtbench.files.dtypes import Array
from trtbench.worker.backends.onnxruntime.integers import to_integers, unsigned_scale
from trtbench.worker.rewrites.fp16.conversion import SMALLEST_NORMAL

_LARGEST = {"int8": 127, "fp8": 448, "int4": 7}
_STORED = {"int8": np.int8, "fp8": ml_dtypes.float8_e4m3fn, "int4": ml_dtypes.int4}
_BLOCK_SIZES = (128, 64)  # those that TensorRT takes for INT4


def block_size(summed: int) -> int | None:
    """How many INT4 weights share a scale, where a product sums over this many."""
    return next((size for size in _BLOCK_SIZES if summed % size == 0), None)


@dataclass(frozen=True)
class QuantisedWeights:
    """The operands of a DequantizeLinear that gives a product its weights."""

    values: Array  # in the narrow type
    scales: Array  # one for each channel of the result, or for each block
    axis: int  # along which the scales change
    block: int = 0  # how many values along that axis share one

    def restored(self) -> Array:
        scales = _spread(self.scales, self.axis, self.block, self.values.ndim)
        restored: Array = self.values.astype(np.float32) * scales
        return restored


@dataclass(frozen=True)
class Scheme:
    """How one build quantises. Each range is an absolute maximum, so nothing seen is clipped."""

    to: str  # int8, fp8 or int4
    weights_only: bool  # or else activations too
    for_cpu: bool  # ONNX Runtime's kernels take UINT8 activations, and TensorRT no zero point but 0
    has_int8_conv: bool = True  # whether its runtime has a convolution of INT8 activations

    def activation(self, low: float, high: float, dtype: np.dtype) -> tuple[Array, Array]:
        """The scale and the zero point of a tensor of this range and type."""
        if self.for_cpu:
            return unsigned_scale(low, high)
        return self._scales(np.array(max(-low, high)), dtype), np.zeros((), _STORED[self.to])

    def rounded(self, array: Array, low: float, high: float) -> Array:
        """An activation as a Q/DQ pair leaves it."""
        scale, zero = self.activation(low, high, np.dtype(np.float32))
        narrow = self._narrow(array, scale, zero)
        rounded: Array = (narrow.astype(np.float32) - zero.astype(np.float32)) * scale
        return rounded

    def weights(self, array: Array, channel_axis: int, least: Array | None) -> QuantisedWeights:
        """Symmetric, by channel or in blocks. No channel's scale is under its `least`."""
        wide = array.astype(np.float32)
        axis, block = channel_axis, 0
        if self.to == "int4":
            axis = 1 - channel_axis
            block = block_size(wide.shape[axis]) or 0
            blocks = wide.reshape(*wide.shape[:axis], -1, block, *wide.shape[axis + 1 :])
            peaks = np.abs(blocks).max(axis + 1)
        else:
            peaks = np.abs(wide).max(tuple(other for other in range(wide.ndim) if other != axis))
        if self.for_cpu and not self.weights_only:
            peaks = np.maximum(peaks, _largest_pairs(wide, axis))
        scales = self._scales(peaks, array.dtype)
        if least is not None:
            scales = np.maximum(scales, least.astype(scales.dtype))
        values = self._narrow(wide, _spread(scales, axis, block, wide.ndim), np.zeros((), np.int8))
        return QuantisedWeights(values.astype(_STORED[self.to]), scales, axis, block)

    def _scales(self, peaks: Array, dtype: np.dtype) -> Array:
        """TensorRT refuses a scale of 0, to which FP16 would round a tiny one."""
        least = SMALLEST_NORMAL if dtype == np.float16 else 1e-12
        return np.asarray(np.maximum(peaks / _LARGEST[self.to], least), np.float32).astype(dtype)

    def _narrow(self, array: Array, scale: Array, zero: Array) -> Array:
        largest = 255 if zero.dtype == np.uint8 else _LARGEST[self.to]
        if self.to == "fp8":
            narrow: Array = np.clip(array / scale, -largest, largest).astype(_STORED["fp8"])
            return narrow
        return to_integers(array, scale, zero, largest)


def _largest_pairs(weights: Array, channel_axis: int) -> Array:
    """Each channel's largest sum of two neighbours, in the order of the CPU's kernels.

    An x86 without VNNI adds their two products in 16 bits, which saturate unless that sum fits in INT8.
    """
    rows = np.moveaxis(np.moveaxis(weights, channel_axis, 0), 1, -1).reshape(weights.shape[channel_axis], -1)
    largest: Array = np.abs(rows[:, 1:] + rows[:, :-1]).max(1)
    return largest


def _spread(scales: Array, axis: int, block: int, rank: int) -> Array:
    """The scales in FP32, and in a shape that broadcasts over their weights."""
    wide = scales.astype(np.float32)
    if block:
        return np.repeat(wide, block, axis)
    return wide.reshape([-1 if other == axis else 1 for other in range(rank)])
