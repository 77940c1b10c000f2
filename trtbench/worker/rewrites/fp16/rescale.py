"""Letting a product stay in FP16 although its result is too large for that.

Its weights are divided by a power of two, and its result is multiplied by that again, in FP32.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from trtbench.worker.rewrites import ChangedNodes
from trtbench.worker.rewrites.casts import Casts
from trtbench.worker.rewrites.dataflow import FLOAT
from trtbench.worker.rewrites.fp16.conversion import SMALLEST_NORMAL


def can_rescale(node: ir.Node, factor: float) -> bool:
    """Its weights must be its own, and large enough to keep their digits."""
    weights = [value for value in node.inputs[1:] if value is not None]
    if node.op_type not in ("Conv", "Gemm", "MatMul"):
        return False
    if any(x.const_value is None or len(x.uses()) > 1 or x.is_graph_output() for x in weights):
        return False
    tensor = weights[0].const_value
    return tensor is not None and np.median(np.abs(tensor.numpy())) >= factor * SMALLEST_NORMAL


def rescale(model: ir.Model, options: Mapping[str, float]) -> ChangedNodes:
    """By these factors, for the products of these names. It gives the multiplications."""
    names, added = Casts(model), []
    for node in [node for node in model.graph.all_nodes() if node.name in options]:
        factor, (product,) = np.float32(options[str(node.name)]), node.outputs
        for weights in node.inputs[1:]:
            if weights is not None and weights.const_value is not None:
                weights.const_value = ir.Tensor(
                    weights.const_value.numpy() / factor, name=weights.name
                )
        constant = ir.val(names.name_for(product, "factor"), const_value=ir.tensor(factor))
        constant.dtype = FLOAT
        model.graph.register_initializer(constant)
        result = ir.Value(name=product.name, type=product.type, shape=product.shape)
        name = product.name = names.name_for(result, "scaled")
        product.replace_all_uses_with(result, replace_graph_outputs=True)
        node.append(ir.node("Mul", [product, constant], outputs=[result], name=name))
        added.append(name)
    return added
