"""`--precision fp16` or `bf16`: converting a model, but for the nodes that stay in FP32."""

import onnx_ir as ir

from trtbench.worker.rewrites import ChangedNodes, RewriteOptions
from trtbench.worker.rewrites.fp16.conversion import convert, half_of
from trtbench.worker.rewrites.fp16.rescale import rescale


def rewrite(model: ir.Model, options: RewriteOptions) -> ChangedNodes:
    fp16 = options.fp16
    if fp16 is None:
        if options.settings.allows("fp16"):
            message = "--precision fp16 converted nothing: the model has 16-bit weights already."
            options.warn("no-effect", message)
        return []
    scaling_back = rescale(model, fp16.factors)
    kept = {*fp16.kept, *scaling_back}
    return convert(model, kept, fp16.half_outputs, fp16.plugins, half_of(options.settings))
