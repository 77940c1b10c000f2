"""The runner of a runtime on the CPU that takes and gives NumPy's arrays."""

import abc
import ctypes
import time
from collections.abc import Sequence

import numpy as np

from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.spec.description import Tensor
from trtbench.worker.runtime.interface import LoadedModel, Runner
from trtbench.worker.runtime.stream import WorkStream

_ANY_BLOCK = ctypes.c_char * (1 << 48)  # one type for all sizes, since ctypes keeps each


class ArrayRunner(Runner):
    """A runner that sees its addresses as arrays. Only `compute` must be written."""

    def __init__(self, model: LoadedModel, stream: WorkStream) -> None:
        super().__init__(model, stream)
        self._inputs: dict[str, Array] = {}  # views of the caller's memory
        self._output_names = [tensor.name for tensor in model.outputs]
        self._bound_outputs: list[tuple[int, Array]] = []  # each one's index, and its view
        self._outputs: Sequence[Array] = ()

    @abc.abstractmethod
    def compute(self, inputs: dict[str, Array]) -> Sequence[Array]:
        """The outputs, in the order in which the model lists them."""

    def run_once(self, inputs: dict[str, Array]) -> dict[str, Array]:
        start = time.perf_counter()
        self._outputs = self.compute(inputs)
        self.cold_start_ms.setdefault("first_inference", (time.perf_counter() - start) * 1e3)
        return dict(zip(self._output_names, self._outputs, strict=True))

    def launch(self) -> None:
        if self.changed:
            self._bind()
        self._outputs = ()  # or two sets would be in memory at once
        self._outputs = self.compute(self._inputs)
        for index, view in self._bound_outputs:
            view[...] = self._outputs[index]

    def input_arrays(self) -> dict[str, Array]:
        return {tensor.name: self._view(tensor) for tensor in self.model.inputs}

    def _bind(self) -> None:
        self._inputs = self.input_arrays()
        self._bound_outputs = []
        for index, tensor in enumerate(self.model.outputs):
            if tensor.name in self.addresses:
                self._bound_outputs.append((index, self._view(tensor)))
        self.changed.clear()

    def _view(self, tensor: Tensor) -> Array:
        shape = self.shapes[tensor.name]
        dtype = dtypes.numpy_dtype(tensor.dtype)
        memory = _ANY_BLOCK.from_address(self.addresses[tensor.name])
        return np.ndarray(shape, dtype, memoryview(memory))

    def own_outputs(self) -> dict[str, Array]:
        outputs = zip(self._output_names, self._outputs, strict=True)
        return {name: np.array(array) for name, array in outputs if name not in self.addresses}
