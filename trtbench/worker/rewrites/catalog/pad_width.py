"""A product whose width does not suit the tensor cores, with padded weights and a slice."""

import numpy as np
import onnx_ir as ir

from trtbench.spec.rewrites import ALIGNMENT
from trtbench.worker.rewrites import ChangedNodes, RewriteOptions
from trtbench.worker.rewrites.replacement import Replacement, replace_nodes


def rewrite(model: ir.Model, options: RewriteOptions) -> ChangedNodes:
    return replace_nodes(model, "pad-width", "MatMul", _padded)


def _padded(new: Replacement) -> ir.Value:
    width = new.form.weights[1]
    weights = np.pad(new.weights, [(0, 0), (0, -width % ALIGNMENT)])
    return new.cut(new.op("MatMul", new.data, weights), -1, 0, width)
