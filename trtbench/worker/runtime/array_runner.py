"""The runner of a runtime on the CPU that takes and gives NumPy's arrays."""

import abc
import ctypes
import functools
import time
from collections.abc import Sequence

import numpy as np

from trtbench.files import dtypes
from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.shapes import Shape

from .interface import LoadedModel, Runner
from .stream import WorkStream

_ANY_BLOCK = ctypes.c_char * (1 << 48)  # one type for all sizes, since ctypes keeps each


@functools.lru_cache(1024)  # under traffic, a few sizes of batch keep coming back
def _view(address: int, dtype: str, shape: Shape) -> Array:
    return np.ndarray(shape, dtypes.numpy_dtype(dtype), memoryview(_ANY_BLOCK.from_address(address)))


class ArrayRunner(Runner):
    """A runner that sees its addresses as arrays. Only `compute` must be written."""

    def __init__(self, model: LoadedModel, stream: WorkStream) -> None:
        super().__init__(model, stream)
        self._inputs: Arrays = {}  # views of the caller's memory
        self._dtypes = {tensor.name: tensor.dtype for tensor in model.tensors}
        self._input_names = {tensor.name for tensor in model.inputs}
        self._output_names = [tensor.name for tensor in model.outputs]
        self._bound_outputs: dict[int, Array] = {}  # views too, by the output's index
        self._outputs: Sequence[Array] = ()

    @abc.abstractmethod
    def compute(self, inputs: Arrays) -> Sequence[Array]:
        """The outputs, in the order in which the model lists them."""

    def run_once(self, inputs: Arrays) -> Arrays:
        start = time.perf_counter()
        self._outputs = self.compute(inputs)
        self.cold_start_ms.setdefault("first_inference", (time.perf_counter() - start) * 1e3)
        return dict(zip(self._output_names, self._outputs, strict=True))

    def launch(self) -> None:
        if self.changed:
            self._bind()
        self._outputs = ()  # or two sets would be in memory at once
        self._outputs = self.compute(self._inputs)
        if self._bound_outputs:
            for index, view in self._bound_outputs.items():
                view[...] = self._outputs[index]

    def input_arrays(self) -> Arrays:
        """The inputs, as it has last been told them."""
        if self.changed:
            self._bind()
        return self._inputs

    def _bind(self) -> None:
        for name in self.changed:
            if name not in self.addresses:
                continue
            view = _view(self.addresses[name], self._dtypes[name], self.shapes[name])
            if name in self._input_names:
                self._inputs[name] = view
            else:
                self._bound_outputs[self._output_names.index(name)] = view
        self.changed.clear()

    def own_outputs(self) -> Arrays:
        outputs = zip(self._output_names, self._outputs, strict=True)
        return {name: np.array(array) for name, array in outputs if name not in self.addresses}
