"""`--sparsity force`: zeroing half of the weights, so that sparse kernels can be timed."""

import onnx_ir as ir

from trtbench.errors import InputError
from trtbench.worker.rewrites import ChangedNodes, RewriteOptions

_PRODUCTS = ("Conv", "MatMul", "Gemm")


def rewrite(model: ir.Model, options: RewriteOptions) -> ChangedNodes:
    """Zero two of every four weights along the dimension that is summed over, as trtexec does."""
    products = [node for node in model.graph.all_nodes() if node.op_type in _PRODUCTS]
    changed = []
    for node in products:
        weights = node.inputs[1]
        if weights is None or weights.const_value is None or len(weights.const_value.shape) < 2:
            continue
        is_transposed = node.op_type == "Conv" or bool(node.attributes.get_int("transB"))
        array = weights.const_value.numpy().copy()
        summed = array.swapaxes(0, 1 if is_transposed else -2)
        summed[2::4] = summed[3::4] = 0
        weights.const_value = ir.Tensor(array, name=weights.name)
        changed.append(str(node.name))
    if not changed:
        raise InputError(
            "--sparsity force finds no convolution or product that reads its weights directly.",
            "Fold the model's constants first, or use --sparsity enable.",
        )
    options.warn(
        "outputs-meaningless",
        f"--sparsity force zeroed half of the weights in {len(changed):,} of {len(products):,} "
        "convolutions and products. The engine can be timed, but its outputs mean nothing.",
    )
    return changed
