"""Moving between an array and the bytes that TensorRT reads: strides, vectors and 4-bit types."""

import math
from dataclasses import dataclass

import numpy as np

from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.spec.shapes import Shape


@dataclass(frozen=True)
class Layout:
    """`strides` count vectors of `vector_size` scalars. None means packed in row-major order."""

    dtype: str
    shape: Shape
    strides: Shape | None = None
    vector_axis: int | None = None
    vector_size: int = 1

    @property
    def _vectors(self) -> Shape:
        return tuple(
            -(-size // self.vector_size) if axis == self.vector_axis else size
            for axis, size in enumerate(self.shape)
        )

    @property
    def _scalars(self) -> int:
        """How many the buffer holds, padding included."""
        if self.strides is None or not all(self.shape):
            return math.prod(self.shape)
        spans = (size * stride for size, stride in zip(self._vectors, self.strides, strict=True))
        return max(spans, default=1) * self.vector_size

    @property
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

    @property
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

    def unpack(self, data: bytes | memoryview) -> Array:
        flat: Array = np.frombuffer(data[: self.size_bytes], self._word)
        if dtypes.bits(self.dtype) == 4:
            flat = np.stack([flat & 0xF, flat >> 4], axis=1).reshape(-1)[: self._scalars]
        padded = self._view(flat).reshape(self._padded_shape)
        words = np.array(padded[tuple(slice(size) for size in self.shape)], order="C")
        return words.view(dtypes.numpy_dtype(self.dtype))
