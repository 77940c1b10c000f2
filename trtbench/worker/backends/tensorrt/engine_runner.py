"""A TensorRT execution context."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from trtbench.errors import InputError, MachineError
from trtbench.files import dtypes
from trtbench.files.dtypes import Arrays
from trtbench.spec.description import Tensor
from trtbench.spec.shapes import Shape, Shapes, folded
from trtbench.spec.trial import LayerStep
from trtbench.units import format_shapes
from trtbench.worker.cuda.driver import DeviceBuffer, Event, Stream
from trtbench.worker.runtime.buffer import Buffer, Port
from trtbench.worker.runtime.interface import InputValues, Launch, LayerTimes, Runner
from trtbench.worker.runtime.layout import Layout, Layouts

from .allocators import DataDependentOutput
from .context_options import apply_options

if TYPE_CHECKING:
    from trtbench.worker.cuda.stream_hold import StreamHold
    from trtbench.worker.runtime.stream import WorkStream

    from .engine_model import EngineModel
    from .layer_times import LayerPass

T = TypeVar("T")


def depends_on_data(shape: Shape) -> bool:
    """Whether an output is still dynamic once every input's shape is set."""
    return -1 in shape


class EngineRunner(Runner):
    """An execution context, of which `api` is TensorRT's object.

    The activation memory is always ours. That is the only way to ask how much some shapes need, and
    it makes the three allocation strategies differ in nothing but a size.
    One that `keeps_shape_tensors` holds their values itself, as `layouts` was last told them.
    """

    model: "EngineModel"
    stream: Stream
    activations: DeviceBuffer

    def __init__(
        self, model: "EngineModel", stream: Stream, specialization: str | None, keeps_shape_tensors: bool
    ) -> None:
        super().__init__(model, stream)
        self.specialization = specialization
        self.engine = model.engine
        self._trt = model.trt
        self._errors = model.trt.log.errors
        config = model.jit.config_for(specialization) if specialization else None
        self._errors.clear()
        start = time.perf_counter()
        self.api = self._trt.bare_context(self.engine.api, config)
        self.cold_start_ms["context"] = (time.perf_counter() - start) * 1e3
        if self.api is None:
            raise self._trt.log.failure("Cannot create an execution context.", MachineError)
        # A decoding step may make hundreds of these calls, so no Python lies between.
        self.set_shape = self.api.set_input_shape  # type: ignore[method-assign]
        self.set_address = self.api.set_tensor_address  # type: ignore[method-assign]
        self.shaped = {tensor.name for tensor in model.inputs if -1 in tensor.shape and not tensor.is_shape_tensor}
        self.profile = 0
        self.aux_streams: list[int] = []
        self.data_dependent: dict[str, DataDependentOutput] = {}
        self._keeps_shape_tensors = keeps_shape_tensors
        self._shape_tensors: dict[str, Port] = {}
        self._fits_any_shapes = True
        self._bytes_for_shapes: int | None = None
        self._kept: list[Any] = []

    def keep(self, callback: T) -> T:
        """Keep alive something that TensorRT points to but does not own."""
        self._kept.append(callback)
        return callback

    def launch(self) -> None:
        if self.aux_streams:  # TensorRT forgets them after each enqueue
            self.api.set_aux_streams(self.aux_streams)
        if not self.api.execute_async_v3(self.stream.address) or self._errors:
            raise self._trt.log.failure("The inference failed.", MachineError)

    def report_consumed(self, event: Event | None) -> bool:
        if self.model.settings.context.rtx_graph:  # an event within a graph cannot be watched
            return False
        event = event or self.input_consumed
        with self._trt.checked("set the input-consumed event", InputError):
            self.api.set_input_consumed_event(int(event.handle) if event else 0)
        return True

    def join_ranks(self, ranks: int) -> None:
        """Give it NCCL's communicator. Every rank must call this, since it waits for the others."""
        from trtbench.worker.cuda import nccl

        trt = self._trt
        communicator = self.keep(nccl.communicator(self.model.worker.barrier))
        trt.require(self.api, "set_communicator", "--ranks")
        self._errors.clear()
        if self.api.set_communicator(communicator) and not self._errors:
            return
        if not any("not a multi-device engine" in error for error in self._errors):
            raise trt.log.failure(f"{trt.title} does not take NCCL's communicator.", MachineError)
        message = f"{trt.log.plans[-1].source} is built for one GPU"
        if ranks > 1:
            raise trt.log.failure(f"{message}, not {ranks}.", InputError, "Leave out --ranks.")
        self._errors.clear()
        trt.log.warn("no-effect", f"--ranks 1 did nothing: {message}.")

    def select_profile(self, choices: Sequence[int]) -> None:
        """Take the first that is free. Before TensorRT 10, dynamic contexts cannot share one."""
        for profile in choices:
            try:
                with self._trt.checked(f"select profile {profile}"):
                    if profile != self.api.active_optimization_profile:
                        self.api.set_optimization_profile_async(profile, self.stream.address)
            except MachineError as error:
                refusal = error
                continue
            self.stream.synchronize()
            self.profile = profile
            return
        if type(refusal) is not MachineError:
            raise refusal
        raise InputError(
            refusal.message,
            "This TensorRT wants a profile for each stream. Use fewer --streams, or build with "
            "the shape flags repeated once for each stream. For buckets, give the ONNX model.",
        )

    def layouts(self, shapes: Shapes, values: InputValues | None = None) -> Layouts:
        if not self._fits_any_shapes:
            raise InputError("--allocation shapes cannot serve shapes that change.")
        with self._trt.checked(f"use the shapes {format_shapes(folded(shapes))}", InputError):
            for tensor in self.engine.inputs:
                if tensor.is_shape_tensor:
                    self._set_shape_tensor(tensor, shapes[tensor.name])
                elif -1 in tensor.shape:
                    self.api.set_input_shape(tensor.name, shapes[tensor.name])
            self.api.infer_shapes()
        layouts = {}
        with self._trt.checked("size the inputs and outputs"):
            for tensor in self.engine.tensors:
                if tensor.is_shape_tensor:
                    if not self._keeps_shape_tensors:
                        layouts[tensor.name] = Layout(tensor.dtype, tensor.shape)
                    continue
                shape = tuple(self.api.get_tensor_shape(tensor.name))
                if not depends_on_data(shape) or tensor.mode == "input":
                    layouts[tensor.name] = self._layout(tensor, shape)
                elif tensor.name not in self.data_dependent:
                    output = DataDependentOutput(self._trt, self.stream, tensor.dtype)
                    self.api.set_output_allocator(tensor.name, output.allocator)
                    self.data_dependent[tensor.name] = output
        return layouts

    def _set_shape_tensor(self, tensor: Tensor, values: Shape) -> None:
        if tensor.name not in self._shape_tensors:
            port = Port(Layout(tensor.dtype, tensor.shape), Buffer(self.stream, tensor.on_host))
            port.buffer.reserve(port.layout.size_bytes)
            self._shape_tensors[tensor.name] = port
        port = self._shape_tensors[tensor.name]
        self.api.set_tensor_address(tensor.name, port.buffer.address)
        port.write(np.array(values, dtypes.numpy_dtype(tensor.dtype)).reshape(tensor.shape))

    def _layout(self, tensor: Tensor, shape: Shape) -> Layout:
        if not shape or not all(shape):
            return Layout(tensor.dtype, shape)
        strides = tuple(self.api.get_tensor_strides(tensor.name))
        axis = self.engine.api.get_tensor_vectorized_dim(tensor.name, self.profile)
        if axis < 0:
            return Layout(tensor.dtype, shape, strides)
        size = self.engine.api.get_tensor_components_per_element(tensor.name, self.profile)
        return Layout(tensor.dtype, shape, strides, axis, size)

    def prepare(self) -> None:
        options = self.model.settings.context
        self.allocate_activations(options.allocation)
        apply_options(self, options)
        self.model.count_streamed_weights()

    def allocate_activations(self, strategy: str) -> None:
        trt = self._trt
        profile = self.profile if strategy == "profile" else None
        with trt.checked("size the activation memory"):
            if strategy == "shapes":
                trt.require(self.api, "update_device_memory_size_for_shapes", "--allocation shapes")
                size = self.activations_for_shapes() or 0
            else:
                size = self.engine.scratch_bytes(profile)
        self.use_activations(self.model.activations(self.stream, profile, size))
        self._fits_any_shapes = strategy != "shapes"

    def movable_activations(self) -> DeviceBuffer | None:
        """TensorRT-RTX would capture its own graph again at each move."""
        return None if self.model.settings.context.rtx_graph else self.activations

    def use_activations(self, memory: DeviceBuffer) -> None:
        with self._trt.checked("take the activation memory"):
            self._trt.give_scratch(self.api, memory.address, memory.size)
        self.activations = memory

    def activations_for_profile(self) -> int:
        size = self.engine.scratch_bytes(self.profile)
        self._errors.clear()
        return size

    def activations_for_shapes(self) -> int | None:
        """Ask before the first inference or after the last: one that follows would fail."""
        ask = getattr(self.api, "update_device_memory_size_for_shapes", None)
        if ask and self._bytes_for_shapes is None:
            self._errors.clear()
            size = int(ask())
            self._bytes_for_shapes = None if self._errors else size
        return self._bytes_for_shapes

    def download(self, name: str, stream: "WorkStream") -> None:
        self.data_dependent[name].port.download(stream)

    def own_outputs(self) -> Arrays:
        arrays = {}
        for name, output in self.data_dependent.items():
            output.port.download(self.stream)
            self.stream.synchronize()
            arrays[name] = output.port.read()
        return arrays

    def own_output_bytes(self) -> int:
        return sum(output.port.buffer.used_bytes for output in self.data_dependent.values())

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        is_capturable = getattr(self.api, "is_stream_capturable", None)
        try:
            if is_capturable and not is_capturable(self.stream.address):
                raise MachineError("TensorRT rules it out, as it does for weight streaming and data-dependent shapes.")
            yield
        finally:
            self._errors.clear()

    def run_debug_aids(self, upload: Callable[[], None], addresses: Mapping[str, int]) -> None:
        options = self.model.settings.context
        if not options.debug_sync and not options.debug_tensors:
            return
        from . import debug

        if options.debug_sync:
            ports = {name: output.port for name, output in self.data_dependent.items()}
            held = {name: port.buffer.address for name, port in (ports | self._shape_tensors).items()}
            upload()
            debug.run_with_debug_sync(self, {**addresses, **held})
        if options.debug_tensors:
            debug.save_debug_tensors(self, upload, Path(options.debug_tensors))

    @functools.cached_property
    def _layer_pass(self) -> "LayerPass":
        from .layer_times import LayerPass

        return LayerPass(self)

    def prepare_layers(self, step: LayerStep, launch: Launch, iterations: int, hold: "StreamHold | None") -> None:
        self._layer_pass.take(step, launch, iterations, hold)

    def layers(self, launch: Launch, iterations: int, hold: "StreamHold | None") -> LayerTimes:
        return self._layer_pass.result(launch, iterations, hold)

    def layer_json(self) -> Any:
        return self.engine.layer_json(self.api)

    def close(self) -> None:
        """Free the memory that it holds."""
        self.activations.close()
        for port in self._shape_tensors.values():
            port.buffer.close()
        for output in self.data_dependent.values():
            output.port.buffer.close()
