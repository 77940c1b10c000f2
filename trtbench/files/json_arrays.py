"""A tensor in the JSON of Polygraphy or perf_analyzer, as an array for one input of a model."""

import base64
import contextlib
import io
import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from trtbench.errors import InputError
from trtbench.spec.description import Tensor
from trtbench.spec.shapes import Shape
from trtbench.units import format_shape, plural

from . import dtypes
from .arrays import SavedArray, reporting_damage
from .dtypes import Array
from .input_json import polygraphy_class


@dataclass(frozen=True)
class JsonArray(SavedArray):
    """An array that came from a JSON file, and is held in memory."""

    index: int = 0  # of its sample, in the file
    npy: bytes = field(default=b"", compare=False, repr=False)  # as an .npy file would hold it
    is_one_request: bool = False  # if so, it is repeated to fill any batch

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], int]]:
        with reporting_damage(self):
            if not self.npy.startswith(b"PK"):
                yield io.BytesIO(self.npy), len(self.npy)
                return
            with zipfile.ZipFile(io.BytesIO(self.npy)) as archive:  # from Polygraphy's early days
                member = archive.infolist()[0]
                with archive.open(member) as stream:
                    yield stream, member.file_size


@dataclass(frozen=True)
class JsonTensor:
    """A tensor that is still JSON, since perf_analyzer leaves its type and shape to the model."""

    path: Path  # the file that holds it
    name: str  # its key in the sample
    index: int  # of its sample, in the file
    value: Any  # the parsed JSON under that key

    def __str__(self) -> str:
        return f"'{self.name}' in {self.path}"

    def array_for(self, tensor: Tensor, given: Shape | None) -> JsonArray:
        """Its array for the input `tensor`, whose shape in --shapes is `given`."""
        if polygraphy_class(self.value):
            array = self._polygraphy_array()
            is_one_request = False
        else:
            array, is_one_request = self._shaped(self._content(tensor), tensor, given)
        npy = io.BytesIO()
        np.save(npy, self._converted(array, tensor), allow_pickle=False)
        return JsonArray(self.path, self.name, self.index, npy.getvalue(), is_one_request)

    def _polygraphy_array(self) -> Array:
        kind = polygraphy_class(self.value)
        text = self.value.get("array")
        if kind == "Tensor":
            raise InputError(
                f"{self} is a PyTorch tensor, which only unpickling could read.",
                "Have Polygraphy's data loader give NumPy arrays, and save the inputs again.",
            )
        if kind != "ndarray" or not isinstance(text, str):
            raise InputError(f"{self} is Polygraphy's {kind}, and holds no plain array.")
        with reporting_damage(self):
            is_base64 = not text.startswith(("\x93NUMPY", "PK"))
            data = base64.b64decode(text, validate=True) if is_base64 else text.encode("latin-1")
        return JsonArray(self.path, self.name, self.index, data).read()

    def _content(self, tensor: Tensor) -> Array:
        """perf_analyzer's values, flat. Base64 holds the input's own type, in little-endian."""
        content = self.value
        if isinstance(content, dict) and "b64" not in content:
            content = content.get("content")
        if isinstance(content, list):
            with reporting_damage(self):
                values = np.array(content).ravel()
            if values.dtype.kind in "biuf":
                return values
        elif isinstance(content, dict) and isinstance(content.get("b64"), str):
            with reporting_damage(self):
                data = base64.b64decode("".join(content["b64"].split()), validate=True)
            dtype = dtypes.numpy_dtype(tensor.dtype)
            if len(data) % dtype.itemsize:
                raise InputError(
                    f"{self} has {plural(len(data), 'byte')}, which are no whole number of {tensor.dtype} values."
                )
            return dtypes.portable(np.frombuffer(data, dtype), tensor.dtype)
        raise InputError(
            f"{self} does not hold numbers.",
            'Give a list of them or {"b64": ...}, alone or as "content" beside a "shape".',
        )

    def _shaped(self, values: Array, tensor: Tensor, given: Shape | None) -> tuple[Array, bool]:
        """The values in shape, and whether they are one request's, as where Triton batches."""
        wanted = tensor.shape if given is None or tensor.is_shape_tensor else given
        stated = self._stated_shape()
        axis = tensor.batch_axis
        if axis == "unknown" and tensor.shape[:1] in ((-1,), (1,)):
            axis = 0
        if isinstance(axis, int) and axis < len(wanted):
            without_batch = wanted[:axis] + wanted[axis + 1 :]
            request = without_batch if stated is None else stated
            if len(request) == len(wanted) - 1 and _holds(request, values.size):
                batch = np.expand_dims(values.reshape(request), axis)
                return batch.repeat(max(wanted[axis], 1), axis), True
        whole = wanted if stated is None else stated
        if not wanted and values.size == 1:  # Triton has no scalars, and gives one the shape [1]
            whole = ()
        if not _holds(whole, values.size):
            raise InputError(
                f"{self} has {plural(values.size, 'value')}, which do not make the shape {format_shape(whole)}.",
                'Give it a "shape" beside its "content", or use --shapes.' if -1 in whole else None,
            )
        return values.reshape(whole), False

    def _stated_shape(self) -> Shape | None:
        shape = self.value.get("shape") if isinstance(self.value, dict) else None
        if shape is None:
            return None
        is_list = isinstance(shape, list)
        if not is_list or not all(type(size) is int and size >= 0 for size in shape):
            raise InputError(f"The shape of {self} is not a list of sizes.")
        return tuple(shape)

    def _converted(self, array: Array, tensor: Tensor) -> Array:
        """Convert to the input's type, as both tools do. A value that would change is refused."""
        if array.dtype.kind == "V":  # a type that NumPy does not know, which is taken as it is
            return array
        dtype = dtypes.numpy_dtype(tensor.dtype)
        with np.errstate(all="ignore"):
            converted = dtypes.portable(array.astype(dtype), tensor.dtype)
        if dtypes.is_integer(tensor.dtype):
            lost = converted != array
        else:
            lost = np.isfinite(array) & ~np.isfinite(converted)
        if lost.any():
            raise InputError(f"{self} has the value {array[lost][0]}, which is no {tensor.dtype}.")
        return converted


def _holds(shape: Shape, count: int) -> bool:
    """Whether so many values fill the shape. One dynamic size follows from them, and two do not."""
    fixed = math.prod(size for size in shape if size >= 0)
    if -1 not in shape:
        return count == fixed
    return shape.count(-1) == 1 and fixed > 0 and count % fixed == 0
