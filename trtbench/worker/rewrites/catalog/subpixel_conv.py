"""A ConvTranspose that upsamples, as a convolution with more maps and a pixel shuffle."""

import numpy as np
import onnx_ir as ir

from trtbench.worker.rewrites import ChangedNodes, RewriteOptions, blocks
from trtbench.worker.rewrites.replacement import Replacement, replace_nodes


def rewrite(model: ir.Model, options: RewriteOptions) -> ChangedNodes:
    return replace_nodes(model, "subpixel-conv", "ConvTranspose", _as_convolution)


def _as_convolution(new: Replacement) -> ir.Value:
    """Each place within a block of the output gets maps of its own."""
    steps = new.form.steps
    weights = blocks.weights_in_steps(new)
    step_axes, place_axes = range(2, weights.ndim, 2), range(3, weights.ndim, 2)
    weights = np.flip(weights, tuple(step_axes)).transpose(*place_axes, 1, 0, *step_axes)
    weights = weights.reshape(-1, new.form.weights[0], *steps)
    maps = new.op("Conv", new.data, weights, pads=[count - 1 for count in steps] * 2)
    return blocks.unfold(new, new.op("Transpose", maps, perm=[0, *range(2, weights.ndim), 1]))
