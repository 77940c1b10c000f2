"""A deserialized engine, and what it says about itself."""

import contextlib
import ctypes
import functools
import json
import mmap
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtbench.build import layer_details
from trtbench.errors import InputError, TrtbenchError
from trtbench.files import disk
from trtbench.files.disk import open_input, utf8_path
from trtbench.models.batches import with_batch_axes
from trtbench.models.engine.layer_info import read_layers
from trtbench.spec.context_settings import ContextSettings
from trtbench.spec.description import Contents, Range, Tensor
from trtbench.spec.plan import Plan
from trtbench.spec.result import Layer
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape

from . import diagnosis, dimension_names
from .allocators import AllocationCounter
from .flavour import TensorRT, dtype_name

_MOST_COMPRESSION = 10  # from FP32 to 4 bits is 8


def load_plugins(trt: TensorRT, libraries: tuple[str, ...]) -> None:
    """Load the standard plugins where the flavour has them, then the user's."""
    if hasattr(trt.api, "init_libnvinfer_plugins"):
        trt.api.init_libnvinfer_plugins(trt.logger, "")
    for library in libraries:
        path = os.path.abspath(library) if os.path.exists(library) else library
        try:
            handle = ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL, winmode=0)  # 0: search PATH
        except OSError as error:
            raise InputError(
                f"Cannot load the plugin library {library}: {error}.",
                "Check its path, and that it was compiled for this TensorRT and CUDA.",
            ) from None
        # Some libraries register their plugins as they load. Others wait to be asked.
        if hasattr(handle, "getCreators") or hasattr(handle, "getPluginCreators"):
            registry = trt.require(trt.api, "get_plugin_registry", "--plugin")()
            registry.load_library(utf8_path(path))
    trt.log.errors.clear()  # a plugin that is registered twice is logged, and harmless


def details_of(trt: TensorRT, engine_sha256: str, settings: RunSettings) -> Any:
    """The layers' details, if `build` made the engine here. The first to ask reads its twin."""
    if twin := layer_details.twin_of(engine_sha256):
        # The twin is our own, so any code in it is TensorRT's.
        has_code = settings.allow_host_code or settings.build.version_compatible
        trusting = replace(settings, allow_host_code=has_code)
        with contextlib.suppress(TrtbenchError):
            if document := LoadedEngine(trt, twin, trusting, None).own_layer_json():
                layer_details.keep(engine_sha256, document)
                return document
        trt.log.errors.clear()
    return layer_details.recall(engine_sha256)


