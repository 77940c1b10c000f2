"""The rewrites that would act on a layer, as far as its tensors tell what its node was."""

from trtbench.spec.result import Layer
from trtbench.spec.rewrites import EXACT_REWRITES, WeightedNode

from . import names, work
from .kinds import CONVOLUTION


def flag_for(node: WeightedNode | None) -> str:
    """A sentence with the flags to try, after a space, or nothing if no rewrite applies."""
    rewrites = EXACT_REWRITES.items()
    flags = [f"--rewrite {name}" for name, rewrite in rewrites if node and rewrite.applies_to(node)]
    return f" Build it with {' or '.join(flags)}." if flags else ""


def convolution_of(layer: Layer) -> WeightedNode | None:
    """The layer as a Conv or a ConvTranspose with no groups. Its strides are estimated."""
    if layer.kind != CONVOLUTION or not layer.inputs or not layer.outputs:
        return None
    product = work.product_of(layer)
    weights = product.weights if product else max(layer.constants, key=work.size, default=None)
    data, output = layer.inputs[0].shape, layer.outputs[0].shape
    if not weights or not len(weights.shape) == len(data) == len(output) > 2:
        return None
    if sorted(weights.shape[:2]) != sorted((data[1], output[1])) or min(*data, *output) < 1:
        return None
    is_transposed = "deconvolution" in names.kinds(layer)
    kernel, strides = [], []
    for before, after, side in zip(data[2:], output[2:], weights.shape[2:], strict=True):
        if before == after == side == 1:
            continue  # TensorRT adds such an axis to a 1-D convolution
        kernel.append(side)
        if is_transposed:
            strides.append(after // before)
        else:
            strides.append(side if before // side == after else round(before / after))
    operation = "ConvTranspose" if is_transposed else "Conv"
    return WeightedNode(operation, (*weights.shape[:2], *kernel), {"strides": strides})
