"""TensorRT's element types, by the short names that trtbench prints."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtbench.errors import MachineError

Array = NDArray[Any]
Arrays = dict[str, Array]

_NUMPY = {
    "fp64": "float64", "fp32": "float32", "fp16": "float16", "bool": "bool",
    "int64": "int64", "int32": "int32", "int16": "int16", "int8": "int8", "uint8": "uint8",
}  # fmt: skip
# NumPy lacks these, so a .npy file cannot name them.
_EXTENDED = {
    "bf16": "bfloat16", "fp8": "float8_e4m3fn", "fp4": "float4_e2m1fn",
    "int4": "int4", "e8m0": "float8_e8m0fnu",
}  # fmt: skip


def numpy_dtype(name: str) -> "np.dtype[Any]":
    """The type that holds it on the host. A 4-bit type is packed only on its way to the GPU."""
    if name in _NUMPY:
        return np.dtype(_NUMPY[name])
    if name not in _EXTENDED:
        raise MachineError(f"Tensors of type {name} are not supported yet.")
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _EXTENDED[name]))
    return dtype


def bits(name: str) -> int:
    return 4 if name in ("int4", "fp4") else numpy_dtype(name).itemsize * 8


def is_integer(name: str) -> bool:
    return "int" in name or name == "bool"


def is_extended(name: str) -> bool:
    return name in _EXTENDED


def bounds(name: str) -> tuple[float, float]:
    """The least and the greatest finite value."""
    if name == "bool":
        return 0, 1
    library: Any = np
    if is_extended(name):
        import ml_dtypes

        library = ml_dtypes
    if is_integer(name):
        limits = library.iinfo(numpy_dtype(name))
        return int(limits.min), int(limits.max)
    limits = library.finfo(numpy_dtype(name))
    return float(limits.min), float(limits.max)


def portable(array: Array, name: str) -> Array:
    """The same values in a type that a .npy file can hold."""
    if not is_extended(name):
        return array
    return array.astype(np.int8 if is_integer(name) else np.float32)
