"""The runtime, the engine and the execution context."""

import ctypes
import functools
import json
import math
import os
import random
import signal
import sys
from types import SimpleNamespace

import numpy as np
import world
from cuda.bindings import driver
from world import SETTINGS

from tensorrt.collectives import Collectives
from tensorrt.kinds import _INT64, _MAJOR, DataType, ProfilingVerbosity, TensorIOMode, TensorLocation

__all__ = ["EngineInspector", "ICudaEngine", "IExecutionContext", "Refitter", "Runtime"]

_NUMPY = ("float32", "float16", "int8", "int32", "bool", "uint8", "int64")
_ERROR, _WARNING, _INFO = 1, 2, 3
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


def _dtype(tensor):
    return _INT64 if tensor["dtype"] == _INT64 else DataType(tensor["dtype"])


def _identical(one, other):
    return one.shape == other.shape and not _memcmp(one.ctypes.data, other.ctypes.data, one.nbytes)


class Runtime:
    """What loads plans, or fails to as the settings ask."""

    gpu_allocator = None
    engine_host_code_allowed = False
    num_DLA_cores = SETTINGS.dla_cores

    def __init__(self, logger):
        self._logger = logger

    def _fail(self, message):
        self._logger.log(_ERROR, message)

    def _allocate(self, size):
        if self.gpu_allocator:
            world.risk("allocator")
            return self.gpu_allocator.allocate(size, 256, 0)
        return driver.cuMemAlloc(size)[1]

    def _free(self, address):
        (self.gpu_allocator.deallocate if self.gpu_allocator else driver.cuMemFree)(address)

    def deserialize_cuda_engine(self, data):
        head, _, model = bytes(data[64:]).partition(b"\n")
        if ".".join(map(str, data[24:28])) != SETTINGS.tensorrt:
            return self._fail("Error Code 1: Serialization (Version tag does not match)")
        try:
            plan = json.loads(head)
        except ValueError:
            return self._fail("Error Code 1: Serialization (assertion failed)")
        if SETTINGS.load_error:
            return self._fail(SETTINGS.load_error)
        if "VERSION_COMPATIBLE" in plan["flags"] and not self.engine_host_code_allowed:
            return self._fail("Error Code 4: Cannot deserialize engine with host code")
        if SETTINGS.on_load:
            print("about to go wrong", file=sys.stderr, flush=True)
            if SETTINGS.on_load == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            else:
                signal.pause()
        if SETTINGS.loads_meet:
            world.meet_other_loads()
        self._logger.log(_INFO, "Loaded engine")
        world.log("load", forked=world.is_fork())
        weights = sum(size for _, _, size in plan["nodes"])
        if weights and not self._allocate(weights):
            return self._fail("Error Code 2: OutOfMemory")
        return ICudaEngine(self, plan, model)


class Refitter:
    """What tells of an engine's weights, as the settings have them."""

    def __init__(self, engine, logger):
        assert engine.refittable

    def get_missing_weights(self):
        return SETTINGS.missing_weights

    def get_all_weights(self):
        return ["all"]

    def get_weights_prototype(self, name):
        return SimpleNamespace(nbytes=SETTINGS.refittable_bytes)


class ICudaEngine:
    """A loaded plan, which is a description and an ONNX model."""

    refittable = bool(SETTINGS.missing_weights or SETTINGS.refittable_bytes)

    def __init__(self, runtime, plan, model):
        self._runtime = runtime
        self._plan = plan
        self._model = model
        self._tensors = {tensor["name"]: tensor for tensor in plan["inputs"] + plan["outputs"]}
        self._profiles_in_use = set()

    name = property(lambda self: self._plan["name"])
    num_io_tensors = property(lambda self: len(self._tensors))
    num_optimization_profiles = property(lambda self: len(self._plan["profiles"]))
    num_aux_streams = property(lambda self: self._plan["aux_streams"])

    @property
    def device_memory_size_v2(self):
        return max(map(self._scratch, range(self.num_optimization_profiles)))

    def _scratch(self, profile):
        ranges = self._plan["profiles"][profile].values()
        return 1024 + 16 * sum(math.prod(largest) for _, _, largest in ranges)

    get_device_memory_size_for_profile_v2 = _scratch

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        is_input = self._tensors[name] in self._plan["inputs"]
        return TensorIOMode.INPUT if is_input else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return self._tensors[name]["shape"]

    def get_tensor_dtype(self, name):
        return _dtype(self._tensors[name])

    def get_aliased_input_tensor(self, name):
        return self._plan["aliases"].get(name)

    def is_shape_inference_io(self, name):
        return self._tensors[name]["is_shape_tensor"]

    def get_tensor_location(self, name):
        return TensorLocation(self.is_shape_inference_io(name))

    def get_tensor_format_desc(self, name, profile=None):
        if profile is None and self.num_optimization_profiles > 1:
            self._runtime._logger.log(_WARNING, "getTensorFormatDesc needs a profile index")
        return "Row major linear format (kLINEAR)"

    def get_tensor_vectorized_dim(self, name, profile):
        return -1

    def get_tensor_profile_shape(self, name, profile):
        return self._plan["profiles"][profile][name]

    def get_tensor_profile_values(self, profile, name):
        return self._plan["profiles"][profile][name]

    get_profile_shape_input = get_tensor_profile_values

    def create_execution_context(self, strategy):
        return IExecutionContext(self)

    def create_execution_context_without_device_memory(self):
        return IExecutionContext(self)

    def create_engine_inspector(self):
        return EngineInspector(self._plan)


