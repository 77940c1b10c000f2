"""The batch that each layer ran at, where an engine lists only -1 for it."""

import math
from dataclasses import replace

from trtbench.models.engine.layer_info import compiled_steps
from trtbench.spec.result import Layer, LayerTensor, Run

from .names import operations

_MOVES_THE_BATCH = ("resh", "tran", "shuf", "sli", "spli", "gat", "flat", "expand", "tile")


def at_run_shapes(run: Run) -> list[Layer]:
    """Its layers, with the batch followed from the inputs as far as none can have changed it."""
    sizes = {name: math.prod(shape) for name, shape in (run.shapes | run.output_shapes).items()}

    def sized(tensor: LayerTensor, batch: int | None = None) -> LayerTensor:
        rest = tensor.shape[1:]
        if not _lacks_its_batch(tensor) or min(rest, default=1) < 1:
            return tensor
        count, left_over = divmod(sizes.get(tensor.name or "", 0), math.prod(rest))
        if count and not left_over:
            batch = count
        return replace(tensor, shape=[batch, *rest]) if batch else tensor

    layers = []
    for layer in run.layers:
        inputs = [sized(tensor) for tensor in layer.inputs]
        batches = {
            tensor.shape[0] for listed, tensor in zip(layer.inputs, inputs, strict=True) if _lacks_its_batch(listed)
        }
        follows = len(batches) == 1 and -1 not in batches and _keeps_the_batch(layer)
        batch = batches.pop() if follows else None
        outputs = [sized(tensor, batch) for tensor in layer.outputs]
        for tensor in outputs:
            if tensor.name and -1 not in tensor.shape:
                sizes[tensor.name] = math.prod(tensor.shape)
        layers.append(replace(layer, inputs=inputs, outputs=outputs))
    return layers


def _lacks_its_batch(tensor: LayerTensor) -> bool:
    return tensor.shape[:1] == [-1]


def _keeps_the_batch(layer: Layer) -> bool:
    steps = (layer.type or "", *operations(layer), *compiled_steps(layer.name))
    words = [step.lower() for step in steps]
    joins = len(layer.inputs) > 1 and any(word.startswith("conc") for word in words)
    moves = any(word.startswith(_MOVES_THE_BATCH) for word in words)
    tensors = (*layer.inputs, *layer.outputs)
    ranks = {len(tensor.shape) for tensor in tensors if _lacks_its_batch(tensor)}
    return len(ranks) == 1 and not joins and not moves
