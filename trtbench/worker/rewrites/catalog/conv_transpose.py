"""A large 1-D ConvTranspose, as of an inverse STFT, as a matrix product and an overlap-add."""

import onnx_ir as ir

from trtbench.worker.rewrites import ChangedNodes, RewriteOptions, blocks
from trtbench.worker.rewrites.replacement import Replacement, replace_nodes


def rewrite(model: ir.Model, options: RewriteOptions) -> ChangedNodes:
    return replace_nodes(model, "conv-transpose", "ConvTranspose", _as_overlap_add)


def _as_overlap_add(new: Replacement) -> ir.Value:
    """Each input gives a frame of a few blocks. Its nth block is added n places later."""
    weights = blocks.weights_in_steps(new)
    channels, maps, steps, stride = weights.shape
    matrix = weights.transpose(0, 2, 3, 1).reshape(channels, -1)
    frames = new.op("MatMul", new.op("Transpose", new.data, perm=[0, 2, 1]), matrix)
    width = stride * maps
    shifted = []
    for step in range(steps):
        block = new.cut(frames, 2, step * width, (step + 1) * width)
        shifted.append(new.pad(block, [0, step, 0], [0, steps - 1 - step, 0]))
    return blocks.unfold(new, new.op("Sum", *shifted) if steps > 1 else shifted[0])
