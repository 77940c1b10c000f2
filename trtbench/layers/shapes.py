"""The batch that each layer ran at, where an engine lists only -1 for it."""

import math
from dataclasses import replace

from trtbench.layers.names import operations
from trtbench.models.engine.layer_info import compiled_steps
from trtbench.spec.result import Layer, LayerTensor, Run

_MOVES_THE_BATCH = ("resh", "tran", "shuf", "sli", "spli", "gat", "flat", "expand", "tile")


def at_run_shapes(run: Run) -> list[Layer]:
    """A leading size is followed from the inputs, as far as no layer can have changed it."""
    known = {name: math.prod(shape) for name, shape in (run.shapes | run.output_shapes).items()}

    def sized(tensor: LayerTensor, leading: int | None = None) -> LayerTensor:
        if tensor.shape[:1] != [-1] or min(rest := tensor.shape[1:], default=1) < 1:
            return tensor
        count, left_over = divmod(known.get(tensor.name or "", 0), math.prod(rest))
        leading = count if count and not left_over else leading
        return replace(tensor, shape=[leading, *rest]) if leading else tensor

    found = []
    for layer in run.layers:
        inputs = [sized(tensor) for tensor in layer.inputs]
        leading = {
            now.shape[0]
            for listed, now in zip(layer.inputs, inputs, strict=True)
            if listed.shape[:1] == [-1]
        }
        follows = len(leading) == 1 and -1 not in leading and _keeps_the_batch(layer)
        outputs = [sized(x, min(leading) if follows else None) for x in layer.outputs]
        known |= {x.name: math.prod(x.shape) for x in outputs if x.name and -1 not in x.shape}
        found.append(replace(layer, inputs=inputs, outputs=outputs))
    return found


def _keeps_the_batch(layer: Layer) -> bool:
    words = [x.lower() for x in (layer.type or "", *operations(layer), *compiled_steps(layer.name))]
    joins = len(layer.inputs) > 1 and any(word.startswith("conc") for word in words)
    ranks = {len(x.shape) for x in (*layer.inputs, *layer.outputs) if x.shape[:1] == [-1]}
    return len(ranks) == 1 and not joins and not any(x.startswith(_MOVES_THE_BATCH) for x in words)
