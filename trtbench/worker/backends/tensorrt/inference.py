"""An engine that is run for its outputs alone."""

from collections.abc import Mapping

from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.worker.backends.tensorrt.context import Context
from trtbench.worker.backends.tensorrt.open_engine import OpenEngine
from trtbench.worker.cuda.driver import Stream
from trtbench.worker.runtime.buffers import Bindings

_MOST_SPECIALIZED = 2  # shapes, each of which takes TensorRT-RTX about 2 s


class Inference:
    """One execution context, which is given arrays of any shapes that its profiles allow."""

    def __init__(self, opened: OpenEngine, shapes: int) -> None:
        self._opened, config = opened, opened.jit.config
        if config is not None and shapes > _MOST_SPECIALIZED:
            config = opened.jit.config_for("none")
        self._context = Context(opened.engine, config, None, Stream(), Bindings())
        self._context.allocate_scratch("static")

    def run(self, profile: int, inputs: Mapping[str, Array]) -> dict[str, Array]:
        context, tensors = self._context, self._opened.engine.inputs
        shapes = {}
        for tensor in tensors:
            array = inputs[tensor.name]
            shapes[tensor.name] = (
                tuple(map(int, array.flat)) if tensor.is_shape_tensor else array.shape
            )
        context.select_profile([profile])
        context.reshape(shapes)
        for tensor in tensors:
            dtype = dtypes.numpy_dtype(tensor.dtype)
            context.inputs[tensor.name].write(inputs[tensor.name].astype(dtype, copy=False))
        return context.infer()

    def close(self) -> None:
        """Keep the kernels that it compiled for whoever loads it next, and free its buffers."""
        self._opened.jit.save_cache()
        context = self._context
        context.scratch.close()
        for binding in (*context.inputs.values(), *context.outputs.values()):
            binding.close()