class LoadedEngine:
    """An engine, of which `api` is TensorRT's object. A `counter` sees its allocations."""

    def __init__(self, trt: TensorRT, plan: Plan, settings: RunSettings, counter: AllocationCounter | None) -> None:
        self.trt = trt
        self.plan = plan
        self._settings = settings
        trt.log.plans.append(plan)
        trt.log.ranks = settings.ranks
        load_plugins(trt, settings.plugins)
        self._runtime = self._make_runtime(settings, counter)
        start = time.perf_counter()
        self.api = self._deserialize(plan)
        self.deserialize_ms = (time.perf_counter() - start) * 1e3
        if trt.has_implicit_batch(self.api):
            raise InputError(
                f"{plan.source} has an implicit batch dimension, which is not supported.",
                "Build it from ONNX: trtbench build MODEL.onnx",
            )
        self.profiles = int(self.api.num_optimization_profiles)
        self.aux_streams: int | None = getattr(self.api, "num_aux_streams", None)
        names = list(map(self.api.get_tensor_name, range(self.api.num_io_tensors)))
        dims = dimension_names.remembered(self.api.name, names)
        tensors = [self._tensor(name, dims.get(name, ())) for name in names]
        self.tensors = with_batch_axes(dimension_names.with_axes(self.api.name, tensors), settings)
        self.inputs = [tensor for tensor in self.tensors if tensor.mode == "input"]
        self.outputs = [tensor for tensor in self.tensors if tensor.mode == "output"]

    def _make_runtime(self, settings: RunSettings, counter: AllocationCounter | None) -> Any:
        trt = self.trt
        runtime = trt.make("Runtime")
        if counter:
            runtime.gpu_allocator = counter.allocator
        if settings.allow_host_code:
            trt.require(runtime, "engine_host_code_allowed", "--allow-host-code")
            runtime.engine_host_code_allowed = True
        core = settings.context.dla_core
        if core is not None:
            cores = trt.require(runtime, "num_DLA_cores", "--dla-core")
            if core >= cores:
                raise InputError(f"There is no DLA core {core}: this device has {cores}.")
            runtime.DLA_core = core
        return runtime

    def _deserialize(self, plan: Plan) -> Any:
        """The file is mapped, not read, so that a large plan is not held in memory twice."""
        with (
            open_input(Path(plan.path)) as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
            memoryview(mapped) as whole,
            whole[plan.offset : plan.offset + plan.size] as data,
        ):
            self.trt.log.errors.clear()
            engine = self._runtime.deserialize_cuda_engine(data)
            if engine is None:
                raise diagnosis.load_failure(self.trt, plan, self._runtime, data)
        return engine

    def _tensor(self, name: str, dims: tuple[str, ...]) -> Tensor:
        api = self.trt.api
        engine = self.api
        is_input = engine.get_tensor_mode(name) == api.TensorIOMode.INPUT
        is_shape_tensor = is_input and bool(engine.is_shape_inference_io(name))
        shape = tuple(engine.get_tensor_shape(name))
        aliases = None
        if not is_input and hasattr(engine, "get_aliased_input_tensor"):
            aliases = engine.get_aliased_input_tensor(name) or None
        return Tensor(
            name=name,
            mode="input" if is_input else "output",
            dtype=dtype_name(engine.get_tensor_dtype(name)),
            shape=shape,
            format=engine.get_tensor_format_desc(name, 0),
            on_host=engine.get_tensor_location(name) == api.TensorLocation.HOST,
            is_shape_tensor=is_shape_tensor,
            aliases=aliases,
            profiles=self._ranges(name, shape, is_shape_tensor) if is_input else [],
            dims=dims if len(dims) == len(shape) and not is_shape_tensor else (),
        )

    def _ranges(self, name: str, shape: Shape, is_shape_tensor: bool) -> list[Range]:
        ranges = []
        for profile in range(self.profiles):
            if is_shape_tensor:
                bounds = self.trt.shape_values(self.api, name, profile)
            elif -1 in shape:
                bounds = self.api.get_tensor_profile_shape(name, profile)
            else:
                bounds = shape, shape, shape
            low, opt, high = map(tuple, bounds)
            ranges.append(Range(min=low, opt=opt, max=high))
        return ranges

    def _statistic(self, name: str) -> int | None:
        if not hasattr(self.api, "get_engine_stat"):
            return None
        try:
            value = int(self.api.get_engine_stat(getattr(self.trt.api.EngineStat, name)))
        except (AttributeError, TypeError):  # 10.14 has the call, and no way to name the statistic
            return None
        self.trt.log.errors.clear()
        return value if value >= 0 else None

    def lacks_weights(self, plan_bytes: int) -> bool:
        """Whether it was stripped of its weights and is waiting for a refit.

        The headers promise a list of missing weights only once a refit has begun, and a size of
        stripped ones only from 10.14. So a plan that is too small to hold its weights counts too.
        """
        if not getattr(self.api, "refittable", False) or not hasattr(self.trt.api, "Refitter"):
            return False
        refitter = self.trt.api.Refitter(self.api, self.trt.logger)
        if refitter.get_missing_weights():
            return True
        if self._statistic("STRIPPED_WEIGHTS_SIZE"):
            return plan_bytes < (self._statistic("TOTAL_WEIGHTS_SIZE") or 0)
        names = refitter.get_all_weights() if hasattr(refitter, "get_weights_prototype") else ()
        original = sum(refitter.get_weights_prototype(name).nbytes for name in names)
        return bool(original > _MOST_COMPRESSION * plan_bytes)

    def streamable_bytes(self) -> int:
        size = int(getattr(self.api, "streamable_weights_size", 0))
        self.trt.log.errors.clear()  # asking an engine that does not stream is logged as an error
        return size

    def resident_streamable_bytes(self) -> int:
        """How much of the streamable weights the budget keeps on the GPU."""
        streamable = self.streamable_bytes()
        if streamable <= 0:
            return 0
        return min(int(getattr(self.api, "weight_streaming_budget_v2", streamable)), streamable)

    def scratch_bytes(self, profile: int | None = None) -> int:
        """Activation memory under the weight budget that is set, for one profile or for all."""
        streams_weights = self.resident_streamable_bytes() < self.streamable_bytes()
        return self.trt.scratch_bytes(self.api, profile, streams_weights)

    def set_weight_budget(self, settings: ContextSettings) -> None:
        """Apply --weight-budget, which must come before any context is made."""
        if settings.weight_budget is None:
            return
        trt = self.trt
        flag = "--weight-budget"
        automatic = trt.require(self.api, "get_weight_streaming_automatic_budget", flag)
        streamable = self.streamable_bytes()
        if streamable <= 0:
            raise InputError(
                f"{flag} needs an engine whose weights can be streamed, and this one's cannot.",
                "Build it with --allow-weight-streaming.",
            )
        if settings.weight_budget == "auto" and streamable >= 1 << 31:
            raise InputError(
                f"{flag} auto cannot be used with 2 GiB of weights or more, since TensorRT's "
                "Python bindings give its choice in 32 bits.",
                "Give the budget as a size or a percentage.",
            )
        with trt.checked("set the weight budget"):
            resident = settings.resident_weight_bytes(streamable, automatic())
            self.api.weight_streaming_budget_v2 = resident

    def layer_json(self, context: Any = None) -> Any:
        """The inspector's document, with any details that were kept when the engine was built."""
        document = self.own_layer_json(context)
        layers = document.get("Layers") if isinstance(document, dict) else None
        if layers and all(isinstance(layer, str) for layer in layers):
            return layer_details.with_details(document, self._kept_details)
        return document

    @functools.cached_property
    def _kept_details(self) -> Any:
        digest = disk.digest(Path(self.plan.path), self.plan.offset, self.plan.size)
        return details_of(self.trt, digest, self._settings)

    def own_layer_json(self, context: Any = None) -> Any:
        """The inspector's document alone. The lean and dispatch runtimes have no inspector."""
        if not hasattr(self.trt.api, "EngineInspector"):
            return None
        inspector = self.api.create_engine_inspector()
        if context is not None:
            inspector.execution_context = context
        text = inspector.get_engine_information(self.trt.api.LayerInformationFormat.JSON)
        self.trt.log.errors.clear()
        try:
            return json.loads(text, strict=False)
        except (TypeError, ValueError):
            return None

    def layers(self, context: Any = None) -> list[Layer]:
        document = self.layer_json(context)
        return read_layers(document) if document else []

    def contents(self) -> Contents:
        return Contents(
            tensors=self.tensors,
            weights_bytes=self._statistic("TOTAL_WEIGHTS_SIZE"),
            streamable_weights_bytes=self.streamable_bytes() or None,
            activations_bytes_by_profile=list(map(self.scratch_bytes, range(self.profiles))),
            aux_streams=self.aux_streams,
            layers=self.layers(),
        )
