"""An ONNX model's tensors, with the batch axes that its graph shows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError
from trtbench.models.batches import named_batch, with_batch_axes
from trtbench.models.sizing import complete
from trtbench.spec.description import BatchAxis, Tensor
from trtbench.spec.dimensions import names_in
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape

from .skeleton import operations_among, skeleton

_TRIAL_SIZES = (2, 3, 64)  # for a dynamic first axis, a second, and any other


def with_onnx_batch_axes(model: Path, tensors: Sequence[Tensor], settings: RunSettings) -> list[Tensor]:
    inputs = [tensor for tensor in tensors if tensor.mode == "input" and not tensor.is_shape_tensor]
    axes = _traced(model, inputs)
    traced = [replace(tensor, batch_axis=axes.get(tensor.name, "unknown")) for tensor in tensors]
    return with_batch_axes(traced, settings)


def _traced(model: Path, inputs: Sequence[Tensor]) -> dict[str, BatchAxis]:
    """The batch axes that the graph shows, if the inputs' names and shapes leave any doubt."""
    data = skeleton(model)
    # A name is trusted unless the model is recurrent, whose steps are often named `batch`.
    if not any(map(_is_in_doubt, inputs)) and not operations_among(data, "LSTM|GRU|RNN"):
        return {}
    try:
        from .axes import batch_axes
        from .shape_walk import parsed, steps

        shapes = _trial_shapes(inputs)
        return batch_axes(steps(parsed(model, data), shapes), shapes)
    except (ImportError, InputError):  # the onnx package is optional, and a runtime says the rest
        return {}


def _is_in_doubt(tensor: Tensor) -> bool:
    return len(tensor.shape) > 1 and tensor.shape[0] != 1 and named_batch(tensor) is None


def _trial_shapes(inputs: Sequence[Tensor]) -> dict[str, Shape]:
    sizes: dict[str, int] = {}
    unnamed = {}
    for tensor in inputs:
        by_axis = [_TRIAL_SIZES[min(axis, 2)] for axis in range(len(tensor.shape))]
        unnamed[tensor.name] = tuple(by_axis)
        for text, size in zip(tensor.dims, by_axis, strict=False):
            sizes = dict.fromkeys(names_in([text]), size) | sizes
    return complete(inputs, {}, sizes, unnamed)
