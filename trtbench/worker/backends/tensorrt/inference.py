"""An engine that is run for its outputs alone."""

from collections.abc import Mapping

from trtbench.files import dtypes
from trtbench.files.dtypes import Array, Arrays
from trtbench.worker.cuda.driver import Stream
from trtbench.worker.runtime.fixed_request import IoBuffers

from .engine_model import EngineModel
from .engine_runner import EngineRunner

_MOST_SPECIALIZED = 2  # shapes, each of which takes TensorRT-RTX about 2 s


class Inference:
    """One execution context, which is given arrays of any shapes that its profiles allow."""

    def __init__(self, model: EngineModel, shapes: int) -> None:
        specialization = model.specialization(shapes, _MOST_SPECIALIZED)
        self._runner = EngineRunner(model, Stream(), specialization, keeps_shape_tensors=True)
        self._runner.allocate_activations("static")
        self._buffers = IoBuffers(self._runner)

    def run(self, profile: int, inputs: Mapping[str, Array]) -> Arrays:
        runner = self._runner
        shapes = {}
        for tensor in runner.model.inputs:
            array = inputs[tensor.name]
            shapes[tensor.name] = array.shape
            if tensor.is_shape_tensor:
                shapes[tensor.name] = tuple(map(int, array.flat))
        runner.select_profile([profile])
        request = self._buffers.bind(runner.layouts(shapes))
        for name, port in request.inputs.items():
            port.write(inputs[name].astype(dtypes.numpy_dtype(port.layout.dtype), copy=False))
        return request.infer()

    def close(self) -> None:
        """Keep the kernels that it compiled for whoever loads it next, and free its buffers."""
        self._runner.model.keep_compiled()
        self._runner.close()
        self._buffers.close()
