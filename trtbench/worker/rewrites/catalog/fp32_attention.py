"""Writing out each Attention node that a conversion left in FP32, which TensorRT-RTX lacks."""

import onnx_ir as ir

from trtbench.worker.rewrites import ChangedNodes, RewriteOptions

from .attention import QUERY, write_out


def rewrite(model: ir.Model, options: RewriteOptions) -> ChangedNodes:
    return write_out(model, QUERY)
