"""Letting a product stay in FP16 although its result is too large for that.

Its weights are divided by a power of two, and its result is multiplied by that again, in FP32.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from trtbench.worker.rewrites import ChangedNodes
from trtbench.worker.rewrites.casts import Casts
from trtbench.worker.rewrites.dataflow import FLOAT

from .conversion import SMALLEST_NORMAL


def can_rescale(node: ir.Node, factor: float) -> bool:
    """Whether it is a product whose weights are its own, and large enough to keep their digits."""
    if node.op_type not in ("Conv", "Gemm", "MatMul"):
        return False
    weights = [value for value in node.inputs[1:] if value is not None]
    for value in weights:
        if value.const_value is None or len(value.uses()) > 1 or value.is_graph_output():
            return False
    tensor = weights[0].const_value
    return tensor is not None and np.median(np.abs(tensor.numpy())) >= factor * SMALLEST_NORMAL


def rescale(model: ir.Model, factors: Mapping[str, float]) -> ChangedNodes:
    """Scale down the products of these names. It gives the multiplications that scale back."""
    casts = Casts(model)  # only for its unused names
    products = [node for node in model.graph.all_nodes() if node.name in factors]
    multiplications = []
    for node in products:
        factor = np.float32(factors[str(node.name)])
        for weights in node.inputs[1:]:
            if weights is not None and weights.const_value is not None:
                scaled_weights = weights.const_value.numpy() / factor
                weights.const_value = ir.Tensor(scaled_weights, name=weights.name)
        (scaled,) = node.outputs
        constant = ir.val(casts.name_for(scaled, "factor"), const_value=ir.tensor(factor))
        constant.dtype = FLOAT
        model.graph.register_initializer(constant)
        result = ir.Value(name=scaled.name, type=scaled.type, shape=scaled.shape)
        name = casts.name_for(result, "scaled")
        scaled.name = name
        scaled.replace_all_uses_with(result, replace_graph_outputs=True)
        node.append(ir.node("Mul", [scaled, constant], outputs=[result], name=name))
        multiplications.append(name)
    return multiplications
