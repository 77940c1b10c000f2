"""A module on trtbench's own stream and buffers, so that every clock is the same as an engine's."""

import contextlib
import functools
import time
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch

from trtbench.errors import InputError, MachineError
from trtbench.files import dtypes
from trtbench.files.dtypes import Arrays
from trtbench.spec.description import Tensor
from trtbench.spec.shapes import Shape
from trtbench.worker.cuda.driver import check, driver
from trtbench.worker.cuda.graph import CudaGraph
from trtbench.worker.runtime.interface import Launch, Runner
from trtbench.worker.runtime.stream import WorkStream

from .user_module import as_tensor

if TYPE_CHECKING:
    from .module_model import ModuleModel


@functools.lru_cache(1024)
def _view(address: int, dtype: str, shape: Shape) -> Any:
    """A tensor over memory that is not PyTorch's. The address tells it the device."""
    typestr = dtypes.numpy_dtype(dtype).str
    interface = {"data": (address, False), "shape": shape, "typestr": typestr, "version": 2}
    memory = SimpleNamespace(__cuda_array_interface__=interface)
    tensor = torch.as_tensor(memory, device=torch.device("cuda", torch.cuda.current_device()))
    assert tensor.data_ptr() == address or not tensor.numel(), "PyTorch copied a buffer"
    return tensor


class GpuRunner(Runner):
    """A module allocates its outputs, so each launch ends by copying them to their buffers."""

    model: "ModuleModel"

    def __init__(self, model: "ModuleModel", stream: WorkStream) -> None:
        super().__init__(model, stream)
        self._stream = torch.cuda.ExternalStream(stream.address, model.device)
        self._pool = torch.cuda.graph_pool_handle()  # its graphs never run at the same time

    def run_once(self, inputs: Arrays) -> Arrays:
        torch.cuda.set_stream(self._stream)
        model = self.model
        arrays = model.arrays([as_tensor(inputs[tensor.name], model.device) for tensor in model.inputs])
        if model.is_compiled:  # what tuning the kernels took is not the model's
            torch.cuda.empty_cache()
        return arrays

    def launch(self) -> None:
        if self.changed:
            self._inputs = self._views(self.model.inputs)
            self._outputs = self._views(self.model.outputs)
            self.changed.clear()
        torch.cuda.set_stream(self._stream)
        for buffer, result in zip(self._outputs, self.model.call(self._inputs), strict=True):
            if buffer.shape != result.shape:
                raise InputError("On a GPU, an output's shape must not vary with the inputs' values.")
            buffer.copy_(result.detach())

    def _views(self, tensors: list[Tensor]) -> list[Any]:
        return [_view(self.addresses[tensor.name], tensor.dtype, self.shapes[tensor.name]) for tensor in tensors]

    def capture(self, work: Launch) -> CudaGraph:
        try:
            return _TorchGraph(self._stream, self._pool, work)
        except (InputError, RuntimeError, TypeError) as error:
            raise MachineError(str(error)) from None


class _TorchGraph(CudaGraph):
    """A graph that PyTorch captures, since only then does it keep the activations' memory."""

    def __init__(self, stream: Any, pool: Any, work: Launch) -> None:
        self._stream = stream
        self._graph = graph = torch.cuda.CUDAGraph(keep_graph=True)
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        torch.cuda.set_stream(stream)
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            # A wait that reached CUDA would spoil the capture, and PyTorch's allocator with it.
            torch.cuda.set_sync_debug_mode("error")
            work()
        except Exception:
            with contextlib.suppress(RuntimeError):
                graph.capture_end()
            raise
        finally:
            torch.cuda.set_sync_debug_mode("default")
        graph.capture_end()
        counted = driver.cuGraphGetNodes(graph.raw_cuda_graph(), 0)
        check(counted)
        self.nodes = int(counted[2])
        start = time.perf_counter()
        graph.instantiate()
        self.instantiate_ms = (time.perf_counter() - start) * 1e3
        self.launches = 0

    def launch(self) -> None:
        self.launch_times(1)

    def launch_times(self, count: int) -> None:
        self.launches += count
        torch.cuda.set_stream(self._stream)
        for _ in range(count):
            self._graph.replay()

    def close(self) -> None:
        self._stream.synchronize()
        self._graph.reset()
