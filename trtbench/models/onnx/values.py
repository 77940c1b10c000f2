"""What is known of a tensor in an ONNX graph, without the model being run."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import numpy_helper

from trtbench.models.onnx.tensors import ELEMENT_TYPES
from trtbench.spec.result import LayerTensor
from trtbench.spec.shapes import Shape

INT32, INT64, BOOL = 6, 7, 9


@dataclass(frozen=True)
class Value:
    """`data` is a serialised tensor, and `other` the serialised type of what is no tensor.

    A `constant` depends on no input, and is made of the stored tensors named in `sources`.
    """

    kind: int = 0
    shape: Shape | None = None
    data: bytes | None = None
    other: bytes | None = None
    constant: bool = False
    sources: frozenset[int] = frozenset()

    @property
    def whole(self) -> Shape | None:
        return None if self.shape is None or -1 in self.shape else self.shape

    @property
    def number(self) -> int | None:
        if not self.data or self.kind not in (INT32, INT64, BOOL) or prod(self.shape or ()) != 1:
            return None
        with contextlib.suppress(ValueError):
            return int(numpy_helper.to_array(onnx.TensorProto.FromString(self.data)).item())
        return None

    @property
    def bare(self) -> "Value":
        return Value(self.kind, self.shape, self.data, self.other)

    def named(self, name: str) -> LayerTensor:
        shape = [-1] if self.shape is None else list(self.shape)
        return LayerTensor(shape=shape, dtype=ELEMENT_TYPES.get(self.kind), name=name)


Scope = dict[str, Value]
UNKNOWN = Value()


def of_type(kind: Any, sizes: Mapping[str, int]) -> Value:
    if not kind.HasField("tensor_type"):
        return Value(other=kind.SerializeToString() or None)
    own = kind.tensor_type
    dims = (
        x.dim_value if x.HasField("dim_value") else sizes.get(x.dim_param, -1)
        for x in own.shape.dim
    )
    return Value(own.elem_type, tuple(max(x, -1) for x in dims) if own.HasField("shape") else None)


def of_array(array: Any) -> Value:
    tensor = numpy_helper.from_array(np.asarray(array))
    return Value(tensor.data_type, tuple(tensor.dims), tensor.SerializeToString())
