"""The builder. A plan is a real header, then JSON that describes the model, then the model."""

import json
import math
import os
import signal
import struct
from types import SimpleNamespace

import world
from world import SETTINGS

from tensorrt.kinds import _INT64, _MAJOR, BuilderFlag, DataType, LayerType

__all__ = [
    *("Builder", "IBuilderConfig", "INetworkDefinition", "IOptimizationProfile", "ITimingCache"),
    *("ILayer", "ITensor", "OnnxParser", "get_plugin_registry"),
]

_TYPES = {1: "FLOAT", 2: "UINT8", 3: "INT8", 6: "INT32", 7: "INT64", 9: "BOOL", 10: "HALF"}
_STAMP = f"{SETTINGS.tensorrt} {SETTINGS.name}\n".encode()


def get_plugin_registry():
    return SimpleNamespace(load_library=lambda path: world.log("plugin", path=path))


class ITensor:
    """A value of the ONNX graph."""

    name = shape = allowed_formats = None
    is_shape_tensor = False

    def __init__(self, value, is_weak, shape_tensors):
        dims = value.type.tensor_type.shape.dim
        self.name = value.name
        self.is_shape_tensor = value.name in shape_tensors
        self.shape = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in dims]
        self._symbols = [dim.dim_param for dim in dims]
        self._is_weak = is_weak
        self._range = None
        self._dtype = self._asked = DataType.__members__.get(_TYPES[value.type.tensor_type.elem_type or 1], _INT64)

    def _set_dtype(self, dtype):
        assert self._is_weak
        self._asked = dtype

    dtype = property(lambda self: self._asked, _set_dtype if _MAJOR < 11 else None)

    def set_dynamic_range(self, low, high):
        assert self._is_weak and low == -high
        self._range = high

    def _described(self):
        described = {key: vars(self)[key] for key in ("name", "shape", "is_shape_tensor")}
        return described | {"dtype": self._dtype.value, "symbols": self._symbols}


class ILayer:
    """A node of the ONNX graph."""

    name = type = precision = None
    num_outputs = property(lambda self: len(self._outputs))

    def __init__(self, node, outputs):
        self.name = node.name
        self._outputs = outputs
        self._output_types = {}
        kind = node.op_type.upper().removesuffix("LINEAR").replace("DISTCOLL", "DIST_COLL")
        self.type = LayerType.__members__.get(kind, LayerType.IDENTITY)

    def get_output(self, index):
        return self._outputs[index]

    def set_output_type(self, index, dtype):
        self._output_types[index] = dtype.name


class INetworkDefinition:
    """An ONNX model, once the parser has read one."""

    name = "Unnamed Network 0"

    def __init__(self, is_weak):
        self._is_weak = is_weak
        self._marked = []

    num_inputs = property(lambda self: len(self._inputs))
    num_outputs = property(lambda self: len(self._outputs))
    num_layers = property(lambda self: len(self._layers))

    def _read(self, model):
        import onnx

        self._model = model
        graph = onnx.shape_inference.infer_shapes(model).graph
        shaping = []
        values = []
        for node in graph.node:
            if node.op_type in ("Reshape", "Expand", "Slice"):
                shaping.append(node.input[1])
            values += [onnx.ValueInfoProto(name=name) for name in node.output]
        values += [*graph.value_info, *model.graph.input, *model.graph.output]
        self._tensors = {value.name: ITensor(value, self._is_weak, shaping) for value in values}
        self._inputs = [self._tensors[value.name] for value in graph.input]
        self._outputs = [self._tensors[value.name] for value in graph.output]
        self._layers = []
        for node in graph.node:
            self._layers.append(ILayer(node, [self._tensors[name] for name in node.output]))

    def get_input(self, index):
        return self._inputs[index]

    def get_output(self, index):
        return self._outputs[index]

    def get_layer(self, index):
        return self._layers[index]

    def mark_debug(self, tensor):
        self._marked.append(tensor.name)


class OnnxParser:
    """A parser that refuses only the operators that ONNX lacks."""

    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def set_flag(self, flag):
        world.log("parser", flag=flag.name)

    def parse_from_file(self, path):
        path = os.fsdecode(path.encode())  # the bytes that C++ would be given
        import onnx

        model = onnx.load(path, format="protobuf")
        operators = [n.op_type for n in model.graph.node if n.op_type != "DistCollective"]
        self._unknown = [name for name in operators if not onnx.defs.has(name)]
        self.num_errors = len(self._unknown)
        self._network._read(model)
        return not self._unknown

    def get_error(self, index):
        return f"No importer registered for op: {self._unknown[index]}"

    def get_used_vc_plugin_libraries(self):
        return SETTINGS.parser_plugins


class IOptimizationProfile:
    """The min, opt and max of each dynamic input."""

    def __init__(self):
        self._ranges = {}

    def set_shape(self, name, low, opt, high):
        self._ranges[name] = low, opt, high

    set_shape_input = set_shape


class ITimingCache:
    """A cache whose entries are the names of the nodes that have been built."""

    def __init__(self, data):
        self._valid = not data or data.startswith(_STAMP)
        self._entries = set(data.splitlines()[1:])

    def combine(self, other, ignore_mismatch):
        self._entries |= other._entries

    def serialize(self):
        return _STAMP + b"\n".join(sorted(self._entries))


