"""An ONNX model's tensors, with the batch axes that its graph shows."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from trtbench.errors import InputError
from trtbench.models.batches import named_batch, with_batch_axes
from trtbench.models.onnx.skeleton import operations_among, skeleton
from trtbench.models.sizing import complete
from trtbench.spec.description import BatchAxis, Tensor
from trtbench.spec.dimensions import names_in
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape

_TRIAL_SIZES = (2, 3, 64)  # for a dynamic first axis, a second, and any other


def with_onnx_batch_axes(
    model: Path, tensors: Sequence[Tensor], settings: RunSettings
) -> list[Tensor]:
    axes = _traced(model, [x for x in tensors if x.mode == "input" and not x.is_shape_tensor])
    traced = [dataclasses.replace(x, batch_axis=axes.get(x.name, "unknown")) for x in tensors]
    return with_batch_axes(traced, settings)


def _traced(model: Path, inputs: Sequence[Tensor]) -> dict[str, BatchAxis]:
    """A name is trusted unless the model is recurrent, whose steps are often named `batch`."""
    data = skeleton(model)
    in_doubt = [x for x in inputs if x.shape[1:] and x.shape[0] != 1 and named_batch(x) is None]
    if not in_doubt and not operations_among(data, "LSTM|GRU|RNN"):
        return {}
    try:
        from trtbench.models.onnx.axes import batch_axes
        from trtbench.models.onnx.shape_walk import parsed, steps

        shapes = _trial_shapes(inputs)
        return batch_axes(steps(parsed(model, data), shapes), shapes)
    except (ImportError, InputError):  # the onnx package is optional, and a runtime says the rest
        return {}


def _trial_shapes(inputs: Sequence[Tensor]) -> dict[str, Shape]:
    sizes: dict[str, int] = {}
    unnamed = {}
    for tensor in inputs:
        by_axis = [_TRIAL_SIZES[min(axis, 2)] for axis in range(len(tensor.shape))]
        unnamed[tensor.name] = tuple(by_axis)
        for text, size in zip(tensor.dims, by_axis, strict=False):
            sizes = dict.fromkeys(names_in([text]), size) | sizes
    return complete(inputs, {}, sizes, unnamed)
