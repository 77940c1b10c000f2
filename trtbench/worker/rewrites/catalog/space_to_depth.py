"""A strided convolution on few channels, as one with no stride on blocks folded into channels."""

import numpy as np
import onnx_ir as ir

from trtbench.worker.rewrites import ChangedNodes, RewriteOptions, blocks
from trtbench.worker.rewrites.replacement import Replacement, replace_nodes


def rewrite(model: ir.Model, options: RewriteOptions) -> ChangedNodes:
    return replace_nodes(model, "space-to-depth", "Conv", _on_blocks)


def _on_blocks(new: Replacement) -> ir.Value:
    data, weights = blocks.fold(new)
    last = weights.ndim - 1
    data = new.op("Transpose", data, perm=[0, last, *range(1, last)])
    bias = [] if new.bias is None else [new.bias]
    return new.op("Conv", data, np.moveaxis(weights, last, 1), *bias)