class EngineInspector:
    execution_context = None

    def __init__(self, plan):
        self._plan = plan

    def get_engine_information(self, format):
        inputs = [{"Format/Datatype": _dtype(self._plan["inputs"][0]).name.title()}]
        layers = [
            {"Name": name, "LayerType": kind, "Inputs": inputs, "Metadata": f"[ONNX Layer: {name}]"}
            for name, kind, _ in self._plan["nodes"]
        ]
        if not self._plan["detailed"]:
            layers = [layer["Name"] for layer in layers]
        return json.dumps({"Layers": layers})


class IExecutionContext(Collectives):
    """A session of ONNX Runtime, whose nodes take virtual time on a stream."""

    profiler = None
    debug_sync = False
    persistent_cache_limit = 0
    nvtx_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    active_optimization_profile = -1
    device_memory = None
    _rearranged = _reshaped = False
    _launches = 0

    def __init__(self, engine):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.disable_quant_qdq", "1")  # some CPUs saturate
        self._session = onnxruntime.InferenceSession(engine._model, options)
        self._engine = engine
        self._plan = engine._plan
        self._fail = engine._runtime._fail
        self._shapes = {name: tensor["shape"] for name, tensor in engine._tensors.items()}
        self._addresses = {}
        self._allocators = {}
        self._results = {}  # the outputs of the inputs that it was last fed
        self._fed = self._listener = self._consumed = None
        self._debugging = False
        if self._plan["detailed"]:
            self.nvtx_verbosity = ProfilingVerbosity.DETAILED
        self._luck = {}
        self._speed = random.gauss(1, 0.002)  # each load is a little different
        if not engine._profiles_in_use:
            self.set_optimization_profile_async(0, 0)

    def set_optimization_profile_async(self, profile, stream):
        in_use = self._engine._profiles_in_use
        shares = _MAJOR >= 10 or self._plan.get("shares")
        if not shares and profile in in_use and self._plan["profiles"][profile]:
            return self._fail(f"Error Code 3: Profile {profile} has been chosen by another context")
        in_use.discard(self.active_optimization_profile)
        in_use.add(profile)
        self.active_optimization_profile = profile
        return True

    def set_input_shape(self, name, shape):
        self._reshaped |= self._shapes[name] != list(shape)
        self._shapes[name] = list(shape)

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator

    def set_device_memory(self, address, size):
        self.device_memory = address

    def set_input_consumed_event(self, event):
        world.log("consumed", event=event)
        self._consumed = event

    def set_aux_streams(self, streams):
        assert len(streams) == self._plan["aux_streams"]

    def set_debug_listener(self, listener):
        self._listener = listener

    def set_all_tensors_debug_state(self, state):
        self._debugging = state

    def update_device_memory_size_for_shapes(self):
        dynamic = self._plan["profiles"][self.active_optimization_profile]
        self._rearranged = bool(dynamic and self.device_memory)
        return 1024 + 16 * sum(math.prod(self._shapes[name]) for name in dynamic)

    def infer_shapes(self):
        sizes = {}
        for tensor in self._plan["inputs"]:
            for symbol, size in zip(tensor["symbols"], self._shapes[tensor["name"]], strict=True):
                if symbol and sizes.setdefault(symbol, size) != size:
                    return self._fail(f"Error Code 7: Dimensions with name {symbol} must be equal")
        read = (tensor["name"] for tensor in self._plan["inputs"] if tensor["is_shape_tensor"])
        self._compute(self._shapes, {name: self._addresses[name] for name in read})
        for tensor in self._plan["outputs"]:
            if "found" not in tensor["symbols"]:  # which marks a size that depends on the data
                self._shapes[tensor["name"]] = list(self._results[tensor["name"]].shape)
        return []

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def get_tensor_strides(self, name):
        shape = self._shapes[name]
        return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

    def _compute(self, shapes, addresses):
        def read(tensor):
            name = tensor["name"]
            dtype = np.dtype(_NUMPY[tensor["dtype"]])
            if name not in addresses:
                return np.zeros(shapes[name], dtype)
            size = math.prod(shapes[name]) * dtype.itemsize
            data = (ctypes.c_char * size).from_address(addresses[name])
            return np.frombuffer(data, dtype).reshape(shapes[name])

        feed = {tensor["name"]: read(tensor) for tensor in self._plan["inputs"]}
        for racing in self._session.get_overridable_initializers() if SETTINGS.races else ():
            self._launches += len(addresses) > 1
            dtype = np.float16 if "16" in racing.type else np.float32
            period = SETTINGS.race_periods[len(addresses) > 2]
            feed[racing.name] = np.array(self._launches % period == 0, dtype)
        if self._fed is None or not all(map(_identical, feed.values(), self._fed)):
            names = [output.name for output in self._session.get_outputs()]
            session = self._session
            if SETTINGS.rounds:
                from onnx.reference import ReferenceEvaluator

                session = ReferenceEvaluator(self._engine._model)
            self._results = dict(zip(names, session.run(names, feed), strict=True))
            if any(kind == SETTINGS.miscomputes for _, kind, _ in self._plan["nodes"]):
                self._results = {name: array + 1 for name, array in self._results.items()}
            self._fed = [array.copy() for array in feed.values()]

    def _infer(self, shapes, addresses):
        self._compute(shapes, addresses)
        if SETTINGS.log_inputs:
            world.log("input", values=self._fed[0].tolist())
        for tensor in self._plan["outputs"]:
            if address := addresses.get(tensor["name"]):
                data = self._results[tensor["name"]].tobytes()
                ctypes.memmove(address, data, len(data))

    def _costs_us(self):
        elements = math.prod(self._shapes[self._plan["inputs"][0]["name"]])
        scale = self._speed * random.gauss(1, 0.001) * (1 + elements / 1000)
        scale *= self._plan.get("speed", 1)
        return [
            (SETTINGS.kind_us.get(kind, SETTINGS.node_us) + size / 1000) * scale
            for _, kind, size in self._plan["nodes"]
        ]

    def execute_async_v3(self, stream):
        assert self.device_memory and self.active_optimization_profile >= 0
        if self._rearranged:
            return self._fail("Error Code 1: After adjusting region sizes, must resolve shapes")
        if not self._queue_collective(stream):
            return False
        if SETTINGS.temporary:
            self._engine._runtime._free(self._engine._runtime._allocate(SETTINGS.temporary))
        luck = self._luck.setdefault(self.device_memory, (-1) ** len(self._luck))
        costs = [cost * (1 + SETTINGS.luck * luck) for cost in self._costs_us()]
        if driver._streams[stream].captured is None:
            costs = [cost + world.launch_luck_us() for cost in costs]
        costs[0] += world.stall("stall") * 1e6
        world.tick(world.Host.launch_us() + SETTINGS.reshape_us * self._reshaped)
        if SETTINGS.details_us and self.nvtx_verbosity.name == "DETAILED":
            world.tick(SETTINGS.details_us)
        if SETTINGS.shape_bytes and self._reshaped and len(world.kept) < 80:
            world.kept.append(b"x" * SETTINGS.shape_bytes)
        self._reshaped = False
        # What is queued or captured keeps the shapes and the addresses that it was launched with.
        infer = functools.partial(self._infer, dict(self._shapes), dict(self._addresses))
        world.log("enqueue", nodes=len(costs), nvtx=self.nvtx_verbosity.name, stream=stream)
        for index, cost in enumerate(costs):
            step = driver._work(cost, infer) if index == 0 else driver._work(cost)
            driver._queue(stream, step, SETTINGS.launch_us)
            if index == 0 and self._consumed:
                driver.cuEventRecord(self._consumed, stream)
        if self._allocators or self.profiler or self._debugging:
            driver.cuStreamSynchronize(stream)
            self._call_back(stream, costs)
        return True

    def _call_back(self, stream, costs):
        for name, allocator in self._allocators.items():
            data = self._results[name].tobytes()
            ctypes.memmove(allocator.reallocate_output(name, 0, len(data), 256), data, len(data))
            allocator.notify_shape(name, self._results[name].shape)
        for (name, _, _), cost in zip(self._plan["nodes"], costs, strict=True):
            if self.profiler:
                world.risk("profiler")
                self.profiler.report_layer_time(name, (cost + 3) / 1e3)
        if not self._debugging:
            return
        for name in self._plan["marked"]:
            array = self._results[name]
            kind = DataType(_NUMPY.index(array.dtype.name))
            self._listener.process_debug_tensor(array.ctypes.data, 0, kind, array.shape, name, stream)

    def execute_v2(self, addresses):
        assert len(addresses) == len(self._shapes)
        self._engine._runtime._logger.log(_INFO, f"execute_v2 with debug_sync={self.debug_sync}")
        self._infer(self._shapes, self._addresses)
        return True
