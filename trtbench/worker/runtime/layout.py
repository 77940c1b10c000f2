"""Moving between an array and the bytes that TensorRT reads: strides, vectors and 4-bit types."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.spec.shapes import Shape

NUMPY_DTYPES = ("fp32", "uint8", "int8", "int16", "int32", "int64", "bool", "fp16", "fp64")


def dtype_of(array: Array) -> str | None:
    return next((name for name in NUMPY_DTYPES if dtypes.numpy_dtype(name) == array.dtype), None)


@dataclass(frozen=True)
class Layout:
    """How a tensor lies in memory."""

    dtype: str  # trtbench's name for its type
    shape: Shape  # in scalars, with no padding
    strides: Shape | None = None  # in vectors, or None if it is packed in row-major order
    vector_axis: int | None = None  # the axis that is cut into vectors
    vector_size: int = 1  # the scalars in each vector

    @functools.cached_property
    def is_dense(self) -> bool:
        """Whether it is packed in row-major order."""
        packed = tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        return self.vector_axis is None and self.strides in (None, packed)

    @property
    def _vectors(self) -> Shape:
        """The shape, counted in vectors."""
        shape = list(self.shape)
        if self.vector_axis is not None:
            shape[self.vector_axis] = -(-shape[self.vector_axis] // self.vector_size)
        return tuple(shape)

    @property
    def _scalars(self) -> int:
        """How many the buffer holds, padding included."""
        if self.strides is None or not all(self.shape):
            return math.prod(self.shape)
        spans = (size * stride for size, stride in zip(self._vectors, self.strides, strict=True))
        return max(spans, default=1) * self.vector_size

    @functools.cached_property
    def size_bytes(self) -> int:
        return -(-self._scalars * dtypes.bits(self.dtype) // 8)

    def _view(self, flat: Array) -> Array:
        """The buffer with the tensor's axes; a vectorised axis is split in two."""
        if self.strides is None or not all(self.shape):
            return flat.reshape(self.shape)
        shape = list(self._vectors)
        strides = [stride * self.vector_size * flat.itemsize for stride in self.strides]
        if self.vector_axis is not None:
            shape.insert(self.vector_axis + 1, self.vector_size)
            strides.insert(self.vector_axis + 1, flat.itemsize)
        return np.ndarray(shape, flat.dtype, flat, strides=strides)

    @property
    def _padded_shape(self) -> Shape:
        shape = list(self.shape)
        if self.vector_axis is not None and all(shape):
            shape[self.vector_axis] = self._vectors[self.vector_axis] * self.vector_size
        return tuple(shape)

    @functools.cached_property
    def _word(self) -> str:
        """Values are moved as unsigned integers, since NumPy cannot view every extended type."""
        return f"u{dtypes.numpy_dtype(self.dtype).itemsize}"

    def pack(self, array: Array) -> bytes:
        flat = np.zeros(self._scalars, self._word)
        view = self._view(flat)
        padded = np.zeros(self._padded_shape, self._word)
        padded[tuple(slice(size) for size in self.shape)] = array.view(self._word)
        view[...] = padded.reshape(view.shape)
        if dtypes.bits(self.dtype) == 4:  # the first of each pair takes the low half of the byte
            pairs = np.append(flat & 0xF, np.zeros(flat.size % 2, np.uint8)).reshape(-1, 2)
            flat = pairs[:, 0] | pairs[:, 1] << 4
        return flat.tobytes()

    def pack_into(self, memory: memoryview, array: Array) -> None:
        """Write at the start of `memory`, where possible with no copy between."""
        if self.is_dense and dtypes.bits(self.dtype) > 4:
            np.ndarray(self.shape, self._word, memory)[...] = array.view(self._word)
        else:
            memory[: self.size_bytes] = self.pack(array)

    def unpack(self, data: bytes | memoryview) -> Array:
        flat: Array = np.frombuffer(data[: self.size_bytes], self._word)
        if dtypes.bits(self.dtype) == 4:
            flat = np.stack([flat & 0xF, flat >> 4], axis=1).reshape(-1)[: self._scalars]
        padded = self._view(flat).reshape(self._padded_shape)
        words = np.array(padded[tuple(slice(size) for size in self.shape)], order="C")
        return words.view(dtypes.numpy_dtype(self.dtype))


Layouts = Mapping[str, Layout]  # by the tensor's name
