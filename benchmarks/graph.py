"""A small way to write ONNX graphs with seeded random weights."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    """Nodes are named as PyTorch's exporter names them: `/scope/Op`."""

    def __init__(self, dtype=np.float16, seed=0):
        self.dtype, self.rng = np.dtype(dtype), np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.outputs = [], [], [], []
        self._names, self.opset = set(), 17

    def _value(self, name, shape, dtype):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        return helper.make_tensor_value_info(name, kind, shape)

    def input(self, name, shape, dtype=None):
        self.inputs.append(self._value(name, shape, dtype))
        return name

    def output(self, tensor, name, shape, dtype=None):
        """`tensor` must be the last node's, and is renamed."""
        assert self.nodes[-1].output[0] == tensor
        self.nodes[-1].output[0] = name
        self.outputs.append(self._value(name, shape, dtype))
        return name

    def constant(self, values, dtype=None):
        name = f"weight{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype or self.dtype), name))
        return name

    def random(self, shape, scale):
        return self.constant(self.rng.standard_normal(shape, np.float32) * scale)

    def op(self, kind, *inputs, scope="", name=None, **attributes):
        stem = name = name or f"{scope}/{kind}"
        while name in self._names:
            name = f"{stem}_{len(self._names)}"
        self._names.add(name)
        self.nodes.append(helper.make_node(kind, inputs, [f"{name}:0"], name, **attributes))
        return f"{name}:0"

    def conv(self, x, before, after, size, scope, stride=1, relu=True, gain=1.0):
        """`size` is the kernel's side, or its height and width."""
        kernel = (size, size) if isinstance(size, int) else size
        scale = gain * math.sqrt(2 / (before * math.prod(kernel)))
        weights = self.random((after, before, *kernel), scale), self.random(after, 0.01)
        pads = [side // 2 for side in kernel] * 2
        x = self.op("Conv", x, *weights, scope=scope, strides=[stride] * 2, pads=pads)
        return self.op("Relu", x, scope=scope) if relu else x

    def linear(self, x, before, after, scope):
        x = self.op("MatMul", x, self.random((before, after), before**-0.5), scope=scope)
        return self.op("Add", x, self.random(after, 0.01), scope=scope)

    def norm(self, x, width, scope):
        weights = self.constant(np.ones(width)), self.constant(np.zeros(width))
        return self.op("LayerNormalization", x, *weights, scope=scope)

    def gelu(self, x, scope):
        erf = self.op("Erf", self.op("Div", x, self.constant(2**0.5), scope=scope), scope=scope)
        x = self.op("Mul", x, self.op("Add", erf, self.constant(1), scope=scope), scope=scope)
        return self.op("Mul", x, self.constant(0.5), scope=scope)

    def reshape(self, x, shape, scope):
        return self.op("Reshape", x, self.constant(shape, np.int64), scope=scope)

    def model(self):
        graph = helper.make_graph(self.nodes, "model", self.inputs, self.outputs, self.weights)
        # onnx's own defaults are newer than ONNX Runtime and TensorRT read.
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def save(self, path):
        onnx.save(self.model(), str(path))
        return Path(path)
