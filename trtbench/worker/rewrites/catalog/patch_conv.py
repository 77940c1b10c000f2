"""A convolution whose patches do not overlap, as a reshape and a matrix product."""

import onnx_ir as ir

from trtbench.worker.rewrites import ChangedNodes, RewriteOptions, blocks
from trtbench.worker.rewrites.replacement import Replacement, replace_nodes


def rewrite(model: ir.Model, options: RewriteOptions) -> ChangedNodes:
    return replace_nodes(model, "patch-conv", "Conv", _as_product)


def _as_product(new: Replacement) -> ir.Value:
    patches, weights = blocks.fold(new)
    maps = new.op("MatMul", patches, weights.reshape(len(weights), -1).T)
    if new.bias is not None:
        maps = new.op("Add", maps, new.bias)
    last = weights.ndim - 1
    return new.op("Transpose", maps, perm=[0, last, *range(1, last)])
