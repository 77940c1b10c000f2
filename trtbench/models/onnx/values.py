"""What is known of a tensor in an ONNX graph, without the model being run."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from trtbench.spec.result import LayerTensor
from trtbench.spec.shapes import Shape

from .tensors import ELEMENT_TYPES

FLOAT, INT32, INT64, BOOL = 1, 6, 7, 9  # element types, from onnx.proto


@dataclass(frozen=True)
class Value:
    dtype: int = 0  # ONNX's number for its element type, or 0
    shape: Shape | None = None  # None if even its rank is not known; an unknown size is -1
    data: bytes | None = None  # the tensor itself, serialised, if its values are known
    other_type: bytes | None = None  # the serialised type of what is no tensor
    constant: bool = False  # whether it depends on no input
    sources: frozenset[int] = frozenset()  # the stored tensors that a constant is made of

    @property
    def known_shape(self) -> Shape | None:
        """Its shape, if every size is known."""
        return None if self.shape is None or -1 in self.shape else self.shape

    @property
    def number(self) -> int | None:
        """Its value, if it is one known integer."""
        if not self.data or self.dtype not in (INT32, INT64, BOOL) or prod(self.shape or ()) != 1:
            return None
        with contextlib.suppress(ValueError):
            return int(numpy_helper.to_array(onnx.TensorProto.FromString(self.data)).item())
        return None

    @property
    def bare(self) -> "Value":
        """The same without its origin, so that like operands compare equal."""
        return Value(self.dtype, self.shape, self.data, self.other_type)

    def as_layer_tensor(self, name: str) -> LayerTensor:
        shape = [-1] if self.shape is None else list(self.shape)
        return LayerTensor(shape=shape, dtype=ELEMENT_TYPES.get(self.dtype), name=name)


Scope = dict[str, Value]  # by name
Operands = Mapping[int, Value]  # by slot, without those that a node leaves out
UNKNOWN = Value()


def of_type(onnx_type: Any, sizes: Mapping[str, int]) -> Value:
    """What a TypeProto tells of a value, where named dimensions have these sizes."""
    if not onnx_type.HasField("tensor_type"):
        return Value(other_type=onnx_type.SerializeToString() or None)
    tensor = onnx_type.tensor_type
    if not tensor.HasField("shape"):
        return Value(tensor.elem_type)
    shape = []
    for dim in tensor.shape.dim:
        size = dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param, -1)
        shape.append(max(size, -1))
    return Value(tensor.elem_type, tuple(shape))


def of_array(array: Any) -> Value:
    tensor = numpy_helper.from_array(np.asarray(array))
    return Value(tensor.data_type, tuple(tensor.dims), tensor.SerializeToString())
