"""Engines that ONNX cannot describe, made with TensorRT-RTX's own network API."""

from pathlib import Path

import numpy as np
import tensorrt_rtx as trt

_LOGGER = trt.Logger(trt.Logger.ERROR)


def build(path, define):
    builder = trt.Builder(_LOGGER)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    kept = define(network)  # the network only points to its weights
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    assert plan is not None, f"could not build, with {kept}"
    Path(path).write_bytes(plan)


def _output(network, layer, name="y"):
    tensor = layer.get_output(0)
    tensor.name = name
    network.mark_output(tensor)
    return tensor


def cast(source, target):
    def define(network):
        x = network.add_input("x", getattr(trt.DataType, source), (3, 5))
        _output(network, network.add_cast(x, getattr(trt.DataType, target)))

    return define


def scaled(source, target, shape):
    """Narrow types can only be turned into wide ones by scaling. This scales by 2."""

    def define(network):
        x = network.add_input("x", getattr(trt.DataType, source), shape)
        two = np.array(2, np.float32)
        scale = network.add_constant((), trt.Weights(two)).get_output(0)
        add = network.add_dequantize if target == "FLOAT" else network.add_quantize
        _output(network, add(x, scale, getattr(trt.DataType, target)))
        return two

    return define


def negate(input_format, output_format):
    def define(network):
        x = network.add_input("x", trt.float16, (2, 3, 4, 5))
        x.allowed_formats = 1 << int(getattr(trt.TensorFormat, input_format))
        y = _output(network, network.add_unary(x, trt.UnaryOperation.NEG))
        y.allowed_formats = 1 << int(getattr(trt.TensorFormat, output_format))

    return define


def all_reduce(ranks):
    def define(network):
        x = network.add_input("x", trt.float32, (4, 256))
        kind = trt.CollectiveOperation.ALL_REDUCE
        layer = network.add_dist_collective(x, kind, trt.ReduceOperation.SUM, -1, [])
        layer.num_ranks = ranks
        _output(network, layer)

    return define


def cache_update(network):
    """The output is the input `cache`, with `new` written into it at `at`."""
    cache = network.add_input("cache", trt.float16, (1, 2, 8, 16))
    new = network.add_input("new", trt.float16, (1, 2, 1, 16))
    at = network.add_input("at", trt.int32, (1,))
    _output(network, network.add_kv_cache_update(cache, new, at, trt.KVCacheMode.LINEAR))