class IBuilderConfig:
    profiling_verbosity = builder_optimization_level = None
    tiling_optimization_level = hardware_compatibility_level = plugins_to_serialize = None
    default_device_type = DLA_core = None
    max_aux_streams = 0

    def __init__(self):
        self._profiles = []
        self._flags = {BuilderFlag.TF32}
        self._cache = ITimingCache(b"")
        self._pools = {}
        self._tactics = 0b11
        self._previews = {}

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._ranges)

    def set_flag(self, flag):
        self._flags.add(flag)

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def set_preview_feature(self, feature, enable):
        self._previews[feature.name] = enable

    def set_memory_pool_limit(self, pool, size):
        self._pools[pool.name] = size

    def get_tactic_sources(self):
        return self._tactics

    def set_tactic_sources(self, sources):
        self._tactics = sources

    def create_timing_cache(self, data):
        return ITimingCache(data)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._cache = cache if cache._valid else self._cache
        return cache._valid


class Builder:
    num_DLA_cores = SETTINGS.dla_cores

    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        return INetworkDefinition(is_weak=_MAJOR < 10 or (_MAJOR == 10 and not flags))

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        model = network._model
        graph = model.graph
        _log_build(network, config)
        kind, how = SETTINGS.unbuildable or (None, None)
        if any(node.op_type == kind for node in graph.node):
            if how == "crash":
                signal.raise_signal(signal.SIGSEGV)
            if how == "hang":
                signal.pause()
            return self._logger.log(1, "Error Code 1: Myelin (CHECK(false) failed)")
        config._cache._entries |= {node.name.encode() for node in graph.node}
        sizes = {weight.name: len(weight.raw_data) for weight in graph.initializer}
        nodes = []
        aliases = {}
        for node in graph.node:
            nodes.append([node.name, node.op_type, sum(sizes.get(name, 0) for name in node.input)])
            if node.op_type == "TensorScatter":
                aliases[node.output[0]] = node.input[0]
        speeds = [factor for option, factor in SETTINGS.speeds.items() if option in vars(config)]
        description = {
            "name": network.name,
            "inputs": [tensor._described() for tensor in network._inputs],
            "outputs": [tensor._described() for tensor in network._outputs],
            "nodes": nodes,
            "aliases": aliases,
            "profiles": config._profiles or [{}],
            "flags": [flag.name for flag in config._flags],
            "detailed": config.profiling_verbosity is not None,
            "shares": config._previews.get("PROFILE_SHARING_0806"),
            "aux_streams": config.max_aux_streams,
            "marked": network._marked,
            **({"speed": math.prod(speeds)} if speeds else {}),
            **({"build": os.urandom(8).hex()} if SETTINGS.unique_builds else {}),
        }
        _miscompile(network, config)
        for name in network._marked:
            graph.output.add().name = name
        body = json.dumps(description).encode() + b"\n" + model.SerializeToString()
        version = bytes(map(int, SETTINGS.tensorrt.split(".")))
        return struct.pack("<4s4xQQ4s36x", b"ftrt", 0, 64 + len(body), version) + body


def _miscompile(network, config):
    from onnx import helper

    kind, types = SETTINGS.miscompiles or (None, ())
    graph = network._model.graph
    for index, layer in reversed(list(enumerate(network._layers))):
        node = graph.node[index]
        is_racing = node.name == SETTINGS.races
        is_faulty = is_racing or _is_misfused(node, graph)
        if node.op_type != kind and not is_faulty:
            continue
        stored = computed = layer.get_output(0).dtype
        if "FP16" in {flag.name for flag in config._flags}:
            computed = vars(layer).get("precision", DataType.HALF)
        if is_faulty or computed.name in types:
            name = node.output[0]
            node.output[0] = f"{name}:right"
            one = helper.make_tensor("one", {"HALF": 10, "FLOAT": 1}.get(stored.name, 7), [], [1])
            graph.node.insert(index + 1, helper.make_node("Add", [*node.output, f"{name}:1"], [name]))
            if is_racing:  # a weight that is also an input, so that a launch can set it
                graph.input.append(helper.make_tensor_value_info("race", one.data_type, []))
                graph.initializer.append(helper.make_tensor("race", one.data_type, [], [0]))
                graph.node[index + 1].input[1] = "race"
            graph.node.insert(index, helper.make_node("Constant", [], [f"{name}:1"], value=one))


def _is_misfused(node, graph):
    """No fusion spans a tensor that is an output."""
    first, second = SETTINGS.misfuses or (None, None)
    if node.op_type != second or node.input[0] in [output.name for output in graph.output]:
        return False
    return any(other.op_type == first and node.input[0] in other.output for other in graph.node)


def _log_build(network, config):
    """What the builder was told. The stand-in's engines compute as their models do regardless."""
    ends = network._inputs + network._outputs
    tensors = network._tensors.values()
    typed = [layer for layer in network._layers if vars(layer).get("precision") is not None]
    cast = [layer for layer in network._layers if layer._output_types]
    options = {key: value for key, value in vars(config).items() if not key.startswith("_")}
    world.log(
        "build",
        flags=sorted(flag.name for flag in config._flags),
        pools=config._pools,
        previews=config._previews,
        profiles=config._profiles,
        tactics=config._tactics,
        options={key: getattr(value, "name", value) for key, value in options.items()},
        io={tensor.name: [tensor.dtype.name, tensor.allowed_formats] for tensor in ends},
        ranges={tensor.name: tensor._range for tensor in tensors if tensor._range},
        precisions={layer.name: layer.precision.name for layer in typed},
        output_types={layer.name: layer._output_types for layer in cast},
    )
