"""A TensorRT execution context, set up with its shapes and buffers."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from trtbench.errors import InputError, MachineError
from trtbench.files import dtypes
from trtbench.spec.context_settings import ContextSettings
from trtbench.spec.description import Tensor
from trtbench.spec.shapes import Shape, Shapes, folded
from trtbench.units import format_shapes
from trtbench.worker.backends.tensorrt.allocators import output_allocator
from trtbench.worker.backends.tensorrt.engine import LoadedEngine
from trtbench.worker.cuda.driver import DeviceBuffer, Event, Stream
from trtbench.worker.runtime.buffers import Binding, Bindings
from trtbench.worker.runtime.feed import Feed
from trtbench.worker.runtime.lane import Lane
from trtbench.worker.runtime.layout import Layout

T = TypeVar("T")

_NVTX = {"none": "NONE", "names": "LAYER_NAMES_ONLY", "detailed": "DETAILED"}


def depends_on_data(shape: Shape) -> bool:
    """An output that is still dynamic once every input's shape is set."""
    return -1 in shape


class Context(Lane):
    """`api` is TensorRT's object. Set up in order: profile, shapes, buffers, scratch, options.

    The activation memory is always ours. That is the only way to ask how much these shapes need,
    and it makes the three allocation strategies differ in nothing but a size.
    """

    scratch: DeviceBuffer

    def __init__(
        self,
        engine: LoadedEngine,
        config: Any,
        feed: Feed | None,
        stream: Stream,
        bindings: Bindings,
    ) -> None:
        super().__init__(stream, bindings)
        self._feed = feed
        self.data_dependent: set[str] = set()  # the outputs whose shapes are
        self._fits_any_shapes = True
        self._engine, self._trt = engine, engine.trt
        self._errors = engine.trt.log.errors
        self._errors.clear()
        start = time.perf_counter()
        self.api = self._trt.bare_context(engine.api, config)
        self.creation_ms = (time.perf_counter() - start) * 1e3
        if self.api is None:
            raise self._trt.log.failure("Cannot create an execution context.", MachineError)
        self.profile = 0
        self.scratch_bytes_for_shapes: int | None = None
        self._aux_streams: list[int] = []
        self._kept: list[Any] = []

    def keep(self, callback: T) -> T:
        """Keep alive something that TensorRT points to but does not own."""
        self._kept.append(callback)
        return callback

    def enqueue(self) -> None:
        if self._aux_streams:  # TensorRT forgets them after each enqueue
            self.api.set_aux_streams(self._aux_streams)
        if not self.api.execute_async_v3(self.stream.address) or self._errors:
            raise self._trt.log.failure("The inference failed.", MachineError)

    def join(self, communicator: object, ranks: int) -> None:
        """Every rank must call this, since it can wait for the others."""
        trt = self._trt
        trt.require(self.api, "set_communicator", "--ranks")
        self._errors.clear()
        if self.api.set_communicator(self.keep(communicator)) and not self._errors:
            return
        if not any("not a multi-device engine" in error for error in self._errors):
            raise trt.log.failure(f"{trt.title} does not take NCCL's communicator.", MachineError)
        message = f"{trt.log.plans[-1].source} is built for one GPU"
        if ranks > 1:
            raise trt.log.failure(f"{message}, not {ranks}.", InputError, "Leave out --ranks.")
        self._errors.clear()
        trt.log.warn("no-effect", f"--ranks 1 did nothing: {message}.")

    def select_profile(self, choices: Sequence[int]) -> None:
        """The first that is free. Before TensorRT 10, dynamic contexts cannot share one."""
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
            "the shape flags repeated once for each stream.",
        )

    def set_shapes(self, shapes: Shapes) -> None:
        with self._trt.checked(f"use the shapes {format_shapes(folded(shapes))}", InputError):
            for tensor in self._engine.inputs:
                if tensor.is_shape_tensor:
                    values = np.array(shapes[tensor.name], dtypes.numpy_dtype(tensor.dtype))
                    layout = Layout(tensor.dtype, tensor.shape)
                    binding = self._bind(self.inputs, tensor, layout)
                    binding.write(values.reshape(tensor.shape))
                elif -1 in tensor.shape:
                    self.api.set_input_shape(tensor.name, shapes[tensor.name])
            self.api.infer_shapes()

    def _take_shapes(self, shapes: Shapes) -> None:
        if not self._fits_any_shapes:
            raise InputError("--allocation shapes cannot serve shapes that change.")
        self.set_shapes(shapes)
        self.bind_tensors()

    def _selector(self, shapes: Shapes) -> Callable[[], None]:
        inputs = [x.name for x in self._engine.inputs if -1 in x.shape and not x.is_shape_tensor]

        def select() -> None:
            for name in inputs:
                self.api.set_input_shape(name, shapes[name])

        return select

    def bind_tensors(self) -> None:
        with self._trt.checked("bind the inputs and outputs"):
            for tensor in self._engine.inputs:
                if not tensor.is_shape_tensor:
                    binding = self._bind(self.inputs, tensor, self._layout(tensor))
                    if self._feed and tensor.name not in self._given:
                        binding.write(self._feed.array(binding.layout, tensor.name))
            for tensor in self._engine.outputs:
                self._bind_output(tensor)

    def layouts(self) -> dict[str, Layout]:
        """For a caller that has its own buffers. It binds only what depends on the data."""
        found = {}
        with self._trt.checked("size the inputs and outputs"):
            for tensor in self._engine.tensors:
                if depends_on_data(tuple(self.api.get_tensor_shape(tensor.name))):
                    self._bind_output(tensor)
                elif tensor.is_shape_tensor:
                    found[tensor.name] = Layout(tensor.dtype, tensor.shape)
                else:
                    found[tensor.name] = self._layout(tensor)
        return found

    def _bind_output(self, tensor: Tensor) -> None:
        name = tensor.name
        if depends_on_data(tuple(self.api.get_tensor_shape(name))):
            binding = self._fit(self.outputs, name, Layout(tensor.dtype, (0,)))
            if name not in self.data_dependent:
                self.api.set_output_allocator(name, self.keep(output_allocator(self._trt, binding)))
                self.data_dependent.add(name)
            return
        shared = self.inputs[tensor.aliases].device if tensor.aliases else None
        if shared and (name not in self.outputs or self.outputs[name].device is not shared):
            self.outputs[name] = Binding(self._layout(tensor), tensor.on_host, shared)
        self._bind(self.outputs, tensor, self._layout(tensor))

    def _bind(self, group: dict[str, Binding], tensor: Tensor, layout: Layout) -> Binding:
        binding = self._fit(group, tensor.name, layout, tensor.on_host)
        self.api.set_tensor_address(tensor.name, binding.address)
        return binding

    def _layout(self, tensor: Tensor) -> Layout:
        name, engine = tensor.name, self._engine.api
        shape = tuple(self.api.get_tensor_shape(name))
        if not shape or not all(shape):
            return Layout(tensor.dtype, shape)
        strides = tuple(self.api.get_tensor_strides(name))
        axis = engine.get_tensor_vectorized_dim(name, self.profile)
        if axis < 0:
            return Layout(tensor.dtype, shape, strides)
        size = engine.get_tensor_components_per_element(name, self.profile)
        return Layout(tensor.dtype, shape, strides, axis, size)

    def allocate_scratch(self, strategy: str) -> None:
        trt = self._trt
        with trt.checked("size the activation memory"):
            if strategy == "shapes":
                trt.require(self.api, "update_device_memory_size_for_shapes", "--allocation shapes")
                size = self.scratch_for_shapes() or 0
            else:
                size = self._engine.scratch_bytes(self.profile if strategy == "profile" else None)
        self.use_scratch(DeviceBuffer(size))
        self._fits_any_shapes = strategy != "shapes"

    def use_scratch(self, scratch: DeviceBuffer) -> None:
        with self._trt.checked("take the activation memory"):
            self._trt.give_scratch(self.api, scratch.address, scratch.size)
        self.scratch = scratch

    def scratch_for_shapes(self) -> int | None:
        """Ask before the first inference or after the last: one that follows would fail."""
        ask = getattr(self.api, "update_device_memory_size_for_shapes", None)
        if ask and self.scratch_bytes_for_shapes is None:
            self._errors.clear()
            size = int(ask())
            self.scratch_bytes_for_shapes = None if self._errors else size
        return self.scratch_bytes_for_shapes

    def apply(self, settings: ContextSettings) -> None:
        trt = self._trt
        if settings.nvtx:
            self._set_nvtx(settings.nvtx)
        elif getattr(getattr(self.api, "nvtx_verbosity", None), "name", None) == "DETAILED":
            # A context starts with its engine's verbosity, and this one slows the enqueue.
            if self._engine.plan.names_only:
                self._keep_details(False)
            else:
                self._engine.detail_switches.append(self._keep_details)
        if settings.own_aux_streams:
            trt.require(self.api, "set_aux_streams", "--own-aux-streams")
            self._aux_streams = [Stream().address for _ in range(self._engine.aux_streams or 0)]
            if not self._aux_streams:
                trt.log.warn(
                    "no-effect",
                    "--own-aux-streams did nothing: the engine uses no auxiliary streams. "
                    "Build it with --max-aux-streams.",
                )
        if settings.input_consumed:
            self.input_consumed = Event(timing=False)
            with trt.checked("set the input-consumed event", InputError):
                self.api.set_input_consumed_event(int(self.input_consumed.handle))
        if (limit := settings.persistent_l2_bytes) is not None:
            with trt.checked("honour --persistent-l2", InputError):
                self.api.persistent_cache_limit = limit
                if self.api.persistent_cache_limit != limit:
                    self._errors.append("the limit was not kept")

    def _keep_details(self, keeps: bool) -> None:
        levels = self._trt.api.ProfilingVerbosity
        self.api.nvtx_verbosity = levels.DETAILED if keeps else levels.LAYER_NAMES_ONLY

    def _set_nvtx(self, level: str) -> None:
        verbosities = self._trt.require(self._trt.api, "ProfilingVerbosity", "--nvtx")
        wanted = getattr(verbosities, _NVTX[level])
        with self._trt.checked(f"honour --nvtx {level}", InputError):
            self.api.nvtx_verbosity = wanted
        if self.api.nvtx_verbosity != wanted:
            self._trt.log.warn(
                "no-effect",
                f"--nvtx {level} asks for more than the engine was built to tell. "
                "Build it again with --embed-layer-details.",
            )
